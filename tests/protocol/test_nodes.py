"""Kinds of node, Stats, sequence numbers, paths, and which error wins."""

import time

import pytest

from harness import holds_for, wait_for
from harness.wire import (
    ALL,
    CONTAINER,
    DELETED,
    EPHEMERAL,
    OPEN,
    READ,
    SEQUENTIAL,
    SEQUENTIAL_TTL,
    TTL,
    Err,
    Op,
    Stat,
    children,
    create,
    delete,
    exists,
    get,
    multi,
    set_acl,
    set_data,
)

READ_ONLY = [(READ, "world", "anyone")]


def test_each_change_moves_only_its_own_fields(me, node):
    made = me.call(create(f"{node}/a", "one", op=Op.CREATE2))
    path, stat = made.value
    zxid, now = made.zxid, stat.ctime
    assert stat == Stat(zxid, zxid, now, now, 0, 0, 0, 0, 3, 0, zxid)
    assert abs(now / 1000 - time.time()) < 60

    time.sleep(0.01)
    same_bytes = me.call(set_data(path, "one"))
    assert same_bytes.value.mtime > now
    stat = stat._replace(mzxid=same_bytes.zxid, mtime=same_bytes.value.mtime, version=1)
    assert same_bytes.value == stat

    stat = stat._replace(aversion=1)
    assert me.ok(set_acl(path, OPEN, version=0)) == stat

    zxid = me.call(create(f"{path}/child")).zxid
    assert me.ok(exists(path)) == stat._replace(cversion=1, children=1, pzxid=zxid)
    zxid = me.call(delete(f"{path}/child")).zxid
    assert me.ok(exists(path)) == stat._replace(cversion=2, pzxid=zxid)


def test_null_and_empty_data_stay_distinct(me, node):
    for data in (None, b"", None):
        me.ok(set_data(node, data))
        read, stat = me.ok(get(node))
        assert (read, stat.data_length) == (data, 0)
    assert me.ok(get(me.ok(create(f"{node}/null", None))))[0] is None


def test_the_suffix_counts_every_create_and_no_delete(me, node):
    assert me.ok(create(f"{node}/", flags=SEQUENTIAL)) == f"{node}/0000000000"
    me.ok(create(f"{node}/plain"))
    for name in me.ok(children(node)):
        me.ok(delete(f"{node}/{name}"))
    assert me.ok(create(f"{node}/n-", flags=SEQUENTIAL)) == f"{node}/n-0000000002"

    me.ok(multi(delete(f"{node}/n-0000000002"), delete(node), create(node)))
    assert me.ok(create(f"{node}/n-", flags=SEQUENTIAL)) == f"{node}/n-0000000000"


@pytest.mark.parametrize(
    "arguments",
    [
        {"flags": 7},
        {"flags": -1},
        {"flags": TTL},
        {"flags": SEQUENTIAL_TTL},
        {"flags": 0, "ttl_ms": 1000},
        {"flags": TTL, "ttl_ms": 0},
        {"flags": TTL, "ttl_ms": 1 << 40},
    ],
)
def test_flags_and_ttl_must_agree(me, node, arguments):
    assert me.err(create(f"{node}/a", **arguments)) == Err.BAD_ARGUMENTS


def test_ttl_nodes_need_extended_types(rig, server_kind):
    session = rig.session(rig.server(server_kind).start())
    assert session.err(create("/a", flags=TTL, ttl_ms=1000)) == Err.UNIMPLEMENTED


def test_only_containers_that_have_been_emptied_are_swept(me, node):
    me.ok(create(f"{node}/by-opcode", op=Op.CREATE_CONTAINER))
    me.ok(create(f"{node}/by-flag-alone", flags=CONTAINER))
    me.ok(multi(create(f"{node}/by-flag-in-multi", flags=CONTAINER)))
    emptied = me.ok(children(node))
    for name in ("unused", "occupied"):
        _, stat = me.ok(create(f"{node}/{name}", flags=CONTAINER, op=Op.CREATE_CONTAINER))
        assert stat.owner == 0
    me.ok(create(f"{node}/occupied/child"))
    me.ok(exists(f"{node}/by-opcode", watch=True))
    for name in emptied:
        me.ok(delete(me.ok(create(f"{node}/{name}/child"))))

    def only_the_rest_remain():
        return me.ok(children(node)) == ["by-flag-alone", "occupied", "unused"]

    wait_for(only_the_rest_remain)
    holds_for(only_the_rest_remain, 0.5)
    assert me.take_events() == [(DELETED, f"{node}/by-opcode")]


