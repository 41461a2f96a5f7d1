"""Files that are lost or damaged while a server is down, and backups made from what is left."""

import os
import shutil
import stat

import pytest

from harness import Paddock, program
from harness.wire import create, get
from server.refusal import refusal
from server.test_durability import MEGABYTE, assert_all_there, force_a_snapshot

FRAME_HEAD_BYTES = 12
ENDINGS = ["stop", "kill"]


def log_dir(server):
    return server.settings.get("dataLogDir", server.data_dir)


def segments(server):
    return sorted(log_dir(server).glob("paddock/log-*"))


def tail_record(server):
    return log_dir(server) / "paddock/tail.paddock"


def frames(segment):
    """Where each begins and ends."""
    content = segment.read_bytes()
    found = []
    start = 12
    while length := int.from_bytes(content[start : start + 4]):
        found.append((start, start + FRAME_HEAD_BYTES + length))
        start = found[-1][1]
    return found


def overwrite(file, offset, content):
    with file.open("r+b") as handle:
        handle.seek(offset)
        handle.write(content)


def offline(rig, server, command, *more):
    words = [command, server.data_dir, *more, "--log-dir", log_dir(server)]
    return rig.run(program("paddock-server"), *words, check=False)


def filled(rig, ending, count=200, data=b"x" * 200, settings=None):
    """A server that is down, and the paths that it has acknowledged."""
    server = rig.paddock(settings)
    me = rig.session(server)
    paths = [me.ok(create(f"/n{n}", data)) for n in range(count)]
    getattr(server, ending)()
    return server, paths


