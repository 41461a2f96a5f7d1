"""A crowd of busy clients neither holds up another client for long, nor gets it closed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Paddock, program, wait_for
from harness.wire import create, exists, get, set_data
from server.secured import Secured


@pytest.fixture(params=[0, 2], ids=["no I/O threads", "two I/O threads"])
def settings(request):
    return {"paddock.ioThreads": request.param}


def start_crowd(rig, server, size, workload):
    flags = [f"--servers=127.0.0.1:{server.port}", f"--sessions={size}", "--seconds=600"]
    return rig.spawn(program("paddock-load"), *flags, *workload.split())


@pytest.mark.parametrize("uses_tls", [False, True], ids=["plain", "TLS"])
def test_a_short_request_overtakes_pipelined_ones_and_none_is_lost(rig, settings, uses_tls):
    secured = Secured(rig, 1, settings).start()
    server, each = secured.cluster[0], 100
    bystander, *crowd = (
        secured.session(secured.admin) if uses_tls else rig.session(server) for _ in range(201)
    )
    bystander.ok(create("/counter"))
    server.freeze()
    for session in crowd:
        session.send(*[set_data("/counter", bytes(100))] * each)
    bystander.send(set_data("/counter"))
    server.thaw()
    # One I/O thread may deliver all of its half before the other has run.
    assert bystander.receive().value.version < 0.7 * len(crowd) * each
    for session in crowd:
        versions = [session.receive().value.version for _ in range(each)]
        assert versions == sorted(versions)
    assert bystander.ok(exists("/counter")).version == len(crowd) * each + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crowd_size", "workload"),
    [(2000, "mix --write-percent 10"), (2000, "watches"), (10_000, "mix --in-flight 1")],
)
def test_large_writes_behind_a_crowd_are_not_taken_for_stalled(rig, settings, crowd_size, workload):
    """Together they exceed the client buffers, so the server looks for connections to close."""
    server = rig.paddock(settings)
    writers = [rig.session(server, timeout_ms=40_000) for _ in range(200)]
    writers[0].ok(create("/large"))
    crowd = start_crowd(rig, server, crowd_size, workload)
    wait_for(lambda: server.metrics()("paddock_sessions") == crowd_size + len(writers))
    large = set_data("/large", bytes(1_000_000))
    with ThreadPoolExecutor(len(writers)) as pool:
        stats = list(pool.map(lambda writer: writer.ok(large), writers))
    assert sorted(stat.version for stat in stats) == list(range(1, len(writers) + 1))
    assert crowd.running, crowd.log


def test_a_crowd_that_is_killed_while_its_requests_wait_leaves_no_connection(rig, settings):
    server = rig.paddock(settings)
    bystander = rig.session(server)
    crowd = start_crowd(rig, server, 500, "mix --in-flight 200 --write-percent 10")
    wait_for(lambda: server.metrics()("paddock_requests_total", op="set_data") > 5000)
    crowd.kill()
    wait_for(lambda: server.metrics()("paddock_connections") == 1)
    assert bystander.ok(exists("/"))


def test_a_stop_answers_the_large_reads_that_wait_for_their_turn(rig):
    """Without I/O threads, every request has been read by the time of the first reply."""
    server = rig.paddock({"paddock.ioThreads": 0})
    crowd, data = [rig.session(server) for _ in range(800)], bytes(50_000)
    crowd[0].ok(create("/large", data))
    server.freeze()
    for session in crowd:
        session.send(get("/large"))
    server.thaw()
    crowd[0].receive()
    assert server.stop() == 0
    assert all(session.receive().value[0] == data for session in crowd[1:])


def test_a_leader_hands_over_although_its_reads_outlast_the_stop(rig, settings):
    leader = rig.cluster(settings=settings).leader()
    crowd = [rig.session(leader) for _ in range(50)]
    crowd[0].ok(create("/large", bytes(500_000)))

    def read_until_closed(session):
        session.send(*[get("/large")] * 1000)
        while session.socket.recv(1 << 20):
            pass

    with ThreadPoolExecutor(len(crowd)) as pool:
        pool.map(read_until_closed, crowd)
        wait_for(lambda: leader.metrics()("paddock_requests_total", op="get_data") > 500)
        assert leader.stop() == 0
    assert " leads" in leader.log.partition("stopping")[2]


def test_a_crowd_that_connected_before_the_first_start_makes_way_for_new_clients(rig, settings):
    cluster = rig.ensemble(Paddock, 3, settings)
    server = cluster[0]
    server.launch()
    wait_for(server.metrics)
    early = [rig.connection(server) for _ in range(500)]
    wait_for(lambda: server.metrics()("paddock_connections") == len(early))
    cluster.start()
    sessions = [rig.session(server) for _ in early]
    assert all(connection.closes_silently() for connection in early)
    assert all(session.ok(exists("/")) for session in sessions)
