"""Writes of every kind, from clients that go on until their server dies."""

import contextlib
import random
import threading

from harness import wire
from harness.wire import Err, Op

ZOOKEEPER = {"snapCount": 100, "preAllocSize": 64, "extendedTypesEnabled": "true"}
# The sweep would take empty containers away between two looks at the tree.
ZOOKEEPER["znode.container.checkIntervalMs"] = 10**9
AN_HOUR_MS = 3_600_000


def some_write(rng):
    path = "/churn/" + "/".join(rng.choices("abc", k=rng.randint(1, 3)))
    data = rng.choice([None, b"", rng.randbytes(rng.randrange(200))])
    acl = [*wire.OPEN, (wire.READ, "digest", f"user{rng.randrange(10**6)}:aGFzaA==")]
    return rng.choice(
        [
            wire.create(path, data),
            wire.create(path, data, acl=acl, op=Op.CREATE2),
            wire.create(path, data, wire.CONTAINER, op=Op.CREATE_CONTAINER),
            wire.create(path, data, wire.TTL, ttl_ms=AN_HOUR_MS),
            wire.create(
                "/queue/n-", data, rng.choice([wire.SEQUENTIAL, wire.EPHEMERAL_SEQUENTIAL])
            ),
            wire.set_data(path, data),
            wire.set_acl(path, acl),
            *[wire.delete(path)] * 4,
            wire.multi(wire.create("/queue/m-", data, wire.SEQUENTIAL), wire.delete(path)),
            wire.multi(wire.check(path), wire.set_data(path, data), wire.set_data("/churn", data)),
        ]
    )


def prepare(session):
    """Enough ballast that writes overtake each snapshot while it is written."""
    tops = [wire.create(path) for path in ["/ballast", "/churn", "/queue", "/acknowledged"]]
    session.all_ok(tops + [wire.create(f"/ballast/é {n}", bytes(2000)) for n in range(500)])


class Writer(threading.Thread):
    """Now and then it closes its session, or leaves it open with its ephemerals."""

    def __init__(self, server, seed, rounds=10**9):
        super().__init__()
        self.port, self.rng, self.rounds = server.port, random.Random(seed), rounds
        self.acknowledged = []
        self.start()

    def run(self):
        with contextlib.suppress(ConnectionError):
            for _ in range(self.rounds):
                with wire.Connection(self.port) as session:
                    session.handshake()
                    self.write(session)

    def write(self, session):
        writes = [some_write(self.rng) for _ in range(100)]
        session.send(*writes, wire.create("/acknowledged/", flags=wire.SEQUENTIAL))
        last = [session.receive() for _ in range(len(writes) + 1)][-1]
        if last.err == Err.OK:
            self.acknowledged.append(last.value)
        if self.rng.random() < 0.5:
            session.call(wire.Request(Op.CLOSE))


def fill(rig, server, rounds=6):
    prepare(rig.session(server))
    for writer in [Writer(server, seed, rounds) for seed in range(3)]:
        writer.join()
        assert len(writer.acknowledged) == rounds


def successor(rig, server, kind):
    """A server of another kind with the same zoo.cfg, not yet started."""
    other = rig.server(kind, server_id=server.id)
    for shared in ["port", "http_port", "address", "config_file", "data_dir", "settings"]:
        setattr(other, shared, getattr(server, shared))
    return other


def files(*directories):
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns)
        for directory in directories
        for file in directory.glob("version-2/*")
    }


def by_zxid(directory, kind):
    found = directory.glob(f"version-2/{kind}.*")
    return sorted(found, key=lambda file: int(file.name.split(".")[1], 16))
