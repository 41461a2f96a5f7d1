"""Records the seeds that come from real programs. Run it with `PYTHONPATH=tests`.

| File in `seeds/` | Holds |
|---|---|
| `clients/*.bin` | The first frames that one connection of a real client sent |
| `zookeeper/*` | Apache ZooKeeper's snapshot, the log after it, and a compressed snapshot |
"""

import contextlib
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kazoo.security import make_acl, make_digest_acl

from clients.test_shells import use_c_client
from harness import ROOT, Rig, Server, require
from harness.base import LOOPBACK

SEEDS = Path(__file__).parent / "seeds"
SETTINGS = {"extendedTypesEnabled": "true", "znode.container.checkIntervalMs": 100}
# Longer seeds only slow the fuzzer down.
MOST_BYTES = 2048
LENGTH_BYTES = 4
READ_BYTES = 1 << 16
SCENARIOS = {
    "java-api": "Api.everyKindOfCall",
    "curator-read-write-lock": "Recipes.readWriteLock",
    "curator-semaphore": "Recipes.semaphore",
}
ZKCLI_SCRIPT = """create /z text
    get -s -w /z
    create -s -e /z/e-
    create -c /z/box
    create -t 60000 /z/brief
    addWatch -m PERSISTENT_RECURSIVE /z
    addauth digest alice:secret
    setAcl /z/box auth::cdrwa
    whoami
    setquota -n 10 /z
    deleteall /z
    quit
"""


def copy(source: socket.socket, sink: socket.socket, kept: bytearray) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(READ_BYTES):
            kept += data
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def relay(listener: socket.socket, port: int, streams: list[bytearray]) -> None:
    with contextlib.suppress(OSError):
        while True:
            client, _ = listener.accept()
            server = socket.create_connection((LOOPBACK, port))
            streams.append(bytearray())
            for way in [(client, server, streams[-1]), (server, client, bytearray())]:
                threading.Thread(target=copy, args=way, daemon=True).start()


def first_frames(stream: bytes) -> bytes:
    end = 0
    while True:
        following = end + LENGTH_BYTES + int.from_bytes(stream[end : end + LENGTH_BYTES])
        if following > min(len(stream), MOST_BYTES):
            return stream[:end]
        end = following


def record_client(server: Server, name: str, client: Callable[[str], object]) -> None:
    """Keeps the busiest of the client's connections."""
    streams: list[bytearray] = []
    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=relay, args=(listener, server.port, streams), daemon=True).start()
        client(f"{LOOPBACK}:{listener.getsockname()[1]}")
    (SEEDS / "clients" / f"{name}.bin").write_bytes(first_frames(bytes(max(streams, key=len))))


def use_kazoo(rig: Rig, address: str, root: str = "/k") -> None:
    """Leaves its session open, with a lock held."""
    client = rig.kazoo(address, auth_data=[("digest", "bob:secret")])
    client.create(root, b"data")
    acl = [make_digest_acl("bob", "secret", all=True), make_acl("ip", "10.0.0.0/8", read=True)]
    client.create(f"{root}/private", acl=acl, include_data=True)
    client.get(root, watch=lambda _: None)
    client.get_children(root, watch=lambda _: None)
    client.set(root, b"new")
    client.set_acls(f"{root}/private", acl[:1])
    with client.transaction() as transaction:
        transaction.check(root, 1)
        transaction.create(f"{root}/job-", sequence=True)
        transaction.delete(f"{root}/private")
    client.Lock(f"{root}/lock").acquire()


def use_zkcli(rig: Rig, address: str) -> None:
    zkcli = require("/usr/share/zookeeper/bin/zkCli.sh", "zookeeper")
    rig.run(zkcli, "-server", address, input=ZKCLI_SCRIPT, check=False)


def use_java(rig: Rig, scenario: str, address: str) -> None:
    assert rig.java(ROOT / "tests/clients/java/Scenario.java", address, scenario).wait(120) == 0


def keep_newest(server: Server, prefix: str) -> None:
    files = (server.data_dir / "version-2").glob(f"{prefix}.*")
    newest = max(files, key=lambda file: int(file.name.split(".")[1], 16))
    content = newest.read_bytes()
    # A log is padded with zeros, and each of its records ends in a byte that is not zero.
    content = content.rstrip(b"\0") if prefix == "log" else content
    (SEEDS / "zookeeper" / newest.name).write_bytes(content)


def record_clients(rig: Rig) -> None:
    server = rig.zookeeper(SETTINGS)
    record_client(server, "kazoo", partial(use_kazoo, rig))
    record_client(server, "c", partial(use_c_client, rig))
    record_client(server, "zkcli", partial(use_zkcli, rig))
    for name, scenario in SCENARIOS.items():
        record_client(server, name, partial(use_java, rig, scenario))


def record_zookeeper_files(rig: Rig) -> None:
    """ZooKeeper writes a snapshot, and begins a new log, at each start."""
    server = rig.zookeeper(SETTINGS | {"preAllocSize": 64})
    use_kazoo(rig, server.address, "/saved")
    server.restart()
    keep_newest(server, "snapshot")
    use_kazoo(rig, server.address, "/logged")
    server.kill()
    keep_newest(server, "log")
    server.settings["snapshot.compression.method"] = "gz"
    server.start()
    keep_newest(server, "snapshot")


def main() -> None:
    for name, record in [("clients", record_clients), ("zookeeper", record_zookeeper_files)]:
        shutil.rmtree(SEEDS / name, ignore_errors=True)
        (SEEDS / name).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as directory, Rig(Path(directory)) as rig:
            record(rig)


if __name__ == "__main__":
    main()
