"""Disks that hang, go back in time, hold the wrong bytes, or are lost together."""

import re
import shutil
import struct
import time
import zlib

import pytest

from cluster.work import assert_replicas_agree
from harness import Paddock, holds_for, http, program, wait_for
from harness.disk import FaultyDisk
from harness.wire import Err, create, exists, get, set_data, sync

RIGHT, WRONG = b"the right data", b"the wrong data"


def readiness(server):
    return http(f"{server.url}/readyz")


def problems(server):
    """What it says is wrong with it, and what to do, as one text."""
    return " ".join(f"{found['what']} {found['fix']}" for found in server.status()["problems"])


def assert_doctor_tells_of(rig, server, asking):
    def tells():
        found, doctor = server.status()["problems"], rig.cli(asking, "doctor", check=False)
        said = " ".join(doctor.stdout.split())
        assert found and doctor.returncode == 1, doctor.stdout
        return all(" ".join(problem["fix"].split()) in said for problem in found)

    wait_for(tells, f"doctor to tell of {server}")


def with_faulty_disks(rig):
    cluster = rig.ensemble(Paddock)
    disks = {server: FaultyDisk(rig, server) for server in cluster}
    return cluster.start().wait_until_formed(), disks


def test_a_follower_whose_sync_hangs_stops_serving_until_it_returns(rig):
    cluster, disks = with_faulty_disks(rig)
    leader, (hung, _) = cluster.leader(), cluster.followers()
    writer, reader = rig.session(leader), rig.session(hung)
    logged = len(hung.log)
    with disks[hung].syncs("hang"):
        writer.ok(create("/meanwhile"))
        wait_for(lambda: readiness(hung).status == 503, "it to stop serving", timeout=20)
        with pytest.raises(ConnectionError):
            holds_for(lambda: reader.call(exists("/meanwhile")), 20)
        with pytest.raises(ConnectionError):
            rig.session(hung)
        wait_for(lambda: "sync" in hung.log[logged:])
        assert "sync" in readiness(hung).text and "sync" in problems(hung)
        assert_doctor_tells_of(rig, hung, asking=leader)
        writer.ok(set_data("/meanwhile", "latest"))

    resumed = wait_for(lambda: rig.session(hung, session=reader.session, password=reader.password))
    resumed.ok(sync())
    assert resumed.ok(get("/meanwhile"))[0] == b"latest"
    wait_for(lambda: readiness(hung).status == 200 and not problems(hung))
    assert cluster.leader() is leader


def test_a_leader_whose_sync_hangs_hands_over(rig):
    cluster, disks = with_faulty_disks(rig)
    hung, others = cluster.leader(), cluster.followers()
    writer = rig.session(others[0])
    logged, began = len(hung.log), time.monotonic()
    with disks[hung].syncs("hang"):
        writer.send(create("/meanwhile"))
        wait_for(lambda: any(s.mode == "leader" for s in others), "a new leader", timeout=20)
        assert writer.receive().err == Err.OK
        writer.ok(set_data("/meanwhile"))
        print(f"writes resumed after {time.monotonic() - began:.2f} s")
        wait_for(lambda: readiness(hung).status == 503 and "sync" in readiness(hung).text)
        wait_for(lambda: "sync" in hung.log[logged:])
        assert "sync" in problems(hung)
    wait_for(lambda: hung.mode == "follower")
    assert_replicas_agree(rig, cluster)


def copy_of(rig, server):
    """Its data at one instant, as a snapshot of its volume has it."""
    server.freeze()
    copy = shutil.copytree(server.data_dir, rig.new_directory("copy") / "data")
    server.thaw()
    return copy


def put_back(server, copy):
    shutil.copytree(copy, server.lose_disk().data_dir)


def back_up_files(rig, server):
    """A backup from a stopped server."""
    backup = rig.new_directory("backup") / "backup"
    rig.run(program("paddock-server"), "backup", server.data_dir, backup)
    return backup


def recover_from(rig, cluster, holder):
    """Makes the whole cluster anew from one server's files, and returns the tree that it has."""
    cluster.kill()
    backup = back_up_files(rig, holder)
    for server in cluster:
        rig.run(program("paddock"), "restore", backup, server.lose_disk().data_dir)
    assert_replicas_agree(rig, cluster.start())
    return rig.session(cluster[0]).tree()


