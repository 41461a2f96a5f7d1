"""Servers that die, freeze, stop or are cut off, under clients that write and lock."""

import random
import time

import pytest

from clients.scenario import start_scenario
from cluster.work import Work, assert_replicas_agree
from harness import Paddock, holds_for, http, wait_for
from harness.disk import FaultyDisk
from harness.wire import EPHEMERAL, SEQUENTIAL, Err, create, exists, get, set_data

NOT_SERVING = "This ZooKeeper instance is not currently serving requests\n"


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
def test_the_clients_of_survivors_do_not_notice_the_leader(rig, fault):
    cluster = rig.cluster(partitionable=fault == "cut off")
    leader, survivors = cluster.leader(), cluster.followers()
    inflict, repair = {
        "killed": (leader.kill, leader.launch),
        "frozen": (leader.freeze, leader.thaw),
        "cut off": (lambda: cluster.isolate(leader), cluster.heal),
    }[fault]
    with Work(rig, survivors) as work:
        inflict()
        cluster.leader(among=survivors)
        work.progresses()
        repair()
        wait_for(lambda: leader.mode == "follower")
    assert work.undisturbed(0) and work.undisturbed(1)
    assert_replicas_agree(rig, cluster)


def test_writes_in_flight_when_the_leader_dies_complete_exactly_once(rig):
    cluster = rig.cluster()
    leader, session = cluster.leader(), rig.session(cluster.followers()[0])
    session.ok(create("/q"))
    writes = [create("/q/", flags=SEQUENTIAL)] * 300
    session.send(*writes)
    leader.freeze()
    session.send(*writes)
    leader.kill()
    assert [session.receive().value for _ in range(600)] == [f"/q/{n:010}" for n in range(600)]
    assert session.ok(exists("/q")).children == 600


def test_a_rolling_restart_disturbs_only_the_stopping_servers_clients(rig):
    cluster = rig.cluster()
    with Work(rig, [cluster] * 2):
        for _ in range(3):
            leader, others = cluster.leader(), cluster.followers()
            sessions = [rig.session(server) for server in others]
            leader.child.terminate()
            while leader.running:
                for session in sessions:
                    session.ok(set_data("/"))
            assert leader.wait() == 0
            assert any(server.mode == "leader" for server in others), "it did not hand over first"
            cluster.start().wait_until_formed()
    assert_replicas_agree(rig, cluster)


@pytest.mark.parametrize(
    ("size", "seed"),
    [
        (5, 0),
        *(pytest.param(3 + seed % 2 * 2, seed, marks=pytest.mark.slow) for seed in range(1, 7)),
    ],
)
def test_a_run_of_random_faults_loses_nothing(rig, size, seed):
    cluster, seeded = rig.cluster(size, partitionable=True), random.Random(seed)
    with Work(rig, [cluster] * 3) as work:
        for fault in seeded.sample(["kill", "freeze", "isolate"] * 2 + ["kill all"], 7):
            victims = [cluster.leader(), *seeded.sample(cluster.followers(), size // 2 - 1)]
            if fault == "isolate":
                cluster.isolate(*victims)
            for victim in cluster if fault == "kill all" else victims:
                if fault != "isolate":
                    (victim.freeze if fault == "freeze" else victim.kill)()
            time.sleep(seeded.uniform(0, 3))
            cluster.heal()
            for victim in victims:
                victim.thaw()
            cluster.start()
            work.progresses()
    assert_replicas_agree(rig, cluster)


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_minority_drops_its_clients_before_their_sessions_can_expire(rig, role):
    cluster = rig.cluster(partitionable=True)
    majority = cluster.followers()[1]
    minority = cluster.leader() if role == "leader" else cluster.followers()[0]
    holder, rival = rig.session(minority, timeout_ms=6000), rig.session(majority)
    holder.ok(create("/lock", flags=EPHEMERAL))
    wait_for(lambda: rival.ok(exists("/lock")))

    cluster.isolate(minority)
    with pytest.raises(ConnectionError):
        holds_for(lambda: holder.ok(exists("/lock")), 30)
    assert rival.err(exists("/lock")) == Err.OK
    wait_for(lambda: rival.ok(create("/lock", flags=EPHEMERAL)))

    assert minority.word("srvr") == NOT_SERVING
    assert minority.word("ruok") == "imok" and http(f"{minority.url}/readyz").status == 503
    with pytest.raises(ConnectionError):
        rig.session(minority)
    cluster.heal()
    assert wait_for(lambda: rig.session(minority)).ok(exists("/lock")).owner == rival.session


def test_a_write_that_only_a_cut_off_leader_saw_is_never_acknowledged(rig):
    cluster = rig.cluster(partitionable=True)
    old, others = cluster.leader(), cluster.followers()
    session = rig.session(old, timeout_ms=6000)
    cluster.isolate(old)
    with pytest.raises(ConnectionError):
        session.call(create("/contested", "minority"))
    rig.session(cluster.leader(among=others)).ok(create("/contested", "majority"))
    cluster.heal()
    assert wait_for(lambda: rig.session(old)).ok(get("/contested"))[0] == b"majority"
    assert_replicas_agree(rig, cluster)


def test_a_slow_disk_starts_no_election(rig):
    cluster = rig.ensemble(Paddock)
    disk = FaultyDisk(rig, *cluster)
    session = rig.session(cluster.start().wait_until_formed().followers()[0])
    term = cluster[0].api("cluster")["term"]
    with disk.syncs("slow"):
        for _ in range(2):
            session.ok(set_data("/"))
    assert cluster[0].api("cluster")["term"] == term


def test_the_cluster_outlives_a_leader_whose_sync_fails(rig):
    cluster = rig.ensemble(Paddock)
    disks = {server: FaultyDisk(rig, server) for server in cluster}
    leader = cluster.start().wait_until_formed().leader()
    with Work(rig, cluster.followers()):
        with disks[leader].syncs("fail"):
            assert leader.wait() == 1
        leader.start()
    assert_replicas_agree(rig, cluster)


def test_curators_recipes_across_leader_kills(rig, server_kind):
    cluster = rig.ensemble(server_kind).start()
    curator, zk = start_scenario(rig, cluster, "Recipes.throughFailovers"), rig.kazoo(cluster)

    def orders_drawn():
        assert curator.running
        return int(zk.retry(zk.get, "/count")[0])

    wait_for(lambda: zk.exists("/count") and zk.exists("/count").version)
    for _ in range(2):
        cluster.leader().restart()
        before = orders_drawn()
        wait_for(lambda before=before: orders_drawn() > before + 20)
    curator.send("stop")
    assert curator.wait() == 0
