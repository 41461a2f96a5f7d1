"""How long locks were awaited and held, how each hold ended, and deadlocks."""

import itertools
import string
import time

import pytest

from cluster.work import outrun_the_log
from harness import holds_for, wait_for
from harness.wire import (
    ALL,
    EPHEMERAL,
    EPHEMERAL_SEQUENTIAL,
    Op,
    Request,
    auth,
    create,
    delete,
    multi,
)
from observe.contenders import Curator, Kazoo, holders_and_waiters, lock_at, shows, start_curator


def queue_up(rig, server, count, path="/locks/order"):
    queue = []
    for _ in range(count):
        queue.append(Kazoo(rig.kazoo(server), "mutex", path))
        shows(server, path, queue[:1], queue[1:])
    return queue


def test_a_hold_is_timed_from_its_grant_and_not_from_its_nodes_creation(rig, server, collector):
    first, second = queue_up(rig, server, 2)
    time.sleep(0.7)
    before_grant = time.time()
    first.release()
    [holder] = shows(server, "/locks/order", [second])["holders"]
    assert holder["seconds"] <= time.time() - before_grant
    assert holder["identifier"] == second.name and holder["address"].startswith("127.0.0.1:")
    assert holder["token"] == second.client.exists(holder["node"]).czxid
    second.release()

    holds = collector.wait("lock.hold", {"paddock.path": "/locks/order"}, count=2)
    [wait] = collector.wait("lock.wait", {"paddock.session.id": second.session})
    assert [span.attributes["paddock.session.id"] for span in holds] == [
        first.session,
        second.session,
    ]
    assert wait.seconds >= 0.7 and holds[0].end == wait.end == holds[1].start
    assert holds[0].span_id in wait.linked_span_ids
    handoff = server.api("handoffs")[0]
    assert handoff["wait_seconds"] == pytest.approx(wait.seconds, abs=0.002)
    assert handoff["hold_seconds"] == pytest.approx(holds[1].seconds, abs=0.002)

    metrics = server.metrics()
    assert metrics("paddock_lock_wait_seconds_count", group="/locks") == 2
    assert metrics("paddock_lock_wait_seconds_sum") == pytest.approx(wait.seconds, abs=0.002)
    assert metrics("paddock_lock_hold_seconds_sum") == pytest.approx(
        sum(span.seconds for span in holds), abs=0.002
    )
    assert metrics("paddock_locks_held") == metrics("paddock_lock_oldest_hold_seconds") == 0


def test_each_way_that_a_hold_ends_is_counted_once_in_the_cluster(rig, cluster, collector):
    breaker = rig.session(cluster[0])
    breaker.ok(create("/lock"))
    endings = {
        "released": lambda holder, node: holder.ok(delete(node)),
        "closed": lambda holder, node: holder.ok(Request(Op.CLOSE)),
        "broken": lambda holder, node: breaker.ok(delete(node)),
        "evicted": lambda holder, node: cluster[1].admin(
            "POST", f"sessions/{holder.session:#x}/evict"
        ),
        "expired": lambda holder, node: holder.socket.close(),
    }
    for (reason, end), server in zip(endings.items(), itertools.cycle(cluster)):
        holder = rig.session(server, timeout_ms=3000 if reason == "expired" else 40_000)
        end(holder, holder.ok(create("/lock/", flags=EPHEMERAL_SEQUENTIAL)))
        [span] = collector.wait("lock.hold", {"paddock.session.id": hex(holder.session)})
        assert span.attributes["paddock.end_reason"] == reason

    cluster.sync()
    prometheus = rig.prometheus(*cluster)
    for reason in endings:
        query = f'sum(paddock_lock_releases_total{{group="/lock",reason="{reason}"}})'
        prometheus.wait_for_value(query, 1)
    prometheus.wait_for_value("sum(paddock_lock_hold_seconds_count)", len(endings))
    for server in cluster:
        assert [handoff["end_reason"] for handoff in server.api("handoffs")] == [*endings][::-1]


def test_curators_mutex_in_prometheus_and_the_collector(rig, server, collector):
    jvm, prometheus = start_curator(rig, server), rig.prometheus(server)
    first = Curator(jvm, "mutex", "/orders/lock")
    shows(server, "/orders/lock", [first])
    shows(server, "/orders/lock", [first], [Curator(jvm, "mutex", "/orders/lock")])
    prometheus.wait_for_value('paddock_lock_waiters{group="/orders"}', 1)
    prometheus.wait_for_value('paddock_locks_held{group="/orders"}', 1)
    wait_for(lambda: prometheus.query('paddock_lock_oldest_hold_seconds{group="/orders"} > 0'))
    first.release()
    collector.wait("lock.hold", {"paddock.session.id": first.session})
    collector.wait("lock.wait", {"paddock.path": "/orders/lock"}, count=2)


def test_a_single_node_released_by_closing(rig, server, collector):
    first, second = rig.session(server), rig.session(server)
    first.ok(create("/lock", flags=EPHEMERAL))
    second.call(create("/lock", flags=EPHEMERAL))
    assert server.metrics()("paddock_lock_waiters", group="/lock") == 1
    time.sleep(0.2)
    first.ok(Request(Op.CLOSE))
    second.ok(create("/lock", flags=EPHEMERAL))
    collector.wait("lock.hold", {"paddock.path": "/lock", "paddock.end_reason": "closed"})
    assert collector.wait("lock.wait", {"paddock.session.id": hex(second.session)})[0].seconds > 0.2


