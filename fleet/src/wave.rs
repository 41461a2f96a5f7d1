//! Decides whether a wave has passed, from what the admitted hosts report.
//!
//! A wave passes when every admitted host has answered, the failures are within the budget, at
//! least one host of the wave runs the service, and the bake time has gone by. Hosts of earlier
//! waves are judged again in each later one, because a revision may break a service slowly.

use crate::hosts::Hosts;
use crate::outcome::WaveResult;
use crate::plan::Plan;
use paddock_client::fleet::{Rollout, State};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long a host may be offline before it counts as failed. An agent restarts in less.
const OFFLINE_GRACE: Duration = Duration::from_secs(3);

/// The state of a wave at one moment.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub wave: usize,
    pub total_waves: usize,
    /// The hosts of this wave, apart from those that were skipped because they were offline.
    pub hosts: usize,
    /// Those of `hosts` that have installed the revision.
    pub ok: usize,
    /// Each failed host of this wave or an earlier one, with the reason.
    pub failures: BTreeMap<String, String>,
    /// How many `failures` the rollout tolerates.
    pub budget: usize,
    /// How long the wave has baked. `None` if the rollout has no bake time.
    pub baked: Option<Duration>,
    /// The wave has passed or failed, so no more progress follows.
    pub is_final: bool,
}

pub(crate) enum Verdict {
    /// `bake_left` is known once every host has answered.
    Undecided {
        bake_left: Option<Duration>,
    },
    Passed,
    /// `is_inconclusive` if hosts that are offline or silent decided it. An outage of the servers
    /// looks the same, so the revision may not be at fault.
    Failed {
        reason: String,
        is_inconclusive: bool,
    },
}

pub(crate) struct Assessment {
    pub verdict: Verdict,
    pub progress: Progress,
    /// What to log about the wave if the verdict is final.
    pub result: WaveResult,
}

enum HostResult {
    Installed {
        is_running: bool,
    },
    Pending,
    /// The host itself reported a failure.
    Failed(String),
    /// The host is offline, or has not finished in time.
    Unresponsive(String),
}

#[derive(Default)]
struct Tally {
    // These count only the hosts of the wave being judged.
    hosts: usize,
    ok: usize,
    running: usize,
    failed: usize,
    // These count the hosts of earlier waves too.
    admitted: usize,
    pending: usize,
    unresponsive: usize,
    failures: BTreeMap<String, String>,
}

/// The timers of one wave. They start when the wave is admitted, or when a controller takes over.
pub(crate) struct WaveMonitor {
    pub wave: usize,
    started: Instant,
    bake_started: Option<Instant>,
    /// Hosts that went offline before they got the revision, and so say nothing about it.
    skipped: BTreeSet<String>,
    offline_since: BTreeMap<String, Instant>,
}

impl WaveMonitor {
    /// Starts to judge the latest admitted wave of `rollout`.
    pub fn new(rollout: &Rollout, plan: &Plan, hosts: &Hosts, now: Instant) -> Self {
        let is_skipped = |host: &&String| {
            !hosts.is_live(host) && hosts.status_for(host, rollout.revision).is_none()
        };
        Self {
            wave: rollout.admitted,
            started: now,
            bake_started: None,
            skipped: plan.0.keys().filter(is_skipped).cloned().collect(),
            offline_since: BTreeMap::new(),
        }
    }

    pub fn assess(
        &mut self,
        rollout: &Rollout,
        plan: &Plan,
        hosts: &Hosts,
        now: Instant,
    ) -> Assessment {
        let tally = self.tally(rollout, plan, hosts, now);
        if tally.pending == 0 {
            self.bake_started.get_or_insert(now);
        }
        let bake = Duration::from_millis(rollout.bake_ms);
        let baked = self.bake_started.map_or(Duration::ZERO, |started| now - started);
        let budget = self.budget(rollout, tally.admitted);
        let verdict = self.verdict(&tally, budget, bake.saturating_sub(baked));
        let result = WaveResult {
            number: self.wave,
            hosts: tally.hosts,
            ok: tally.ok,
            failed: tally.failed,
            seconds: (now - self.started - baked).as_secs_f64(),
            baked_seconds: baked.as_secs_f64(),
        };
        let progress = Progress {
            wave: self.wave,
            total_waves: rollout.waves,
            hosts: tally.hosts,
            ok: tally.ok,
            failures: tally.failures,
            budget,
            baked: if bake.is_zero() { None } else { Some(baked) },
            is_final: !matches!(verdict, Verdict::Undecided { .. }),
        };
        Assessment { verdict, progress, result }
    }