def test_an_old_copy_that_a_peer_can_tell_makes_no_quorum(rig):
    cluster = rig.cluster()
    leader, (restored, survivor) = cluster.leader(), cluster.followers()
    writer = rig.session(leader)
    copy = copy_of(rig, restored)
    paths = writer.all_ok([create(f"/seen-by-all-{n}") for n in range(20)])
    rig.session(restored).ok(sync())
    # A server needs a second to learn how far its peer has come, and to write that down.
    time.sleep(3)
    survivor.kill()
    paths += writer.all_ok([create(f"/acknowledged-{n}") for n in range(20)])
    cluster.kill()
    put_back(restored, copy)

    restored.launch()
    survivor.launch()
    holds_for(lambda: not restored.mode and not survivor.mode, 5, "the two make no quorum")
    wait_for(lambda: "old copy" in restored.latest_log + survivor.latest_log)
    assert set(rig.session(cluster.start()[0]).tree()) == set(paths)
    assert_replicas_agree(rig, cluster)


@pytest.mark.parametrize("later_writes", [1, 100], ids=["its log is longer", "theirs is longer"])
def test_a_leader_that_returns_to_find_writes_lost_says_so_and_keeps_them(rig, later_writes):
    cluster = rig.cluster()
    leader, (restored, survivor) = cluster.leader(), cluster.followers()
    writer = rig.session(leader)
    rig.session(survivor).ok(create("/seen-by-all"))
    survivor.kill()
    copy = copy_of(rig, restored)
    lost = [writer.ok(create(f"/acknowledged-{n}")) for n in range(20)]
    put_back(restored, copy)
    leader.stop()

    # Nothing that these two hold shows that anything is missing.
    restored.launch()
    session = rig.session(survivor.start())
    assert set(session.tree()) == {"/seen-by-all"}
    for _ in range(later_writes):
        session.ok(set_data("/seen-by-all"))

    leader.launch().wait_for_log("lacks writes", timeout=30)
    assert_doctor_tells_of(rig, leader, asking=survivor)
    session.ok(create("/later"))
    holds_for(lambda: readiness(leader).status == 503, 2)
    assert set(recover_from(rig, cluster, leader)) == {"/seen-by-all", *lost}


def test_a_backup_fails_when_its_server_halts_before_the_snapshot_is_saved(rig):
    cluster = rig.ensemble(Paddock, partitionable=True)
    disk = FaultyDisk(rig, *cluster)
    cluster.start().wait_until_formed()
    leader, (restored, survivor) = cluster.leader(), cluster.followers()
    writer = rig.session(leader)
    rig.session(survivor).ok(create("/seen-by-all"))
    survivor.kill()
    copy = copy_of(rig, restored)
    writer.all_ok([create(f"/acknowledged-{n}", bytes(100_000)) for n in range(20)])
    files = set(leader.data_dir.glob("paddock/snapshot*"))
    with disk.stalled_snapshots():
        backup = rig.spawn(program("paddock"), "--server", leader.address, "backup", "copy")
        wait_for(lambda: set(leader.data_dir.glob("paddock/snapshot*")) - files)
        cluster.isolate(leader)
        put_back(restored, copy)
        restored.launch()
        rig.session(survivor.start()).ok(create("/later"))
        cluster.heal()
        leader.wait_for_log("lacks writes")
    assert backup.wait() == 1 and "this server has halted" in backup.log


def logs_with(server, text):
    return [log for log in server.data_dir.glob("paddock/log-*") if text in log.read_bytes()]


def forge(server, old, new):
    """Changes a log's bytes and its checksums with them, as faulty memory would."""
    [log] = logs_with(server, old)
    content, offset = bytearray(log.read_bytes().replace(old, new)), 12
    while length := int.from_bytes(content[offset : offset + 4]):
        checksum = zlib.crc32(content[offset + 12 : offset + 12 + length])
        own = zlib.crc32(struct.pack(">QII", offset, length, checksum))
        content[offset + 4 : offset + 12] = struct.pack(">II", checksum, own)
        offset += 12 + length
    log.write_bytes(content)


def diverged(server):
    members = server.api("cluster")["members"]
    return [member["id"] for member in members if member["status"] and member["status"]["diverged"]]


