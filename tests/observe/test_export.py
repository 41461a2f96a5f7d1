"""Metrics, spans and logs as their receivers see them, also when something fails."""

import re
import socket

import pytest

from harness import Paddock, http, require, wait_for
from harness.disk import FaultyDisk
from harness.wire import (
    EPHEMERAL,
    Op,
    Request,
    add_watch,
    create,
    delete,
    exists,
    get,
    set_data,
)

PUBLIC_METRICS = [
    "sessions",
    "sessions_opened_total",
    "sessions_ended_total",
    "session_duration_seconds_count",
    "sessions_near_expiry",
    "session_reconnects_total",
    "watches",
    "watches_fired_total",
    "watch_delivery_seconds_count",
    "watch_fanout_count",
    "locks_held",
    "lock_waiters",
    "lock_wait_seconds_count",
    "lock_hold_seconds_count",
    "lock_oldest_hold_seconds",
    "lock_releases_total",
    "lock_deadlocks",
    "requests_total",
    "request_duration_seconds_count",
    "spans_dropped_total",
    "replication_lag_entries",
]


def lock_once_and_close(rig, server):
    client = rig.session(server)
    client.all_ok([create("/lock", flags=EPHEMERAL), delete("/lock"), Request(Op.CLOSE)])
    return hex(client.session)


def test_series_exist_at_zero_from_the_start_and_pass_promtool(rig, server):
    metrics = server.metrics()
    assert {name: metrics(f"paddock_{name}") for name in PUBLIC_METRICS} == dict.fromkeys(
        PUBLIC_METRICS, 0
    )
    for name in ["build_info", "is_leader", "znodes", "fsync_duration_seconds_count"]:
        assert metrics(f"paddock_{name}") > 0
    assert metrics("process_resident_memory_bytes") > 0
    page = http(f"{server.url}/metrics").text
    rig.run(require("promtool", "prometheus"), "check", "metrics", input=page)


def test_requests_are_counted_by_operation_and_result(rig, server):
    me = rig.session(server)
    for request in [create("/app"), create("/app/secret-name"), create("/app"), exists("/none")]:
        me.call(request)
    metrics = server.metrics()
    assert metrics("paddock_requests_total", op="create", result="ok") == 2
    for op, result in [("create", "node_exists"), ("exists", "no_node")]:
        assert metrics("paddock_requests_total", op=op, result=result) == 1
    assert metrics("paddock_request_duration_seconds_count", op="create") == 3
    assert not re.search(r"secret-name|127\.0\.0\.1", http(f"{server.url}/metrics").text)


def test_each_pipelined_read_is_counted(rig, server):
    me = rig.session(server)
    me.all_ok([get(me.ok(create("/app")))] * 100)
    metrics = server.metrics()
    assert metrics("paddock_requests_total", op="get_data", result="ok") == 100
    assert metrics("paddock_request_duration_seconds_count", op="get_data") == 100


def test_the_sum_over_servers_is_the_clusters_truth_across_a_failover(rig, cluster):
    leader, survivors = cluster.leader(), cluster.followers()
    for number, server in enumerate(survivors):
        rig.session(server).ok(create(f"/{number}.lock", flags=EPHEMERAL))
    prometheus = rig.prometheus(*cluster)

    def truth(servers):
        """Each sum is None unless the latest scrapes of that many servers succeeded."""
        scraped = f"sum(up) == {servers}"
        names = ["is_leader", "sessions", "sessions_opened_total", "locks_held"]
        return [prometheus.value(f"sum(paddock_{name}) and {scraped}") for name in names]

    wait_for(lambda: truth(3) == [1, 2, 2, 2])
    changes = sum(server.metrics()("paddock_leader_changes_total") for server in survivors)
    leader.kill()
    wait_for(lambda: truth(2) == [1, 2, 2, 2])
    assert cluster.metrics()("paddock_leader_changes_total") == changes + 1
    leader.start()
    wait_for(lambda: truth(3) == [1, 2, 2, 2], "sums that count nothing of the replayed log again")


@pytest.mark.parametrize("event", ["failover", "restart"])
def test_no_session_or_lock_span_is_lost_with_the_server_that_had_it(
    rig, cluster, collector, event
):
    entry = cluster.followers()[0]
    sessions = [lock_once_and_close(rig, entry) for _ in range(20)]
    collector.status = 503
    sessions += [lock_once_and_close(rig, entry) for _ in range(20)]
    (cluster.leader() if event == "failover" else cluster).kill()
    collector.status = 200
    if event == "restart":
        cluster.start()
    sessions += [lock_once_and_close(rig, entry) for _ in range(20)]

    for session in sessions:
        for name in ["session.open", "session", "lock.wait", "lock.hold"]:
            copies = collector.wait(name, {"paddock.session.id": session})
            assert len({(s.trace_id, s.span_id, s.start, s.end) for s in copies}) == 1


def test_a_healthy_cluster_sends_each_span_once(rig, cluster, collector):
    sessions = [lock_once_and_close(rig, server) for server in [*cluster] * 5]
    for session in sessions:
        collector.wait("session", {"paddock.session.id": session})
    assert len(collector.find("session")) == len(collector.find("lock.hold")) == 15
    resource = collector.find("session")[0].resource
    assert resource["service.name"] == "paddock-server"
    assert resource["host.name"] == socket.gethostname()


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_a_failed_collector_costs_counted_watch_spans_and_nothing_else(rig, collector, fault):
    link = rig.proxy(collector.port)
    server = rig.paddock(env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{link.address}"})
    if fault == "hangs":
        link.cut()
    else:
        collector.status = 503
    during = lock_once_and_close(rig, server)
    writer = rig.session(server)
    writer.ok(create("/a"))
    watchers = [rig.session(server) for _ in range(100)]
    for watcher in watchers:
        watcher.ok(add_watch("/a"))
    writer.all_ok([set_data("/a")] * 3000)
    wait_for(lambda: server.metrics()("paddock_spans_dropped_total") > 100_000)
    assert len(watchers[0].take_events()) == 3000
    assert server.memory_bytes("VmHWM") < 128 << 20

    collector.status = 200
    link.heal()
    collector.wait("lock.hold", {"paddock.session.id": during})


def test_a_slow_request_gets_a_span(rig, collector):
    server = rig.server(Paddock, env=collector.env)
    disk = FaultyDisk(rig, server)
    me = rig.session(server.start())
    with disk.syncs("slow"):
        me.ok(set_data("/"))
    spans = collector.wait("request", {"paddock.session.id": hex(me.session)})
    assert spans[-1].seconds >= 2


def test_the_log_line_of_an_expiry_names_its_trace(rig, server, collector):
    me = rig.session(server, timeout_ms=1000)
    [span] = collector.wait("session")
    server.wait_for_log(span.trace_id)
    [line] = (line for line in server.log.splitlines() if "expired" in line)
    assert hex(me.session) in line and f"trace_id={span.trace_id}" in line
