"""One server that is killed, and disks that let it down."""

import contextlib
import os
import random
import resource
import select
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Paddock, program, wait_for
from harness.disk import FaultyDisk, SmallDisk, mount_for_data
from harness.wire import (
    ALL,
    EPHEMERAL,
    OPEN,
    SEQUENTIAL,
    TTL,
    Err,
    Op,
    auth,
    children,
    create,
    delete,
    exists,
    get,
    multi,
    set_acl,
    set_data,
)

MEGABYTE = random.Random(0).randbytes(1_000_000)


def files(server, pattern):
    return sorted((server.data_dir / "paddock").glob(pattern), key=os.path.getmtime)


def verify(rig, server):
    return rig.run(program("paddock-server"), "verify", server.data_dir, check=False)


def write_until_refused(session, data=b"", most=1_000_000):
    """The paths whose creation was acknowledged."""
    acknowledged = []
    with contextlib.suppress(ConnectionError):
        while (reply := session.call(create("/n-", data, SEQUENTIAL))).err == Err.OK:
            acknowledged.append(reply.value)
            assert len(acknowledged) < most, "the fault had no effect"
    return acknowledged


def assert_all_there(rig, server, paths):
    assert paths and set(paths) <= {f"/{name}" for name in rig.session(server).ok(children("/"))}


def force_a_snapshot(server, session):
    before = set(files(server, "snapshot-*.paddock"))
    session.call(create("/ballast"))
    wait_for(
        lambda: (
            session.ok(set_data("/ballast", MEGABYTE))
            and set(files(server, "snapshot-*.paddock")) - before
        ),
        interval=0,
    )


def flip_a_byte_after(file, marker):
    with file.open("r+b") as handle:
        handle.seek(handle.read().index(marker) + 2)
        handle.write(b"\xff")


def test_no_acknowledged_write_is_lost_to_sigkill(rig):
    server, acknowledged = rig.paddock(), []
    for round_ in range(6):
        with ThreadPoolExecutor() as pool:
            sessions = [rig.session(server) for _ in range(4)]
            probe = rig.session(server)
            # Each writer has one write under way, so any more than that have been acknowledged.
            enough = probe.ok(exists("/")).children + len(sessions) + 1
            writers = [pool.submit(write_until_refused, s, bytes(5000)) for s in sessions]
            wait_for(lambda probe=probe, n=enough: probe.ok(exists("/")).children >= n)
            time.sleep(0.2 + 0.037 * round_)
            server.kill()
        acknowledged += [path for writer in writers for path in writer.result()]
        assert_all_there(rig, server.start(), acknowledged)
    assert len(set(acknowledged)) == len(acknowledged)


@pytest.mark.parametrize("snapshot", [False, True])
def test_a_restart_keeps_every_kind_of_node_and_live_sessions(rig, snapshot):
    server = rig.paddock({"extendedTypesEnabled": "true", "znode.container.checkIntervalMs": 100})
    me, abandoned = rig.session(server), rig.session(server)
    me.ok(auth("alice:secret"))
    me.ok(multi(create("/null", None), create("/a", "x"), create("/a/", flags=SEQUENTIAL)))
    me.ok(multi(delete("/a/0000000000"), set_data("/a", "y"), create("/mine", flags=EPHEMERAL)))
    me.ok(set_acl("/a", [(ALL, "auth", ""), *OPEN]))
    me.ok(create("/box", op=Op.CREATE_CONTAINER))
    me.ok(multi(create("/box/kept"), create("/ttl", flags=TTL, ttl_ms=600_000)))
    if snapshot:
        force_a_snapshot(server, me)
    # Its timeout is shortened only now, since forcing a snapshot may take longer.
    resume = {"session": abandoned.session, "password": abandoned.password}
    abandoned = rig.session(server, timeout_ms=6000, **resume)
    abandoned.ok(create("/abandoned", flags=EPHEMERAL))
    before, last_zxid = me.tree(), me.call(exists("/")).zxid

    server.restart()
    again = rig.session(server, session=me.session, password=me.password, last_zxid=last_zxid)
    assert again.tree() == before
    assert again.ok(create("/a/", flags=SEQUENTIAL)) == "/a/0000000001"
    assert again.call(delete("/box/kept")).zxid > last_zxid
    wait_for(lambda: not {"box", "abandoned"} & set(again.ok(children("/"))))
    assert again.ok(exists("/mine")).owner == me.session


def test_acls_that_churn_during_snapshots_are_right_after_a_restart(rig):
    server = rig.paddock()
    me, paths = rig.session(server), [f"/n{n}" for n in range(200)]
    me.all_ok([*map(create, paths)])
    with ThreadPoolExecutor() as pool:
        snapshot, round_ = pool.submit(force_a_snapshot, server, rig.session(server)), 0
        while not snapshot.done():
            round_ += 1
            me.all_ok([set_acl(p, [*OPEN, (ALL, "digest", f"{p}:{round_}")]) for p in paths])
        snapshot.result()
    before = me.tree()
    assert rig.session(server.restart()).tree() == before


