"""Which watch fires on what, in which order, and what a reconnect catches up on."""

import pytest

from harness.wire import (
    ALL,
    CHANGED,
    CHILDREN_CHANGED,
    CREATED,
    DELETED,
    OPEN,
    READ,
    Err,
    Op,
    add_watch,
    children,
    create,
    delete,
    exists,
    get,
    multi,
    set_acl,
    set_data,
    set_watches,
    with_path,
)

CHILD, DATA, ANY, PERSISTENT, RECURSIVE = range(1, 6)
WATCH = {
    DATA: lambda path: exists(path, watch=True),
    CHILD: lambda path: children(path, watch=True),
    PERSISTENT: add_watch,
    RECURSIVE: lambda path: add_watch(path, recursive=True),
}
UNREADABLE = [(ALL & ~READ, "world", "anyone")]


@pytest.mark.parametrize("kind", WATCH)
def test_what_each_kind_sees(me, other, node, kind):
    p, c, g = f"{node}/p", f"{node}/p/c", f"{node}/p/c/g"
    on_data, on_children = (DATA, PERSISTENT, RECURSIVE), (CHILD, PERSISTENT)
    child_event = {watch: [(CHILDREN_CHANGED, p)] for watch in on_children}
    for change, expected in [
        (create(p), {watch: [(CREATED, p)] for watch in on_data}),
        (set_data(p), {watch: [(CHANGED, p)] for watch in on_data}),
        (set_acl(p, OPEN), {}),
        (create(c), child_event | {RECURSIVE: [(CREATED, c)]}),
        (set_data(c), {RECURSIVE: [(CHANGED, c)]}),
        (create(g), {RECURSIVE: [(CREATED, g)]}),
        (delete(g), {RECURSIVE: [(DELETED, g)]}),
        (delete(c), child_event | {RECURSIVE: [(DELETED, c)]}),
        (create(f"{p}-sibling"), {}),
        (delete(p), {watch: [(DELETED, p)] for watch in WATCH}),
    ]:
        me.call(WATCH[kind](p))
        other.ok(change)
        assert me.take_events() == expected.get(kind, []), change


@pytest.mark.parametrize(("kind", "events"), [(DATA, 1), (PERSISTENT, 3), (RECURSIVE, 3)])
def test_only_a_one_shot_watch_is_used_up(me, node, kind, events):
    me.ok(WATCH[kind](node))
    for _ in range(3):
        me.ok(set_data(node))
    assert me.take_events() == [(CHANGED, node)] * events


def test_a_failed_read_sets_no_watch(me, node):
    assert me.err(get(f"{node}/a", watch=True)) == Err.NO_NODE
    assert me.err(children(f"{node}/a", watch=True)) == Err.NO_NODE
    me.ok(multi(create(f"{node}/a"), create(f"{node}/a/b")))
    assert me.take_events() == []


def test_add_watch_answers_a_zero_and_knows_two_modes(me, node):
    assert me.call(add_watch(node)).body == bytes(4)
    assert me.err(with_path(Op.ADD_WATCH, node, 2)) == Err.MARSHALLING


def test_many_watches_give_one_event_and_the_node_precedes_its_parent(me, node):
    a = me.ok(create(f"{node}/a"))
    me.ok(add_watch("/", recursive=True))
    for request in (get(a, True), exists(a, True), children(a, True), children(node, True)):
        me.ok(request)
    me.ok(delete(a))
    assert me.take_events() == [(DELETED, a), (CHILDREN_CHANGED, node)]


def test_an_event_follows_the_read_that_set_it_and_precedes_the_writers_reply(me, node):
    me.send(get(node, watch=True), set_data(node))
    me.receive()
    assert me.events == []
    me.receive()
    assert [event.type for event in me.events] == [CHANGED]


@pytest.mark.unlike_3_8
def test_an_event_carries_the_zxid_of_its_change(me, other, node):
    me.ok(get(node, watch=True))
    changed = other.ok(set_data(node))
    assert me.next_event().zxid == changed.mzxid


