//! Simulates whole rollouts on a virtual clock. `world` runs the real controller against model
//! hosts and servers, and `checker` judges each of its writes.
//!
//! `ROLLOUT_SEEDS=N` runs more random scenarios, and `ROLLOUT_SEED=N` repeats one.

mod checker;
mod host;
mod scenario;
mod world;

use host::Behaviour;
use paddock_fleet::Ending;
use scenario::{Fault, HOST_TIMEOUT_MS, Scenario};
use std::collections::BTreeMap;
use world::{Summary, World};

const DEFAULT_SEEDS: u64 = 1_000;

/// Runs the scenario, and prints it if it breaks a rule.
fn run(scenario: &Scenario) -> Summary {
    std::panic::catch_unwind(|| World::run(scenario.clone()))
        .unwrap_or_else(|_| panic!("seed {} broke a rule: {scenario:?}", scenario.seed))
}

fn number_from_env(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

#[test]
fn random_rollouts_keep_every_rule() {
    if let Some(seed) = number_from_env("ROLLOUT_SEED") {
        run(&Scenario::random(seed));
        return;
    }
    let seeds = number_from_env("ROLLOUT_SEEDS").unwrap_or(0).max(DEFAULT_SEEDS);
    let mut seen = BTreeMap::<&str, usize>::new();
    for seed in 0..seeds {
        let summary = run(&Scenario::random(seed));
        *seen.entry(summary.outcome.result.name()).or_default() += 1;
        *seen.entry("paused").or_default() += summary.pauses_by_controller;
    }
    for ending in ["done", "rolled back", "aborted", "cancelled", "paused"] {
        assert!(seen.get(ending) >= Some(&5), "too few rollouts were {ending}: {seen:?}");
    }
}

#[test]
fn a_healthy_fleet_gets_the_revision_wave_by_wave() {
    let Summary { outcome, exposed_hosts, .. } = run(&Scenario::calm());
    let waves: Vec<_> = outcome.waves.iter().map(|wave| (wave.number, wave.ok)).collect();
    assert_eq!(outcome.result, Ending::Done);
    assert_eq!(waves, [(1, 1), (2, 4), (3, 5)]);
    assert_eq!(exposed_hosts, 10);
}

/// Runs the scenario once for each of its steps and each fault that interrupts a controller.
fn interrupt_at_every_step(scenario: Scenario, check: impl Fn(&Summary)) {
    for step in 0..run(&scenario).steps {
        for fault in [Fault::Crash, Fault::Disconnect, Fault::SecondController, Fault::Pause] {
            for is_fenced in [true, false] {
                let faults = vec![(step, fault)];
                check(&run(&Scenario { faults, is_fenced, ..scenario.clone() }));
            }
        }
    }
}

#[test]
fn a_good_revision_is_promoted_wherever_its_controller_is_interrupted() {
    interrupt_at_every_step(Scenario::calm(), |summary| {
        assert_eq!(summary.outcome.result, Ending::Done);
    });
}

#[test]
fn a_bad_revision_reaches_only_its_canary_wherever_its_controller_is_interrupted() {
    let mut scenario = Scenario::calm();
    for host in &mut scenario.hosts {
        host.behaviour = Behaviour::BreaksAfterMs(500);
    }
    interrupt_at_every_step(scenario, |summary| {
        assert_eq!(summary.outcome.reason, "1 host failed in wave 1");
        assert_eq!(summary.exposed_hosts, 1);
    });
}

#[test]
fn a_hand_edit_at_any_step_is_kept() {
    let mut endings = Vec::new();
    for step in 0..run(&Scenario::calm()).steps {
        let scenario = Scenario { faults: vec![(step, Fault::HandEdit)], ..Scenario::calm() };
        endings.push(run(&scenario).outcome.result);
    }
    endings.dedup();
    assert_eq!(endings, [Ending::Cancelled, Ending::Done]);
}

#[test]
fn the_budget_allows_two_failures_in_ten_and_not_three() {
    for (failures, ending) in [(2, Ending::Done), (3, Ending::RolledBack)] {
        let mut scenario = Scenario::calm();
        for host in scenario.hosts.iter_mut().rev().take(failures) {
            host.behaviour = Behaviour::Rejects;
        }
        let outcome = run(&scenario).outcome;
        assert_eq!(outcome.result, ending);
        assert_eq!(outcome.failures.len(), failures);
    }
}

#[test]
fn a_canary_may_restart_but_not_vanish() {
    let mut scenario = Scenario::calm();
    scenario.hosts[0].offline_ms = 600..2_600;
    assert_eq!(run(&scenario).outcome.result, Ending::Done);
    scenario.hosts[0].offline_ms = 600..u64::MAX;
    assert_eq!(run(&scenario).outcome.failures["host-00"], "it went offline during the trial");
}

#[test]
fn a_canary_may_be_slow_but_not_past_the_timeout() {
    let mut scenario = Scenario::calm();
    scenario.hosts[0].apply_ms = HOST_TIMEOUT_MS / 2;
    assert_eq!(run(&scenario).outcome.result, Ending::Done);
    scenario.hosts[0].apply_ms = HOST_TIMEOUT_MS * 2;
    assert_eq!(run(&scenario).outcome.failures["host-00"], "not done after 5s");
}

#[test]
fn a_canary_whose_service_is_stopped_proves_nothing() {
    let mut scenario = Scenario::calm();
    scenario.hosts[3].behaviour = Behaviour::Stopped;
    scenario.strategy.canaries = vec!["host-03".to_owned()];
    assert_eq!(run(&scenario).outcome.reason, "no host of wave 1 is running the service");
}
