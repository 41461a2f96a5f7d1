"""A private D-Bus, and a stand-in for systemd on it that manages one imaginary unit.

The stand-in answers the calls of org.freedesktop.systemd1 that the agent makes. It starts no
process. The bus listens only on a socket in the test's directory, and can activate no service.
"""

import asyncio
import itertools
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.agent import Agent
from harness.base import ROOT, require
from harness.process import Process
from harness.rig import Rig

try:
    from dbus_fast import Message, MessageType, Variant
    from dbus_fast.aio import MessageBus
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"dbus-fast is missing; run `pip install -r {ROOT}/tests/requirements.txt`"
    ) from error

UNIT = "app.service"
BUS_NAME = "org.freedesktop.systemd1"
MANAGER = f"{BUS_NAME}.Manager"
MANAGER_PATH = "/org/freedesktop/systemd1"
UNIT_PATH = f"{MANAGER_PATH}/unit/app_2eservice"
MISSING_UNIT_PATH = f"{MANAGER_PATH}/unit/missing"
JOB_SECONDS = 0.05
TIMEOUT_SECONDS = 60

BUS_CONFIG = """<busconfig>
  <listen>{address}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>
"""

Files = dict[str, bytes]


@dataclass
class Unit:
    """A service that reads its files at each start and reload.

    If a file contains "refuse", the job fails. If one contains "crash", the job succeeds and the
    service dies afterwards. If one contains "BadSetting" at a daemon-reload, it is not loaded.
    """

    read_files: Callable[[], Files]
    active_state: str = "active"
    load_state: str = "loaded"
    can_reload: bool = True
    needs_daemon_reload: bool = False
    result: str = "success"
    reload_result: str = "success"
    invocation_id: bytes = field(default_factory=lambda: uuid.uuid4().bytes)
    # As with Restart=always.
    restarts_after_crash: bool = False
    # While this is set, every start fails. ResetFailedUnit clears it.
    at_start_limit: bool = False
    about_to_crash: bool = False
    # Each finished job: "reload" or "restart", the files at that time, and the job's result.
    jobs: list[tuple[str, Files, str]] = field(default_factory=list)

    def run_job(self, kind: str) -> str:
        files = self.read_files()
        content = b"".join(files.values())
        refused = b"refuse" in content
        result = self._reload(refused) if kind == "reload" else self._restart(refused)
        self.about_to_crash = result == "done" and b"crash" in content
        self.jobs.append((kind, files, result))
        return result

    def _reload(self, refused: bool) -> str:
        if self.active_state != "active":
            return "invalid"
        self.reload_result = "exit-code" if refused else "success"
        return "failed" if refused else "done"

    def _restart(self, refused: bool) -> str:
        if self.at_start_limit or refused:
            self.active_state = "failed"
            self.result = "start-limit-hit" if self.at_start_limit else "exit-code"
            return "failed"
        self.active_state = "active"
        self.result = "success"
        self.invocation_id = uuid.uuid4().bytes
        return "done"

    def load(self) -> None:
        files = self.read_files()
        self.needs_daemon_reload = False
        if any(b"BadSetting" in data for data in files.values()):
            self.load_state = "bad-setting"
        elif UNIT in files or self.load_state == "bad-setting":
            self.load_state = "loaded"

    def crash(self) -> None:
        self.about_to_crash = False
        if self.restarts_after_crash:
            self.invocation_id = uuid.uuid4().bytes
        else:
            self.active_state = "failed"
            self.result = "signal"