    /// How many of the admitted hosts may fail. None may in the first wave, the canaries.
    fn budget(&self, rollout: &Rollout, admitted: usize) -> usize {
        if self.wave == 1 {
            return 0;
        }
        (admitted as f64 * rollout.budget_percent / 100.0) as usize
    }

    fn verdict(&self, tally: &Tally, budget: usize, bake_left: Duration) -> Verdict {
        let failures = tally.failures.len();
        let is_inconclusive = tally.unresponsive > 0 && failures - tally.unresponsive <= budget;
        if failures > budget {
            let noun = if failures == 1 { "host" } else { "hosts" };
            let reason = format!("{failures} {noun} failed in wave {}", self.wave);
            Verdict::Failed { reason, is_inconclusive }
        } else if tally.pending > 0 {
            Verdict::Undecided { bake_left: None }
        } else if tally.running == 0 {
            let reason = format!("no host of wave {} is running the service", self.wave);
            Verdict::Failed { reason, is_inconclusive }
        } else if bake_left.is_zero() {
            Verdict::Passed
        } else {
            Verdict::Undecided { bake_left: Some(bake_left) }
        }
    }

    fn tally(&mut self, rollout: &Rollout, plan: &Plan, hosts: &Hosts, now: Instant) -> Tally {
        let mut tally = Tally::default();
        for (host, &wave) in &plan.0 {
            if wave > self.wave || self.skipped.contains(host) {
                continue;
            }
            let result = self.judge_host(host, rollout, hosts, now);
            if wave == self.wave {
                tally.hosts += 1;
                match result {
                    HostResult::Installed { is_running } => {
                        tally.ok += 1;
                        tally.running += usize::from(is_running);
                    }
                    HostResult::Pending => {}
                    HostResult::Failed(_) | HostResult::Unresponsive(_) => tally.failed += 1,
                }
            }
            tally.admitted += 1;
            match result {
                HostResult::Installed { .. } => {}
                HostResult::Pending => tally.pending += 1,
                HostResult::Failed(why) => {
                    tally.failures.insert(host.clone(), why);
                }
                HostResult::Unresponsive(why) => {
                    tally.unresponsive += 1;
                    tally.failures.insert(host.clone(), why);
                }
            }
        }
        tally
    }

    fn judge_host(
        &mut self,
        host: &str,
        rollout: &Rollout,
        hosts: &Hosts,
        now: Instant,
    ) -> HostResult {
        let status = hosts.status_for(host, rollout.revision);
        if let Some(status) = status
            && matches!(status.state, State::Rejected | State::Reverted | State::Unhealthy)
        {
            return HostResult::Failed(status.error.clone().unwrap_or_default());
        }
        if !hosts.is_live(host) {
            let since = *self.offline_since.entry(host.to_owned()).or_insert(now);
            if now - since > OFFLINE_GRACE {
                return HostResult::Unresponsive("it went offline during the trial".into());
            }
            return HostResult::Pending;
        }
        self.offline_since.remove(host);
        if let Some(status) = status
            && status.has(rollout.digest)
        {
            return HostResult::Installed { is_running: status.state == State::Ok };
        }
        let timeout = Duration::from_millis(rollout.deadline_ms);
        if now - self.started <= timeout {
            return HostResult::Pending;
        }
        // An error from before this rollout may be the reason that the host is stuck.
        let error = hosts.statuses.get(host).and_then(|status| status.error.as_ref());
        let why = error.map(|error| format!(": {error}")).unwrap_or_default();
        let timeout = humantime::format_duration(timeout);
        HostResult::Unresponsive(format!("not done after {timeout}{why}"))
    }
}
