"""Disks that hang, crawl, fail or fill up. Make one before its server starts."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from harness.rig import Rig
from harness.server import Server


class FaultyDisk:
    def __init__(self, rig: Rig, *servers: Server) -> None:
        self._switches = rig.new_directory("faults")
        library = self._switches / "disk_faults.so"
        source = Path(__file__).with_name("disk_faults.c")
        rig.run("cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, source)
        for server in servers:
            server.env |= {"LD_PRELOAD": str(library), "DISK_FAULTS": str(self._switches)}

    @contextlib.contextmanager
    def syncs(self, fault: Literal["hang", "slow", "fail"]) -> Iterator[None]:
        (self._switches / fault).touch()
        yield
        (self._switches / fault).unlink()


class SmallDisk:
    """A tmpfs for the server's data, in a mount namespace that outlives the server."""

    def __init__(self, rig: Rig, server: Server, megabytes: int) -> None:
        server.write_config()
        script = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && echo mounted && exec cat'
        holder = rig.spawn("unshare", "-rm", "sh", "-c", script, server.data_dir)
        holder.wait_for_log("mounted")
        server.wrapper = ["nsenter", "-t", holder.pid, "-U", "-m", "--preserve-credentials"]
        self._filler = Path(f"/proc/{holder.pid}/root{server.data_dir}/filler")
        self._filler.with_name("myid").write_text(str(server.id))

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        with self._filler.open("wb", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        yield
        self._filler.unlink()
