"""Who is connected, how near to expiry, and why a session ended."""

import pytest

from harness import http, wait_for
from harness.wire import (
    EPHEMERAL,
    EPHEMERAL_SEQUENTIAL,
    Op,
    Request,
    add_watch,
    auth,
    children,
    create,
    exists,
    sync,
)


def busy_session(rig, server, **handshake):
    """With an identity, two ephemerals of which one holds a lock, and three watches."""
    me = rig.session(server, **handshake)
    me.all_ok([auth("alice:secret"), create("/lock"), create("/member", flags=EPHEMERAL)])
    me.ok(create("/lock/", flags=EPHEMERAL_SEQUENTIAL))
    me.all_ok([exists("/zookeeper", True), children("/zookeeper", True), add_watch("/config")])
    return me


def detail(server, client):
    return server.api(f"sessions/{client.session:#x}")


def test_every_server_describes_a_live_session(rig, cluster):
    entry = cluster.followers()[0]
    me = busy_session(rig, entry, timeout_ms=30_000)
    cluster.sync()
    for server in cluster:
        shown = detail(server, me)
        assert shown["locks_held"] == 1
        assert shown["address"] == "{}:{}".format(*me.socket.getsockname())
        assert (shown["server"], shown["identities"]) == (entry.id, ["digest:alice"])
        assert shown["connected"] and 0 < shown["expires_in_seconds"] <= 30
        assert shown["ephemeral_paths"] == ["/lock/0000000000", "/member"]
        assert shown["held_locks"] == ["/lock"]
        assert [(w["path"], w["total"]) for w in shown["watched"]] == [
            ("/zookeeper", 2),
            ("/config", 1),
        ]
        [listed] = server.api("sessions?filter=alice")
        assert (listed["id"], listed["ephemerals"], listed["watches"]) == (hex(me.session), 2, 3)
        assert "secret" not in str(shown) and me.password.hex() not in str(shown)
    assert cluster.metrics()("paddock_sessions") == 1


@pytest.mark.parametrize(
    ("how", "reason"),
    [("closes", "closed"), ("dies", "expired"), ("freezes", "expired"), ("is evicted", "evicted")],
)
def test_an_ended_session_says_why_and_what_it_lost(rig, cluster, collector, how, reason):
    entry, asked = cluster.followers()
    me = busy_session(rig, entry, timeout_ms=3000 if reason == "expired" else 40_000)
    if how == "closes":
        me.ok(Request(Op.CLOSE))
    elif how == "dies":
        me.socket.close()
    elif how == "is evicted":
        assert asked.admin("POST", f"sessions/{me.session:#x}/evict").status < 300
        assert me.closes_silently()

    [ended] = wait_for(lambda: asked.api("sessions?ended=true"))
    assert (ended["id"], ended["end_reason"]) == (hex(me.session), reason)
    assert (ended["disconnected_ms"] is not None) == (how == "dies")
    assert reason != "expired" or ended["silent_seconds"] >= 3
    wait_for(lambda: detail(asked, me)["watches"] == 3)
    lost = detail(asked, me)
    assert (lost["ephemerals"], lost["held_locks"]) == (2, ["/lock"])

    [span] = collector.wait("session", {"paddock.session.id": hex(me.session)})
    [opening] = collector.wait("session.open", {"paddock.session.id": hex(me.session)})
    assert span.attributes["paddock.end_reason"] == reason and span.start == opening.start
    assert span.attributes["client.address"].startswith("127.0.0.1")
    wait_for(lambda: cluster.metrics()("paddock_sessions_ended_total", reason=reason))
    metrics = cluster.metrics()
    assert metrics("paddock_sessions_opened_total") == metrics("paddock_sessions_ended_total") == 1
    assert metrics("paddock_session_duration_seconds_sum") == pytest.approx(span.seconds, abs=0.01)
    assert metrics("paddock_sessions") == 0
    assert rig.session(asked, session=me.session, password=me.password).session == 0


def test_a_silent_session_is_near_expiry_until_it_is_heard_again(rig, cluster):
    entry, asked = cluster.followers()
    rig.session(entry)
    silent = rig.session(entry, timeout_ms=8000)
    wait_for(lambda: cluster.metrics()("paddock_sessions_near_expiry") == 1)
    first, _ = asked.api("sessions")
    assert first["id"] == hex(silent.session) and first["near_expiry"]
    silent.ok(Request(Op.PING))
    wait_for(lambda: cluster.metrics()("paddock_sessions_near_expiry") == 0)
    assert detail(asked, silent)["end_reason"] is None


def test_a_session_that_moves_is_one_session_with_a_reconnect(rig, cluster):
    old = rig.session(cluster[0])
    rig.session(cluster[1], session=old.session, password=old.password).ok(sync())
    cluster.sync()
    shown = detail(cluster[1], old)
    assert (shown["server"], shown["reconnects"], shown["connected"]) == (cluster[1].id, 1, True)
    metrics = cluster.metrics()
    assert metrics("paddock_session_reconnects_total") == 1
    assert metrics("paddock_sessions_opened_total") == 1


def test_listings_take_a_limit_and_bad_questions_get_an_error(rig, server):
    for _ in range(5):
        rig.session(server)
    assert len(server.api("sessions")) == 5 and len(server.api("sessions?limit=2")) == 2
    assert server.api("sessions?filter=nobody") == []
    assert http(f"{server.url}/api/sessions/0x1234").status == 404
    assert server.admin("POST", "sessions/0x1234/evict").status in (404, 409)
    for question in ["sessions/zz", "sessions?limit=many", "tree?path=/nowhere"]:
        assert 400 <= http(f"{server.url}/api/{question}").status < 500
