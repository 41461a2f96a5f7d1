"""Which nodes are locks, and who holds them: the server must agree with the real clients."""

import uuid

import pytest

from harness import wait_for
from harness.wire import (
    EPHEMERAL,
    EPHEMERAL_SEQUENTIAL,
    Err,
    create,
    delete,
    exists,
    multi,
)
from observe.contenders import Curator, Kazoo, holders_and_waiters, lock_at, shows, start_curator

PATTERNS = {
    "paddock.lock.ignore": "/locks/registry",
    "paddock.lock.mutex": "/jobs/*, /unused",
    "paddock.lock.election": "/controller, /primary",
    "paddock.lock.single": "/claims/*",
}


@pytest.fixture(scope="module")
def cluster(module_rig):
    return module_rig.cluster(settings=PATTERNS)


@pytest.fixture(scope="module")
def server(cluster):
    """Is asked, and has no client."""
    return cluster.followers()[0]


@pytest.fixture(scope="module")
def entry(cluster):
    return cluster.followers()[1]


@pytest.fixture(scope="module")
def jvm(module_rig, entry):
    return start_curator(module_rig, entry)


@pytest.fixture
def path():
    return f"/n{uuid.uuid4().hex[:12]}"


@pytest.fixture
def contend(rig, entry, jvm, path):
    def contend(library, recipe):
        if library == "curator":
            return Curator(jvm, recipe, path)
        return Kazoo(rig.kazoo(entry), recipe, path)

    return contend


@pytest.mark.parametrize(
    ("library", "recipe", "kind", "limit"),
    [
        ("curator", "mutex", "mutex", 1),
        ("curator", "write", "read_write", 1),
        ("curator", "latch", "election", 1),
        ("curator", "selector", "mutex", 1),
        ("curator", "semaphore-mutex", "semaphore", 1),
        ("curator", "semaphore-of-2", "semaphore", 2),
        ("kazoo", "mutex", "mutex", 1),
        ("kazoo", "election", "mutex", 1),
        ("kazoo", "semaphore-of-2", "semaphore", 2),
    ],
)
def test_a_queue_from_first_to_last(server, contend, path, library, recipe, kind, limit):
    queue = []
    for _ in range(limit + 2):
        queue.append(contend(library, recipe))
        lock = shows(server, path, queue[:limit], queue[limit:])
    assert lock["kind"] == kind and not lock["mixed_clients"]
    assert len(server.api(f"locks?filter={path}")) == 1, "a semaphore's gate is no lock of its own"

    sessions = [contender.session for contender in queue]
    while queue:
        queue.pop(0).release()
        shows(server, path, queue[:limit], queue[limit:])
    handoffs = server.api(f"handoffs?filter={path}")[::-1]
    assert [(h["session"], h["end_reason"]) for h in handoffs] == [
        (s, "released") for s in sessions
    ]
    assert [h["token"] for h in handoffs] == sorted({h["token"] for h in handoffs})


@pytest.mark.parametrize("library", ["curator", "kazoo"])
def test_readers_share_and_wait_behind_a_writer(server, contend, path, library):
    queue = []
    for recipe in ["read", "read", "write", "read", "read"]:
        queue.append(contend(library, recipe))
        lock = shows(server, path, queue[:2], queue[2:])
    assert lock["kind"] == "read_write"
    assert [waiter["shared"] for waiter in lock["waiters"]] == [False, True, True]
    queue[1].release()
    shows(server, path, queue[:1], queue[2:])
    queue[0].release()
    shows(server, path, queue[2:3], queue[3:])
    queue[2].release()
    shows(server, path, queue[3:])


def test_a_curator_writer_that_downgrades_keeps_holding(cluster, server, contend, path):
    downgraded = contend("curator", "downgrade")
    wait_for(lambda: downgraded.holds)
    # A server that is behind shows the same holder, with its write lock.
    cluster.sync()
    assert shows(server, path, [downgraded])["holders"][0]["shared"]
    shows(server, path, [downgraded], [contend("curator", "write")])


def test_a_lease_whose_client_gave_up_never_held(server, contend, path):
    holder = contend("curator", "semaphore-mutex")
    shows(server, path, [holder])
    impatient = contend("curator", "impatient-semaphore")
    wait_for(lambda: impatient.holds, "it to give up")
    shows(server, path, [holder])
    assert server.api(f"handoffs?filter={path}") == []


