//! The data of one job, and the status that follows from it.
//!
//! Only the job's own task touches this. Whatever must survive a crash is in the installer's
//! journal; the rest is rebuilt from the source.

use super::installer::Installer;
use super::report::StatusReporter;
use crate::config::JobConfig;
use crate::disk::{BadContent, DriftWatcher};
use crate::metrics::JobMetrics;
use crate::session::SessionHandle;
use crate::source::Source;
use paddock_client::Watches;
use paddock_client::fleet::{ContentId, State, Timings};
use paddock_telemetry::ids::Ids;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub struct Job {
    pub config: Arc<JobConfig>,
    pub host: String,
    pub ids: Ids,
    pub session: SessionHandle,
    pub metrics: JobMetrics,
    pub reporter: StatusReporter,
    pub source: Source,
    /// `None` while there is no connection.
    pub watches: Option<Watches>,
    pub installer: Installer,
    pub drift: DriftWatcher,
    /// What the source wanted at the last successful read. `None` before the first.
    pub wanted: Option<ContentId>,
    /// The revision on trial at that read, if this host was admitted to it.
    pub wanted_trial: Option<u64>,
    /// What was wrong with this host before it got that revision. A success clears it.
    pub unhealthy_before: Option<String>,
    /// The last trial whose files the service has been given.
    pub tried_trial: Option<u64>,
    pub is_pinned: bool,
    /// When the pin or the freeze that this host follows ends, in Unix milliseconds.
    pub expires_ms: Option<u64>,
    pub warning: Option<String>,
    pub last_trace_id: Option<String>,
    pub last_timings: Timings,
    /// Content that the check rejected. It is not journalled, and a rescan tries it again.
    pub rejected: Option<BadContent>,
    /// Set while a fault is being retried.
    pub backoff: Option<Backoff>,
    /// How many probes in a row have failed during a trial.
    pub failed_probes: u32,
}

#[derive(Clone, Copy)]
pub struct Backoff {
    pub retry_at: Instant,
    /// The wait that led to `retry_at`, before jitter. The next one is twice as long.
    pub delay: Duration,
}

impl Job {
    /// Whether the service runs a revision that may still be rolled back, and has a health check.
    pub fn is_on_trial(&self) -> bool {
        let Some(good) = &self.installer.journal.good else { return false };
        good.generation.trial.is_some()
            && good.undo.was_running
            && self.config.health.is_some()
            && matches!(self.reporter.state(), State::Ok | State::Unhealthy)
    }

    /// Whether the service has failed its probe, and only a successful one may end that.
    pub fn is_unhealthy(&self) -> bool {
        self.reporter.state() == State::Unhealthy && self.config.health.is_some()
    }

    pub fn report(&mut self, state: State, error: Option<&str>) {
        if state == State::Ok {
            self.unhealthy_before = None;
        }
        let journal = &self.installer.journal;
        let good = journal.good.as_ref().map(|good| good.generation.label);
        self.reporter.update(|status| {
            status.state = state;
            status.error = error.map(str::to_owned);
            status.wanted = self.wanted;
            status.trial = self.wanted_trial;
            status.unhealthy_before = self.unhealthy_before.clone();
            status.pinned = self.is_pinned;
            status.on_disk = journal.next.as_ref().map(|next| next.generation.label).or(good);
            status.running = if state == State::Stopped { None } else { good };
            status.warning = self.warning.clone();
            status.trace = self.last_trace_id.clone();
            status.timings_us = self.last_timings.clone();
        });
    }

    /// Removes the bodies that neither the journal nor the source refers to. If the store has lost
    /// one that the source needs, the next read fetches everything again.
    pub async fn collect_garbage(&mut self) {
        let journal = &self.installer.journal;
        let file_count = journal.good.as_ref().map_or(0, |good| good.generation.files.len());
        let mut keep = HashSet::with_capacity(file_count);
        keep.extend(self.source.hashes());
        for record in journal.good.iter().chain(&journal.next) {
            keep.extend(record.generation.files.values().map(|entry| entry.hash));
            let displaced = record.undo.displaced.values().chain(record.past.displaced.values());
            keep.extend(displaced.map(|(entry, _)| entry.hash));
        }
        let missing = self.installer.on_disk(|disk| Ok(disk.store.retain(keep)?)).await;
        if missing.is_ok_and(|missing| self.source.hashes().any(|hash| missing.contains(&hash))) {
            self.source.clear_cache();
        }
    }
}
