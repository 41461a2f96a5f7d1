"""Paths, ports and waiting."""

import contextlib
import os
import random
import shutil
import socket
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
LOOPBACK = "127.0.0.1"

# Below the kernel's range for outgoing connections, so a restarted server finds its port free.
# Above 10080, to which Chromium refuses to connect.
_PORTS = range(10_100, 32_000)
_reservations = contextlib.ExitStack()


def program(name: str) -> Path:
    """A built program, such as `paddock-server`."""
    path = Path(os.environ.get("PADDOCK_BIN_DIR", TARGET / "debug")).resolve() / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; run `cargo build --workspace`")
    return path


def require(name: str, package: str) -> str:
    """The path of a command or file that comes from a Debian package."""
    found = name if name.startswith("/") and Path(name).exists() else shutil.which(name)
    if not found:
        raise FileNotFoundError(f"{name} is missing; run `sudo apt-get install {package}`")
    return found


def free_port(offsets: Collection[int] = (0,)) -> int:
    """A loopback port that no other test process is given while this one lives.

    For a program that derives its other ports from this one, those at `offsets` are reserved.
    """
    while True:
        port = random.SystemRandom().randrange(_PORTS.start, _PORTS.stop - max(offsets))
        with contextlib.ExitStack() as reserved, contextlib.suppress(OSError):
            for offset in offsets:
                reservation = reserved.enter_context(socket.socket(socket.AF_UNIX))
                reservation.bind(f"\0paddock-test-port-{port + offset}")
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port + offset))
            _reservations.push(reserved.pop_all())
            return port


def wait_for(
    check: Callable[[], T | None], what: str = "", timeout: float = 60, interval: float = 0.03
) -> T:
    """The first true result of `check`. A failed assert or an OSError in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        failure = None
        try:
            if result := check():
                return result
        except (AssertionError, OSError) as error:
            failure = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or check}") from failure
        time.sleep(interval)


def holds_for(check: Callable[[], object], seconds: float, what: str = "") -> None:
    """Fails if `check` is false at any time in the next `seconds`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check(), f"stopped being true: {what or check}"
        time.sleep(0.05)
