"""Which nodes are locks, and who holds them: the server must agree with the real clients."""

import signal
import uuid

import pytest

from applications.swap import to_paddock
from harness import LONG_SESSIONS, Paddock, ZooKeeper, http, wait_for
from harness.wire import (
    EPHEMERAL,
    EPHEMERAL_SEQUENTIAL,
    SEQUENTIAL,
    Err,
    create,
    delete,
    exists,
    multi,
)
from migration.load import successor
from observe.contenders import Curator, Kazoo, holders_and_waiters, lock_at, shows, start_curator

PATTERNS = {
    "paddock.lock.ignore": "/locks/registry",
    "paddock.lock.mutex": "/jobs/*, /unused",
    "paddock.lock.election": "/chief, /primary",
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
    [
        ("/order.lock", "single"),
        ("/claims/7", "single"),
        ("/chief", "election"),
        ("/controller", "election"),
    ],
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
        "/app/controller",
        "/app/master",
        "/clickhouse/tables/user_locks/replicas/one/is_active",
        "/kafka-lock/brokers/ids/1",
        "/consumers/group/owners/door-lock/0",
    ]:
        zk.create(node, ephemeral=True, makepath=True)
    for prefix in [
        "/serverset/member_",
        "/clickhouse/tables/t/temp/abandonable_lock-",
        "/clickhouse/tables/user_locks/block_numbers/all/block-",
        "/clickhouse/tables/leader/block_numbers/202401/block-",
    ]:
        zk.create(prefix, ephemeral=True, sequence=True, makepath=True)
    wait_for(lambda: curator.holds)
    assert server.api("locks") == []


@pytest.mark.parametrize("flags", [EPHEMERAL_SEQUENTIAL, SEQUENTIAL])
def test_hives_locks_are_a_read_write_lock(rig, server, entry, path, flags):
    clients = [rig.session(entry) for _ in range(4)]
    clients[0].ok(create(path))
    for client, mode in zip(clients, ["SHARED", "SHARED", "EXCLUSIVE", "SHARED"], strict=True):
        client.ok(create(f"{path}/LOCK-{mode}-", flags=flags))
    sessions = [hex(client.session) for client in clients]
    wait_for(lambda: holders_and_waiters(server, path) == [sessions[:2], sessions[2:]])
    assert lock_at(server, path)["kind"] == "read_write"


@pytest.mark.parametrize(
    ("name", "data", "sibling"),
    [
        ("controller", "", "brokers"),
        ("controller", "", "controller_epoch"),
        ("controller", '{"version":1,"brokerid":3,"timestamp":"1"}', "other"),
        ("ActiveStandbyElectorLock", "", "other"),
        ("master", "", "backup-masters"),
    ],
)
def test_well_known_elections_need_no_pattern(rig, server, entry, path, name, data, sibling):
    node = f"{path}/{name}"
    nodes = [create(path), create(f"{path}/{sibling}"), create(node, data, EPHEMERAL)]
    rig.session(entry).all_ok(nodes)
    assert wait_for(lambda: lock_at(server, node))["kind"] == "election"


def kinds(server):
    return {lock["path"]: lock["kind"] for lock in server.api("locks")}


