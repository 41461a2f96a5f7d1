"""`paddock bench` measures Paddock and ZooKeeper, and leaves nothing behind."""

import json
import signal

import pytest
from kazoo.security import make_acl, make_digest_acl

from harness import Paddock, ZooKeeper, free_port, program, wait_for

WORKLOADS = ["reads", "writes", "mixed", "latency", "locks", "watches"]
PHASES = ["preparing", "warming up", "measuring", "removing its znodes"]
SMALL = ["--warm-up=0s", "--sessions=3", "--in-flight=4", "--znodes=20"]
BRIEF = [*SMALL, "--duration=200ms"]
ENDLESS = [*SMALL, "--duration=1h"]
NETTY = "org.apache.zookeeper.server.NettyServerCnxnFactory"


@pytest.fixture(scope="module")
def certificates(module_rig):
    home = module_rig.new_directory("certificates")
    module_rig.run(program("paddock"), "init", home, "127.0.0.1", "--client", "app")
    return home


@pytest.fixture(scope="module", params=[Paddock, ZooKeeper])
def server(request, module_rig, certificates):
    jaas = module_rig.directory / "jaas.conf"
    login = "org.apache.zookeeper.server.auth.DigestLoginModule"
    jaas.write_text(f'Server {{ {login} required user_bob="secret"; }};\n')
    own = certificates / "servers/127.0.0.1"
    settings = {
        "maxClientCnxns": 20,
        "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        "java.security.auth.login.config": jaas,
        "serverCnxnFactory": NETTY,
        "secureClientPort": free_port(),
        "secureClientPortAddress": "127.0.0.1",
        "ssl.keyStore.location": own / "server.pem",
        "ssl.trustStore.location": own / "server-ca.pem",
    }
    return module_rig.server(request.param, settings).start()


@pytest.fixture
def home(zk):
    """A new znode with one child, whose name is like those that the workloads give."""
    path = zk.create("/home-", sequence=True)
    zk.create(f"{path}/node-1", b"mine")
    return path


def is_as_before(zk, home):
    data, stat = zk.get(f"{home}/node-1")
    return zk.get_children(home) == ["node-1"] and (data, stat.version) == (b"mine", 0)


def running(start, zk, home, *workloads):
    """The command while it measures, and its znode."""
    bench = start("bench", "--under", home, *ENDLESS, *workloads)
    bench.wait_for_log("measuring")
    (name,) = set(zk.get_children(home)) - {"node-1"}
    return bench, f"{home}/{name}"


def test_every_workload_is_measured_and_removed(paddock, server, zk):
    children = set(zk.get_children("/"))
    first_zxid = int(server.srvr()["Zxid"], 16)
    done = paddock("bench", *BRIEF, "--json")
    report = json.loads(done.stdout)
    assert report["complete"] and report["servers"] == [server.address]
    assert [row["workload"] for row in report["results"]] == WORKLOADS
    for row in report["results"]:
        assert row["per_second"] == pytest.approx(row["operations"] / row["seconds"])
        assert 0 < row["p50_ms"] <= row["p99_ms"] <= row["max_ms"]
    writes = [r["operations"] for r in report["results"] if r["workload"] in ("writes", "latency")]
    assert int(server.srvr()["Zxid"], 16) - first_zxid > sum(writes)
    assert (report["znodes"], report["warm_up_seconds"]) == (20, 0)
    phases = [line for line in done.stderr.splitlines() if line.startswith("[6/6] watches: ")]
    assert [line.split(": ")[1] for line in phases] == PHASES
    assert set(zk.get_children("/")) == children


def test_a_table_through_a_name_and_a_chroot(paddock, server, zk, home):
    before = zk.exists(home).cversion
    address = f"localhost:{server.port}{home}"
    table = paddock("--server", address, "bench", *BRIEF, "Locks,reads").stdout.splitlines()
    assert [line.split()[:3] for line in table] == [
        ["WORKLOAD", "SESSIONS", "IN"],
        ["locks", "3", "1"],
        ["reads", "3", "4"],
    ]
    assert zk.exists(home).cversion == before + 4 and is_as_before(zk, home)


@pytest.mark.parametrize("scheme", ["digest", "sasl", "x509"])
def test_each_session_logs_in(paddock, server, zk, certificates, scheme):
    own = certificates / "clients/app"
    entry, env = {
        "digest": (make_digest_acl("bob", "secret", all=True), {"PADDOCK_AUTH": "bob:secret"}),
        "sasl": (make_acl("sasl", "bob", all=True), {"PADDOCK_SASL": "bob:secret"}),
        "x509": (
            make_acl("x509", "CN=app", all=True),
            {
                "PADDOCK_SERVER": f"127.0.0.1:{server.settings['secureClientPort']}",
                "PADDOCK_TLS_CA": str(own / "ca.pem"),
                "PADDOCK_TLS_CERT": str(own / "client.pem"),
            },
        ),
    }[scheme]
    path = zk.create(f"/{scheme}", acl=[entry, make_acl("world", "anyone", read=True)])
    command = ["bench", "--under", path, *BRIEF, "--value-bytes=100KB", "mixed"]
    refused = paddock(*command, check=False)
    assert refused.returncode == 1 and "permission denied" in refused.stderr
    assert "may be left" not in refused.stderr and "give --under" in refused.stderr
    assert "mixed" in paddock(*command, env=env).stdout
    assert zk.get_children(path) == []


