"""ZooKeeper's `/commands/*` and its metrics port, which scripts and probes already use."""

import pytest

from harness import free_port, http, scrape
from harness.wire import EPHEMERAL, create, get


@pytest.fixture(scope="module")
def server(module_rig, server_kind):
    return module_rig.server(server_kind, {"admin.enableServer": "true"}).start()


@pytest.fixture(scope="module")
def me(module_rig, server):
    me = module_rig.session(server)
    me.all_ok([create("/a", flags=EPHEMERAL), get("/a", watch=True)])
    return me


def command(server, name):
    answer = http(f"{server.url}/commands/{name}").json()
    assert answer["error"] is None
    return answer


@pytest.mark.parametrize(
    ("short", "name"),
    [
        ("ruok", "ruok"),
        ("isro", "is_read_only"),
        ("mntr", "monitor"),
        ("srvr", "server_stats"),
        ("stat", "stats"),
        ("conf", "configuration"),
        ("envi", "environment"),
        ("cons", "connections"),
        ("wchs", "watch_summary"),
    ],
)
def test_a_command_has_two_names(server, short, name):
    assert command(server, short)["command"] == command(server, name)["command"] == name
    assert name in http(f"{server.url}/commands").text


def test_monitor(server, me):
    shown = command(server, "monitor")
    expected = {"server_state": "standalone", "ephemerals_count": 1, "watch_count": 1}
    assert expected.items() <= shown.items() and shown["znode_count"] == 6


def test_stats(server, me):
    for name in ["server_stats", "stats"]:
        shown = command(server, name)
        assert shown["node_count"] == 6 and shown["read_only"] is False
        assert shown["server_stats"]["server_state"] == "standalone"
        assert shown["server_stats"]["last_processed_zxid"] == me.call(get("/a")).zxid
        assert shown["server_stats"]["num_alive_client_connections"] == 1
    assert len(shown["connections"]) == 1


def test_configuration_and_environment(server):
    shown = command(server, "configuration")
    assert (shown["client_port"], shown["tick_time"]) == (server.port, 2000)
    assert command(server, "environment")["zookeeper.version"].startswith("3.")
    assert command(server, "is_read_only")["read_only"] is False


def test_connections_and_watches(server, me):
    [connection] = command(server, "connections")["connections"]
    assert (connection["session_id"], connection["session_timeout"]) == (me.session, me.timeout_ms)
    summary = command(server, "watch_summary")
    assert [summary[f"num_{n}"] for n in ["connections", "paths", "total_watches"]] == [1, 1, 1]


def test_leader(rig, server_kind):
    cluster = rig.ensemble(server_kind, settings={"admin.enableServer": "true"}).start()
    leader = cluster.leader()
    for server in cluster:
        shown = command(server, "leader")
        assert (shown["is_leader"], shown["leader_id"]) == (server is leader, leader.id)


def test_an_unknown_command(server):
    assert "Unknown command" in http(f"{server.url}/commands/nonsense").text


def test_the_metrics_port_serves_metrics_and_nothing_private(rig):
    address = f"127.0.0.1:{(port := free_port())}"
    provider = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"
    settings = {"className": provider, "httpHost": "127.0.0.1", "httpPort": port}
    rig.session(rig.paddock({f"metricsProvider.{key}": v for key, v in settings.items()}))
    assert scrape(address)("paddock_sessions") == 1
    assert http(f"http://{address}/api/sessions").status == 404
