"""multi and multiRead."""

import pytest

from harness.wire import (
    CHANGED,
    CONTAINER,
    EPHEMERAL,
    SEQUENTIAL,
    TTL,
    Err,
    Op,
    Request,
    add_watch,
    check,
    children,
    create,
    delete,
    exists,
    get,
    multi,
    set_data,
    sync,
)


@pytest.mark.parametrize("op", [Op.MULTI, Op.MULTI_READ])
def test_an_empty_run_is_legal(me, op):
    assert me.ok(multi(op=op)) == []


def test_each_operation_sees_those_before_it(me, node):
    a = f"{node}/a"
    steps = [create(a), set_data(a, "1"), create(f"{a}/b"), set_data(a, "22", 1), check(a, 2)]
    steps.append(delete(f"{a}/b"))
    reply = me.call(multi(*steps))
    assert [(op, err) for op, err, _ in reply.value] == [(step.op, Err.OK) for step in steps]
    path, first, _, second, *nothing = (value for _, _, value in reply.value)
    assert (path, nothing) == (a, [None, None])
    assert (first.version, first.data_length, first.children) == (1, 1, 0)
    assert (second.version, second.data_length, second.children) == (2, 2, 1)
    assert first.czxid == second.mzxid == reply.zxid


@pytest.mark.unlike_3_8
def test_every_create_with_a_stat_answers_as_create2(me, node):
    results = me.ok(
        multi(
            create(f"{node}/a", op=Op.CREATE2),
            create(f"{node}/b", flags=CONTAINER, op=Op.CREATE_CONTAINER),
            create(f"{node}/c", flags=TTL, ttl_ms=60_000),
            create(f"{node}/d", flags=CONTAINER),
        )
    )
    paths = [f"{node}/{name}" for name in "abcd"]
    assert results == [(Op.CREATE2, Err.OK, (path, me.ok(exists(path)))) for path in paths]


def test_a_failure_changes_nothing_and_leaves_watches_armed(me, node):
    me.ok(create(f"{node}/kept", "data", flags=EPHEMERAL))
    before = me.ok(get(node, watch=True)), me.ok(get(f"{node}/kept"))
    results = me.ok(
        multi(
            set_data(node, "new"),
            create(f"{node}/s", flags=SEQUENTIAL),
            delete(f"{node}/kept"),
            check(node, 7),
            delete("/absent"),
        )
    )
    codes = [Err.OK] * 3 + [Err.BAD_VERSION, Err.NOT_ATTEMPTED]
    assert results == [(Op.ERROR, code, code) for code in codes]
    assert (me.ok(get(node)), me.ok(get(f"{node}/kept"))) == before
    assert me.take_events() == []
    assert me.ok(create(f"{node}/s", flags=SEQUENTIAL)) == f"{node}/s0000000001"
    me.ok(set_data(node))
    assert me.take_events() == [(CHANGED, node)]


def test_two_sets_of_one_node_give_a_persistent_watch_two_events(me, node):
    me.ok(add_watch(node))
    first, second = me.ok(multi(set_data(node, "1"), set_data(node, "2")))
    assert first[2].mzxid == second[2].mzxid
    assert me.events[0].zxid == me.events[1].zxid
    assert me.take_events() == [(CHANGED, node)] * 2


def test_reads_fail_separately_and_set_no_watch(me, node):
    reads = get(node, watch=True), get("/absent"), children(node, watch=True)
    assert me.ok(multi(*reads, op=Op.MULTI_READ)) == [
        (Op.GET_DATA, Err.OK, me.ok(get(node))),
        (Op.ERROR, Err.NO_NODE, Err.NO_NODE),
        (Op.GET_CHILDREN, Err.OK, []),
    ]
    me.ok(delete(node))
    assert me.take_events() == []


@pytest.mark.parametrize(
    "request_",
    [
        multi(create("/never"), get("/")),
        multi(create("/never"), sync()),
        multi(create("/never"), Request(999)),
        multi(create("/never"), multi()),
        multi(get("/"), create("/never"), op=Op.MULTI_READ),
        pytest.param(multi(create("/never", flags=9)), marks=pytest.mark.unlike_3_8),
    ],
)
def test_an_operation_of_the_wrong_kind_fails_the_whole_request(me, request_):
    assert me.err(request_) == Err.MARSHALLING
    assert me.err(exists("/never")) == Err.NO_NODE
