"""`paddock lock` holds until the whole command has ended, and signals act as under flock(1)."""

import os
import pty
import signal
import sys
from pathlib import Path

import pytest

from harness import holds_for, program, require, wait_for

# Prints each signal that it gets, and ends when `finish` exists.
WORKER = """
import os, signal, time
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda number, _: os.write(1, f"got {number}\\n".encode()))
os.write(1, f"worker {os.getpid()} ready\\n".encode())
deadline = time.monotonic() + 120
while not os.path.exists("finish") and time.monotonic() < deadline:
    time.sleep(0.02)
"""
# The tests may themselves run under nohup, or in the background.
DEFAULT_SIGNALS = ["env", "--default-signal"]


@pytest.fixture
def lock(request, server):
    """The words before COMMAND."""
    path = f"/{request.node.name}"
    return [program("paddock"), "--server", server.address, "lock", path, "--"]


@pytest.fixture
def is_held(request, zk):
    return lambda: bool(zk.get_children(f"/{request.node.name}"))


@pytest.fixture(params=["paddock", "flock"])
def either_lock(request, lock, tmp_path):
    is_flock = request.param == "flock"
    return [require("flock", "util-linux"), tmp_path / "lock"] if is_flock else lock


def shell(script):
    """A shell in which `$0 -c "$1"` runs WORKER."""
    return ["sh", "-c", script, sys.executable, WORKER]


def start(rig, *words):
    holder = rig.spawn(*DEFAULT_SIGNALS, *words)
    rig.callback(finish, holder)
    holder.wait_for_log("ready")
    return holder


def finish(holder):
    (holder.log_file.parent / "finish").touch()


