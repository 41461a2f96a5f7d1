"""Servers that are far apart, or joined by narrow links.

Nothing here asserts a speed. `pytest -rP` shows the times that the tests measured.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.work import assert_replicas_agree
from harness import Paddock, wait_for
from harness.disk import SmallDisk
from harness.wire import create, exists, get, set_data, sync

MB = 1_000_000
CAUGHT_UP = "caught up by a snapshot"


def linked_by(rig, delay=0, bandwidth=None):
    cluster = rig.ensemble(Paddock, partitionable=True).shape(delay, bandwidth)
    return cluster.start().wait_until_formed()


def term(server):
    return server.api("cluster")["term"]


def fill(session, megabytes):
    for number in range(megabytes):
        session.ok(create(f"/large-{number}", bytes(MB)))


def save_a_snapshot(server):
    assert server.admin("GET", "backup").status == 200


@pytest.mark.parametrize("restarts", [6, pytest.param(40, marks=pytest.mark.slow)])
def test_two_distant_servers_settle_on_one_link(rig, restarts):
    first, second, third = linked_by(rig, delay=0.025)
    third.kill()
    for restart in range(restarts):
        second.kill()
        # By now the other is dialling too. Each restart meets it at another point of its round.
        time.sleep(1.2 + restart * 0.017)
        began = time.monotonic()
        second.launch()
        wait_for(lambda: first.mode and second.mode, "a quorum", timeout=20)
        print(f"a quorum {time.monotonic() - began:.2f} s after the start")
        rig.session(second).ok(set_data("/"))
        wait_for(lambda: "linked to server 1" in second.latest_log)
        # If both dial at once, one link may give way to the other, once.
        assert 1 <= second.latest_log.count("linked to server 1") <= 2


@pytest.mark.parametrize("delay_ms", [25, 100])
def test_distant_survivors_elect_in_one_term_and_keep_their_clients(rig, delay_ms):
    cluster = linked_by(rig, delay=delay_ms / 1000)
    for _ in range(2):
        leader, survivors = cluster.start().wait_until_formed().leader(), cluster.followers()
        sessions = [rig.session(server) for server in survivors]
        for session in sessions:
            session.ok(set_data("/"))
        before, began = term(leader), time.monotonic()
        leader.kill()
        for session in sessions:
            session.send(set_data("/"))
        assert [session.receive().err for session in sessions] == [0, 0]
        print(f"{delay_ms} ms one way: a write took {time.monotonic() - began:.2f} s at a failover")
        assert [term(server) for server in survivors] == [before + 1] * 2


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_large_writes_cross_a_narrow_link_once_and_disturb_nobody(rig, role):
    cluster = linked_by(rig, bandwidth=MB)
    entry = cluster.leader() if role == "leader" else cluster.followers()[0]
    writer = rig.session(entry)
    bystanders = [rig.session(server) for server in cluster]
    before, carried, began = term(entry), cluster.carried_bytes(), time.monotonic()

    links_lost = [server.log.count("lost the link") for server in cluster]
    with ThreadPoolExecutor() as pool:
        writes = pool.submit(writer.all_ok, [create(f"/{n}", bytes(MB)) for n in range(4)])
        while not writes.done():
            for bystander in bystanders:
                bystander.ok(exists("/"))
            time.sleep(0.05)
        writes.result()
    print(f"four 1 MB creates through the {role} took {time.monotonic() - began:.2f} s")
    for bystander in bystanders:
        bystander.ok(sync())
        assert bystander.ok(exists("/3")).data_length == MB

    # To each follower, and first to the leader if a follower took them.
    needed = 4 * MB * (2 if role == "leader" else 3)
    assert needed <= cluster.carried_bytes() - carried < needed + MB
    assert [term(server) for server in cluster] == [before] * 3
    assert [server.log.count("lost the link") for server in cluster] == links_lost


def arriving_bytes(server):
    return sum(file.stat().st_size for file in server.data_dir.glob("paddock/snapshot*.unfinished"))


def test_the_log_written_during_a_transfer_is_kept_for_the_follower(rig):
    tree_mb, log_mb = 20, 80
    cluster = rig.cluster(partitionable=True)
    leader, new = cluster.leader(), cluster.followers()[0].lose_disk()
    writer = rig.session(leader)
    fill(writer, tree_mb)
    save_a_snapshot(leader)

    cluster.shape(bandwidth=2 * MB, of=new)
    carried = cluster.carried_bytes(of=new)
    new.launch()
    wait_for(lambda: arriving_bytes(new), "the transfer to begin")

    # The link is widened only after the writes, so that on any machine they all fall within the
    # one transfer. They are more than the 64 MiB of log that a leader keeps in memory.
    cluster.shape(bandwidth=MB / 4, of=new)
    for number in range(log_mb):
        writer.ok(set_data("/large-0", bytes([number]) * MB))
    assert CAUGHT_UP not in new.latest_log
    cluster.shape(bandwidth=25 * MB, of=new)

    reader = rig.session(new.wait_until_serving())
    reader.ok(sync())
    assert reader.ok(get("/large-0"))[0] == bytes([log_mb - 1]) * MB
    new.wait_for_log(CAUGHT_UP)
    assert new.latest_log.count(CAUGHT_UP) == 1
    assert cluster.carried_bytes(of=new) - carried < 1.1 * (tree_mb + log_mb) * MB
    assert_replicas_agree(rig, cluster)


@pytest.mark.slow
def test_a_new_follower_catches_up_with_a_large_tree_under_steady_writes(rig):
    tree_mb = 200
    cluster = rig.cluster(partitionable=True)
    leader, new = cluster.leader(), cluster.followers()[0].lose_disk()
    writer = rig.session(leader)
    fill(writer, tree_mb)
    cluster.shape(bandwidth=25 * MB, of=new)

    began, written = time.monotonic(), 0
    new.launch()
    while not new.mode:
        assert new.latest_log.count(CAUGHT_UP) <= 1 and written < 5 * tree_mb
        writer.ok(set_data("/large-0", bytes(MB)))
        written += 1
        time.sleep(max(0, began + written / 10 - time.monotonic()))
    peak = new.memory_bytes("VmHWM")
    print(f"it served after {time.monotonic() - began:.1f} s and {written} MB of writes")
    print(f"peak memory: its {peak // MB} MB, the leader's {leader.memory_bytes('VmHWM') // MB} MB")
    assert new.latest_log.count(CAUGHT_UP) == 1
    assert peak < 2.5 * tree_mb * MB, "it held more than one tree and the log's buffers"


def test_a_follower_with_no_room_for_the_snapshot_exits_and_the_leader_backs_off(rig):
    cluster = rig.ensemble(Paddock)
    *roomy, cramped = cluster
    SmallDisk(rig, cramped, 20)
    for server in roomy:
        server.launch()
    leader = cluster.leader()
    writer = rig.session(leader)
    fill(writer, 24)
    save_a_snapshot(leader)
    before, exits = leader.metrics()("paddock_snapshots_total"), []

    # A supervisor starts it again each time.
    cramped.launch()
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        writer.ok(set_data("/"))
        if not cramped.running:
            exits.append(cramped.wait())
            cramped.launch()
        time.sleep(0.2)
    assert leader.metrics()("paddock_snapshots_total") - before <= 2
    assert set(exits or [cramped.wait()]) == {1}
    assert "No space left" in cramped.log
