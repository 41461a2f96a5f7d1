//! Has a job's service load what was installed, and sees that it survives.

use super::attempt::Attempt;
use crate::Fault;
use crate::config::JobConfig;
use crate::metrics::JobMetrics;
use crate::service::{Activity, Request, Service};
use paddock_client::fleet::Step;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Clone)]
pub struct Loader {
    pub config: Arc<JobConfig>,
    pub service: Arc<Service>,
    pub metrics: JobMetrics,
}

impl Loader {
    pub async fn load(&self, was_running: bool, attempt: &mut Attempt) -> Result<(), Fault> {
        let installed = Instant::now();
        if self.stays_stopped(was_running).await? {
            return Ok(());
        }
        if self.config.reload.is_some() {
            attempt.step(Step::Reload, self.reload(installed, self.config.min_interval())).await?;
        }
        match &self.config.health {
            Some(health) => attempt.step(Step::Health, self.service.await_health(health)).await,
            None => Ok(()),
        }
    }

    /// A unit that was still dying when it was told to reload is started by the second try.
    pub async fn bring_back(&self, was_running: bool) -> Result<(), Fault> {
        if self.stays_stopped(was_running).await? {
            return Ok(());
        }
        let once = || async {
            self.reload(Instant::now(), Duration::ZERO).await?;
            match &self.config.health {
                Some(health) => self.service.await_health(health).await,
                None => Ok(()),
            }
        };
        match once().await {
            Err(Fault::Broken(_)) if self.service.unit().is_some() => once().await,
            result => result,
        }
    }

    async fn stays_stopped(&self, was_running: bool) -> Result<bool, Fault> {
        Ok(!was_running && self.service.activity().await? != Activity::Running)
    }

    async fn reload(&self, installed: Instant, min_interval: Duration) -> Result<(), Fault> {
        let Some(reload) = &self.config.reload else { return Ok(()) };
        let (action, timeout) = (reload.action, self.config.timeout);
        let result =
            self.service.reload(Request { installed, action, min_interval, timeout }).await;
        self.metrics.count_reload(result.is_ok());
        result
    }
}