def worker_pid(holder):
    return int(holder.log.split("worker ")[1].split()[0])


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("prefix", ["", "setsid"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["TERM", "HUP"])
def test_a_worker_that_outlives_its_shell_keeps_the_lock(rig, lock, is_held, prefix, number):
    holder = start(rig, *lock, *shell(f'{prefix} "$0" -c "$1"; true'))
    holder.child.send_signal(number)
    holder.wait_for_log(f"got {number}")
    holder.wait_for_log("sh has ended, but the lock is held")
    assert is_held() and holder.running
    finish(holder)
    assert holder.wait() == 128 + number and not is_held()
    assert holder.log.count("got") == 1


def test_a_background_process_keeps_the_lock(rig, lock, is_held):
    holder = start(rig, *lock, *shell('"$0" -c "$1" & exit 7'))
    holder.wait_for_log("--allow-daemons")
    assert is_held() and f"process {worker_pid(holder)}" in holder.log
    finish(holder)
    assert holder.wait() == 7 and not is_held()


def test_a_daemon_can_be_left_running(rig, lock, is_held):
    script = 'setsid "$0" -c "$1" & read line'
    holder = start(rig, *lock[:-1], "--allow-daemons", "--", *shell(script))
    holder.send("done")
    assert holder.wait() == 0 and not is_held()
    assert is_running(worker_pid(holder))
    os.kill(worker_pid(holder), signal.SIGKILL)


def test_a_killed_holder_takes_every_process_with_it(rig, lock):
    holder = start(rig, *lock, *shell('setsid "$0" -c "$1"; true'))
    holder.child.kill()
    wait_for(lambda: not is_running(worker_pid(holder)))


def test_the_lock_is_kept_if_the_guard_is_killed(rig, lock, is_held):
    holder = start(rig, *lock, *shell('echo guard $PPID; "$0" -c "$1"; true'))
    os.kill(int(holder.log.split()[1]), signal.SIGKILL)
    holds_for(is_held, 0.5)
    finish(holder)
    assert holder.wait() == 137 and not is_held()


AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
WAITS = ["sh", "-c", "trap '' TERM; echo worker $$ ready; read line"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a command's user")


@as_root
def test_a_command_that_changed_its_user_dies_with_a_killed_holder(rig, lock):
    holder = start(rig, *lock, *AS_NOBODY, *WAITS)
    holder.child.kill()
    wait_for(lambda: not is_running(worker_pid(holder)))


@as_root
def test_a_command_that_the_holder_may_not_signal_keeps_the_lock(rig, lock, is_held):
    without_kill = ["setpriv", "--bounding-set=-kill", "--inh-caps=-kill"]
    worker = " ".join(AS_NOBODY) + " sh -c 'echo ready; read line'; true"
    holder = start(rig, *without_kill, *lock, "sh", "-c", worker)
    holder.child.terminate()
    holder.wait_for_log("the lock is held")
    assert is_held()
    holder.send("done")
    assert holder.wait() == 143 and not is_held()


def test_under_nohup_a_hangup_stops_nothing(rig, either_lock):
    holder = start(rig, "nohup", *either_lock, "sh", "-c", "echo ready; read line; echo went on")
    os.killpg(holder.pid, signal.SIGHUP)
    holder.send("done")
    assert holder.wait() == 0 and "went on" in holder.log


def test_under_nohup_a_waiter_keeps_its_place(rig, lock, zk):
    with zk.Lock(lock[-2]):
        waiter = rig.spawn("nohup", *lock, "echo", "ran")
        wait_for(lambda: len(zk.get_children(lock[-2])) == 2)
        waiter.child.send_signal(signal.SIGHUP)
    assert waiter.wait() == 0 and "ran" in waiter.log


def test_the_command_inherits_which_signals_are_ignored_and_blocked(rig, lock, tmp_path):
    def seen_under(*words):
        report = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
        output = rig.run(*DEFAULT_SIGNALS, "--ignore-signal=HUP,INT,QUIT", *words, *report).stdout
        # The C library uses the signals above 31 itself.
        return [int(mask, 16) & 0x7FFFFFFF for mask in output.split()[1::2]]

    assert seen_under(*lock) == seen_under("flock", tmp_path / "lock") == [0, 0b111]


def start_at_a_terminal(rig, *words, stdin=None):
    """Returns the process, and a function that types Ctrl-C."""
    keyboard, terminal = pty.openpty()
    rig.callback(os.close, keyboard)
    rig.callback(os.close, terminal)
    # A session leader gets as its terminal the first one that it opens.
    script = f'exec 9<>"$0" <"{stdin or "$0"}"; exec "$@"'
    process = start(rig, "sh", "-c", script, os.ttyname(terminal), *words)
    return process, lambda: os.write(keyboard, b"\x03")


def test_ctrl_c_ends_the_script_around_the_lock(rig, either_lock):
    command = [*either_lock, "sh", "-c", "echo ready; read line"]
    script, ctrl_c = start_at_a_terminal(rig, "bash", "-c", '"$@"; echo went on', "-", *command)
    ctrl_c()
    assert script.wait() == -signal.SIGINT and "went on" not in script.log


@pytest.mark.parametrize("stdin", [None, "/dev/null"], ids=["terminal", "redirected"])
def test_ctrl_c_reaches_the_command_once(rig, lock, is_held, stdin):
    holder, ctrl_c = start_at_a_terminal(rig, *lock, sys.executable, "-c", WORKER, stdin=stdin)
    ctrl_c()
    holder.wait_for_log("got 2")
    holds_for(lambda: is_held() and holder.log.count("got") == 1, 0.5)
    finish(holder)
    assert holder.wait() == 0


def test_sigint_to_the_holder_alone_reaches_the_command_at_a_terminal(rig, lock):
    holder, _ = start_at_a_terminal(rig, *lock, sys.executable, "-c", WORKER)
    holder.child.send_signal(signal.SIGINT)
    holder.wait_for_log("got 2")


def test_ctrl_c_takes_a_waiter_out_of_the_queue(rig, lock, zk):
    with zk.Lock(lock[-2]):
        waiter = rig.spawn(*DEFAULT_SIGNALS, *lock, "true")
        wait_for(lambda: len(zk.get_children(lock[-2])) == 2)
        os.killpg(waiter.pid, signal.SIGINT)
        assert waiter.wait() == -signal.SIGINT
        assert len(zk.get_children(lock[-2])) == 1
