"""Paddock starts on the zoo.cfg and the files of a standalone ZooKeeper."""

import shutil
import struct
from types import SimpleNamespace

import pytest

from harness import Paddock, wait_for, wire
from migration import load
from migration.load import by_zxid, successor


@pytest.fixture(scope="module")
def written(module_rig):
    """What one ZooKeeper left behind, and the tree that it last served."""
    zookeeper = module_rig.zookeeper(load.ZOOKEEPER)
    load.fill(module_rig, zookeeper)
    reader = module_rig.session(zookeeper)

    def has_enough_files():
        """ZooKeeper rolls its log at random, and skips a snapshot while it is writing another."""
        reader.all_ok([wire.set_data("/churn")] * 10)
        # It rolls after 50 records at the soonest, so the last write will not be alone in its log.
        has_room = len(list(records(last_log(zookeeper)))) < 40
        return has_room and len(by_zxid(zookeeper.data_dir, "snapshot")) >= 8

    wait_for(has_enough_files)
    before_last = reader.tree()
    reader.ok(wire.create("/last"))
    tree = reader.tree()
    zookeeper.kill()
    return SimpleNamespace(data_dir=zookeeper.data_dir, tree=tree, before_last=before_last)


@pytest.fixture
def paddock(rig, written):
    """Not yet started, on a copy of those files. The newest snapshots are gone, to leave a log."""
    server = rig.server(Paddock, load.ZOOKEEPER)
    shutil.copytree(written.data_dir, server.data_dir)
    for snapshot in by_zxid(server.data_dir, "snapshot")[-3:]:
        snapshot.unlink()
    return server


def refusal(server):
    assert server.launch().wait() == 1
    return server.log


def records(log):
    """The offset and payload length of each."""
    content, offset = log.read_bytes(), 16
    while offset < len(content) and (length := struct.unpack_from(">i", content, offset + 8)[0]):
        yield offset, length
        offset += 13 + length


def overwrite(file, offset, content):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)


def flip(file, offset):
    overwrite(file, offset, bytes([file.read_bytes()[offset] ^ 1]))


def last_log(server):
    return [log for log in by_zxid(server.data_dir, "log") if any(records(log))][-1]


def test_every_snapshot_and_the_log_after_it_give_the_same_tree(rig, paddock, written):
    """The last start has logs alone, as a young 3.4 does."""
    snapshots = by_zxid(paddock.data_dir, "snapshot")
    assert len(snapshots) >= 5
    for snapshot in [None, *reversed(snapshots)]:
        if snapshot:
            snapshot.unlink()
        assert rig.session(paddock.start()).tree() == written.tree, snapshot
        paddock.kill()
        shutil.rmtree(paddock.data_dir / "paddock")


def test_zookeepers_files_stay_as_they_were_and_are_imported_once(rig, paddock):
    before = load.files(paddock.data_dir)
    rig.session(paddock.start()).ok(wire.delete("/last"))
    assert rig.session(paddock.restart()).ok(wire.children("/")).count("last") == 0
    assert load.files(paddock.data_dir) == before
    assert paddock.log.count("imported ZooKeeper's data") == 1

    paddock.kill()
    shutil.rmtree(paddock.data_dir / "version-2")
    assert rig.session(paddock.start()).ok(wire.exists("/churn"))


def test_an_interrupted_import_starts_again(rig, paddock, written):
    for milliseconds in range(0, 120, 8):
        paddock.launch()
        with pytest.raises(Exception, match="timed out"):
            paddock.wait(milliseconds / 1000)
        paddock.kill()
    assert rig.session(paddock.start()).tree() == written.tree


