"""What would cost too much is refused with an error and a log line; what clients need works."""

import resource
import selectors
import socket
from pathlib import Path

import pytest

from harness import LONG_MS, LONG_SESSIONS, wait_for
from harness.wire import (
    ALL,
    CHILDREN_CHANGED,
    CREATED,
    DELETED,
    EPHEMERAL,
    READ,
    SEQUENTIAL,
    Err,
    Op,
    Reader,
    Request,
    add_watch,
    auth,
    buffer,
    check,
    children,
    create,
    delete,
    exists,
    frame,
    get,
    get_acl,
    int64,
    multi,
    set_acl,
    set_data,
    set_watches,
    sync,
    with_path,
)

MIB = 1 << 20
MEGABYTE = bytes(1_000_000)
# The frame's length, the reply's header, the type, the state and the path's length.
EVENT_HEAD_BYTES = 32


@pytest.fixture
def server(rig):
    return rig.paddock()


@pytest.fixture
def me(rig, server):
    return rig.session(server)


def peak_growth(server):
    """Returns a function that says how far the server's peak memory has risen since now."""
    before = server.memory_bytes("VmHWM")
    return lambda: server.memory_bytes("VmHWM") - before


def errors(results):
    return [error for _, error, _ in results]


def test_an_acl_that_expands_too_far_is_refused_before_it_is_logged(server, me):
    me.ok(create("/shut", acl=[(READ, "world", "anyone")]))
    me.all_ok([auth(f"{number:04000}:secret") for number in range(63)])
    zxid, growth = me.call(exists("/")).zxid, peak_growth(server)
    acl = [(permissions, "auth", "") for permissions in range(1, 2001)]
    for request in [create("/shut/a", acl=acl), create("/a", acl=acl), set_acl("/", acl)]:
        assert me.err(request) == Err.INVALID_ACL
    creates = [create(f"/n{entry[0]}", acl=[entry]) for entry in acl]
    results = errors(me.ok(multi(check("/"), *creates)))
    assert (results[0], results.count(Err.INVALID_ACL)) == (Err.OK, 1)
    assert results[-1] == Err.NOT_ATTEMPTED
    assert me.call(exists("/")).zxid == zxid
    assert growth() < 16 * MIB
    server.wait_for_log("`auth` ACL entries expand to")
    assert server.log.count("refused a request") == 1


def test_a_refusal_keeps_its_place_among_the_replies(me):
    me.ok(create("/zookeeper/quota/a"))
    refused = create("/zookeeper/quota/a/zookeeper_limits", bytes(2000))
    me.send(create("/a"), refused, set_data("/a", "new"), refused, get("/a"))
    replies = [me.receive() for _ in range(5)]
    assert [reply.err for reply in replies] == [Err.OK, Err.BAD_ARGUMENTS] * 2 + [Err.OK]
    assert replies[-1].value[0] == b"new"


def test_a_multi_of_thousands_of_creates_for_their_creator_works(me):
    me.all_ok([auth(f"user{number}:secret") for number in range(20)])
    creates = [create(f"/n{number}", acl=[(ALL, "auth", "")]) for number in range(5000)]
    assert set(errors(me.ok(multi(*creates)))) == {Err.OK}
    assert len(me.ok(get_acl("/n4999"))[0]) == 20


def test_a_long_acl_is_stored_and_checked(server, me):
    acl = [(ALL, "ip", f"10.0.{number // 256}.{number % 256}") for number in range(20_000)]
    me.ok(create("/theirs", acl=acl))
    me.ok(create("/ours", acl=[*acl, (ALL, "ip", "127.0.0.0/8")]))
    assert set(errors(me.ok(multi(*[check("/ours")] * 2000)))) == {Err.OK}
    assert me.err(get("/theirs")) == Err.NO_AUTH


