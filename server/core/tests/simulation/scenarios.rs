//! One fault at a time in a busy cluster, with limits on how long it may take to get over it.

use crate::world::{Plan, World};
use paddock_core::format::ClusterVersion;
use paddock_core::ids::{MILLISECOND_US, SECOND_US, ServerId};
use paddock_core::links::{Links, NewLink, PeerMessage};
use paddock_core::replica::{Fault, Replica};

const SEEDS: std::ops::Range<u64> = 0..20;

/// Running for a while, with every client connected.
fn busy_cluster(seed: u64, size: u64, delay_ms: u64) -> World {
    let mut world = World::with_plan(seed, Plan::calm(size));
    world.network.delay_us = delay_ms * MILLISECOND_US + 300;
    world.run_until(20 * SECOND_US, |world| {
        world.replicas().filter(|replica| replica.is_serving()).count() as u64 == size
            && world.clients.iter().all(|client| client.is_attached)
    });
    let pause_us = world.rng.u64(SECOND_US..2 * SECOND_US);
    world.run_for(pause_us);
    world
}

fn pipes_not_on(world: &World, server: ServerId) -> Vec<usize> {
    let pipes = world.clients.iter().filter_map(|client| client.pipe);
    pipes.filter(|&pipe| world.pipes[pipe].server != server).collect()
}

/// Until every server but `without` has applied an entry of a term after `term`.
fn run_until_writing(world: &mut World, limit_us: u64, term: u64, without: ServerId) {
    let last_index = world.replicas().map(Replica::last_index).max().unwrap();
    world.run_until(limit_us, |world| {
        let mut others = world.replicas().filter(|replica| replica.id() != without);
        others.all(|replica| replica.term() > term && replica.applied_index() > last_index + 1)
    });
}

#[test]
fn a_killed_leader_is_replaced_in_one_term_and_no_other_client_is_dropped() {
    for (seed, size) in SEEDS.zip([3, 5].into_iter().cycle()) {
        for delay_ms in [0, 25, 100] {
            let mut world = busy_cluster(seed, size, delay_ms);
            let leader = world.leader().unwrap();
            let term = world.replica(leader).term();
            let pipes = pipes_not_on(&world, leader);
            world.crash(leader, true);
            for id in (0..size).filter(|&id| id != leader) {
                world.write_through(id);
            }
            run_until_writing(&mut world, (200 + 20 * delay_ms) * MILLISECOND_US, term, leader);
            world.run_for(3 * SECOND_US);
            let took_one_term = world.replicas().all(|replica| replica.term() == term + 1);
            assert!(took_one_term, "seed {seed}: the election did not take one term");
            assert!(
                pipes.iter().all(|&pipe| world.pipes[pipe].connection.is_some()),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn two_of_three_servers_form_a_quorum_within_a_second_of_a_restart() {
    // Only about one seed in eight would show two servers that keep different links.
    for seed in 0..100 {
        for restarted in [0, 1] {
            let mut world = busy_cluster(seed, 3, 25);
            world.crash(2, true);
            world.crash(restarted, true);
            let outage_us = world.rng.u64(..3 * SECOND_US);
            world.run_for(outage_us);
            world.start(restarted);
            world.run_until(SECOND_US, |world| world.replicas().all(Replica::is_serving));
        }
    }
}

#[test]
fn a_leader_whose_disk_hangs_hands_over_and_comes_back() {
    for seed in SEEDS {
        let mut world = busy_cluster(seed, 3, 0);
        let leader = world.leader().unwrap();
        let term = world.replica(leader).term();
        world.servers[leader as usize].disk_hangs_until_us = world.now_us + 10 * SECOND_US;
        world.write_through(leader);
        run_until_writing(&mut world, 5 * SECOND_US, term, leader);
        assert!(!world.replica(leader).is_serving());
        world.run_until(10 * SECOND_US, |world| world.replicas().all(Replica::is_serving));
    }
}

#[test]
fn a_follower_needs_one_snapshot_however_much_is_written_during_the_transfer() {
    for seed in SEEDS {
        let mut world = busy_cluster(seed, 3, 25);
        for id in 0..3 {
            let mut settings = world.replica(id).settings().clone();
            settings.retained_log_bytes = 1000;
            settings.snapshot_after_bytes = 30_000;
            world.replica(id).set_settings(settings);
        }
        let follower = (world.leader().unwrap() + 1) % 3;
        world.crash(follower, true);
        world.servers[follower as usize].disk = Default::default();
        world.plan.longest_transfer_us = 20 * SECOND_US;
        world.run_for(10 * SECOND_US);
        let before = world.summary.get("snapshots taken").copied().unwrap_or_default();
        world.start(follower);
        world.run_until(40 * SECOND_US, |world| {
            world.replicas().filter(|r| r.is_serving()).count() == 3
        });
        assert_eq!(world.summary["snapshots taken"], before + 1, "seed {seed}");
    }
}

/// As after its virtual machine was put back, memory and all.
#[test]
fn a_running_server_that_hears_it_once_synced_more_stops_until_it_has_rejoined() {
    let mut world = busy_cluster(0, 3, 0);
    let leader = world.leader().unwrap();
    let id = (leader + 1) % 3;
    let version = ClusterVersion::NEWEST;
    let replica = world.replica(id);
    let mut links = Links::new(leader, version);
    links.insert(NewLink { peer: id, dialled_by: id, peer_newest_version: version }, 0);
    links
        .send(id, PeerMessage::YouSynced { index: replica.last_index() + 1, term: replica.term() });
    replica.handle_link_input(leader, links.output(id, 0));
    assert_eq!((replica.fault(), replica.is_serving()), (Some(Fault::OldCopy), false));
    world.run_until(2 * SECOND_US, |world| world.replicas().all(Replica::is_serving));
}

#[test]
fn what_the_first_leader_proposes_before_it_serves_is_not_lost() {
    for seed in SEEDS {
        let mut world = World::with_plan(seed, Plan::calm(3));
        world.network.delay_us = 100 * MILLISECOND_US;
        world.run_until(20 * SECOND_US, |world| world.replicas().any(Replica::is_serving));
        world.run_until(SECOND_US, |world| {
            world.replicas().any(|replica| {
                replica.store().state.settings == replica.settings().shared
                    && replica.cluster_version() == ClusterVersion::NEWEST
            })
        });
    }
}

#[test]
fn a_new_cluster_is_at_the_newest_version_that_all_its_first_members_speak() {
    for seed in SEEDS {
        let world = busy_cluster(seed, 3, 0);
        assert!(
            world.replicas().all(|replica| replica.cluster_version() == ClusterVersion::NEWEST)
        );

        let mut world = World::with_plan(seed, Plan::calm(3));
        let old = seed % 3;
        world.servers[old as usize].settings.newest_version = ClusterVersion::V1;
        world.run_for(8 * SECOND_US);
        world.upgrade(old);
        world.run_for(4 * SECOND_US);
        let at_version_1 =
            |r: &&Replica| r.is_serving() && r.cluster_version() == ClusterVersion::V1;
        assert_eq!(world.replicas().filter(at_version_1).count(), 3, "seed {seed}");
    }
}
