//! Whole clusters of the real replica, with clients and faults, on a simulated clock and seeded randomness.
//!
//! `SEEDS=17` replays one run, and `SEEDS=0..10000` makes many.

mod bootstrap;
mod checks;
mod client;
mod disk;
mod faults;
mod model;
mod network;
mod replica_checks;
mod scenarios;
mod server;
mod wire;
mod world;
mod writes;

use std::sync::atomic::{AtomicU64, Ordering};
use world::{Summary, World};

const MUST_HAPPEN: [&str; 19] = [
    "writes",
    "events",
    "locks",
    "expiries",
    "snapshots taken",
    "member changes",
    "multis",
    "sequential nodes",
    "refusals by an ACL",
    "hung disks",
    "lost disks",
    "old copies",
    "reads of the log",
    "fragments",
    "upgrades",
    "downgrades",
    "finalizes",
    "steps inside the end of a session",
    "syncs announced before a step",
];

fn seeds() -> std::ops::Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or("0..300".into());
    let number = |text: &str| text.parse().expect("SEEDS is a number, or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_guarantee_holds_under_faults() {
    let seeds = seeds();
    let mut total = Summary::default();
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let run = |seed| std::panic::catch_unwind(|| World::new(seed).run()).map_err(|_| seed);
        mine.take_while(|seed| seeds.contains(seed)).map(run).collect::<Vec<_>>()
    };
    let results = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect::<Vec<_>>()
    });
    let failed: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(failed.is_empty(), "{} failed; replay one with SEEDS=N: {failed:?}", failed.len());

    for (what, count) in results.into_iter().flatten().flatten() {
        *total.entry(what).or_default() += count;
    }
    println!("{total:#?}");
    if seeds.count() >= 100 {
        for what in MUST_HAPPEN {
            assert!(total.contains_key(what), "there were no {what}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(World::new(seed).run(), World::new(seed).run());
    }
}
