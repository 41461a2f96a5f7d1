"""A broken or stalled client costs at most its own connection, and others are served."""

import contextlib
import random
import time

import pytest

from harness import holds_for, wait_for
from harness.wire import (
    Err,
    Op,
    Request,
    add_watch,
    auth,
    buffer,
    create,
    exists,
    frame,
    get,
    int32,
    int64,
    multi,
    set_acl,
    set_data,
    set_watches,
)

MIB = 1 << 20
BUDGET = 128 * MIB
# For the allocator, and for what the server needs that is not a client's buffer.
SLACK = 64 * MIB
MEGABYTE = bytes(1_000_000)


@pytest.fixture(params=[0, 2], ids=["no I/O threads", "two I/O threads"])
def server(rig, request):
    return rig.paddock({"paddock.ioThreads": request.param})


@pytest.fixture
def bystander(rig, server):
    session = rig.session(server)
    session.ok(create("/big", MEGABYTE))
    session.ok(create("/small"))
    return session


def assert_served_within_budget(rig, server, bystander):
    holds_for(lambda: bystander.ok(set_data("/small")) and bystander.ok(get("/small")), 1)
    assert bystander.ok(get("/big"))[0] == MEGABYTE
    assert rig.session(server).ok(set_data("/big", MEGABYTE))
    assert server.memory_bytes("VmHWM") < BUDGET + SLACK


@pytest.mark.parametrize("length", [-1, -(2**31), 0, 3, 2**31 - 1, 50 * MIB])
@pytest.mark.parametrize("stage", ["connection", "session"])
def test_an_impossible_frame_length(rig, server, bystander, stage, length):
    client = getattr(rig, stage)(server)
    client.socket.sendall(int32(length) + b"abc")
    assert client.closes_silently()
    assert bystander.ok(exists("/"))


@pytest.mark.parametrize("number", [-2, -(2**31), 2**31 - 1, 10_000_000])
def test_an_impossible_length_or_count_inside_a_request(rig, server, bystander, number):
    for request in [
        Request(Op.GET_DATA, int32(number) + b"/small\0"),
        Request(Op.SET_DATA, buffer("/small") + int32(number) + int32(-1)),
        Request(Op.CREATE, buffer("/new") + buffer("") + int32(number) + int32(0)),
        Request(Op.SET_WATCHES, int64(0) + int32(number)),
    ]:
        with contextlib.suppress(ConnectionError):
            assert rig.session(server).err(request) in (Err.MARSHALLING, Err.INVALID_ACL)
    assert bystander.ok(exists("/small")).version == 0
    assert server.memory_bytes("VmHWM") < SLACK


def test_a_frame_cut_short_by_a_close_has_no_effect(rig, server, bystander):
    whole = frame(1, create("/half", "data"))
    for length in range(1, len(whole), 3):
        with rig.session(server) as client:
            client.socket.sendall(whole[:length])
    wait_for(lambda: server.metrics()("paddock_connections") == 1)
    assert bystander.err(exists("/half")) == Err.NO_NODE


def test_a_request_that_arrives_a_byte_at_a_time(rig, server):
    client = rig.session(server)
    for byte in frame(1, create("/slowly")):
        client.socket.sendall(bytes([byte]))
        time.sleep(0.002)
    observer = rig.session(server)
    wait_for(lambda: observer.ok(exists("/slowly")))


def test_corrupted_requests(rig, server, bystander):
    valid = [
        create("/a/b", "data", 3),
        create("/t", flags=5, ttl_ms=9),
        multi(create("/a"), set_data("/a", "x"), create("/a/", flags=2)),
        multi(get("/a"), op=Op.MULTI_READ),
        set_acl("/a", [(31, "ip", "10.0.0.0/8"), (31, "world", "anyone")]),
        set_watches(0, ["/a"], ["/b"], ["/a"], ["/a"], ["/"]),
        add_watch("/a"),
        auth("alice:secret"),
    ]
    seeded, client, answered = random.Random(1), rig.session(server), 0
    for _ in range(3000):
        op, body = seeded.choice(valid)
        body = bytearray(body)
        for _ in range(seeded.randint(1, 3)):
            body[seeded.randrange(len(body))] = seeded.choice([0, 1, 47, 127, 128, 255])
        try:
            client.call(Request(seeded.choice(list(Op)) if seeded.random() < 0.2 else op, body))
            answered += 1
        except (ConnectionError, UnicodeDecodeError):
            client.socket.close()
            client = rig.session(server)
    assert answered > 2000
    assert bystander.ok(get("/big"))[0] == MEGABYTE
    assert rig.session(server.restart()).ok(get("/big"))[0] == MEGABYTE


def test_a_handshake_that_never_finishes_is_dropped(rig, server, bystander):
    silent, halfway = rig.connection(server), rig.connection(server)
    halfway.socket.sendall(int32(45) + bytes(10))
    assert bystander.ok(exists("/"))
    assert silent.closes_silently() and halfway.closes_silently()


def test_clients_that_never_read_their_large_replies(rig, server, bystander):
    for _ in range(300):
        rig.session(server).send(*[get("/big")] * 200)
    assert_served_within_budget(rig, server, bystander)


def test_a_client_that_reads_late_gets_every_reply(rig, server, bystander):
    late = rig.session(server)
    late.send(*[get("/big")] * 300)
    assert_served_within_budget(rig, server, bystander)
    assert all(late.receive().value[0] == MEGABYTE for _ in range(300))


def test_hundreds_stalled_in_the_middle_of_large_frames(rig, server, bystander):
    most = frame(1, set_data("/big", MEGABYTE))[:-1000]
    unsent = {rig.session(server).socket: memoryview(most) for _ in range(400)}
    for _ in range(30):
        for stalled in unsent:
            stalled.setblocking(False)
            with contextlib.suppress(OSError):
                unsent[stalled] = unsent[stalled][stalled.send(unsent[stalled]) :]
        time.sleep(0.02)
    assert_served_within_budget(rig, server, bystander)


def test_a_watcher_that_never_reads_is_closed_rather_than_missing_an_event(rig, server, bystander):
    path = bystander.ok(create("/" + "x" * 100_000))
    deaf = rig.session(server)
    deaf.ok(add_watch(path))
    bystander.all_ok([set_data(path)] * 2000)
    assert_served_within_budget(rig, server, bystander)
    with pytest.raises(ConnectionError):
        deaf.take_events()
