"""The history across restarts, failovers and faults of the disk, and its limits."""

import shutil
import stat

import pytest

from cluster.work import outrun_the_log
from harness import LONG_MS, LONG_SESSIONS, Paddock, program, wait_for
from harness.disk import FaultyDisk, SmallDisk
from harness.wire import (
    EPHEMERAL,
    EPHEMERAL_SEQUENTIAL,
    SEQUENTIAL,
    create,
    delete,
    multi,
    set_data,
)
from history.asking import (
    actions,
    ask,
    changes,
    data_at,
    directory,
    files_hold,
    last_zxid,
    past,
    problems,
    take_snapshot,
    values,
)

MEGABYTE = "x" * 1_000_000


def write(rig, server, *texts):
    """Writes each text to /config, and returns the last zxid."""
    me = rig.session(server)
    for text in texts:
        if me.call(set_data("/config", text)).err:
            me.ok(create("/config", text))
    return last_zxid(me)


@pytest.mark.parametrize("end", ["kill", "stop"])
@pytest.mark.parametrize("has_snapshot", [False, True])
def test_a_restart_loses_and_repeats_nothing(rig, end, has_snapshot):
    server = rig.paddock()
    write(rig, server, "1", "2")
    assert values(server, "/config") == (["1", "2"], [])
    if has_snapshot:
        take_snapshot(server)
    write(rig, server, "3")
    getattr(server, end)()
    write(rig, server.start(), "4")
    assert values(server, "/config") == (["1", "2", "3", "4"], [])
    assert problems(server) == ""
    for path in [directory(server), *directory(server).iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_long_replay_repeats_nothing(rig):
    server = rig.paddock()
    me = rig.session(server)
    paths = [f"/{n}" for n in range(5000)]
    me.all_ok([create(path, "x" * 1000) for path in paths[:-100]])
    changes(server, "/0")
    me.all_ok([create(path) for path in paths[-100:]])
    answer = changes(server.restart(), "/", recursive=True, action="create")
    assert [change["path"] for change in reversed(answer["changes"])] == paths
    assert answer["gaps"] == []


def test_every_server_has_an_acknowledged_write_across_a_failover(rig):
    cluster = rig.cluster()
    leader = cluster.leader()
    survivor, other = cluster.followers()
    write(rig, leader, "1")
    assert values(survivor, "/config") == (["1"], [])
    leader.kill()
    cluster.leader()
    wait_for(lambda: survivor.mode)
    write(rig, survivor, "2")
    leader.start()
    wait_for(lambda: all(values(server, "/config") == (["1", "2"], []) for server in cluster))

    leader.kill()
    other.kill()
    wait_for(lambda: ask(survivor, "changes", token=False).status == 503)
    assert changes(survivor, "/config")["stale"]
    assert values(survivor, "/config") == (["1", "2"], [])


def test_a_server_that_lost_its_disk_gets_the_history_from_its_peers(rig):
    cluster = rig.cluster(settings=LONG_SESSIONS)
    leader = cluster.leader()
    new = cluster.followers()[0]
    first = write(rig, leader, "1")
    me = rig.session(leader, timeout_ms=LONG_MS)
    me.all_ok([create("/key", "SECRET"), delete("/key")])
    new.lose_disk()
    leader.admin("POST", "history/purge?path=/key")
    write(rig, leader, "2")
    outrun_the_log(rig, leader)
    write(rig, leader, "3")
    new.start().wait_for_log("caught up by a snapshot")
    wait_for(lambda: values(new, "/config") == (["1", "2", "3"], []))
    assert data_at(new, "/config", zxid=first) == {"/config": "1"}
    assert not files_hold(new, "SECRET")


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[content.index(b"middle")] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "a flipped bit": flip_a_bit,
    "cut short": lambda file: file.write_bytes(file.read_bytes().partition(b"middle")[0]),
    "overwritten": lambda file: file.write_bytes(b"\xff" * file.stat().st_size),
    "deleted": lambda file: file.unlink(),
}


def write_in_three_blocks(rig, server):
    for text in ["first", "middle", "last"]:
        write(rig, server, text)
        changes(server, "/config")
    take_snapshot(server)
    [file] = directory(server).glob("changes-*")
    return file


