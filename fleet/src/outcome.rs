//! How a rollout ended and where its time went: the content of the znode `log/N`.
//!
//! An outcome has a bounded size however many hosts fail, so that it always fits in a znode.

use crate::gate::Reading;
use crate::hosts::Hosts;
use paddock_client::fleet::{Rollout, Step};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::IntoStaticStr;

/// A reason for each of some hosts.
type Reasons = BTreeMap<String, String>;

const MAX_LISTED_FAILURES: usize = 20;
const MAX_FAILURE_CHARACTERS: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    #[default]
    Done,
    #[strum(serialize = "rolled back")]
    RolledBack,
    Aborted,
    /// A hand edit of the tree overtook the rollout.
    Cancelled,
    /// Shown but never logged, because the rollout goes on later.
    Paused,
}

impl Ending {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub revision: u64,
    pub result: Ending,
    pub reason: String,
    /// The trace id of the command that ended the rollout.
    pub trace: String,
    pub started_ms: u64,
    pub ended_ms: u64,
    /// The waves that the last controller judged. Those of an earlier controller are not kept.
    pub waves: Vec<WaveResult>,
    /// The first few hosts that failed, each with its reason.
    pub failures: BTreeMap<String, String>,
    /// How many hosts failed. After a rollback, these are the hosts that did not recover.
    pub failure_count: usize,
    /// The first few hosts that did not count for or against the revision, each with the reason.
    pub excused: BTreeMap<String, String>,
    pub excused_count: usize,
    /// The last reading of each gate.
    pub gates: Vec<Reading>,
    /// Who approved each wave that needed it.
    pub approved: BTreeMap<String, String>,
    pub steps: BTreeMap<Step, StepTimes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WaveResult {
    pub number: usize,
    pub hosts: usize,
    pub ok: usize,
    pub failed: usize,
    /// The time until every host had answered.
    pub seconds: f64,
    pub baked_seconds: f64,
}

/// How long the hosts took over one step of applying the revision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepTimes {
    pub median_us: u64,
    pub slowest_us: u64,
    pub slowest_host: String,
}

impl Outcome {
    /// An outcome with nothing recorded yet.
    pub fn new(rollout: &Rollout, trace_id: String) -> Self {
        Self {
            revision: rollout.revision,
            started_ms: rollout.started_ms,
            trace: trace_id,
            approved: rollout.terms.approved.clone(),
            ..Self::default()
        }
    }

    /// A copy of what has been recorded so far, with this ending.
    pub fn ended(&self, result: Ending, reason: impl ToString, ended_ms: u64) -> Self {
        Self { result, reason: reason.to_string(), ended_ms, ..self.clone() }
    }

    pub fn seconds(&self) -> f64 {
        self.ended_ms.saturating_sub(self.started_ms) as f64 / 1e3
    }

    pub(crate) fn record_hosts(&mut self, failures: &Reasons, excused: &Reasons) {
        let first_few = |all: &Reasons| -> Reasons {
            let listed = all.iter().take(MAX_LISTED_FAILURES);
            listed.map(|(host, why)| (host.clone(), truncate(why))).collect()
        };
        self.failures = first_few(failures);
        self.failure_count = failures.len();
        self.excused = first_few(excused);
        self.excused_count = excused.len();
    }

    pub(crate) fn record_step_times(&mut self, hosts: &Hosts) {
        let mut by_step = BTreeMap::<Step, Vec<_>>::new();
        for (host, status) in &hosts.statuses {
            if status.trial != Some(self.revision) {
                continue;
            }
            for (step, &micros) in &status.timings_us {
                by_step.entry(*step).or_default().push((micros, host));
            }
        }
        for (step, mut times) in by_step {
            times.sort_unstable();
            let (median_us, _) = times[times.len() / 2];
            let (slowest_us, host) = times[times.len() - 1];
            let slowest_host = host.clone();
            self.steps.insert(step, StepTimes { median_us, slowest_us, slowest_host });
        }
    }
}

fn truncate(reason: &str) -> String {
    if reason.chars().count() <= MAX_FAILURE_CHARACTERS {
        return reason.to_owned();
    }
    reason.chars().take(MAX_FAILURE_CHARACTERS - 1).chain(['…']).collect()
}
