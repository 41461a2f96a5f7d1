//! How fast a rollout goes and how many failures it tolerates, with the defaults.

use crate::error::Error;
use crate::hosts::Hosts;
use crate::plan::{Candidate, Plan, WaveSize};
use paddock_client::fleet::{Rollout, State};
use std::time::Duration;

const DEFAULT_WAVES: [WaveSize; 3] =
    [WaveSize::Hosts(1), WaveSize::Percent(10.0), WaveSize::Percent(50.0)];
const DEFAULT_BAKE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Strategy {
    /// Empty for the default waves.
    pub waves: Vec<WaveSize>,
    /// The hosts of the first wave, by name or as `KEY=VALUE`.
    pub canaries: Vec<String>,
    /// How long a wave must stay healthy. `None` for the default.
    pub bake: Option<Duration>,
    /// One wave of all hosts, by default with no bake.
    pub all_at_once: bool,
    /// How long a host may take before it counts as failed.
    pub host_timeout: Duration,
    /// The percentage of admitted hosts that may fail after the first wave.
    pub budget_percent: u8,
}

impl Strategy {
    /// A rollback is urgent, so it goes to all hosts at once unless a pace was asked for.
    pub fn for_rollback(mut self) -> Self {
        if self.waves.is_empty() && self.canaries.is_empty() && self.bake.is_none() {
            self.all_at_once = true;
        }
        self
    }

    pub fn bake(&self) -> Duration {
        self.bake.unwrap_or(if self.all_at_once { Duration::ZERO } else { DEFAULT_BAKE })
    }

    /// Plans the waves from the live hosts. The plan is empty if no host has ever mirrored the set.
    pub fn plan(&self, hosts: &Hosts) -> Result<Plan, Error> {
        let mut candidates = Vec::new();
        for (name, agent) in hosts.live() {
            let is_healthy = hosts.statuses.get(name).is_some_and(|s| s.state == State::Ok);
            candidates.push(Candidate { name, labels: &agent.labels, is_healthy });
        }
        let uses_default_waves = self.waves.is_empty() && !self.all_at_once;
        let sizes = if uses_default_waves { &DEFAULT_WAVES[..] } else { &self.waves };
        let plan = Plan::new(&candidates, sizes, &self.canaries)?;
        if candidates.is_empty() && !hosts.statuses.is_empty() && !self.all_at_once {
            return Err(Error::AllHostsOffline);
        }
        Ok(plan)
    }

    /// A rollout that follows `plan` at this pace and has admitted nobody yet. The caller fills in
    /// what is rolled out: the revision, the digests and the hashes of the stored tables.
    pub fn rollout(&self, plan: &Plan, started_ms: u64) -> Rollout {
        Rollout {
            waves: plan.waves(),
            started_ms,
            bake_ms: self.bake().as_millis() as u64,
            deadline_ms: self.host_timeout.as_millis() as u64,
            budget_percent: self.budget_percent.into(),
            ..Rollout::default()
        }
    }
}