def assert_refused(rig, server, named):
    def everything():
        paths = [*server.data_dir.rglob("*"), *log_dir(server).rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before = everything()
    report = offline(rig, server, "verify")
    assert report.returncode == 1, report.stdout
    for said in (report.stderr, refusal(rig, server.config_file)):
        assert named in said and "rejoin" in said and "only copy" in said, said
    assert everything() == before


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("lost", ["newest", "middle", "every segment", "snapshot", "all"])
def test_deleted_files_are_refused(rig, ending, lost):
    server, _ = filled(rig, ending, count=20, data=MEGABYTE)
    logs = segments(server)
    snapshots = list(server.data_dir.glob("paddock/snapshot-*"))
    assert len(logs) == 3
    gone = {
        "newest": logs[2:],
        "middle": logs[1:2],
        "every segment": logs,
        "snapshot": snapshots,
        "all": snapshots + logs,
    }[lost]
    for file in gone:
        file.unlink()
    (server.data_dir / "paddock/snapshot.unfinished").touch()
    assert_refused(rig, server, gone[0].name)


@pytest.mark.parametrize("unmounted", ["log", "data"])
def test_a_disk_that_is_not_mounted_is_refused_until_it_is(rig, unmounted):
    server, paths = filled(rig, "stop", settings={"dataLogDir": rig.new_directory("logs")})
    directory = (log_dir(server) if unmounted == "log" else server.data_dir) / "paddock"
    away = directory.rename(rig.directory / "away")
    assert_refused(rig, server, "mounted")
    away.rename(directory)
    assert_all_there(rig, server.start(), paths)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("where", ["in a frame", "between frames"])
@pytest.mark.parametrize("how", ["cut", "zeroed"])
def test_a_segment_that_lost_its_end_is_refused(rig, ending, where, how):
    server, _ = filled(rig, ending)
    [log] = segments(server)
    size = log.stat().st_size
    os.truncate(log, frames(log)[100][0] + (20 if where == "in a frame" else 0))
    if how == "zeroed":
        os.truncate(log, size)
    assert_refused(rig, server, log.name)


def test_after_a_clean_stop_not_even_the_last_frame_may_be_lost(rig):
    server, _ = filled(rig, "stop")
    [log] = segments(server)
    start, end = frames(log)[-1]
    overwrite(log, start, bytes(end - start))
    assert_refused(rig, server, log.name)


def test_a_cut_segment_is_refused_without_the_record_too(rig):
    server, _ = filled(rig, "stop")
    tail_record(server).unlink()
    [log] = segments(server)
    os.truncate(log, frames(log)[100][0] + 20)
    assert_refused(rig, server, log.name)


def test_an_earlier_segment_that_lost_its_last_frame_is_refused(rig):
    server, _ = filled(rig, "stop", count=9, data=MEGABYTE)
    first, _ = segments(server)
    start, end = frames(first)[-1]
    overwrite(first, start, bytes(end - start))
    assert_refused(rig, server, first.name)


@pytest.mark.parametrize("data", [b"x" * 3000, bytes(3000)], ids=["text", "zeros"])
def test_a_flipped_bit_in_the_last_frame_is_refused_after_sigkill(rig, data):
    server, _ = filled(rig, "kill", count=5, data=data)
    [log] = segments(server)
    # The frame with the commit index may or may not have followed the last write.
    start, end = next((start, end) for start, end in frames(log)[::-1] if end - start > len(data))
    overwrite(log, end, bytes(100))
    content = log.read_bytes()
    for place in (start, start + 3, start + 5, start + 10, start + 20, end - 1500, end - 1):
        overwrite(log, place, bytes([content[place] ^ 4]))
        assert_refused(rig, server, log.name)
        log.write_bytes(content)
    assert "is sound" in offline(rig, server, "verify").stdout


def test_only_a_few_copies_of_dropped_bytes_are_kept(rig):
    server, paths = filled(rig, "kill", count=1)
    [log] = segments(server)
    for n in range(10):
        overwrite(log, frames(log)[-1][1], b"\xff stray bytes %d" % n)
        server.start().kill()
    copies = sorted(server.data_dir.glob("paddock/dropped-*"))
    assert [copy.read_bytes()[-1:] for copy in copies] == [b"%d" % n for n in range(2, 10)]
    assert_all_there(rig, server.start(), paths)


def test_a_damaged_record_is_reported_and_made_again(rig):
    server, paths = filled(rig, "stop")
    tail_record(server).write_bytes(b"rubbish")
    assert "tail.paddock is damaged" in offline(rig, server, "verify").stdout
    assert_all_there(rig, server.start(), paths)
    server.stop()
    assert "is sound" in offline(rig, server, "verify").stdout


@pytest.mark.parametrize("meanwhile", ["appends", "rolls", "snapshots", "starts afresh"])
def test_a_record_that_another_release_did_not_update_is_no_obstacle(rig, meanwhile):
    """Putting the record back gives what Paddock 0.1 leaves, which never touches it."""
    server, paths = filled(rig, "stop")
    stale = tail_record(server).read_bytes()
    if meanwhile == "starts afresh":
        shutil.rmtree(server.data_dir / "paddock")
        paths = []
    me = rig.session(server.start())
    if meanwhile == "rolls":
        paths += me.all_ok([create(f"/big{n}", MEGABYTE) for n in range(10)])
    if meanwhile == "snapshots":
        force_a_snapshot(server, me)
    paths.append(me.ok(create("/meanwhile")))
    server.kill()
    tail_record(server).write_bytes(stale)
    assert_all_there(rig, server.start(), paths)


def test_a_refused_server_rejoins_as_it_is_told_to(rig):
    cluster = rig.cluster()
    server = cluster.followers()[0]
    path = rig.session(server).ok(create("/a"))
    server.stop()
    segments(server)[-1].unlink()
    assert f"move {server.data_dir / 'paddock'} away" in refusal(rig, server.config_file)
    (server.data_dir / "paddock").rename(server.data_dir / "damaged")
    assert_all_there(rig, server.start(), [path])


def restored(rig, backup):
    server = rig.server(Paddock)
    rig.run(program("paddock"), "restore", backup, server.data_dir)
    return server.start()


def test_a_backup_from_a_killed_server_holds_its_snapshot_and_all_its_log(rig):
    server = rig.paddock({"dataLogDir": rig.new_directory("logs")})
    me = rig.session(server)
    paths = [me.ok(create("/early"))]
    force_a_snapshot(server, me)
    running = offline(rig, server, "backup", "backup")
    assert running.returncode == 1 and "paddock backup" in running.stderr
    paths.append(me.ok(create("/last", "data")))
    server.kill()

    assert offline(rig, server, "backup", "backup").returncode == 0
    assert stat.S_IMODE((rig.directory / "backup").stat().st_mode) == 0o600
    copy = restored(rig, rig.directory / "backup")
    assert_all_there(rig, copy, paths)
    assert rig.session(copy).ok(get("/last"))[0] == b"data"


def test_a_backup_of_a_damaged_log_needs_salvage(rig):
    server, _ = filled(rig, "stop")
    [log] = segments(server)
    overwrite(log, log.read_bytes().index(b"/n150"), b"?")
    backup = rig.new_directory("backups") / "backup"
    backup.write_text("an earlier one")
    assert offline(rig, server, "backup", backup).returncode == 1
    assert [file.read_text() for file in backup.parent.iterdir()] == ["an earlier one"]
    assert "lacks" in offline(rig, server, "backup", backup, "--salvage").stdout
    assert set(rig.session(restored(rig, backup)).tree()) == {f"/n{n}" for n in range(150)}


def test_a_backup_does_not_overwrite_the_data_or_invent_any(rig):
    server, _ = filled(rig, "stop", count=1)
    assert "somewhere else" in offline(rig, server, "backup", segments(server)[0]).stderr
    empty = rig.server(Paddock)
    assert "no data" in offline(rig, empty, "backup", "backup").stderr
    assert not empty.data_dir.exists()
