//! How a rollout ended and where its time went, as the set's log keeps it.

use super::desk::{Desk, trace_context};
use super::roster::read_all;
use crate::output::{self, count};
use anyhow::Result;
use paddock_client::fleet::{Rollout, Status, Step, unix_ms};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const LISTED_FAILURES: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Done,
    RolledBack,
    Aborted,
    /// By a hand edit.
    Cancelled,
    /// Never logged: the rollout goes on later.
    Paused,
}

impl Ending {
    pub fn name(self) -> &'static str {
        ["done", "rolled back", "aborted", "cancelled", "paused"][self as usize]
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub revision: u64,
    pub result: Ending,
    pub reason: String,
    pub trace: String,
    pub started_ms: u64,
    pub ended_ms: u64,
    /// Those that its last driver saw.
    pub waves: Vec<Wave>,
    /// Some of the hosts that failed, with the reasons.
    pub failures: BTreeMap<String, String>,
    pub steps: BTreeMap<Step, Spread>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wave {
    pub number: usize,
    pub hosts: usize,
    pub ok: usize,
    pub failed: usize,
    /// Until all had answered.
    pub seconds: f64,
    pub baked_seconds: f64,
}

/// One step of the apply, over the hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub median_us: u64,
    pub slowest_us: u64,
    pub slowest_host: String,
}

impl Outcome {
    pub fn of(rollout: &Rollout) -> Self {
        let trace = trace_context().trace_id().to_string();
        Self {
            revision: rollout.revision,
            started_ms: rollout.started_ms,
            trace,
            ..Self::default()
        }
    }

    pub fn ended(&self, result: Ending, reason: impl ToString) -> Self {
        Self { result, reason: reason.to_string(), ended_ms: unix_ms(), ..self.clone() }
    }

    pub fn note_failures(&mut self, failures: &BTreeMap<&String, String>) {
        let listed = failures.iter().take(LISTED_FAILURES);
        self.failures =
            listed.map(|(host, why)| ((*host).clone(), output::shorten(why, 500))).collect();
    }

    pub fn note_timings<'a>(&mut self, hosts: impl Iterator<Item = (&'a String, &'a Status)>) {
        let mut by_step = BTreeMap::<Step, Vec<_>>::new();
        for (host, status) in hosts {
            for (step, &micros) in &status.timings_us {
                by_step.entry(*step).or_default().push((micros, host));
            }
        }
        for (step, mut times) in by_step {
            times.sort_unstable();
            let ((median_us, _), (slowest_us, host)) =
                (times[times.len() / 2], times[times.len() - 1]);
            self.steps.insert(step, Spread { median_us, slowest_us, slowest_host: host.clone() });
        }
    }

    pub fn seconds(&self) -> f64 {
        self.ended_ms.saturating_sub(self.started_ms) as f64 / 1e3
    }

    pub fn wave_lines(&self) -> Vec<String> {
        let row = |wave: &Wave| {
            [
                format!("wave {}", wave.number),
                format!("{} of {} ok", wave.ok, count(wave.hosts, "host")),
                format!("took {}", output::seconds(wave.seconds)),
                format!("baked {}", output::seconds(wave.baked_seconds)),
            ]
        };
        output::columns(self.waves.iter().map(row))
    }

    pub fn step_lines(&self) -> Vec<String> {
        let time = |micros: u64| output::seconds(micros as f64 / 1e6);
        let row = |(step, spread): (&Step, &Spread)| {
            let Spread { median_us, slowest_us, slowest_host } = spread;
            [step.name().into(), time(*median_us), time(*slowest_us), slowest_host.clone()]
        };
        match self.steps.is_empty() {
            true => Vec::new(),
            false => output::table(["STEP", "MEDIAN", "SLOWEST", "ON"], self.steps.iter().map(row)),
        }
    }

    pub fn failure_lines(&self) -> impl Iterator<Item = String> {
        self.failures.iter().map(|(host, why)| format!("  {host}: {why}"))
    }
}

impl Desk {
    pub async fn outcomes(&self) -> Result<BTreeMap<u64, Outcome>> {
        let all = read_all::<Outcome>(&self.client, &self.set().log()).await?.into_values();
        Ok(all.map(|outcome| (outcome.revision, outcome)).collect())
    }

    /// Sets head to idle, which is the whole of a rollback. False if head had changed.
    pub async fn abandon(&mut self, outcome: &Outcome) -> Result<bool> {
        let mut head = self.head().clone();
        head.phase = Default::default();
        self.commit(head, self.creation(self.set().outcome(outcome.revision), outcome)).await
    }
}
