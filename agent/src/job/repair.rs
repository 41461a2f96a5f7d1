//! Undoes local edits of managed files.
//!
//! A repair installs the good generation again from the store, so it needs no server. It never runs
//! while an apply is unfinished.

use super::installer::ApplyRequest;
use super::state::Job;
use super::trace::ApplyTrace;
use crate::blocking::blocking;
use crate::config::Install;
use crate::disk::EVERYTHING;
use crate::fault::Fault;
use paddock_client::fleet::directories;
use std::collections::BTreeSet;
use tracing::warn;

impl Job {
    pub async fn repair(&mut self) -> Result<(), Fault> {
        let changed = self.drift.take();
        // A directory can be replaced by one with the same files, which the old watch does not see.
        self.installer.needs_rewatch |= self.drift.take_stale();
        let Some(good) = self.installer.journal.good.clone() else { return Ok(()) };
        let suspected = |name: &str| {
            changed.contains(EVERYTHING)
                || directories(name).chain([name]).any(|n| changed.contains(n))
        };
        let suspects: BTreeSet<_> =
            good.generation.files.keys().filter(|name| suspected(name)).cloned().collect();
        let has_directories = good.generation.empty_dirs.iter().any(|name| suspected(name));
        if suspects.is_empty() && !has_directories && self.config.install == Install::Files {
            return Ok(());
        }
        let request = ApplyRequest { suspects, ..ApplyRequest::new(good.generation.clone()) };
        self.installer.needs_rewatch |=
            good.directories().into_iter().any(|name| changed.contains(name));
        let (_, plan) = self.installer.plan(&request).await?;
        if plan.changes() == 0 {
            return Ok(());
        }
        let example = plan.writes.keys().next().map_or("", |name| name);
        warn!(
            mirror = self.config.name,
            "undoing a local change to {:?}",
            self.config.dest.join(example)
        );
        // The service may have loaded the edit, so this reloads like any other apply.
        let mut trace = ApplyTrace::begin("repair");
        trace.confirm(&self.config.name, &self.host);
        let result = self.installer.apply(request, &mut trace).await;
        trace.end(&result);
        // Renewing the watches triggers another repair. After a failure that would be a busy loop,
        // so it is left to the retry.
        self.installer.needs_rewatch = result.is_ok();
        if result.is_ok() {
            self.metrics.repairs.inc();
        }
        self.collect_garbage().await;
        result
    }

    /// Renews the watches on dest if its directories may have changed. Every file is then compared,
    /// to catch edits made while there was no watch.
    pub async fn watch_dest(&mut self) {
        let Some(good) = self.installer.journal.good.clone() else { return };
        if !std::mem::take(&mut self.installer.needs_rewatch) {
            return;
        }
        let drift = self.drift.clone();
        let config = self.config.clone();
        let watched = blocking(move || drift.watch(&config.dest, &good.directories())).await;
        if let Err(error) = watched {
            warn!(mirror = self.config.name, "local edits may be seen late: {error}");
        }
        self.drift.suspect_everything();
    }
}