def test_the_disk_stays_bounded(rig):
    server = rig.paddock()
    me = rig.session(server)
    me.ok(create("/a"))
    me.all_ok([set_data("/a", MEGABYTE)] * 600)
    wait_for(lambda: sum(file.stat().st_size for file in files(server, "*")) < 300_000_000)
    assert rig.session(server.restart()).ok(get("/a"))[1].version == 600
    server.stop()
    assert verify(rig, server).returncode == 0


def test_nothing_is_acknowledged_or_shown_before_its_sync(rig):
    server = rig.server(Paddock)
    disk = FaultyDisk(rig, server)
    writer, reader = rig.session(server.start()), rig.session(server)
    with disk.syncs("hang"):
        writer.send(create("/a"))
        replies = select.poll()
        replies.register(writer.socket, select.POLLIN)
        assert replies.poll(1000) == []
        assert reader.err(exists("/a")) == Err.NO_NODE
    assert writer.receive().err == Err.OK


def test_reads_are_answered_each_time_that_a_fast_disk_hangs(rig):
    server = rig.server(Paddock)
    disk = FaultyDisk(rig, server)
    mount_for_data(rig, server, "-t tmpfs")
    writer, reader = rig.session(server.start()), rig.session(server)
    for pause_seconds in [0, 0.005, 0.015, 0.025, 0.2]:
        for _ in range(20):
            writer.ok(set_data("/", b"fast"))
        time.sleep(pause_seconds)
        with disk.syncs("hang"):
            writer.send(set_data("/", b"hung"))
            for _ in range(3):
                assert reader.ok(get("/"))[0] == b"fast"
        assert writer.receive().err == Err.OK


def test_the_standby_thread_of_an_idle_server_does_not_wake(rig):
    threads = Path(f"/proc/{rig.paddock().pid}/task")
    [standby] = [one for one in threads.iterdir() if (one / "comm").read_text() == "standby\n"]

    def has_slept_for_a_second():
        before = (standby / "schedstat").read_text()
        time.sleep(1)
        return (standby / "schedstat").read_text() == before

    wait_for(has_slept_for_a_second)


def test_a_read_sent_ahead_of_a_write_does_not_wait_for_a_hung_disk(rig):
    server = rig.server(Paddock)
    disk = FaultyDisk(rig, server)
    me = rig.session(server.start())
    with disk.syncs("hang"):
        me.send(exists("/a"), create("/a"), exists("/a"))
        assert me.receive().err == Err.NO_NODE
    assert [me.receive().err for _ in range(2)] == [Err.OK, Err.OK]


def test_a_failed_sync_stops_the_server_with_the_write_unacknowledged(rig):
    server = rig.server(Paddock)
    disk = FaultyDisk(rig, server)
    me = rig.session(server.start())
    kept = me.ok(create("/kept"))
    with disk.syncs("fail"):
        assert write_until_refused(me, most=1) == []
        assert server.wait() == 1
    assert "Input/output error" in server.log and str(server.data_dir) in server.log
    assert_all_there(rig, server.start(), [kept])


def test_a_start_writes_again_what_a_failed_sync_left_in_the_cache(rig):
    server = rig.server(Paddock)
    disk = FaultyDisk(rig, server)
    me = rig.session(server.start())
    # An idle server soon syncs its commit index, and that must not be the sync that fails.
    server.freeze()
    me.send(create("/n-", b"ONLY-CACHED", SEQUENTIAL))
    with disk.syncs("fail"):
        server.thaw()
        with pytest.raises(ConnectionError):
            me.receive()
        server.wait()
    [log] = files(server, "log-*")
    place = log.read_bytes().index(b"ONLY-CACHED")
    with disk.traced() as calls:
        server.start()
    first = next(call for call in calls if call.file == log)
    assert first.name == "write" and first.offset <= place < first.offset + first.length
    assert rig.session(server).ok(get("/n-0000000000"))[0] == b"ONLY-CACHED"


def test_a_write_syncs_nothing_but_the_log(rig):
    server = rig.server(Paddock)
    disk = FaultyDisk(rig, server)
    me = rig.session(server.start())
    with disk.traced() as calls:
        for n in range(20):
            me.ok(create(f"/n{n}"))
    assert {call.file for call in calls if call.name == "sync"} == set(files(server, "log-*"))