@pytest.mark.parametrize(
    "workload, stop", [("writes", signal.SIGINT), ("locks", signal.SIGTERM)], ids=str
)
def test_a_signal_removes_its_znodes(start, zk, home, workload, stop):
    bench, _ = running(start, zk, home, workload)
    bench.child.send_signal(stop)
    assert bench.wait() == 128 + stop
    assert is_as_before(zk, home)


def test_a_wrong_answer_is_an_error_and_its_znodes_are_removed(start, zk, home):
    bench, root = running(start, zk, home, "reads")
    zk.set(f"{root}/0/node-0", b"other data")
    assert bench.wait() == 1 and "node-0 has the wrong data" in bench.log
    assert is_as_before(zk, home)


def test_a_znode_of_another_client_is_not_removed(start, zk, home):
    bench, root = running(start, zk, home, "reads")
    zk.create(f"{root}/0/precious")
    bench.child.send_signal(signal.SIGINT)
    assert bench.wait() == 1 and f"paddock rm -r {root}" in bench.log
    assert zk.get_children(f"{root}/0") == ["precious"]


@pytest.mark.parametrize("workload", ["reads", "latency"])
def test_two_clusters_are_refused_and_nothing_is_left(rig, paddock, server, zk, workload):
    other = rig.server(Paddock).start()
    children = zk.get_children("/")
    for pair in [(server, other), (other, server)]:
        addresses = ",".join(one.address for one in pair)
        done = paddock("--server", addresses, "bench", *BRIEF, workload, check=False)
        assert done.returncode == 1 and "not in the same cluster" in done.stderr
    assert (zk.get_children("/"), rig.kazoo(other).get_children("/")) == (children, ["zookeeper"])


@pytest.mark.parametrize("server", [Paddock], indirect=True)
def test_sessions_are_spread_over_a_cluster(rig, paddock):
    cluster = rig.cluster(3)
    report = json.loads(paddock("--server", cluster.address, "bench", *BRIEF, "--json").stdout)
    assert report["complete"] and report["servers"] == [one.address for one in cluster]
    assert all(one.metrics()("paddock_requests_total", op="set_data") for one in cluster)


def test_too_many_sessions_name_the_limit(paddock, zk, home):
    done = paddock("bench", "--under", home, "--sessions=40", "locks", check=False)
    assert done.returncode == 1 and "maxClientCnxns" in done.stderr
    assert "may be left" not in done.stderr and is_as_before(zk, home)


@pytest.mark.parametrize("server", [Paddock], indirect=True)
def test_its_znodes_are_removed_after_the_server_is_back(rig, start, server):
    zk = rig.kazoo(server)
    home = zk.create("/restart")
    bench, _ = running(start, zk, home, "locks")
    server.restart()
    assert bench.wait() == 1 and "was lost" in bench.log
    wait_for(lambda: zk.connected)
    assert zk.retry(zk.get_children, home) == []


@pytest.mark.parametrize("server", [Paddock], indirect=True)
def test_bad_input_is_refused_before_anything_is_written(paddock, server):
    zxid = paddock("stat", "/", "--json").stdout
    down = f"127.0.0.1:{free_port()}"
    for words, code, complaint in [
        (["sprint"], 2, "possible values"),
        (["--sessions=0"], 2, "--sessions"),
        (["--duration=0s"], 2, "--duration"),
        (["--value-bytes=1MiB"], 2, "give a size from 8 to 1000000 bytes"),
        (["--value-bytes=7"], 2, "give a size from 8 to 1000000 bytes"),
        (["--under=/missing"], 1, "/missing: no such znode"),
        ([f"--server={server.address}/missing"], 1, "/missing: no such znode; correct the chroot"),
        (["--value-bytes=1000000", "--in-flight=1"], 1, "lower --znodes"),
        (["--sessions=10000", "--in-flight=10000"], 1, "would be in flight"),
        ([f"--server={server.address},{down}"], 1, f"no server answers at {down}"),
    ]:
        done = paddock("bench", *words, check=False)
        assert done.returncode == code and complaint in done.stderr, done.stderr
    assert paddock("stat", "/", "--json").stdout == zxid
