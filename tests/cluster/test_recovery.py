"""Servers that come back behind, empty, or from somewhere else."""

import shutil

import pytest

from cluster.work import assert_replicas_agree, outrun_the_log
from harness import LONG_MS, LONG_SESSIONS, holds_for, http, wait_for
from harness.wire import EPHEMERAL, create, exists, set_data


def first_session_on(rig, server):
    return wait_for(lambda: rig.session(server), interval=0.001)


def test_a_server_far_behind_catches_up_by_snapshot_and_then_outlives_the_leader(rig):
    cluster = rig.cluster(settings=LONG_SESSIONS)
    leader, (behind, other) = cluster.leader(), cluster.followers()
    behind.kill()
    me = rig.session(leader, timeout_ms=LONG_MS)
    me.ok(create("/mine", flags=EPHEMERAL))
    me.all_ok([create(f"/n{n}", bytes(20_000)) for n in range(1000)])
    outrun_the_log(rig, leader)
    me.ok(create("/last"))

    assert first_session_on(rig, behind.launch()).ok(exists("/last"))
    assert any((behind.data_dir / "paddock").glob("snapshot-*.paddock"))
    expected = rig.session(leader).tree()
    cluster.kill()
    behind.launch()
    other.start()
    resumed = rig.session(behind.wait_until_serving(), session=me.session, password=me.password)
    assert resumed.tree() == expected


def test_all_crash_just_after_a_follower_caught_up_and_the_old_leader_stays_down(rig):
    cluster = rig.cluster()
    leader, (behind, other) = cluster.leader(), cluster.followers()
    me = rig.session(leader)
    behind.kill()
    paths = me.all_ok([create(f"/before-{n}") for n in range(500)])
    behind.launch()
    other.kill()
    # These are on the old leader and on the follower that has only just caught up.
    paths += first_session_on(rig, behind).all_ok([create(f"/after-{n}") for n in range(20)])
    cluster.kill()

    behind.launch()
    assert set(rig.session(other.start()).tree()) == set(paths)


@pytest.mark.parametrize("role", ["follower", "leader"])
def test_a_server_with_an_empty_disk_serves_nothing_until_it_has_caught_up(rig, role):
    cluster = rig.cluster()
    wiped = cluster.leader() if role == "leader" else cluster.followers()[0]
    rig.session(wiped).all_ok([create(f"/n{n}", bytes(1000)) for n in range(2000)])
    wiped.kill()
    shutil.rmtree(wiped.data_dir)

    assert first_session_on(rig, wiped.launch()).ok(exists("/n1999"))
    assert_replicas_agree(rig, cluster)
    wait_for(lambda: wiped.mode in ("follower", "leader"))
    next(server for server in cluster if server is not wiped).kill()
    assert wait_for(lambda: rig.session(wiped).ok(create("/it-votes-again")))


def test_an_empty_disk_does_not_help_a_stale_server_erase_acknowledged_writes(rig):
    cluster = rig.cluster()
    leader, (stale, wiped) = cluster.leader(), cluster.followers()
    rig.session(stale).ok(create("/old"))
    stale.kill()
    rig.session(leader).ok(create("/acknowledged"))
    cluster.kill()
    shutil.rmtree(wiped.data_dir)

    stale.launch()
    wiped.launch()
    holds_for(lambda: not stale.mode and not wiped.mode, 5)
    cluster.start()
    assert all(rig.session(server).ok(exists("/acknowledged")) for server in cluster)


def test_an_observer_serves_but_is_no_part_of_the_quorum(rig):
    cluster = rig.cluster(observers=1)
    *voters, observer = cluster
    session = rig.session(observer, timeout_ms=6000)
    voters[0].kill()
    session.ok(set_data("/"))
    voters[1].kill()
    with pytest.raises(ConnectionError):
        session.call(set_data("/"))
    wait_for(lambda: http(f"{observer.url}/readyz").status == 503)
    voters[0].start()
    assert observer.wait_until_serving().mode == "observer"


def test_a_server_from_another_cluster_is_refused_with_the_reason(rig):
    ours, theirs = rig.cluster(), rig.cluster()
    rig.session(ours[2]).ok(create("/ours"))
    rig.session(theirs[2]).ok(create("/theirs"))
    theirs.kill()
    stranger = ours[2]
    stranger.kill()
    shutil.rmtree(stranger.data_dir)
    shutil.copytree(theirs[2].data_dir, stranger.data_dir)

    stranger.launch()
    wait_for(lambda: any("another cluster" in server.log for server in ours))
    assert not stranger.mode
    assert set(wait_for(lambda: rig.session(ours[0])).tree()) == {"/ours"}


def test_something_that_is_not_a_peer_on_the_peer_port_is_turned_away(rig):
    cluster = rig.cluster()
    leader = cluster.leader()
    with pytest.raises(OSError):
        http(f"http://127.0.0.1:{leader.peer_port}/")
    rig.session(leader).ok(create("/unharmed"))
    assert cluster.leader() is leader
