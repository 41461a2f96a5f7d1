"""Headers, zxids, pipelining, and requests that are the wrong size."""

import random

import pytest

from harness.wire import (
    ALL,
    EPHEMERAL,
    Err,
    Op,
    Request,
    auth,
    check,
    children,
    create,
    delete,
    exists,
    get,
    multi,
    set_data,
    sync,
    with_path,
)

LARGEST_REQUEST = 1_048_575


def test_a_ping_is_answered_with_xid_minus_two_whatever_it_carried(me):
    assert [me.call(Request(Op.PING), xid).xid for xid in (-2, 77)] == [-2, -2]


@pytest.mark.parametrize("xid", [-4, 9])
def test_auth_echoes_its_xid_with_zxid_zero(me, xid):
    reply = me.call(auth("alice:secret"), xid)
    assert (reply.xid, reply.zxid, reply.err) == (xid, 0, Err.OK)


@pytest.mark.parametrize("opcode", [999, 10, -77])
def test_an_unknown_opcode_is_refused_and_costs_only_its_connection(me, other, opcode):
    reply = me.call(Request(opcode))
    assert (reply.zxid, reply.err) == (-1, Err.UNIMPLEMENTED)
    assert me.closes_silently()
    assert other.ok(exists("/"))


@pytest.mark.unlike_3_8
def test_check_outside_a_multi_is_refused(me):
    assert me.err(check("/")) == Err.UNIMPLEMENTED
    assert me.closes_silently()


def test_reads_and_errors_carry_the_last_zxid(me, node):
    written = me.call(set_data(node))
    assert written.zxid == written.value.mzxid
    assert me.call(get(node)).zxid == me.call(get("/absent")).zxid == written.zxid


def test_a_failed_write_a_multi_and_each_end_of_a_session_take_one_zxid(rig, server, me, node):
    def zxids_taken_by(action):
        before = me.ok(set_data(node)).mzxid
        action()
        return me.ok(set_data(node)).mzxid - before - 1

    assert zxids_taken_by(lambda: me.call(delete("/absent"))) == 1
    assert zxids_taken_by(lambda: me.ok(multi(set_data(node), set_data(node)))) == 1
    assert zxids_taken_by(lambda: rig.session(server).ok(Request(Op.CLOSE))) == 2
    assert zxids_taken_by(lambda: me.ok(sync())) == 0


def test_a_pipelined_read_sees_the_writes_before_it_and_none_after(me, node):
    me.send(*(r for n in range(200) for r in (set_data(node, str(n)), get(node))))
    replies = [me.receive() for _ in range(400)]
    assert [r.value[0] for r in replies[1::2]] == [str(n).encode() for n in range(200)]
    assert [r.xid for r in replies] == sorted(r.xid for r in replies)
    assert [r.zxid for r in replies] == sorted(r.zxid for r in replies)


def test_reads_get_the_same_replies_together_as_one_by_one(me, other, node):
    plain = [get(other.ok(create(f"{node}/{n}", b"x" * n))) for n in range(5)]
    private = other.ok(create(f"{node}/private", acl=[(ALL, "ip", "192.0.2.1")]))
    cut = Request(Op.GET_DATA, plain[0].body[:-1])
    odd = [get(private), get(f"{node}/absent"), get(node, watch=True), exists(node), cut]
    requests = random.Random(1).choices(plain * 8 + odd, k=400)
    alone = [me.call(request) for request in requests]
    assert {reply.err for reply in alone} == {Err.OK, Err.NO_AUTH, Err.NO_NODE, Err.MARSHALLING}
    me.send(*requests)
    for first in alone:
        again = me.receive()
        assert (again.xid, again.err, again.body) == (first.xid + 400, first.err, first.body)


def test_a_read_among_others_sets_its_watch(me, other, node):
    me.all_ok([get(node)] * 5 + [get(node, watch=True)] + [get(node)] * 5)
    other.ok(set_data(node))
    assert [path for _, path in me.take_events()] == [node]


def test_surplus_bytes_are_ignored(me, node):
    for request in (set_data(node, "x"), get(node)):
        assert me.err(Request(request.op, request.body + b"surplus")) == Err.OK


@pytest.mark.parametrize("whole", [get("/a"), create("/a"), set_data("/a"), multi(delete("/a"))])
def test_a_truncated_body_is_an_error_and_the_connection_lives(me, whole):
    assert me.err(Request(whole.op, whole.body[:-3])) == Err.MARSHALLING
    assert me.err(exists("/a")) == Err.NO_NODE


def test_the_size_limit_is_on_the_whole_request_and_spares_the_session(rig, server, me, node):
    room = LARGEST_REQUEST - 8 - len(set_data(node).body)
    me.ok(set_data(node, bytes(room)))
    with pytest.raises(ConnectionError):
        me.call(set_data(node, bytes(room + 1)))
    resumed = rig.session(server, session=me.session, password=me.password)
    assert resumed.ok(exists(node)).data_length == room


def test_replies_and_the_close_of_a_session_have_no_size_limit(me, other, node):
    names = [f"{n:04}" + "x" * 2000 for n in range(600)]
    me.send(*(create(f"{node}/{name}", flags=EPHEMERAL) for name in names))
    assert {me.receive().err for _ in names} == {Err.OK}
    assert other.ok(children(node)) == names
    me.ok(Request(Op.CLOSE))
    assert other.ok(children(node)) == []


def test_sync_returns_its_path_unchecked(me):
    assert me.ok(sync("no//path")) == "no//path"


def test_get_ephemerals_matches_a_plain_prefix_among_the_callers_own(me, other, node):
    mine = [me.ok(create(f"{node}/{name}", flags=EPHEMERAL)) for name in ("ab", "ac", "b")]
    other.ok(create(f"{node}/ad", flags=EPHEMERAL))
    assert me.ok(with_path(Op.GET_EPHEMERALS, f"{node}/a")) == mine[:2]
    for everything in ("", " ", "/"):
        assert me.ok(with_path(Op.GET_EPHEMERALS, everything)) == mine


def test_descendants_are_counted_at_every_depth(me, node):
    for name in ("a", "a/b", "a/b/c", "ab"):
        me.ok(create(f"{node}/{name}"))
    assert me.ok(with_path(Op.COUNT_DESCENDANTS, node)) == 4
    assert me.ok(with_path(Op.COUNT_DESCENDANTS, f"{node}/a")) == 2
    assert me.err(with_path(Op.COUNT_DESCENDANTS, f"{node}/x")) == Err.NO_NODE