@pytest.mark.parametrize("size", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_patterns_and_built_in_rules_apply_to_imported_nodes(rig, size):
    patterns = PATTERNS | LONG_SESSIONS
    if size == 1:
        old = [rig.zookeeper(patterns)]
    else:
        old = rig.ensemble(ZooKeeper, settings=patterns).start().servers
    zk = rig.kazoo(",".join(server.address for server in old), timeout=300)
    for node in ["/chief", "/controller", "/locks/registry/a", "/locks/order/1234567890"]:
        zk.create(node, ephemeral=True, makepath=True)
    for prefix in ["/jobs/a/", "/jobs/a/", "/t/temp/abandonable_lock-"]:
        zk.create(prefix, ephemeral=True, sequence=True, makepath=True)
    zk.create("/hive/t/LOCK-EXCLUSIVE-", sequence=True, makepath=True)
    session = hex(zk.client_id[0])

    if size == 1:
        new = [to_paddock(rig, old[0])]
    else:
        for server in old:
            server.kill()
            server.settings["admin.enableServer"] = "true"
        new = [successor(rig, server, Paddock).launch() for server in old]
    expected = {"/chief": "election", "/controller": "election", "/jobs/a": "mutex"}
    expected |= {"/locks/order/1234567890": "single", "/hive/t": "read_write"}
    for server in new:
        wait_for(lambda server=server: kinds(server) == expected, timeout=120)
        assert holders_and_waiters(server, "/jobs/a") == [[session], [session]]


def test_changed_patterns_apply_to_existing_nodes_and_leave_other_locks_alone(rig):
    server = rig.paddock()
    holder, waiter = rig.session(server), rig.session(server)
    both = [[hex(holder.session)], [hex(waiter.session)]]
    holder.all_ok([create(parent) for parent in ["/jobs", "/locks", "/lock"]])
    for node in ["/chief", "/locks/member", "/db.lock"]:
        holder.ok(create(node, flags=EPHEMERAL))
    for client in (holder, waiter):
        client.all_ok([create(p, flags=EPHEMERAL_SEQUENTIAL) for p in ["/jobs/", "/lock/"]])
    waiter.all_ok([exists(node, watch=True) for node in ["/chief", "/db.lock"]])
    before = lock_at(server, "/lock")["holders"][0]
    unconfigured = {"/locks/member": "single", "/db.lock": "single", "/lock": "mutex"}
    assert kinds(server) == unconfigured

    def configure(**patterns):
        server.settings |= {f"paddock.lock.{kind}": value for kind, value in patterns.items()}
        server.write_config()
        server.child.send_signal(signal.SIGHUP)

    configure(election="/chief", mutex="/jobs", ignore="/locks")
    expected = {"/chief": "election", "/jobs": "mutex", "/db.lock": "single", "/lock": "mutex"}
    wait_for(lambda: kinds(server) == expected)
    wait_for(lambda: all(holders_and_waiters(server, path) == both for path in expected))
    after = lock_at(server, "/lock")["holders"][0]
    assert after["token"] == before["token"] and after["seconds"] >= before["seconds"]
    assert server.api("handoffs") == []

    holder.ok(delete("/jobs/0000000000"))
    assert holders_and_waiters(server, "/jobs") == [both[1], []]
    configure(election=None, mutex=None, ignore=None)
    wait_for(lambda: kinds(server) == unconfigured)
    assert kinds(server.restart()) == unconfigured


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_servers_agree_with_the_last_release_until_the_cluster_is_finalized(rig):
    cluster = rig.ensemble(Paddock, settings=LONG_SESSIONS)
    old = cluster[0]
    old.is_released = True
    zk = rig.kazoo(cluster.start(), timeout=300)
    zk.create("/controller", ephemeral=True)
    for prefix in ["/hive/LOCK-SHARED-", "/temp/abandonable_lock-"]:
        zk.create(prefix, ephemeral=True, sequence=True, makepath=True)
    wait_for(lambda: all(kinds(server) == {"/temp": "mutex"} for server in cluster))

    assert old.stop() == 0
    old.is_released = False
    old.start()
    wait_for(lambda: rig.cli(cluster, "cluster", "finalize"))
    expected = {"/controller": "election", "/hive": "read_write"}
    wait_for(lambda: all(kinds(server) == expected for server in cluster))


def test_no_scrape_fails_while_the_locks_are_recognised_again(rig):
    """Each lock has a waiter, so the search for deadlocks in a scrape takes many slices."""
    lock_count = 3000
    server = rig.server(Paddock, LONG_SESSIONS).start()
    holder, waiter = (rig.session(server, timeout_ms=40_000) for _ in range(2))
    locks = [f"/{number}" for number in range(lock_count)]
    holder.all_ok([create(lock) for lock in locks])
    for client in (holder, waiter):
        client.all_ok([create(f"{lock}/lock-", flags=EPHEMERAL_SEQUENTIAL) for lock in locks])

    def is_held_in(group):
        page = http(f"{server.url}/metrics")
        if page.status != 200:
            pytest.fail(page.text)
        return f'paddock_locks_held{{group="{group}"}} {lock_count}\n' in page.text

    for group in ["/**", "/?*", "/*?", "/[0-9]*"]:
        server.settings["paddock.lock.groups"] = group
        server.write_config()
        server.child.send_signal(signal.SIGHUP)
        wait_for(lambda group=group: is_held_in(group), interval=0)
