"""The benchmark's own parts: the floor, the clients of the peers, the verdicts and the chart."""

from xml.etree import ElementTree

import pytest

from benchmark import chart, fleet, publish
from benchmark.peers import Etcd, Floor
from benchmark.results import Results
from benchmark.stand import Bench
from benchmark.table import Table
from harness import Paddock, ZooKeeper, wait_for
from harness.base import TARGET
from harness.wire import create, set_data

WORKLOADS = [
    "--sessions 4 mix --in-flight 8 --write-percent 30 --nodes 64",
    "--sessions 5 locks",
    "--sessions 6 watches",
    "--sessions 7 hold",
]


@pytest.fixture
def bench():
    return Bench([], 0, TARGET)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("kind", [Floor, pytest.param(Etcd, marks=pytest.mark.slow)])
def test_a_peer_plays_every_workload(bench, kind, size):
    with bench.stand(kind, size) as stand:
        for workload in WORKLOADS:
            assert stand.load(workload, seconds=0.3).operations > 0


def test_the_floor_answers_a_write_only_with_a_majority(bench):
    with bench.stand(Floor, 3) as stand:
        leader, second, third = stand.cluster
        session = stand.rig.session(leader)
        third.freeze()
        session.ok(set_data("/a", "first value"))
        assert b"first value" in (second.data_dir / "log").read_bytes()
        second.freeze()
        session.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            session.ok(set_data("/a", "second value"))


def test_agents_that_share_a_process_watch_only_their_own_paths(bench):
    """Together, their paths are long enough to make a single session watch the root instead."""
    agents, source = 40, "/" + "long-name" * 100
    with bench.stand(Paddock) as stand:
        session = stand.rig.session(stand.cluster[0])
        session.all_ok([create(source), create(f"{source}/file")])
        dests = fleet.start_crowd(stand, agents, source)
        before = stand.cluster.metrics()("paddock_watches_fired_total")
        session.all_ok([create("/elsewhere"), set_data(f"{source}/file", "new")])
        wait_for(lambda: all((dest / "file").read_text() == "new" for dest in dests))
        assert stand.cluster.metrics()("paddock_watches_fired_total") - before == agents


def test_tls_clients_resume_their_sessions(bench):
    with bench.stand(Paddock, tls=True) as stand:
        report = stand.load("--bystander --sessions 20 reconnect")
        assert (report.operations, report.lost_sessions) == (20, 0)
        assert report.owner_cpu_seconds > 0
        assert stand.cluster.metrics()("paddock_sessions_ended_total", reason="expired") == 0


@pytest.mark.parametrize(
    "rule, paddock, floor, verdict",
    [
        ("more", 400, 410, "met"),
        ("more", 250, 300, "near the floor"),
        ("more", 230, 300, "missed"),
        # The floor shows that the target can be reached.
        ("more", 390, 400, "missed"),
        ("less", 25, 20, "met"),
        ("less", 59, 50, "near the floor"),
        ("less", 61, 50, "missed"),
    ],
)
def test_a_target_beyond_the_floor_needs_paddock_near_the_floor(rule, paddock, floor, verdict):
    table = Table()
    table.heading("A section")
    getattr(table, rule)("A row", {ZooKeeper: 100, Paddock: paddock, Floor: floor}, 4)
    assert table.rows[0].verdict == verdict
    assert table.summarize() == (verdict != "missed")


def test_runs_are_merged_and_a_loss_is_published(tmp_path):
    file = tmp_path / "results.json"
    for figures in [{Etcd: 900, Paddock: 1}, {ZooKeeper: [90, 100, 110], Paddock: 500}]:
        table = Table(file, "a machine")
        table.heading("One server")
        table.more("Watches <fired>", figures, 3)
    results = Results.load(file)
    text = publish.markdown(results)
    assert "| Watches <fired> | 100 ±10% | 900" in text
    assert "| 500 | 5.00× | 3× | met; loses to etcd |" in text
    labels = set(ElementTree.fromstring(chart.draw(results)).itertext())
    assert {"Watches <fired>", "5.00×"} <= labels
