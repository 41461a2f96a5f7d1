//! Undoes local edits of managed files.

use super::Job;
use super::attempt::Attempt;
use super::installer::Order;
use crate::Fault;
use crate::config::Install;
use crate::disk::blocking;
use paddock_client::fleet::directories;
use std::collections::BTreeSet;
use tracing::warn;

impl Job {
    pub(super) async fn repair(&mut self) -> Result<(), Fault> {
        let heard = self.drift.take();
        let Some(good) = self.installer.memory.good.clone() else { return Ok(()) };
        let suspected = |name: &str| {
            heard.contains("") || directories(name).chain([name]).any(|n| heard.contains(n))
        };
        let suspects: BTreeSet<_> =
            good.generation.files.keys().filter(|name| suspected(name)).cloned().collect();
        let has_directories = good.generation.empty_dirs.iter().any(|name| suspected(name));
        if suspects.is_empty() && !has_directories && self.config.install == Install::Files {
            return Ok(());
        }
        let order = Order { suspects, ..Order::of(good.generation.clone()) };
        // A directory can be replaced by one with the same files, which the old watch does not see.
        self.installer.moved |= good.directories().into_iter().any(|name| heard.contains(name));
        let (_, plan) = self.installer.plan(&order).await?;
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
        let mut attempt = Attempt::begin("repair");
        attempt.confirm(&self.config.name, &self.host);
        let result = self.installer.apply(order, &mut attempt).await;
        attempt.end(&result);
        // Watching anew compares everything again, which after a failure must wait for the retry.
        self.installer.moved = result.is_ok();
        self.metrics.repairs.inc_by(result.is_ok().into());
        self.tidy().await;
        result
    }

    /// Watches the good generation's directories anew, and then looks for what that missed.
    pub(super) async fn watch_dest(&mut self) {
        let Some(good) = self.installer.memory.good.clone() else { return };
        if !std::mem::take(&mut self.installer.moved) {
            return;
        }
        let (drift, config) = (self.drift.clone(), self.config.clone());
        let watched = blocking(move || drift.watch(&config.dest, &good.directories())).await;
        if let Err(error) = watched {
            warn!(mirror = self.config.name, "local edits may be seen late: {error}");
        }
        self.drift.suspect_everything();
    }
}