class Systemd:
    """Points `agent`, which is not yet started, at a new bus and at the unit on it."""

    def __init__(self, rig: Rig, agent: Agent) -> None:
        self.unit = Unit(lambda: agent.files)
        # The names of the calls that asked for a change, in order.
        self.calls: list[str] = []
        # False is a polkit rule that denies ResetFailedUnit.
        self.allows_reset = True
        # True sends JobRemoved before the reply that names the job.
        self.signals_first = False
        # While this is set, a job does not end, and a restart leaves the unit activating.
        self.holds_jobs = False
        # The processes of each scope that was asked for.
        self.scopes: list[list[int]] = []
        self._missing = Unit(dict, active_state="inactive", load_state="not-found")
        self._running_job = 0
        self._subscribed = False
        self._job_ids = itertools.count(1)

        address = _start_bus(rig, rig.new_directory("dbus"))
        agent.env["DBUS_SYSTEM_BUS_ADDRESS"] = address
        agent.mirror.update(unit=UNIT, command=None)

        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, name="systemd", daemon=True)
        thread.start()
        rig.callback(self._loop.close)
        rig.callback(thread.join)
        rig.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._bus = asyncio.run_coroutine_threadsafe(self._connect(address), self._loop).result(
            TIMEOUT_SECONDS
        )
        rig.callback(self._close)

    async def _connect(self, address: str) -> MessageBus:
        bus = await MessageBus(bus_address=address).connect()
        bus.add_message_handler(self._handle)
        await bus.request_name(BUS_NAME)
        return bus

    def _close(self) -> None:
        async def disconnect() -> None:
            self._bus.disconnect()
            await self._bus.wait_for_disconnect()  # type: ignore[no-untyped-call]

        asyncio.run_coroutine_threadsafe(disconnect(), self._loop).result(TIMEOUT_SECONDS)

    def _handle(self, call: Message) -> Message | None:
        """None makes the library answer that the method is unknown."""
        if call.message_type != MessageType.METHOD_CALL:
            return None
        if (call.path, call.interface) == (MANAGER_PATH, MANAGER):
            return self._handle_manager(call)
        if (call.path, call.member) == (UNIT_PATH, "Get"):
            return self._get_property(call, self.unit)
        if (call.path, call.member) == (MISSING_UNIT_PATH, "Get"):
            return self._get_property(call, self._missing)
        return None

    def _handle_manager(self, call: Message) -> Message | None:
        match [call.member, *call.body]:
            case ["Subscribe"]:
                self._subscribed = True
                return Message.new_method_return(call)
            case ["Reload"]:
                self.calls.append("Reload")
                self.unit.load()
                return Message.new_method_return(call)
            case ["StartTransientUnit", _, "fail", _, []]:
                return self._start_scope(call)
            case ["LoadUnit", name]:
                path = UNIT_PATH if name == UNIT else MISSING_UNIT_PATH
                return Message.new_method_return(call, "o", [path])
            case [_, name, *_] if name != UNIT:
                return Message.new_error(call, f"{BUS_NAME}.NoSuchUnit", f"Unit {name} not found.")
            case ["ResetFailedUnit", _]:
                return self._reset_failed(call)
            case ["ReloadUnit", _, "replace"]:
                return self._queue_job(call, "reload")
            case ["RestartUnit", _, "replace"]:
                return self._queue_job(call, "restart")
            case ["ReloadOrRestartUnit", _, "replace"]:
                is_active = self.unit.active_state == "active"
                return self._queue_job(call, "reload" if is_active else "restart")
        return None

    def _get_property(self, call: Message, unit: Unit) -> Message:
        job = [self._running_job, _job_path(self._running_job)]
        step = "start" if unit.active_state == "activating" else "running"
        properties = {
            (f"{BUS_NAME}.Unit", "ActiveState"): Variant("s", unit.active_state),
            (f"{BUS_NAME}.Unit", "CanReload"): Variant("b", unit.can_reload),
            (f"{BUS_NAME}.Unit", "InvocationID"): Variant("ay", unit.invocation_id),
            (f"{BUS_NAME}.Unit", "Job"): Variant("(uo)", job),
            (f"{BUS_NAME}.Unit", "LoadState"): Variant("s", unit.load_state),
            (f"{BUS_NAME}.Unit", "NeedDaemonReload"): Variant("b", unit.needs_daemon_reload),
            (f"{BUS_NAME}.Unit", "SubState"): Variant("s", step),
            (f"{BUS_NAME}.Service", "Result"): Variant("s", unit.result),
            (f"{BUS_NAME}.Service", "ReloadResult"): Variant("s", unit.reload_result),
        }
        interface, name = call.body
        # Dying once it has been seen alive, not after a delay, keeps the order on a busy machine.
        if name == "InvocationID" and unit.about_to_crash:
            unit.crash()
        return Message.new_method_return(call, "v", [properties[interface, name]])

    def _reset_failed(self, call: Message) -> Message:
        self.calls.append(str(call.member))
        if not self.allows_reset:
            return Message.new_error(call, "org.freedesktop.DBus.Error.AccessDenied", "Denied.")
        self.unit.at_start_limit = False
        if self.unit.active_state == "failed":
            self.unit.active_state = "inactive"
        return Message.new_method_return(call)

    def _start_scope(self, call: Message) -> Message:
        name, _, properties, _ = call.body
        self.scopes.append(dict(properties)["PIDs"].value)
        job_id = next(self._job_ids)
        self._loop.call_later(JOB_SECONDS, self._send_job_removed, job_id, name, "done")
        return Message.new_method_return(call, "o", [_job_path(job_id)])

    def _queue_job(self, call: Message, kind: str) -> Message:
        self.calls.append(str(call.member))
        job_id = self._running_job = next(self._job_ids)
        if self.holds_jobs and kind == "restart":
            self.unit.active_state = "activating"

        def finish() -> None:
            if self._running_job != job_id:
                self._send_job_removed(job_id, UNIT, "canceled")
                return
            if self.holds_jobs:
                self._loop.call_later(JOB_SECONDS, finish)
                return
            self._running_job = 0
            # Every subscriber hears of every job, so the agent has to pick out its own.
            self._send_job_removed(next(self._job_ids), "other.service", "canceled")
            self._send_job_removed(job_id, UNIT, self.unit.run_job(kind))

        if self.signals_first:
            finish()
        else:
            self._loop.call_later(JOB_SECONDS, finish)
        return Message.new_method_return(call, "o", [_job_path(job_id)])

    def _send_job_removed(self, job_id: int, unit: str, result: str) -> None:
        if self._subscribed:
            body = [job_id, _job_path(job_id), unit, result]
            self._bus.send(Message.new_signal(MANAGER_PATH, MANAGER, "JobRemoved", "uoss", body))


def _job_path(job_id: int) -> str:
    return f"{MANAGER_PATH}/job/{job_id}"


def _start_bus(rig: Rig, directory: Path) -> str:
    """Returns the bus's address."""
    address = f"unix:path={directory}/bus"
    config = directory / "bus.conf"
    config.write_text(BUS_CONFIG.format(address=address))
    daemon = require("dbus-daemon", "dbus-daemon")
    argv = [daemon, f"--config-file={config}", "--nofork", "--nosyslog", "--print-address"]
    rig.adopt(Process(argv, directory / "bus.log")).launch().wait_for_log(",guid=")
    return address
