//! Reloads a job's service after an install or a revert, and waits until it is healthy.
//!
//! A unit that was stopped before the apply is never started.

use super::trace::ApplyTrace;
use crate::config::JobConfig;
use crate::disk::Undo;
use crate::fault::Fault;
use crate::metrics::JobMetrics;
use crate::service::{ReloadRequest, Service, is_unit_directory};
use paddock_client::fleet::Step;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Clone)]
pub struct Reloader {
    pub config: Arc<JobConfig>,
    pub service: Arc<Service>,
    pub metrics: JobMetrics,
}

impl Reloader {
    pub async fn reload_after_install(
        &self,
        undo: &Undo,
        trace: &mut ApplyTrace,
    ) -> Result<(), Fault> {
        let installed = Instant::now();
        let unit_files = self.service.load_unit_files(self.wrote_unit_files(undo)).await;
        unit_files.map_err(|fault| fault.during(Step::Reload))?;
        if self.stays_stopped(undo.was_running).await? {
            return Ok(());
        }
        if self.config.reload.is_some() {
            trace.step(Step::Reload, self.reload(installed, self.config.min_interval())).await?;
        }
        match &self.config.health {
            Some(health) => trace.step(Step::Health, self.service.wait_until_healthy(health)).await,
            None => Ok(()),
        }
    }

    /// Has the service load the old files after a revert. A unit gets two tries: one that was still
    /// dying at the first is down by the second, and is then started.
    pub async fn restore_service(&self, undo: &Undo) -> Result<(), Fault> {
        self.service.load_unit_files(self.wrote_unit_files(undo)).await?;
        if self.stays_stopped(undo.was_running).await? {
            return Ok(());
        }
        let reload_and_probe = || async {
            self.reload(Instant::now(), Duration::ZERO).await?;
            match &self.config.health {
                Some(health) => self.service.wait_until_healthy(health).await,
                None => Ok(()),
            }
        };
        match reload_and_probe().await {
            Err(Fault::ServiceFailed(_)) if self.service.unit().is_some() => {
                reload_and_probe().await
            }
            result => result,
        }
    }

    async fn stays_stopped(&self, was_running: bool) -> Result<bool, Fault> {
        Ok(!was_running && !self.service.is_running().await?)
    }

    /// A unit's file may also lie elsewhere, with a link to it in systemd's directory.
    fn wrote_unit_files(&self, undo: &Undo) -> bool {
        undo.touched.iter().any(|name| {
            let path = self.config.dest.join(name);
            let is_of = |unit| {
                path.ends_with(unit)
                    || path.parent().is_some_and(|up| up.ends_with(format!("{unit}.d")))
            };
            is_unit_directory(&path) || self.service.unit().is_some_and(is_of)
        })
    }

    async fn reload(&self, installed: Instant, min_interval: Duration) -> Result<(), Fault> {
        let Some(reload) = &self.config.reload else { return Ok(()) };
        let action = reload.action;
        let timeout = self.config.reload_timeout();
        let result =
            self.service.reload(ReloadRequest { installed, action, min_interval, timeout }).await;
        self.metrics.count_reload(result.is_ok());
        result
    }
}
