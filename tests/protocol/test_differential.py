"""The same seeded requests go to Paddock and to Debian's ZooKeeper, and must get the same answers.

Where 3.8 and 3.9 differ the sequences keep clear, and the other files assert what 3.9 does.
"""

import random

import pytest
from kazoo.security import make_digest_acl_credential

from harness import wire
from harness.wire import Err, Op, Request, Stat

STEPS = 500
# 3.8 lets the kinds of watch on one path replace each other, so each session keeps to one kind.
ONE_SHOT, PERSISTENT, RECURSIVE = "one-shot", "persistent", "recursive"
SESSIONS = [ONE_SHOT, ONE_SHOT, PERSISTENT, RECURSIVE]
NAMES = ["a", "a", "a", "b", "b", "s0000000000", "s0000000001"]
ALICE = make_digest_acl_credential("alice", "secret")
# Everyone may read: 3.8 does not check that for exists.
ACLS = [wire.OPEN] * 12 + [
    [(wire.READ | wire.ADMIN, "world", "anyone")],
    [(wire.ALL, "digest", ALICE), (wire.READ, "world", "anyone")],
    [(wire.READ | wire.CREATE | wire.ADMIN, "ip", "127.0.0.0/8")],
    [(wire.ALL, "auth", ""), (wire.READ, "world", "anyone")],
    [],
]


class Requests(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.root = f"/seed-{seed}"

    def path(self):
        names = self.choices(NAMES, k=self.choice([1, 1, 1, 2, 2, 3]))
        flaw = self.choice(["/", "/.", "//a"]) if self.random() < 0.02 else ""
        return "/".join([self.root, *names]) + flaw

    def data(self):
        return self.choice([None, b"", self.randbytes(self.randrange(40))])

    def version(self):
        return self.choice([-1, -1, -1, 0, 0, 1, 2])

    def create(self, op):
        flags = self.choice([0, 0, 0, 0, 1, 2, 3])
        path = self.path().rpartition("/")[0] + "/s" if flags > 1 else self.path()
        return wire.create(path, self.data(), flags, self.choice(ACLS), op)

    def write(self):
        return self.choice(
            [
                self.create(Op.CREATE),
                wire.set_data(self.path(), self.data(), self.version()),
                wire.delete(self.path(), self.version()),
            ]
        )

    def multi(self):
        step = [self.write, self.write, lambda: wire.check(self.path(), self.version())]
        return wire.multi(*(self.choice(step)() for _ in range(self.randint(1, 3))))

    def read(self, kind):
        op = self.choice([Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN, Op.GET_CHILDREN2])
        return wire.read(op, self.path(), watch=kind == ONE_SHOT)

    def watch(self, kind):
        if self.random() < 0.3:
            # No checkWatches: 3.8 answers yes if any session watches the path.
            removal = self.randint(1, 3) if kind == ONE_SHOT else 3
            return wire.with_path(Op.REMOVE_WATCHES, self.path(), removal)
        path = self.path().rstrip("/.").replace("//", "/")
        return self.read(kind) if kind == ONE_SHOT else wire.add_watch(path, kind == RECURSIVE)

    def next(self, kind):
        weighted = [
            (30, self.write()),
            (8, self.create(Op.CREATE2)),
            (12, self.multi()),
            (20, self.read(kind)),
            (10, self.watch(kind)),
            (3, wire.multi(wire.get(self.path()), wire.children(self.path()), op=Op.MULTI_READ)),
            (3, wire.set_acl(self.path(), self.choice(ACLS), self.version())),
            (3, wire.get_acl(self.path())),
            (2, wire.with_path(Op.GET_EPHEMERALS, self.path())),
            (2, wire.with_path(Op.COUNT_DESCENDANTS, self.path())),
            (1, wire.auth("alice:secret")),
            (1, Request(Op.CLOSE)),
        ]
        weights, requests = zip(*weighted, strict=True)
        return self.choices(requests, weights)[0]


class Side:
    """One server's answers, with zxids, times and sessions replaced by what first showed them."""

    def __init__(self, rig, server, root):
        self.open = lambda: rig.session(server)
        self.sessions = [self.open() for _ in SESSIONS]
        self.names = {}
        self.times = {}
        self.sessions[0].ok(wire.create(root))

    def name(self, kind, number):
        return number and self.names.setdefault((kind, number), len(self.names) + 1)

    def comparable(self, value):
        if isinstance(value, Stat):
            assert self.times.setdefault(value.czxid, value.ctime) == value.ctime
            assert self.times.setdefault(value.mzxid, value.mtime) == value.mtime
            zxids = {f: self.name("zxid", getattr(value, f)) for f in ("czxid", "mzxid", "pzxid")}
            return value._replace(ctime=0, mtime=0, owner=self.name("id", value.owner), **zxids)
        return [*map(self.comparable, value)] if isinstance(value, list | tuple) else value

    def run(self, index, request):
        reply = self.sessions[index].call(request)
        if request.op == Op.CLOSE:
            self.sessions[index] = self.open()
        events = [session.take_events() for session in self.sessions]
        if request.op == Op.CLOSE:
            # ZooKeeper removes a session's ephemerals in the order of a hash table.
            events = [sorted(received) for received in events]
        return reply.err, self.comparable(reply.value), events

    def close(self):
        for session in self.sessions:
            session.ok(Request(Op.CLOSE))

    def zxid_order(self):
        return [name for (kind, _), name in sorted(self.names.items()) if kind == "zxid"]


@pytest.fixture(scope="module")
def oracle(module_rig):
    return module_rig.zookeeper({"forceSync": "no"})


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 40))]
)
def test_same_results_stats_and_events(rig, server, oracle, seed):
    requests = Requests(seed)
    ours, theirs = Side(rig, server, requests.root), Side(rig, oracle, requests.root)
    successes = events = 0
    for step in range(STEPS):
        index = requests.randrange(len(SESSIONS))
        request = requests.next(SESSIONS[index])
        expected = theirs.run(index, request)
        assert ours.run(index, request) == expected, f"step {step}, session {index}: {request}"
        successes += expected[0] == Err.OK
        events += sum(map(len, expected[2]))
    assert ours.zxid_order() == theirs.zxid_order()
    assert successes > STEPS // 5 and events > 0, "the sequence exercised too little"
    ours.close()
    theirs.close()
