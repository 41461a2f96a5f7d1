"""`paddock throttle` and `paddock ban`, on real clients."""

import json
import time

import pytest
from kazoo.client import KazooState

from harness import holds_for, http, wait_for
from harness.wire import Op, Request, delete

PING_XID = -2
LOGIN = [("digest", "app:secret")]


@pytest.fixture(scope="module")
def cluster(module_rig):
    return module_rig.cluster()


@pytest.fixture(autouse=True)
def lift_all(cluster):
    yield
    server = cluster[0]
    for one in server.api("restrictions"):
        server.admin("DELETE", f"restrictions?kind={one['kind']}&target={one['target']}")


def session_of(client):
    return hex(client.client_id[0] % 2**64)


def has_everywhere(cluster, count):
    return all(len(server.api("restrictions")) == count for server in cluster)


def is_refused(rig, server):
    try:
        rig.session(server)
    except OSError:
        return True
    return False


def test_a_throttle_slows_one_session_and_keeps_it(rig, cluster):
    slowed = rig.kazoo(cluster[1], timeout=4)
    other = rig.kazoo(cluster[1])
    states = []
    slowed.add_listener(states.append)
    slowed.create("/kept", ephemeral=True)
    rig.cli(cluster, "throttle", session_of(slowed), "--rate", 5, "-m", "polls")
    wait_for(lambda: has_everywhere(cluster, 1), "the throttle")

    # The backlog lasts far longer than the session's timeout, and the pings are behind it.
    began = time.monotonic()
    backlog = [read("/kept") for read in [slowed.exists_async, slowed.get_async] * 1000]
    for answer in [other.exists_async("/kept") for _ in range(2000)]:
        answer.get(60)
    holds_for(lambda: other.exists("/kept"), 6)
    answered = sum(answer.ready() for answer in backlog)
    assert 0 < answered <= 5 * (time.monotonic() - began) + 2

    (listed,) = json.loads(rig.cli(cluster, "restrictions", "--json").stdout)
    assert (listed["target"], listed["rate"], listed["reason"]) == (session_of(slowed), 5, "polls")
    rig.cli(cluster, "unthrottle", session_of(slowed))
    assert all(answer.get(60) for answer in backlog)
    assert states == []


def test_pings_anywhere_in_a_throttled_backlog_are_answered_once(rig, cluster):
    session = rig.session(cluster[0])
    rig.cli(cluster, "throttle", hex(session.session), "--rate", 20)
    wait_for(lambda: has_everywhere(cluster, 1), "the throttle")
    xids = []
    for _ in range(5):
        for _ in range(2):
            # The harness expects replies in order. These have no body, like that to a ping.
            session.send(*[delete("/missing")] * 500)
            session.send(Request(Op.PING, b""), xid=PING_XID)
        for _ in range(2):
            while (xid := session.receive().xid) != PING_XID:
                xids.append(xid)
    assert len(xids) < 5000
    rig.cli(cluster, "unthrottle", hex(session.session))
    while len(xids) < 5000:
        xids.append(session.receive().xid)
    assert xids == sorted(set(xids)) and PING_XID not in xids


def test_connections_that_share_a_throttle_all_get_answers(rig, cluster):
    rig.cli(cluster, "throttle", "digest:app", "--rate", 10)
    wait_for(lambda: has_everywhere(cluster, 1), "the throttle")
    clients = [rig.kazoo(cluster[0], auth_data=LOGIN) for _ in range(4)]
    began = time.monotonic()
    backlogs = [[client.exists_async("/") for _ in range(1000)] for client in clients]
    for backlog in backlogs:
        backlog[4].get(60)
    answered = sum(answer.ready() for backlog in backlogs for answer in backlog)
    elapsed = time.monotonic() - began
    assert answered <= 10 * elapsed + 3 + 4 * (elapsed // 6)
    rig.cli(cluster, "unthrottle", "digest:app")


def test_a_banned_identity_loses_its_session_and_returns_afterwards(rig, cluster):
    banned = rig.kazoo(cluster, auth_data=LOGIN, timeout=4)
    other = rig.kazoo(cluster)
    banned.create("/banned", ephemeral=True)
    assert "(1 session)" in rig.cli(cluster, "ban", "digest:app").stdout
    wait_for(lambda: not other.exists("/banned"), "its session to expire")
    assert cluster.metrics()("paddock_restrictions", kind="ban") == 1

    rig.cli(cluster, "unban", "digest:app")
    wait_for(lambda: banned.state == KazooState.CONNECTED, "it to return")
    assert banned.retry(banned.exists, "/")


def test_a_ban_reaches_an_absent_server_and_survives_a_snapshot(rig, cluster):
    absent = cluster.followers()[0]
    absent.kill()
    rig.cli(cluster, "ban", "127.0.0.1:4242")
    absent.start()
    assert absent.admin("GET", "backup").status == 200
    absent.restart()
    wait_for(lambda: has_everywhere(cluster, 1), "the ban")
    assert all(is_refused(rig, server) for server in cluster)

    # The CLI runs on the banned address too.
    rig.cli(cluster, "unban", "127.0.0.1")
    wait_for(lambda: not any(is_refused(rig, s) for s in cluster), "the ban to be lifted")


def test_a_ban_ends_by_itself(rig, cluster):
    rig.cli(cluster, "ban", "127.0.0.0/8", "--for", "3s")
    wait_for(lambda: has_everywhere(cluster, 0), "the ban to end")
    wait_for(lambda: not any(is_refused(rig, s) for s in cluster), "a connection")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ban", "web-1"], "names no client"),
        (["ban", "0x1234"], "session evict"),
        (["ban", "10.0.0.1", "--for", "1y"], "30 days"),
        (["throttle", "0x1234", "--rate", "5"], "no live session"),
        (["throttle", "10.0.0.1", "--rate", "0"], "rate from 1"),
        (["unban", "10.0.0.1"], "there is no ban on 10.0.0.1"),
    ],
)
def test_a_mistake_is_named(rig, cluster, arguments, message):
    done = rig.cli(cluster, *arguments, check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert has_everywhere(cluster, 0)


def test_it_needs_the_token(cluster):
    route = "api/restrictions?kind=ban&target=10.0.0.1&seconds=60"
    assert http(f"{cluster[0].url}/{route}", "POST").status == 401


def test_a_throttle_on_a_session_ends_with_it(rig, cluster):
    client = rig.kazoo(cluster)
    cluster.sync()
    rig.cli(cluster, "throttle", session_of(client), "--rate", 5)
    client.stop()
    wait_for(lambda: has_everywhere(cluster, 0), "the throttle to end")


@pytest.mark.parametrize("target", ["127.0.0.0/24", "digest:app"])
def test_a_ban_is_named_as_the_cause_of_what_follows(rig, target):
    server = rig.paddock()
    rig.kazoo(server, auth_data=LOGIN, timeout=4)
    warned = "your own address" in rig.cli(server, "ban", target).stderr
    assert warned == (target != "digest:app")

    def expiries():
        return [one for one in server.api("findings")["findings"] if one["kind"] == "expired"]

    said = json.dumps(wait_for(expiries, "the session to expire"))
    assert "is banned" in said and "cut off" not in said
