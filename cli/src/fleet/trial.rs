//! Judges the admitted hosts of a trial by what they report.

use super::plan::Plan;
use super::roster::Roster;
use paddock_client::fleet::{Rollout, State};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// An agent that restarts is gone for less than this.
const LOST_AFTER: Duration = Duration::from_secs(3);

/// One wave, from its admission or from when this driver took over.
pub struct Watch {
    pub wave: usize,
    pub began: Instant,
    /// Went offline before they were given the revision, so they say nothing about it.
    absent: BTreeSet<String>,
    missing_since: BTreeMap<String, Instant>,
}

#[derive(Default)]
pub struct Tally<'a> {
    /// These four are of the latest wave.
    pub hosts: usize,
    pub ok: usize,
    pub running: usize,
    pub failed: usize,
    /// These are of every admitted wave.
    pub pending: usize,
    pub failures: BTreeMap<&'a String, String>,
    /// Failures that may be the driver's or the servers' doing: lost hosts and silent ones.
    pub doubtful: usize,
    pub budget: usize,
}

enum Verdict {
    Ok { running: bool },
    Pending,
    Failed(String),
    Doubtful(String),
}

impl Watch {
    pub fn begin(rollout: &Rollout, plan: &Plan, roster: &Roster) -> Self {
        let tried = |host: &str| {
            roster.statuses.get(host).is_some_and(|s| s.trial == Some(rollout.revision))
        };
        let absent = plan.0.keys().filter(|host| !roster.is_live(host) && !tried(host));
        Self {
            wave: rollout.admitted,
            began: Instant::now(),
            absent: absent.cloned().collect(),
            missing_since: BTreeMap::new(),
        }
    }

    pub fn tally<'a>(&mut self, rollout: &Rollout, plan: &'a Plan, roster: &Roster) -> Tally<'a> {
        let (mut tally, mut admitted) = (Tally::default(), 0);
        for (host, &wave) in &plan.0 {
            if wave > self.wave || self.absent.contains(host) {
                continue;
            }
            let is_latest = usize::from(wave == self.wave);
            admitted += 1;
            tally.hosts += is_latest;
            let verdict = self.judge(host, rollout, roster);
            tally.doubtful += usize::from(matches!(verdict, Verdict::Doubtful(_)));
            match verdict {
                Verdict::Ok { running } => {
                    tally.ok += is_latest;
                    tally.running += is_latest * usize::from(running);
                }
                Verdict::Pending => tally.pending += 1,
                Verdict::Failed(why) | Verdict::Doubtful(why) => {
                    tally.failed += is_latest;
                    tally.failures.insert(host, why);
                }
            }
        }
        if self.wave > 1 {
            tally.budget = (admitted as f64 * rollout.budget_percent / 100.0) as usize;
        }
        tally
    }

    fn judge(&mut self, host: &String, rollout: &Rollout, roster: &Roster) -> Verdict {
        use State::{Rejected, Reverted, Unhealthy};
        let status = roster.statuses.get(host);
        let error = status.and_then(|status| status.error.clone());
        let trying = status.filter(|status| status.trial == Some(rollout.revision));
        if trying.is_some_and(|status| matches!(status.state, Rejected | Reverted | Unhealthy)) {
            return Verdict::Failed(error.unwrap_or_default());
        }
        if !roster.is_live(host) {
            let since = self.missing_since.entry(host.clone()).or_insert_with(Instant::now);
            return match since.elapsed() > LOST_AFTER {
                true => Verdict::Doubtful("it went offline during the trial".into()),
                false => Verdict::Pending,
            };
        }
        self.missing_since.remove(host);
        let deadline = Duration::from_millis(rollout.deadline_ms);
        match trying.filter(|status| status.has(rollout.digest)) {
            Some(status) => Verdict::Ok { running: status.state == State::Ok },
            None if self.began.elapsed() <= deadline => Verdict::Pending,
            None => {
                let why = error.map(|error| format!(": {error}")).unwrap_or_default();
                Verdict::Doubtful(format!(
                    "not done after {}{why}",
                    humantime::format_duration(deadline)
                ))
            }
        }
    }
}