def test_libraries_that_do_not_exclude_each_other_are_reported(server, contend, path):
    shows(server, path, [contend("curator", "mutex")])
    intruder = contend("kazoo", "mutex")
    wait_for(lambda: intruder.holds and lock_at(server, path)["mixed_clients"])


@pytest.mark.parametrize(
    ("prefix", "kind"),
    [
        ("/lock/", "mutex"),
        ("/orderLock/seq-", "mutex"),
        (f"/go/_c_{'ab' * 16}-lock-", "mutex"),
        ("/apache/x-72057594037927936-", "mutex"),
        ("/support/n_", "election"),
        ("/solr/election/1-core-n_", "election"),
        ("/jobs/nightly/", "mutex"),
        ("/primary/member_", "election"),
    ],
)
def test_queues_written_by_hand(rig, server, entry, prefix, kind):
    path = prefix.rpartition("/")[0]
    rig.kazoo(entry).ensure_path(path)
    clients = [rig.session(entry) for _ in range(3)]
    nodes = [client.ok(create(prefix, flags=EPHEMERAL_SEQUENTIAL)) for client in clients]
    first, second, third = (hex(client.session) for client in clients)
    wait_for(lambda: holders_and_waiters(server, path) == [[first], [second, third]])
    lock = lock_at(server, path)
    assert lock["kind"] == kind
    assert lock["holders"][0]["token"] == clients[0].ok(exists(nodes[0])).czxid


@pytest.mark.parametrize(
    ("node", "kind"),
    [("/order.lock", "single"), ("/claims/7", "single"), ("/controller", "election")],
)
def test_a_lock_that_is_one_node(rig, server, entry, node, kind):
    rig.kazoo(entry).ensure_path("/claims")
    holder, retrier, watcher = (rig.session(entry) for _ in range(3))
    first, second, third = (hex(client.session) for client in (holder, retrier, watcher))
    holder.ok(multi(create(node, flags=EPHEMERAL)))
    assert retrier.err(create(node, flags=EPHEMERAL)) == Err.NODE_EXISTS
    watcher.ok(exists(node, watch=True))
    wait_for(lambda: holders_and_waiters(server, node) == [[first], [second, third]])
    assert lock_at(server, node)["kind"] == kind

    holder.ok(delete(node))
    watcher.ok(create(node, flags=EPHEMERAL))
    wait_for(lambda: holders_and_waiters(server, node)[0] == [third])


def test_a_single_nodes_waiter_counts_while_it_watches_and_not_once_it_gives_up(rig, server, entry):
    holder, quitter, watcher = (rig.session(entry) for _ in range(3))
    holder.ok(create("/db.lock", flags=EPHEMERAL))
    watcher.ok(exists("/db.lock", watch=True))
    quitter.call(create("/db.lock", flags=EPHEMERAL))
    wait_for(lambda: len(holders_and_waiters(server, "/db.lock")[1]) == 2)
    wait_for(lambda: holders_and_waiters(server, "/db.lock")[1] == [hex(watcher.session)])


def test_look_alikes_are_not_locks(rig):
    server = rig.paddock(PATTERNS)
    zk = rig.kazoo(server)
    curator = Curator(start_curator(rig, server), "look-alikes", "/curator")
    zk.Party("/locks/party").join()
    zk.ShallowParty("/locks/shallow", "me").join()
    zk.DoubleBarrier("/locks/barrier", 1).enter()
    zk.Barrier("/locks/gate").create()
    zk.Queue("/locks/plain").put(b"job")
    queue = zk.LockingQueue("/locks/work")
    queue.put(b"job")
    assert queue.get(10) == b"job"
    for node in [
        "/dubbo/com.example.Lock/providers/p",
        "/brokers/ids/1",
        "/block",
        "/app/LockService/a",
        "/locks/registry/host-1",
    ]:
        zk.create(node, ephemeral=True, makepath=True)
    zk.create("/serverset/member_", ephemeral=True, sequence=True, makepath=True)
    wait_for(lambda: curator.holds)
    assert server.api("locks") == []
