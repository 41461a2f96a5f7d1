//! Decides what one admitted host says about the revision.
//!
//! A failure that the revision caused always counts, whatever the host does afterwards. A host that
//! says nothing about the revision is *excused*: it counts neither for it nor against it.

use crate::hosts::Hosts;
use crate::plan::Plan;
use paddock_client::fleet::{Rollout, State};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long a host may be offline before it counts as failed. An agent restarts in less.
const OFFLINE_GRACE: Duration = Duration::from_secs(3);

pub(crate) enum HostResult {
    Installed {
        is_running: bool,
    },
    Pending,
    /// The host itself reported a failure.
    Failed(String),
    /// The host is offline, or has not finished in time.
    Unresponsive(String),
    /// It is unhealthy, and was before it got the revision.
    AlreadyUnhealthy(String),
    /// It is pinned, or its agent was stopped.
    Absent(&'static str),
}

/// The timers of the hosts during one wave.
pub(crate) struct HostJudge {
    started: Instant,
    /// Hosts that went offline before they got the revision, and have not come back.
    skipped: BTreeSet<String>,
    /// A host that comes back has the whole timeout from then on.
    returned_at: BTreeMap<String, Instant>,
    offline_since: BTreeMap<String, Instant>,
}

impl HostJudge {
    pub fn new(rollout: &Rollout, plan: &Plan, hosts: &Hosts, now: Instant) -> Self {
        let is_skipped = |host: &&String| {
            !hosts.is_live(host) && hosts.status_for(host, rollout.revision).is_none()
        };
        Self {
            started: now,
            skipped: plan.0.keys().filter(is_skipped).cloned().collect(),
            returned_at: BTreeMap::new(),
            offline_since: BTreeMap::new(),
        }
    }

    pub fn judge(
        &mut self,
        host: &str,
        rollout: &Rollout,
        hosts: &Hosts,
        now: Instant,
    ) -> HostResult {
        let status = hosts.status_for(host, rollout.revision);
        let earlier_trouble = status.and_then(|status| status.unhealthy_before.as_ref());
        let already_unhealthy = earlier_trouble
            .map(|why| HostResult::AlreadyUnhealthy(format!("it was unhealthy before: {why}")));
        if let Some(status) = status {
            let has_failed =
                matches!(status.state, State::Rejected | State::Reverted | State::Unhealthy);
            let is_stuck = matches!(status.state, State::Failed | State::Held);
            if has_failed || (is_stuck && already_unhealthy.is_some()) {
                let error = status.error.clone().unwrap_or_default();
                return already_unhealthy.unwrap_or(HostResult::Failed(error));
            }
        }
        if hosts.is_pinned(host) {
            return HostResult::Absent("it is pinned");
        }
        if !hosts.is_live(host) {
            return already_unhealthy
                .unwrap_or_else(|| self.judge_offline(host, rollout, hosts, now));
        }
        self.offline_since.remove(host);
        if self.skipped.remove(host) {
            self.returned_at.insert(host.to_owned(), now);
        }
        if let Some(status) = status
            && status.has(rollout.digest)
        {
            return HostResult::Installed { is_running: status.state == State::Ok };
        }
        let timeout = Duration::from_millis(rollout.deadline_ms);
        if now - self.returned_at.get(host).copied().unwrap_or(self.started) <= timeout {
            return HostResult::Pending;
        }
        // An error from before this rollout may be the reason that the host is stuck.
        let error = hosts.statuses.get(host).and_then(|status| status.error.as_ref());
        let why = error.map(|error| format!(": {error}")).unwrap_or_default();
        let timeout = humantime::format_duration(timeout);
        already_unhealthy
            .unwrap_or(HostResult::Unresponsive(format!("not done after {timeout}{why}")))
    }

    fn judge_offline(
        &mut self,
        host: &str,
        rollout: &Rollout,
        hosts: &Hosts,
        now: Instant,
    ) -> HostResult {
        let has_revision = hosts.status_for(host, rollout.revision).is_some();
        if self.skipped.contains(host) && !has_revision {
            return HostResult::Absent("it was offline before its wave");
        }
        if !hosts.statuses.contains_key(host) {
            return HostResult::Absent("it was forgotten");
        }
        let since = *self.offline_since.entry(host.to_owned()).or_insert(now);
        if now - since <= OFFLINE_GRACE {
            HostResult::Pending
        } else if hosts.statuses.get(host).is_some_and(|status| status.stopped_cleanly) {
            HostResult::Absent("its agent was stopped")
        } else {
            HostResult::Unresponsive("it went offline during the trial".into())
        }
    }
}