@pytest.mark.unlike_3_8
@pytest.mark.parametrize("kind", WATCH)
def test_an_event_needs_read_and_uses_a_one_shot_watch_up_regardless(me, node, kind):
    me.ok(WATCH[kind](node))
    me.ok(set_acl(node, UNREADABLE))
    me.ok(multi(set_data(node), create(f"{node}/a", acl=UNREADABLE)))
    assert me.take_events() == []
    me.ok(set_acl(node, OPEN))
    me.ok(multi(set_data(node), create(f"{node}/b")))
    assert len(me.take_events()) == (0 if kind in (DATA, CHILD) else 2)


@pytest.mark.unlike_3_8
@pytest.mark.parametrize("kind", WATCH)
def test_check_and_remove_match_their_own_type_or_any(me, other, node, kind):
    for removal in (kind, ANY):
        me.ok(WATCH[kind](node))
        assert other.err(with_path(Op.REMOVE_WATCHES, node, ANY)) == Err.NO_WATCHER
        for wrong in set(WATCH) - {kind}:
            for op in (Op.CHECK_WATCHES, Op.REMOVE_WATCHES):
                assert me.err(with_path(op, node, wrong)) == Err.NO_WATCHER
        me.ok(with_path(Op.CHECK_WATCHES, node, removal))
        me.ok(with_path(Op.REMOVE_WATCHES, node, removal))
        assert me.err(with_path(Op.CHECK_WATCHES, node, ANY)) == Err.NO_WATCHER
    me.ok(delete(node))
    assert me.take_events() == []


@pytest.mark.unlike_3_8
def test_kinds_on_one_path_do_not_replace_each_other(me, node):
    for kind in WATCH:
        me.ok(WATCH[kind](node))
    me.ok(set_data(node))
    me.ok(with_path(Op.REMOVE_WATCHES, node, RECURSIVE))
    me.ok(multi(set_data(node), create(f"{node}/a"), create(f"{node}/b")))
    assert me.take_events() == [(CHANGED, node)] * 2 + [(CHILDREN_CHANGED, node)] * 2


def test_watches_vanish_with_their_connection(rig, server, me, node):
    for kind in WATCH:
        me.ok(WATCH[kind](node))
    resumed = rig.session(server, session=me.session, password=me.password)
    resumed.ok(delete(node))
    assert resumed.take_events() == []


@pytest.mark.parametrize("xid", [-8, 5])
def test_set_watches_reports_what_was_missed_and_arms_the_rest(me, other, node, xid):
    same, changed, gone, absent = (f"{node}/{name}" for name in ("same", "changed", "gone", "no"))
    other.ok(create(changed))
    since = other.call(create(same)).zxid
    other.ok(multi(set_data(changed), create(f"{changed}/child")))
    other.ok(set_acl(changed, UNREADABLE))

    lists = [same, changed, gone], [changed, absent], [same, changed, gone]
    assert me.call(set_watches(since, *lists), xid).xid == xid
    assert {event.zxid for event in me.events} == {-1}
    assert me.take_events() == [
        (CHANGED, changed),
        (DELETED, gone),
        (CREATED, changed),
        (CHILDREN_CHANGED, changed),
        (DELETED, gone),
    ]
    other.ok(set_acl(changed, OPEN))
    other.ok(multi(set_data(changed), create(gone), set_data(same), create(f"{same}/child")))
    other.ok(create(absent))
    assert me.take_events() == [(CHANGED, same), (CHILDREN_CHANGED, same), (CREATED, absent)]


def test_set_watches_arms_persistent_ones_without_replaying(me, node):
    a, b = me.ok(create(f"{node}/a")), f"{node}/b"
    me.ok(set_watches(0, [], [], [], [a], [b]))
    assert me.take_events() == []
    me.ok(multi(set_data(a), set_data(a), create(b), create(f"{b}/c")))
    assert me.take_events() == [(CHANGED, a), (CHANGED, a), (CREATED, b), (CREATED, f"{b}/c")]