def test_a_snapshot_that_is_written_wrong_replaces_nothing(rig):
    server = rig.server(Paddock)
    disk = FaultyDisk(rig, server)
    me = rig.session(server.start())
    before = files(server, "snapshot-*.paddock")
    with disk.garbled_snapshots():
        acknowledged = write_until_refused(me, MEGABYTE, most=200)
        assert server.wait() == 1
    assert "does not read back" in server.log
    assert files(server, "snapshot-*.paddock") == before
    assert_all_there(rig, server.start(), acknowledged)


def test_a_first_snapshot_that_is_written_wrong_is_not_kept(rig):
    server = rig.server(Paddock)
    with FaultyDisk(rig, server).garbled_snapshots():
        assert server.launch().wait() == 1
    assert "does not read back" in server.log and not files(server, "snapshot-*")
    rig.session(server.start()).ok(create("/a"))


def test_a_snapshot_is_read_back_from_the_disk_itself(rig):
    server = rig.paddock()
    if rig.run("stat", "-f", "-c", "%T", server.data_dir).stdout.strip() == "tmpfs":
        pytest.skip("a tmpfs has no disk")

    def bytes_read_from_disks():
        with open(f"/proc/{server.pid}/io") as counts:
            return int(counts.read().split("read_bytes:")[1].split()[0])

    me = rig.session(server)
    me.all_ok([create(f"/n{n}", MEGABYTE) for n in range(20)])
    before = bytes_read_from_disks()
    force_a_snapshot(server, me)
    assert bytes_read_from_disks() - before > 20 * len(MEGABYTE)


def test_a_filesystem_without_fallocate(rig):
    server = rig.server(Paddock)
    inside = mount_for_data(rig, server, "-t ramfs")
    me = rig.session(server.start())
    paths = me.all_ok([create(f"/n{n}", MEGABYTE) for n in range(10)])
    paths.append(me.ok(create("/last")))
    server.kill()
    with max(inside.glob("paddock/log-*")).open("r+b") as log:
        log.seek(4 << 20)
        log.write(b"torn")
    assert_all_there(rig, server.start(), paths)


def test_a_failed_log_write(rig):
    server = rig.server(Paddock)
    server.wrapper = ["env", "--ignore-signal=XFSZ"]
    server.start()
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    acknowledged = write_until_refused(rig.session(server), bytes(3000), most=100)
    assert server.wait() == 1 and "File too large" in server.log
    assert_all_there(rig, server.start(), acknowledged)


def test_a_full_disk(rig):
    server = rig.server(Paddock)
    disk = SmallDisk(rig, server, megabytes=200)
    me = rig.session(server.start())
    acknowledged = [me.ok(create("/before"))]
    with disk.full():
        acknowledged += write_until_refused(me, MEGABYTE, most=200)
        server.wait_for_log("No space left")
    assert_all_there(rig, server.restart(), acknowledged)
    rig.session(server).ok(create("/after"))


@pytest.mark.parametrize("tear", ["zeros", "end of file"])
def test_a_torn_last_record_is_dropped(rig, tear):
    server = rig.paddock()
    me = rig.session(server)
    kept = me.ok(create("/kept"))
    me.ok(create("/torn", b"TORN" + b"x" * 3000))
    server.kill()
    [log] = (file for file in files(server, "log-*") if b"TORN" in file.read_bytes())
    size, tear_at = log.stat().st_size, log.read_bytes().index(b"TORN")
    os.truncate(log, tear_at)
    if tear == "zeros":
        os.truncate(log, size)

    report = verify(rig, server)
    assert report.returncode == 0 and log.name in report.stdout
    assert "is sound" not in report.stdout and "never acknowledged" not in report.stdout
    before = log.read_bytes().rstrip(b"\0")

    again = rig.session(server.start())
    [copy] = files(server, "dropped-*")
    assert b"/torn" in copy.read_bytes() and before.endswith(copy.read_bytes())
    assert log.name in server.log and copy.name in server.log
    assert again.err(exists("/torn")) == Err.NO_NODE
    later = again.ok(create("/later"))
    assert_all_there(rig, server.restart(), [kept, later])


@pytest.mark.parametrize("kind", ["log", "snapshot"])
def test_a_flipped_byte_is_refused_by_name(rig, kind):
    server = rig.paddock()
    me = rig.session(server)
    me.ok(create("/early", "EARLY-RECORD"))
    if kind == "snapshot":
        force_a_snapshot(server, me)
    for n in range(20):
        me.ok(create(f"/later-{n}"))
    server.kill()
    assert verify(rig, server).returncode == 0

    damaged = [f for f in files(server, f"{kind}-*.paddock") if b"EARLY-RECORD" in f.read_bytes()]
    for file in damaged:
        flip_a_byte_after(file, b"EARLY-RECORD")
    report = verify(rig, server)
    assert report.returncode == 1 and damaged[-1].name in report.stdout + report.stderr
    assert server.launch().wait() == 1 and damaged[-1].name in server.log