@pytest.mark.parametrize("ending", ["end of file", "zeros"])
def test_a_last_record_that_was_cut_short_is_dropped(rig, paddock, written, ending):
    log = last_log(paddock)
    offset, length = list(records(log))[-1]
    padding = bytes(4096 if ending == "zeros" else 0)
    log.write_bytes(log.read_bytes()[: offset + length // 2 + 12] + padding)
    assert rig.session(paddock.start()).tree() == written.before_last


def test_an_empty_newest_log_and_a_half_written_snapshot_are_passed_over(rig, paddock, written):
    (paddock.data_dir / "version-2/log.ffffff").touch()
    snapshot = by_zxid(paddock.data_dir, "snapshot")[-1]
    snapshot.write_bytes(snapshot.read_bytes()[:5000])
    assert rig.session(paddock.start()).tree() == written.tree
    assert snapshot.name in paddock.log


@pytest.mark.parametrize("place", ["checksum", "length", "payload"])
def test_a_damaged_log_is_refused_by_name(paddock, place):
    log = last_log(paddock)
    offset, _ = next(records(log))
    flip(log, offset + {"checksum": 7, "length": 9, "payload": 20}[place])
    assert f"{log}: the record at byte {offset} is damaged" in refusal(paddock)


def test_a_missing_log_is_refused(paddock):
    [log for log in by_zxid(paddock.data_dir, "log") if log != last_log(paddock)][-1].unlink()
    assert "are missing" in refusal(paddock)


def test_with_every_snapshot_damaged_it_is_refused(paddock):
    for snapshot in (snapshots := by_zxid(paddock.data_dir, "snapshot")):
        flip(snapshot, 60)
    assert f"{snapshots[-1]} is damaged" in refusal(paddock)


def test_clients_keep_their_sessions_and_locks(rig):
    zookeeper = rig.zookeeper(load.ZOOKEEPER)
    holder, waiter = rig.kazoo(zookeeper), rig.kazoo(zookeeper)
    sessions = holder.client_id, waiter.client_id
    (lock := holder.Lock("/lock", "first")).acquire()
    waiter.create("/waiter", ephemeral=True)
    gone = rig.session(zookeeper, timeout_ms=4000)
    gone.ok(wire.create("/gone", flags=wire.EPHEMERAL))
    gone.ok(wire.create("/box", flags=wire.CONTAINER, op=wire.Op.CREATE_CONTAINER))
    gone.ok(wire.create("/box/in", flags=wire.EPHEMERAL))
    gone.ok(wire.create("/brief", flags=wire.TTL, ttl_ms=1))
    newest = gone.ok(wire.set_data("/gone")).mzxid
    zookeeper.kill()

    paddock = successor(rig, zookeeper, Paddock)
    paddock.settings |= {"znode.container.checkIntervalMs": 100, "admin.enableServer": "true"}
    paddock.start()
    wait_for(lambda: holder.connected and waiter.connected)
    assert (holder.client_id, waiter.client_id) == sessions
    assert f"{sessions[0][0]:#x}" in rig.cli(paddock, "locks", "--json").stdout
    assert not waiter.Lock("/lock", "second").acquire(blocking=False)
    lock.release()
    assert waiter.Lock("/lock", "second").acquire(timeout=30)
    assert holder.set("/waiter", b"").mzxid > newest
    assert rig.session(paddock, session=gone.session, password=bytes(16)).session == 0
    wait_for(lambda: sorted(holder.get_children("/")) == ["lock", "waiter", "zookeeper"])


@pytest.mark.parametrize("method", ["gz", pytest.param("snappy", marks=pytest.mark.slow)])
def test_after_a_crash_under_load_it_has_what_zookeeper_recovers(rig, method):
    logs = rig.new_directory("logs")
    settings = {"snapshot.compression.method": method, "dataLogDir": logs}
    zookeeper = rig.zookeeper(load.ZOOKEEPER | settings)
    load.prepare(rig.session(zookeeper))
    writers = [load.Writer(zookeeper, seed) for seed in range(3)]
    wait_for(lambda: all(len(writer.acknowledged) > 4 for writer in writers))
    zookeeper.kill()
    for writer in writers:
        writer.join()
    assert by_zxid(zookeeper.data_dir, "snapshot")[-1].suffix == f".{method}"

    paddock = successor(rig, zookeeper, Paddock).start()
    imported = rig.session(paddock).tree()
    assert imported.keys() >= {path for writer in writers for path in writer.acknowledged}
    paddock.kill()

    # A snapshot written under load may name an ACL that it lacks, and ZooKeeper 3.8 then fails to
    # start (ZOOKEEPER-4846). So it replays all its logs onto the first one, which is empty.
    for snapshot in by_zxid(zookeeper.data_dir, "snapshot")[1:]:
        snapshot.unlink()
    # Nor does it start if it was killed before it had written the header of a new log.
    if (last_log := by_zxid(logs, "log")[-1]).stat().st_size == 0:
        last_log.unlink()
    # The way back, and then the guard against going forward again on stale data.
    assert (back := rig.session(zookeeper.start())).tree() == imported
    back.ok(wire.create("/since"))
    zookeeper.kill()
    assert "ZooKeeper has run in" in refusal(paddock)
    for directory in [paddock.data_dir, logs]:
        shutil.rmtree(directory / "paddock")
    assert rig.session(paddock.start()).ok(wire.exists("/since"))
