"""The handshake, and how sessions move and end."""

import time

import pytest

from harness.wire import (
    CHILDREN_CHANGED,
    DELETED,
    EPHEMERAL,
    Err,
    Op,
    Request,
    children,
    create,
    delete,
    exists,
    get,
    int32,
)

EXPIRED = bytes(16) + int32(16) + bytes(16) + b"\0"


def test_the_reply_has_a_read_only_byte_only_if_the_request_had(rig, server):
    assert len(rig.connection(server).handshake()) == 37
    assert len(rig.connection(server).handshake(read_only=b"")) == 36
    assert rig.connection(server).handshake(read_only=b"\1")[-1] == 0


@pytest.mark.parametrize("oddity", [{"version": 42}, {"password": b""}, {"password": None}])
def test_a_new_session_needs_no_particular_version_or_password(rig, server, oddity):
    session = rig.session(server, **oddity)
    assert session.session != 0 and len(session.password) == 16
    assert session.ok(exists("/"))


def test_the_timeout_is_between_two_and_twenty_ticks_by_default(rig, server_kind):
    server = rig.server(server_kind, {"tickTime": 500, "minSessionTimeout": None}).start()
    granted = [rig.session(server, timeout_ms=ms).timeout_ms for ms in (-5, 1, 3456, 10**9)]
    assert granted == [1000, 1000, 3456, 10_000]


def test_a_client_from_the_future_is_turned_away_without_an_answer(rig, server, me):
    for session in ({}, {"session": me.session, "password": me.password}):
        with pytest.raises(ConnectionError):
            rig.session(server, last_zxid=1 << 60, **session)


def test_resuming_keeps_the_session_and_closes_its_old_connection(rig, server, me, node):
    me.ok(create(f"{node}/e", flags=EPHEMERAL))
    again = rig.session(server, session=me.session, password=me.password, timeout_ms=50_000)
    assert (again.session, again.password, again.timeout_ms) == (me.session, me.password, 50_000)
    assert again.ok(exists(f"{node}/e")).owner == me.session
    assert me.closes_silently()


def test_an_unknown_session_or_a_wrong_password_is_told_it_expired(rig, server, me):
    for session in (me.session, me.session + 12345):
        connection = rig.connection(server)
        assert connection.handshake(session=session, password=b"x" * 16) == EXPIRED
        assert connection.closes_silently()


@pytest.mark.unlike_3_8
def test_a_wrong_password_does_not_disturb_the_rightful_client(rig, server, me):
    assert rig.session(server, session=me.session, password=b"x" * 16).session == 0
    assert me.ok(exists("/"))


def test_a_silent_session_expires_after_its_timeout_and_never_comes_back(rig, server, me, node):
    silent = rig.session(server, timeout_ms=2000)
    last_request = time.monotonic()
    silent.ok(create(f"{node}/e", flags=EPHEMERAL))
    me.ok(exists(f"{node}/e", watch=True))
    assert me.next_event()[:2] == (DELETED, f"{node}/e")
    assert time.monotonic() - last_request >= 2
    assert silent.closes_silently()
    reply = rig.connection(server).handshake(session=silent.session, password=silent.password)
    assert reply == EXPIRED


def test_a_lost_connection_does_not_end_its_session(rig, server, me, other, node):
    other.ok(create(f"{node}/e", flags=EPHEMERAL))
    other.socket.close()
    time.sleep(0.5)
    assert me.ok(exists(f"{node}/e"))
    assert rig.session(server, session=other.session, password=other.password).session != 0


def test_reads_alone_keep_a_session_alive(rig, server, node):
    reader = rig.session(server, timeout_ms=2000)
    reader.ok(create(f"{node}/e", flags=EPHEMERAL))
    for _ in range(40):
        time.sleep(0.1)
        assert reader.ok(exists(f"{node}/e"))


def test_a_close_removes_every_ephemeral_in_one_transaction(me, other, node):
    for parent in ("a", "b"):
        me.ok(create(f"{node}/{parent}"))
        other.ok(create(f"{node}/{parent}/e", flags=EPHEMERAL))
    me.ok(children(f"{node}/a", watch=True))
    other.ok(get(f"{node}/b/e", watch=True))

    other.ok(Request(Op.CLOSE))
    assert [event[:2] for event in other.events] == [(DELETED, f"{node}/b/e")]
    assert other.closes_silently()
    assert me.take_events() == [(CHILDREN_CHANGED, f"{node}/a")]
    a, b = me.ok(exists(f"{node}/a")), me.ok(exists(f"{node}/b"))
    assert a.pzxid == b.pzxid > b.czxid + 1
    assert (a.cversion, a.children) == (2, 0)
    me.ok(delete(f"{node}/a"))


def test_a_close_spares_a_path_that_another_session_has_recreated(me, other, node):
    other.ok(create(f"{node}/e", flags=EPHEMERAL))
    me.ok(delete(f"{node}/e"))
    me.ok(create(f"{node}/e", flags=EPHEMERAL))
    other.ok(Request(Op.CLOSE))
    assert me.ok(exists(f"{node}/e")).owner == me.session


def test_a_write_behind_the_close_has_no_effect(me, other, node):
    other.send(Request(Op.CLOSE), create(f"{node}/late", flags=EPHEMERAL), create(f"{node}/later"))
    assert other.receive().err == Err.OK
    with pytest.raises(ConnectionError):
        while True:
            assert other.receive().err == Err.SESSION_EXPIRED
    me.ok(create(f"{node}/marker"))
    assert me.ok(children(node)) == ["marker"]
