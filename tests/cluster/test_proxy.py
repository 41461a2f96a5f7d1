"""The slow link that the other tests rely on. A busy machine can only make it slower."""

import time

from harness.wire import create, exists, get

MB = 1_000_000


def seconds(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def test_a_delay_can_be_set_on_a_connection_that_is_open(rig):
    proxy = rig.proxy(rig.paddock())
    session = rig.session(proxy)
    proxy.shape(delay=0.1)
    assert seconds(lambda: session.ok(exists("/"))) >= 0.2
    # What is sent once the delay is gone must not overtake what is still under way.
    session.send(create("/a"))
    time.sleep(0.02)
    proxy.shape()
    session.send(create("/a/b"))
    assert [session.receive().value for _ in range(2)] == ["/a", "/a/b"]


def test_connections_share_the_bandwidth_and_their_bytes_are_counted(rig):
    proxy = rig.proxy(rig.paddock())
    proxy.shape(bandwidth=4 * MB)
    sessions, data = [rig.session(proxy) for _ in range(2)], bytes(range(250)) * 4000
    sessions[0].ok(create("/a", data))

    def read_on_both():
        for session in sessions:
            session.send(get("/a"))
        assert all(session.receive().value[0] == data for session in sessions)

    assert seconds(read_on_both) >= 0.45
    assert (proxy.outward.carried_bytes // MB, proxy.back.carried_bytes // MB) == (1, 2)