def test_a_waiter_that_gives_up_has_a_wait_and_no_hold(rig, server, collector, zk):
    queue_up(rig, server, 1)
    assert not zk.Lock("/locks/order").acquire(blocking=False)
    collector.wait("lock.wait", {"paddock.session.id": hex(zk.client_id[0])})
    assert server.api("handoffs") == [] and server.metrics()("paddock_lock_releases_total") == 0


@pytest.mark.parametrize("event", ["failover", "restart", "restart from a snapshot"])
def test_locks_and_their_history_are_the_same_after(rig, cluster, collector, event):
    survivor = cluster.followers()[0]
    done, holder, waiter = queue_up(rig, survivor, 3)
    done.release()
    shows(survivor, "/locks/order", [holder], [waiter])
    granted_by, history = time.time(), survivor.api("handoffs")
    if event == "failover":
        cluster.leader().kill()
    else:
        if "snapshot" in event:
            outrun_the_log(rig, survivor)
        cluster.kill()
        cluster.start()

    held_at_least = time.time() - granted_by
    lock = shows(survivor, "/locks/order", [holder], [waiter])
    assert lock["holders"][0]["seconds"] >= held_at_least
    assert survivor.api("handoffs") == history
    wait_for(lambda: cluster.metrics()("paddock_locks_held") == 1 and holder.client.connected)
    holder.release()
    shows(survivor, "/locks/order", [waiter])
    [span] = collector.wait("lock.hold", {"paddock.session.id": holder.session})
    assert span.start <= granted_by


def test_a_deadlock_across_servers_is_shown_until_it_ends(rig, cluster):
    clients, paths = [rig.kazoo(server) for server in cluster], ["/a", "/b", "/c"]
    holders = [Kazoo(client, "mutex", path) for client, path in zip(clients, paths, strict=True)]
    wait_for(lambda: all(holder.holds for holder in holders))
    Kazoo(clients[0], "mutex", "/b")
    Kazoo(clients[1], "mutex", "/c")
    holds_for(lambda: cluster[0].api("deadlocks") == [], 1, "a chain is no deadlock")
    Kazoo(clients[2], "mutex", "/a")

    [deadlock] = wait_for(lambda: cluster[0].api("deadlocks"))
    a, b, c = (holder.session for holder in holders)
    steps = {(step["session"], step["waits_for"], step["held_by"]) for step in deadlock["cycle"]}
    assert steps == {(a, "/b", b), (b, "/c", c), (c, "/a", a)}
    assert [lock["deadlocked"] for lock in cluster[0].api("locks")] == [True] * 3
    cluster.sync()
    assert cluster.metrics()("paddock_lock_deadlocks") == 1
    holders[0].release()
    wait_for(lambda: cluster.metrics()("paddock_lock_deadlocks") == 0)


def test_a_session_behind_itself_is_flagged_and_is_no_deadlock(rig, server):
    link = rig.proxy(server)
    lost = rig.session(link)
    lost.ok(create("/lock"))
    link.hold_replies()
    lost.send(create("/lock/", flags=EPHEMERAL_SEQUENTIAL))
    wait_for(lambda: lock_at(server, "/lock"))
    again = rig.session(server, session=lost.session, password=lost.password)
    again.ok(create("/lock/", flags=EPHEMERAL_SEQUENTIAL))
    assert lock_at(server, "/lock")["waiters"][0]["behind_itself"]
    holds_for(lambda: server.api("deadlocks") == [], 1)


def test_a_holder_that_died_shows_as_disconnected_with_its_time_to_expiry(rig, cluster):
    holder = rig.session(cluster.followers()[0], timeout_ms=20_000)
    holder.ok(create("/lock", flags=EPHEMERAL))
    holder.socket.close()
    for server in cluster:
        wait_for(lambda server=server: holders_and_waiters(server, "/lock")[0])
        wait_for(lambda server=server: not lock_at(server, "/lock")["holders"][0]["connected"])
        assert 0 < lock_at(server, "/lock")["holders"][0]["expires_in_seconds"] <= 20


def test_an_elections_long_hold_is_in_no_alarming_gauge(rig, server):
    leader, candidate = rig.session(server), rig.session(server)
    leader.ok(create("/election"))
    for client in (leader, candidate):
        client.ok(create("/election/n_", flags=EPHEMERAL_SEQUENTIAL))
    metrics = server.metrics()
    assert metrics("paddock_leaders_elected") == 1
    assert metrics("paddock_lock_oldest_hold_seconds") == metrics("paddock_lock_waiters") == 0


def test_data_that_is_not_public_is_never_an_identifier(rig, server, collector):
    me = rig.session(server)
    me.ok(auth("alice:secret"))
    me.ok(create("/lock", "private-words", EPHEMERAL, [(ALL, "auth", "")]))
    shown = [server.api("locks"), server.api("tree?path=/lock")]
    me.ok(delete("/lock"))
    shown += [server.api("handoffs"), collector.wait("lock.hold"), server.log]
    assert "private-words" not in str(shown)


@pytest.mark.parametrize("count", [5000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_distinct_lock_paths_do_not_grow_the_label_set(rig, count):
    server = rig.paddock()
    me = rig.session(server)
    names = ("".join(letters) for letters in itertools.product(string.ascii_letters, repeat=4))

    def lock_and_release(locks):
        for _ in range(locks // 500):
            paths = [f"/{name}.lock" for name in itertools.islice(names, 500)]
            me.ok(multi(*(create(path, flags=EPHEMERAL) for path in paths), *map(delete, paths)))
        return server.metrics()

    early, late = lock_and_release(500), lock_and_release(count - 500)
    assert late("paddock_lock_releases_total") == count
    assert late.values_of("group") == early.values_of("group") > {"other"}
    assert len(late.values_of("group")) < 50
