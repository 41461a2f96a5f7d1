//! The metrics of sessions and locks, made from the replica's `Record`s.
//!
//! Invariants:
//! - Each event is counted only by the server whose command caused it, and only the leader sets the
//!   gauges, so a sum over all servers counts everything once.
//! - There are at most `MAX_GROUPS` values of the `group` label. Further groups count as
//!   `OTHER_GROUP`.

use super::registry::{LIFETIME_BUCKETS_SECONDS, Registry};
use crate::clock;
use paddock_core::ids::seconds_between;
use paddock_core::observe::OTHER_GROUP;
use paddock_core::observe::record::{Attempt, HoldEnd, Record};
use paddock_core::replica::Replica;
use paddock_core::store::session::EndReason;
use paddock_core::view::LockKind;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each leader's config can name different lock groups, so the limit on one config does not bound
/// the number of series.
const MAX_GROUPS: usize = 256;

pub struct Records {
    opened: IntCounter,
    resumed: IntCounter,
    ended: [IntCounter; EndReason::ALL.len()],
    lifetimes: Histogram,
    waits: HistogramVec,
    holds: HistogramVec,
    releases: IntCounterVec,
    gauges: [GaugeVec; 4],
    groups: BTreeMap<Arc<str>, Group>,
}

struct Group {
    waits: Histogram,
    holds: Histogram,
    releases: [(HoldEnd, IntCounter); HoldEnd::ALL.len()],
    gauges: [Gauge; 4],
}

impl Records {
    pub fn new(registry: &Registry) -> Self {
        let ended = registry.counters("sessions_ended_total", "Sessions ended.", &["reason"]);
        let times =
            |name, help| registry.histograms(name, help, &["group"], LIFETIME_BUCKETS_SECONDS);
        let gauges = [
            ("locks_held", "Locks that have a holder, less elections."),
            ("lock_waiters", "Contenders that wait for a lock."),
            ("lock_oldest_hold_seconds", "The longest hold still going on."),
            ("leaders_elected", "Elections that have a winner."),
        ];
        let lifetimes = "How long ended sessions lived.";
        let releases = "Holds ended.";
        let mut records = Self {
            opened: registry.counter("sessions_opened_total", "Sessions opened."),
            resumed: registry.counter("session_reconnects_total", "Sessions resumed."),
            ended: EndReason::ALL.map(|reason| ended.with_label_values(&[reason.name()])),
            lifetimes: registry.histogram(
                "session_duration_seconds",
                lifetimes,
                LIFETIME_BUCKETS_SECONDS,
            ),
            waits: times("lock_wait_seconds", "Time from queueing to the grant, or to giving up."),
            holds: times("lock_hold_seconds", "Time from the grant to the end of the hold."),
            releases: registry.counters("lock_releases_total", releases, &["group", "reason"]),
            gauges: gauges.map(|(name, help)| registry.gauges(name, help, &["group"])),
            groups: BTreeMap::new(),
        };
        records.group(&OTHER_GROUP.into());
        records
    }

    fn group(&mut self, name: &Arc<str>) -> &Group {
        let fits = self.groups.len() < MAX_GROUPS || self.groups.contains_key(name);
        let name = if fits { name.clone() } else { OTHER_GROUP.into() };
        self.groups.entry(name).or_insert_with_key(|name| {
            let releases = |end: HoldEnd| self.releases.with_label_values(&[name, end.name()]);
            Group {
                waits: self.waits.with_label_values(&[name]),
                holds: self.holds.with_label_values(&[name]),
                releases: HoldEnd::ALL.map(|end| (end, releases(end))),
                gauges: self.gauges.each_ref().map(|gauge| gauge.with_label_values(&[name])),
            }
        })
    }

    pub fn count(&mut self, record: &Record) {
        // Elections are left out of the histograms, because holding or waiting for one for months
        // is normal.
        let is_timed = |attempt: &Attempt| attempt.kind != LockKind::Election;
        match record {
            Record::SessionOpened { .. } => self.opened.inc(),
            Record::SessionResumed => self.resumed.inc(),
            Record::SessionEnded(ended) => {
                self.ended[ended.reason as usize].inc();
                self.lifetimes.observe(seconds_between(ended.opened_us, ended.ended_us));
            }
            Record::WaitEnded { attempt, ended_us, .. } if is_timed(attempt) => {
                let seconds = seconds_between(attempt.party.queued_us, *ended_us);
                self.group(&attempt.group).waits.observe(seconds);
            }
            Record::WaitEnded { .. } => {}
            Record::HoldEnded { attempt, granted_us, ended_us, end } => {
                let group = self.group(&attempt.group);
                for (reason, counter) in &group.releases {
                    if reason == end {
                        counter.inc();
                    }
                }
                if is_timed(attempt) {
                    group.holds.observe(seconds_between(*granted_us, *ended_us));
                }
            }
        }
    }

    /// Sets the lock gauges. Every server creates the series of every group, so that Prometheus
    /// sees its counters at zero before they first rise.
    pub fn refresh(&mut self, replica: &Replica) {
        self.groups.values().flat_map(|group| &group.gauges).for_each(|gauge| gauge.set(0.0));
        for (name, now) in replica.monitor().lock_gauges(clock::now().unix_us) {
            let values =
                [now.held as f64, now.waiters as f64, now.oldest_hold_seconds, now.leaders as f64];
            let gauges = self.group(name).gauges.iter().zip(values);
            if replica.is_leading() {
                gauges.for_each(|(gauge, value)| gauge.set(value));
            }
        }
    }
}