@pytest.mark.parametrize("while_running", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_gap(rig, damage, while_running):
    server = rig.paddock()
    file = write_in_three_blocks(rig, server)
    if not while_running:
        server.stop()
    DAMAGE[damage](file)
    if not while_running:
        server.start()
    written, gaps = values(server, "/config")
    assert "middle" not in written
    assert gaps
    if damage == "a flipped bit":
        assert (written, gaps) == (["first", "last"], ["missing"])
    if while_running or damage != "deleted":
        wait_for(lambda: "was damaged" in problems(server))
        assert server.metrics()("paddock_history_errors_total") > 0
    write(rig, server, "new")
    assert values(server, "/config")[0][-1] == "new"


def test_damage_is_repaired_from_a_peer(rig):
    server = rig.cluster().leader()
    flip_a_bit(write_in_three_blocks(rig, server))
    wait_for(lambda: values(server, "/config") == (["first", "middle", "last"], []))


def test_the_time_without_history_is_a_gap(rig):
    server = rig.paddock({"paddock.history.enabled": "false"})
    rig.session(server).ok(create("/unchanged", "old"))
    unknown = write(rig, server, "1")
    known = write(rig, server, "2")
    assert values(server, "/config") == ([], ["off"])
    assert not directory(server).exists()
    take_snapshot(server)
    server.settings["paddock.history.enabled"] = None
    write(rig, server.restart(), "3")
    assert values(server, "/config") == (["3"], ["too_old"])
    assert data_at(server, "/config", zxid=known) == {"/config": "2"}
    assert data_at(server, "/unchanged", zxid=unknown) == {"/unchanged": "old"}
    answer = past(server, "/config", zxid=unknown)
    assert answer["gaps"]
    assert not answer["nodes"][0]["certain"]


def test_the_files_of_another_cluster_are_not_believed(rig, tmp_path):
    old = rig.paddock()
    write(rig, old, "saved")
    (tmp_path / "backup").write_bytes(old.admin("GET", "backup").body)
    write(rig, old, "after the backup")
    old.stop()
    new = rig.server(Paddock)
    rig.run(program("paddock"), "restore", tmp_path / "backup", new.data_dir)
    write(rig, new.start(), *"abcdefgh")
    new.stop()
    shutil.rmtree(directory(new))
    shutil.copytree(directory(old), directory(new))
    assert values(new.start(), "/config") == ([*"abcdefgh"], ["too_old"])
    assert not files_hold(new, "after the backup")


def test_history_beyond_a_log_that_was_put_back_is_dropped(rig, tmp_path):
    server = rig.paddock()
    write(rig, server, "1")
    server.stop()
    files = server.data_dir / "paddock"
    shutil.copytree(files, tmp_path / "copy", ignore=shutil.ignore_patterns("history"))
    write(rig, server.start(), "undone", "undone too")
    server.stop()
    shutil.move(directory(server), tmp_path / "copy")
    shutil.rmtree(files)
    shutil.move(tmp_path / "copy", files)
    write(rig, server.start(), "2")
    assert values(server, "/config") == (["1", "2"], [])


def test_routine_traffic_does_not_push_out_config_changes(rig):
    server = rig.paddock({"paddock.history.maxBytes": "256KiB", **LONG_SESSIONS})
    me = rig.session(server, timeout_ms=LONG_MS)
    counters = [f"/counter-{n}" for n in range(20)]
    me.all_ok([create(path) for path in ["/config", "/lock", "/queue", "/jobs", *counters]])
    for turn in range(10):
        me.ok(set_data("/config", str(turn)))
        me.all_ok([set_data(path, "x" * 100) for path in counters * 10])
        for path, flags in [("/lock/lock-", EPHEMERAL_SEQUENTIAL), ("/queue/item-", SEQUENTIAL)]:
            me.all_ok([*map(delete, me.all_ok([create(path, "x" * 100, flags)] * 200))])
        jobs = [f"/jobs/{turn}-{n}" for n in range(200)]
        me.all_ok([request for job in jobs for request in (create(job, "x" * 100), delete(job))])
    answer = changes(server, "/config", data=True)
    assert [change["after"]["data"] for change in answer["changes"]] == [*"9876543210", ""]
    assert [(gap["reason"], gap["busy_only"]) for gap in answer["gaps"]] == [("too_old", True)]
    wait_for(lambda: sum(file.stat().st_size for file in directory(server).iterdir()) <= 256 << 10)


def test_routine_traffic_does_not_push_out_an_import_or_the_changes_beside_it(rig):
    server = rig.paddock({"paddock.history.maxBytes": "1MiB", **LONG_SESSIONS})
    me = rig.session(server, timeout_ms=LONG_MS)
    imported = [f"/config/{n}" for n in range(150)]
    me.all_ok([create(path) for path in ["/config", *imported]])
    lock_cycles = [create("/config/lock"), delete("/config/lock")] * 200
    me.all_ok([*lock_cycles, delete("/config/0"), create("/config/new"), *lock_cycles])
    me.all_ok([create("/busy", "x" * 10_000, EPHEMERAL), delete("/busy")] * 100)
    answer = changes(server, "/config", recursive=True)
    assert [gap["busy_only"] for gap in answer["gaps"]] == [True]
    assert [action for action in actions(answer) if action[1] != "/config/lock"] == [
        *(("create", path) for path in ["/config", *imported]),
        ("delete", "/config/0"),
        ("create", "/config/new"),
    ]


def test_many_nodes_that_become_busy_do_not_push_out_config_changes(rig):
    server = rig.paddock({"paddock.history.maxBytes": "512KiB", **LONG_SESSIONS})
    me = rig.session(server, timeout_ms=LONG_MS)
    write(rig, server, "1")
    me.all_ok([create(f"/{group}") for group in range(50)])
    nodes = [f"/{group}/{n}" for group in range(50) for n in range(60)]
    me.all_ok([create(path, "x" * 200) for path in nodes])
    write(rig, server, "2", "3")
    me.all_ok([set_data(path, "x" * 200) for path in nodes * 3])
    answer = changes(server, "/config")
    assert len(answer["changes"]) == 3
    assert [gap["busy_only"] for gap in answer["gaps"]] == [True]


@pytest.mark.slow
def test_a_busy_lock_is_thinned_and_pushes_out_no_lost_hold(rig):
    server = rig.paddock(LONG_SESSIONS)
    loser, me = rig.session(server), rig.session(server, timeout_ms=LONG_MS)
    loser.all_ok([create("/lock"), create("/lock/lock-", flags=EPHEMERAL_SEQUENTIAL)])
    server.admin("POST", f"sessions/{hex(loser.session)}/evict")
    holds = 15_000
    take = create("/lock/lock-", flags=EPHEMERAL_SEQUENTIAL)
    me.all_ok([r for n in range(1, holds + 1) for r in (take, delete(f"/lock/lock-{n:010}"))])
    [lane] = server.api("lanes?path=/lock")["lanes"]
    # One thinned run may be cut where the holds in memory begin.
    assert holds - 100 <= lane["hold_count"] <= holds + 1
    assert lane["lost_count"] == 1
    assert len(server.api("handoffs?path=/lock&limit=100000")) < holds

    take_snapshot(server)
    server.stop()
    server.settings["paddock.history.maxBytes"] = "64KiB"
    [lost] = server.start().api("handoffs?end=lost")
    assert lost["session"] == hex(loser.session)
    assert server.metrics()("paddock_history_bytes") <= 64 << 10


def test_sets_that_are_too_many_to_count_are_a_gap(rig):
    server = rig.paddock(LONG_SESSIONS)
    me = rig.session(server, timeout_ms=LONG_MS)
    nodes = [f"/{n}" for n in range(200)]
    me.all_ok([create(path, flags=EPHEMERAL) for path in nodes])

    def is_skipping():
        me.all_ok([multi(*(set_data(path, "x" * 1500) for path in nodes))] * 20)
        return "thinned" in [gap["reason"] for gap in changes(server, "/7")["gaps"]]

    wait_for(is_skipping, interval=0)
    assert past(server, "/7")["nodes"][0]["certain"]


def test_a_thinned_multi_is_never_shown_half_done(rig):
    server = rig.paddock(LONG_SESSIONS)
    me = rig.session(server, timeout_ms=LONG_MS)
    nodes = [f"/flood/{n}" for n in range(100)]
    me.all_ok([create(path) for path in ["/flood", *nodes]])
    twice = [set_data(path, text.ljust(1500)) for path in nodes for text in ("half", "done")]
    zxids = [me.call(multi(*twice)).zxid for _ in range(40)]
    for zxid in zxids[-15:]:
        flooded = past(server, "/flood", scope="children", zxid=zxid)["nodes"][1:]
        assert {node["data"].strip() for node in flooded if node["certain"]} <= {"done"}


def test_a_flood_of_sets_hides_no_other_set_of_its_session(rig):
    server = rig.paddock(LONG_SESSIONS)
    me = rig.session(server, timeout_ms=LONG_MS)
    nodes = [f"/flood/{n}" for n in range(500)]
    me.all_ok([create(path) for path in ["/flood", "/config", *nodes]])
    drafts = ["a", "b", "c", "d"]
    zxids = []

    def is_skipping():
        turn = str(len(zxids))
        flood = [set_data(path, turn.ljust(1500)) for path in nodes] * 10
        edits = [set_data(f"/config/{turn}", text) for text in [*drafts, turn]]
        stats = me.all_ok([*flood, create(f"/config/{turn}"), *edits])
        zxids.append(stats[-1].mzxid)
        return "thinned" in [gap["reason"] for gap in changes(server, "/flood/7")["gaps"]]

    wait_for(is_skipping, interval=0)
    is_skipping()
    for turn, zxid in enumerate(zxids):
        assert values(server, f"/config/{turn}") == (["", *drafts, str(turn)], [])
        flooded = past(server, "/flood", scope="children", zxid=zxid)["nodes"][1:]
        assert {node["data"].strip() for node in flooded if node["certain"]} <= {str(turn)}


def test_old_history_is_deleted(rig):
    server = rig.paddock({"paddock.history.maxAge": "2s"})
    write(rig, server, "SHORT-LIVED")
    wait_for(lambda: values(server, "/config") == ([], ["too_old"]))
    wait_for(lambda: not files_hold(server, "SHORT-LIVED"))


def test_a_history_that_cannot_be_written_stops_nothing(rig):
    server = rig.paddock()
    server.stop()
    shutil.rmtree(directory(server))
    directory(server).write_text("not a directory")
    write(rig, server.start(), "1")
    assert values(server, "/config") == ([], ["too_old"])
    wait_for(lambda: "cannot write its history" in problems(server))
    directory(server).unlink()
    write(rig, server, "2")
    assert values(server, "/config") == (["2"], ["too_old"])


@pytest.mark.slow
def test_a_stuck_history_delays_no_write(rig):
    server = rig.server(Paddock, LONG_SESSIONS)
    disk = FaultyDisk(rig, server)
    write(rig, server.start(), "1")
    assert values(server, "/config") == (["1"], [])
    me = rig.session(server, timeout_ms=LONG_MS)
    with disk.stalled_history():
        for n in range(40):
            me.all_ok([create(f"/large-{n}", MEGABYTE), delete(f"/large-{n}")])
        write(rig, server, "2")
        assert values(server, "/config")[1] == ["lagging"]
        wait_for(lambda: "does not keep up" in problems(server))
    wait_for(lambda: "lagging" not in values(server, "/config")[1])
    assert server.metrics()("paddock_history_dropped_bytes_total") > 0
    assert "missing" in values(server, "/config")[1]
    write(rig, server, "3")
    assert values(server, "/config")[0][-1] == "3"


@pytest.mark.slow
def test_the_history_leaves_room_for_the_log(rig):
    server = rig.server(Paddock, LONG_SESSIONS)
    SmallDisk(rig, server, 200)
    me = rig.session(server.start(), timeout_ms=LONG_MS)
    for n in range(200):
        me.all_ok([create(f"/large-{n}", MEGABYTE), delete(f"/large-{n}")])
    wait_for(lambda: "nearly full" in problems(server))
    assert server.mode == "standalone"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("maxBytes", "lots", "not a size such as 1GiB"),
        ("maxBytes", "0", "set `enabled` to false"),
        ("maxAge", "7", "not a time such as 7d"),
    ],
)
def test_a_bad_limit_is_refused(rig, key, value, message):
    server = rig.server(Paddock, {f"paddock.history.{key}": value})
    server.launch().wait_for_log(message)
    assert f"paddock.history.{key}" in server.log