def test_a_multi_read_is_sized_before_it_is_built(server, me):
    me.ok(create("/big", MEGABYTE))
    growth = peak_growth(server)
    assert me.err(multi(*[get("/big")] * 100, op=Op.MULTI_READ)) == Err.MARSHALLING
    assert growth() < 16 * MIB
    server.wait_for_log("the multiRead's reply would have 100008400 bytes")
    assert len(me.ok(multi(*[get("/big")] * 10, op=Op.MULTI_READ))) == 10


@pytest.mark.parametrize(("data_bytes", "answer"), [(10, Err.OK), (40_000, Err.MARSHALLING)])
def test_reads_that_wait_for_memory_that_they_hold_themselves_are_answered(rig, data_bytes, answer):
    server = rig.paddock({"paddock.clientBufferBytes": 16 * MIB})
    path = "/" + "n" * 500
    rig.session(server).ok(create(path, bytes(data_bytes)))
    request = frame(1, multi(*[get(path)] * 2000, op=Op.MULTI_READ))
    sessions = [rig.session(server) for _ in range(13)]
    for session in sessions:
        session.socket.sendall(request[:-1])
    wait_for(lambda: server.metrics()("paddock_client_buffer_bytes") > 12 * MIB, "tight memory")
    for session in sessions:
        session.socket.sendall(request[-1:])
    for session in sessions:
        assert Reader(session.socket.recv(20, socket.MSG_WAITALL)).unpack("iiqi")[3] == answer


def test_large_reads_between_writes_wait_for_room(rig, server, me):
    me.ok(create("/big", MEGABYTE))
    sessions = [rig.session(server) for _ in range(4)]
    for session in sessions:
        session.send(set_data("/"), *[get("/big")] * 60, set_data("/"))
    me.ok(sync())
    for session in sessions:
        assert {session.receive().err for _ in range(62)} == {Err.OK}


def test_a_list_too_long_for_a_reply_is_an_error_that_names_its_size(rig):
    server = rig.paddock({"paddock.clientBufferBytes": "8MiB"})
    me = rig.session(server)
    me.ok(create("/many"))
    child = create("/many/" + "x" * 10_000, flags=SEQUENTIAL)
    me.all_ok([child] * 400)
    assert len(me.ok(children("/many"))) == 400
    me.all_ok([child] * 600)
    assert me.err(children("/many")) == Err.MARSHALLING
    server.wait_for_log("the list that it asks for has 10014000 bytes, and the limit is 4194304")
    for command in [["ls"], ["ls", "-R"], ["tree"]]:
        assert "1000 children" in rig.cli(server, *command, "/many", check=False).stderr


def test_searches_for_ephemerals_take_turns_with_other_clients(rig, server, me):
    me.all_ok([create(f"/{number:01000}", flags=EPHEMERAL) for number in range(2000)])
    other = rig.session(server)
    # Both are waiting when it wakes, so the searches cannot end before the write is sent.
    server.freeze()
    me.send(*[with_path(Op.GET_EPHEMERALS, "/none")] * 1000)
    other.send(create("/between"))
    server.thaw()
    first = me.receive()
    assert other.receive().err == Err.OK
    assert [me.receive() for _ in range(999)][-1].zxid > first.zxid


def test_one_session_cannot_take_all_the_memory_for_watches(rig, server, me):
    name = "x" * 200_000
    # Four watches share each path, so the limit is reached with a quarter of the memory.
    for number in range(400):
        path = f"/{number}{name}"
        me.ok(create(path))
        me.send(get(path, True), children(path, True), add_watch(path), add_watch(path, True))
        if Err.QUOTA_EXCEEDED in [me.receive().err for _ in range(4)]:
            break
    else:
        pytest.fail("no watch was refused")
    server.wait_for_log("its session's watches would take")
    rig.session(server).ok(add_watch(path))
    me.ok(add_watch(f"/0{name}"))
    me.ok(delete(f"/0{name}"))
    me.ok(add_watch(path, True))