def test_a_ttl_node_goes_once_it_is_old_and_childless(me, node):
    parent, _ = me.ok(create(f"{node}/parent", flags=TTL, ttl_ms=1500))
    me.ok(create(f"{parent}/child"))
    me.ok(create(f"{node}/long", flags=TTL, ttl_ms=(1 << 40) - 1))
    path, stat = me.ok(create(f"{node}/t-", flags=SEQUENTIAL_TTL, ttl_ms=1500))
    assert (path, stat.owner) == (f"{node}/t-0000000002", 0)
    time.sleep(0.3)
    touched_ms = me.ok(set_data(path)).mtime
    me.ok(exists(path, watch=True))

    assert me.next_event()[:2] == (DELETED, path)
    assert time.time() * 1000 >= touched_ms + 1500
    assert me.ok(children(node)) == ["long", "parent"]
    me.ok(delete(f"{parent}/child"))
    wait_for(lambda: me.ok(children(node)) == ["long"])


@pytest.mark.parametrize(
    "name", ["...", ".a", "a.", "a b", "é", "漢字", "\ud7ff", "\uf900", "x" * 5000]
)
def test_good_names(me, node, name):
    me.ok(create(f"{node}/{name}"))
    assert me.ok(children(node)) == [name]


@pytest.mark.parametrize(
    "name",
    [b"", b".", b"..", b"\xff\xfe", b"\xc3"]
    + [f"a{c}".encode() for c in "\0\x01\x1f\x7f\x9f\ue000\uf8ff\ufff0\uffff😀"],
)
def test_bad_names(me, node, name):
    path = f"{node}/".encode() + name
    for request in (create(path), set_data(path), set_acl(path, OPEN)):
        assert me.err(request) == Err.BAD_ARGUMENTS
    assert me.err(get(path)) == Err.NO_NODE


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        (create("/"), Err.NODE_EXISTS),
        (create("relative"), Err.BAD_ARGUMENTS),
        (create(""), Err.BAD_ARGUMENTS),
        (create("/a//b"), Err.NO_NODE),
        (create("//b"), Err.BAD_ARGUMENTS),
        (create("/absent/a", acl=[]), Err.INVALID_ACL),
        (create("/absent/.."), Err.NO_NODE),
        (create("/absent/\0", acl=[]), Err.BAD_ARGUMENTS),
        (delete("relative"), Err.BAD_ARGUMENTS),
        (delete("/absent/a"), Err.NO_NODE),
        (set_acl("/absent", []), Err.INVALID_ACL),
        (set_acl("/absent", OPEN), Err.NO_NODE),
        (get("relative"), Err.NO_NODE),
        (get("/zookeeper/"), Err.NO_NODE),
        (children("//"), Err.NO_NODE),
        (exists("/a\0"), Err.BAD_ARGUMENTS),
        (get(None), Err.MARSHALLING),
    ],
)
def test_odd_paths(me, request_, error):
    assert me.err(request_) == error


def test_the_empty_path_reads_the_root(me):
    assert me.ok(get("")) == me.ok(get("/"))


def test_which_error_wins(me, node):
    me.ok(create(f"{node}/e", flags=EPHEMERAL))
    assert me.err(create(f"{node}/e/child")) == Err.EPHEMERAL_PARENT
    assert me.err(create(f"{node}/e/..")) == Err.BAD_ARGUMENTS
    assert me.err(delete(node, version=5)) == Err.BAD_VERSION
    assert me.err(delete(node, version=0)) == Err.NOT_EMPTY
    me.ok(set_data(node))
    assert me.err(set_acl(node, [(ALL, "world", "anyone")], version=1)) == Err.BAD_VERSION

    me.ok(set_acl(node, READ_ONLY))
    for request in (
        delete(f"{node}/absent"),
        create(f"{node}/e"),
        create(f"{node}/.."),
        set_data(node, version=5),
        set_acl(node, OPEN, version=5),
    ):
        assert me.err(request) == Err.NO_AUTH
