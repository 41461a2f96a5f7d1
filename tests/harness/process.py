"""A child process with a log file, which can be killed, frozen and started again."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from harness.base import wait_for


class Process:
    def __init__(
        self, argv: Sequence[object], log_file: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.argv = [str(word) for word in argv]
        self.log_file = log_file
        self.env = dict(env or {})
        self.is_frozen = False
        self._child: subprocess.Popen[bytes] | None = None

    def launch(self) -> Self:
        """Output of every run is appended to the one log."""
        assert not self.running, f"{self.log_file} is already running"
        self.is_frozen = False
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")}
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.log_file.parent,
                env=inherited | self.env,
                start_new_session=True,
            )
        return self

    @property
    def child(self) -> subprocess.Popen[bytes]:
        assert self._child, f"{self.argv[0]} was never started"
        return self._child

    @property
    def pid(self) -> int:
        return self.child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def wait_for_log(self, text: str, timeout: float = 60) -> None:
        wait_for(lambda: not self.running or text in self.log, f"{text!r} in the log", timeout)
        assert text in self.log, f"{self.argv[0]} ended without saying {text!r}"

    def send(self, line: str) -> None:
        assert self.child.stdin
        self.child.stdin.write(f"{line}\n".encode())
        self.child.stdin.flush()

    def wait(self, timeout: float = 60) -> int:
        status = self.child.wait(timeout)
        assert self.child.stdin
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.close()
        return status

    def kill(self) -> None:
        """SIGKILL, to its children too."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        if self._child:
            self.wait()

    def stop(self) -> int:
        """SIGTERM. Returns the exit status."""
        self.child.terminate()
        return self.wait()

    def freeze(self) -> None:
        """Returns once every thread has stopped, which may be well after the signal is sent."""
        self.child.send_signal(signal.SIGSTOP)
        if self.running:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.is_frozen = True

    def thaw(self) -> None:
        self.child.send_signal(signal.SIGCONT)
        self.is_frozen = False

    def memory_bytes(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024