def test_deep_nodes_work_and_only_a_deep_recursive_watch_is_refused(me):
    me.ok(add_watch("/d" * 256, recursive=True))
    assert me.err(add_watch("/d" * 257, recursive=True)) == Err.BAD_ARGUMENTS
    assert me.err(set_watches(0, [], [], [], [], ["/e" * 257, "/f"])) == Err.BAD_ARGUMENTS
    paths = me.all_ok([*(create("/d" * depth) for depth in range(1, 2001)), create("/f")])
    assert me.take_events() == [(CREATED, path) for path in paths[255:]]


def test_a_long_reconfig_is_refused(me):
    body = buffer("") + buffer("1," * 400_000) + buffer("") + int64(-1)
    assert me.err(Request(Op.RECONFIG, body)) == Err.BAD_ARGUMENTS


def test_shared_events_keep_their_order_and_their_acls(rig, server, me):
    me.ok(create("/set"))
    trusted, stranger, parent = [rig.session(server) for _ in range(3)]
    trusted.ok(auth("owner:secret"))
    me.ok(auth("owner:secret"))
    for watcher in (me, trusted, stranger):
        watcher.ok(add_watch("/set", recursive=True))
    trusted.ok(add_watch("/", recursive=True))
    parent.ok(add_watch("/set"))
    paths = [f"/set/{number}" for number in range(1000)]
    acls = [[(ALL, "auth", "")], [(ALL, "world", "anyone")]]
    creates = [create(path, acl=acls[number % 2]) for number, path in enumerate(paths)]
    created = [(CREATED, path) for path in paths]

    me.send(multi(*creates[:500]), exists("/set"), multi(*creates[500:]))
    for seen in (500, 500, 1000):
        me.receive()
        assert len(me.events) == seen
    assert me.take_events() == trusted.take_events() == created
    assert stranger.take_events() == created[1::2]
    assert parent.take_events() == [(CHILDREN_CHANGED, "/set")] * 1000


def read_from_each(sessions, length):
    """Returns how many of the sessions were closed before `length` bytes had come."""
    left = {session.socket: length for session in sessions}
    closed = 0
    with selectors.DefaultSelector() as selector:
        for end in left:
            selector.register(end, selectors.EVENT_READ)
        while selector.get_map():
            ready = selector.select(30)
            assert ready, "events are missing"
            for key, _ in ready:
                piece = key.fileobj.recv(left[key.fileobj])
                left[key.fileobj] -= len(piece)
                closed += not piece
                if not piece or not left[key.fileobj]:
                    selector.unregister(key.fileobj)
    return closed


def test_no_prompt_watcher_is_closed_when_another_server_takes_many_writes(rig):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cluster = rig.cluster(settings=LONG_SESSIONS)
    server = cluster.followers()[0]
    rig.session(server).ok(create("/set"))
    watchers = [rig.session(server, timeout_ms=LONG_MS) for _ in range(3000)]
    for watcher in watchers:
        watcher.ok(add_watch("/set", recursive=True))
    writer = rig.session(cluster.leader(), timeout_ms=LONG_MS)
    paths = [f"/set/{number:030}" for number in range(1000)]
    creates = [create(path, flags=EPHEMERAL) for path in paths]
    growth = peak_growth(server)

    for writes in ([multi(*creates)], [*map(delete, paths)], creates, [Request(Op.CLOSE)]):
        writer.send(*writes)
        length = sum(EVENT_HEAD_BYTES + len(path) for path in paths)
        assert read_from_each(watchers[1:], length) == 0
        assert {writer.receive().err for _ in writes} == {Err.OK}
    kinds = [kind for kind, _ in watchers[0].take_events()]
    assert kinds == ([CREATED] * 1000 + [DELETED] * 1000) * 2
    assert growth() < 64 * MIB


def test_the_table_of_file_descriptors_never_grows_while_clients_connect(server):
    """Linux would stop the event loop for tens of milliseconds each time."""
    status = Path(f"/proc/{server.pid}/status").read_text()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert int(status.split("FDSize:")[1].split()[0]) >= min(most_files, 100_000)