def test_a_replica_that_differs_raises_the_alarm(rig):
    cluster = rig.cluster()
    leader, (odd, sound) = cluster.leader(), cluster.followers()
    rig.session(odd).ok(create("/a", RIGHT))
    odd.stop()
    forge(odd, RIGHT, WRONG)
    odd.launch()
    wait_for(lambda: odd.metrics()("paddock_replica_diverged") == 1)
    wait_for(lambda: diverged(leader) == [odd.id])
    # The metric rises at the dispute, and the majority's verdict comes a tick later.
    odd.wait_for_log("differs from the leader's")

    wait_for(lambda: readiness(odd).status == 503, "it to stop serving", timeout=20)
    with pytest.raises(ConnectionError):
        rig.session(odd)
    assert_doctor_tells_of(rig, odd, asking=leader)

    # It counts towards neither a write nor an election.
    writer = rig.session(leader, timeout_ms=6000)
    sound.kill()
    with pytest.raises(ConnectionError):
        writer.call(create("/needs-its-vote"))
    leader.kill()
    sound.launch()
    holds_for(lambda: not sound.mode and not odd.mode, 3, "the two make no quorum")

    leader.start()
    odd.lose_disk()
    assert_replicas_agree(rig, cluster.start())
    assert rig.session(odd).ok(get("/a"))[0] == RIGHT


def test_a_leader_that_differs_from_both_followers_steps_down(rig):
    cluster = rig.cluster(partitionable=True)
    odd, sound = cluster.leader(), cluster.followers()
    writer = rig.session(odd)
    writer.ok(create("/a", RIGHT))
    assert_replicas_agree(rig, cluster)

    # With the longest log, and the others out of each other's reach, only it can be elected.
    for server in sound:
        server.freeze()
    writer.send(create("/only-in-its-log"))
    wait_for(lambda: logs_with(odd, b"/only-in-its-log"))
    cluster.kill()
    forge(odd, RIGHT, WRONG)
    cluster.sever(*sound)
    for server in cluster:
        server.launch()
    wait_for(lambda: all(f"server {odd.id} leads" in server.latest_log for server in sound))
    cluster.heal()

    wait_for(lambda: any(s.mode == "leader" for s in sound), "it to step down", timeout=30)
    for server in sound:
        session = wait_for(lambda server=server: rig.session(server))
        assert session.ok(get("/a"))[0] == RIGHT
        session.ok(set_data("/"))
    wait_for(lambda: diverged(sound[0]) == [odd.id] and readiness(odd).status == 503)
    assert odd.metrics()("paddock_replica_diverged") == 1


def two_disks_are_lost(rig, settings=None):
    """Returns the cluster, the stopped server that holds the only copy, its tree and its count."""
    cluster = rig.cluster(settings=settings)
    holder = cluster.followers()[0]
    session = rig.session(holder)
    session.all_ok([create(f"/real-{n}", "data") for n in range(437)])
    tree, znodes = session.tree(), holder.api("cluster")["znodes"]
    holder.stop()
    emptied = [server.lose_disk() for server in cluster if server is not holder]
    for server in emptied:
        server.launch()
    return cluster, holder, tree, znodes


def test_the_only_copy_that_meets_a_cluster_bootstrapped_without_it_is_explained_and_recovered(rig):
    cluster, holder, tree, real_znodes = two_disks_are_lost(rig)
    # To these two it is a first start.
    new_leader = cluster.leader()
    rig.session(new_leader).all_ok([create(f"/new-{n}") for n in range(173)])
    counts = {str(real_znodes), str(new_leader.api("cluster")["znodes"])}

    def explains(server):
        lines = re.findall(r".*another cluster.*", server.latest_log)
        return any(counts <= set(re.findall(r"\b\d+\b", line)) for line in lines)

    holder.launch()
    for server in (holder, new_leader):
        wait_for(lambda server=server: explains(server), "both sides' counts", timeout=30)
        assert "another cluster" in problems(server)
        assert "paddock-server backup" in problems(server)
        assert_doctor_tells_of(rig, server, asking=server)
    assert not holder.mode
    assert recover_from(rig, cluster, holder) == tree


def test_servers_that_wait_for_all_voters_bootstrap_nothing_over_lost_disks(rig):
    cluster, holder, tree, _ = two_disks_are_lost(rig, {"paddock.waitForAllVoters": "true"})
    holds_for(lambda: not any(server.mode for server in cluster), 5, "no cluster is started")
    empty = next(server for server in cluster if server is not holder)
    wait_for(lambda: f"until it hears from server {holder.id}" in problems(empty))
    holder.launch()

    def none_serves_another_tree():
        return all(rig.session(server).tree() == tree for server in cluster if server.mode)

    holds_for(none_serves_another_tree, 3)
    assert all(server.running and "another cluster" not in server.log for server in cluster)
    assert recover_from(rig, cluster, holder) == tree
