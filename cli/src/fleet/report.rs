//! Puts plans, progress and outcomes into words. It returns text and prints nothing.

use crate::output::{self, count, seconds};
use paddock_client::fleet::{Changes, Step};
use paddock_fleet::{Hosts, Outcome, Plan, Progress, StepTimes, WaveResult, revision};
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::Duration;

const MAX_FILE_LIST_CHARACTERS: usize = 200;
const MAX_HOST_LIST_CHARACTERS: usize = 60;
/// A bake that has only just begun is not worth showing.
const SHORTEST_BAKE_SHOWN: Duration = Duration::from_millis(50);

/// For each file, whether it is added, changed or removed.
pub fn verbs(changes: &Changes) -> BTreeMap<&String, &'static str> {
    changes.0.iter().map(|(name, change)| (name, revision::verb(change))).collect()
}

/// File names for an error message, cut short if there are many.
pub fn file_list(names: &[impl Borrow<str>]) -> String {
    output::shorten(&names.join(", "), MAX_FILE_LIST_CHARACTERS)
}

pub fn plan(plan: &Plan, hosts: &Hosts, bake: Duration) -> String {
    if plan.waves() == 0 {
        return "No live host mirrors this, so it goes straight into the tree.".into();
    }
    let sizes = (1..=plan.waves()).map(|wave| plan.hosts_of(wave).count().to_string());
    let first: Vec<_> = plan.hosts_of(1).map(String::as_str).collect();
    format!(
        "{} live, {} offline. Waves of {}, starting with {}; each bakes for {}, and a failure rolls back.",
        count(plan.0.len(), "host"),
        hosts.offline().count(),
        sizes.collect::<Vec<_>>().join(", "),
        output::shorten(&first.join(", "), MAX_HOST_LIST_CHARACTERS),
        humantime::format_duration(bake),
    )
}

pub fn progress(progress: &Progress) -> String {
    let Progress { wave, total_waves, ok, hosts, failures, budget, .. } = progress;
    let mut line = format!("wave {wave}/{total_waves}  {ok}/{hosts} ok");
    if !failures.is_empty() {
        line += &format!("  {} failed (budget {budget})", failures.len());
    }
    if let Some(baked) = progress.baked
        && baked >= SHORTEST_BAKE_SHOWN
    {
        line += &format!("  baked {}", seconds(baked.as_secs_f64()));
    }
    line
}

pub fn wave_lines(outcome: &Outcome) -> Vec<String> {
    let row = |wave: &WaveResult| {
        [
            format!("wave {}", wave.number),
            format!("{} of {} ok", wave.ok, count(wave.hosts, "host")),
            format!("took {}", seconds(wave.seconds)),
            format!("baked {}", seconds(wave.baked_seconds)),
        ]
    };
    output::columns(outcome.waves.iter().map(row))
}

pub fn step_lines(outcome: &Outcome) -> Vec<String> {
    if outcome.steps.is_empty() {
        return Vec::new();
    }
    let time = |micros: u64| seconds(micros as f64 / 1e6);
    let row = |(step, times): (&Step, &StepTimes)| {
        let StepTimes { median_us, slowest_us, slowest_host } = times;
        [step.name().into(), time(*median_us), time(*slowest_us), slowest_host.clone()]
    };
    output::table(["STEP", "MEDIAN", "SLOWEST", "ON"], outcome.steps.iter().map(row))
}

pub fn failure_lines(outcome: &Outcome) -> impl Iterator<Item = String> {
    outcome.failures.iter().map(|(host, why)| format!("  {host}: {why}"))
}
