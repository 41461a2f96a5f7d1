//! Runs one reload or restart of a unit at a time, and lets a slow one finish.
//!
//! systemd has its own time limits, and a second restart would only begin a slow start again. So
//! when the agent stops waiting for systemd's job, it keeps that job, and its retry waits for the
//! same one. Only new files replace the job.

use super::systemd::Systemd;
use crate::config::Action;
use crate::fault::Fault;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct UnitJob {
    /// Counts the changes to the unit's files.
    installs: AtomicU64,
    pending: Mutex<Option<Pending>>,
}

/// A job that systemd has been given, and whose result nobody has taken yet.
struct Pending {
    task: JoinHandle<Result<(), Fault>>,
    action: Action,
    /// [`UnitJob::installs`] when it was given.
    installs: u64,
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl UnitJob {
    pub fn note_install(&self) {
        self.installs.fetch_add(1, Ordering::Relaxed);
    }

    pub async fn run(
        &self,
        systemd: &Arc<Systemd>,
        unit: &str,
        action: Action,
        timeout: Duration,
    ) -> Result<(), Fault> {
        let mut pending = self.pending.lock().await;
        let installs = self.installs.load(Ordering::Relaxed);
        if pending.is_none() {
            wait_for_start(systemd, unit, timeout).await?;
        }
        pending.take_if(|job| job.installs != installs || job.action < action);
        let job = pending.get_or_insert_with(|| {
            let systemd = systemd.clone();
            let unit = unit.to_owned();
            let task = tokio::spawn(async move { systemd.reload_or_restart(&unit, action).await });
            Pending { task, action, installs }
        });
        if let Ok(result) = tokio::time::timeout(timeout, &mut job.task).await {
            *pending = None;
            return result.unwrap_or_else(|error| Err(Fault::Transient(error.to_string())));
        }
        if systemd.has_job(unit).await == Ok(false) && !job.task.is_finished() {
            *pending = None;
            return Err(Fault::Transient(format!("systemd gave no result for its job on {unit}")));
        }
        let waited = humantime::format_duration(timeout);
        Err(Fault::Transient(format!(
            "systemd's job on {unit} is still running after {waited}; waiting for it"
        )))
    }
}

/// Lets a start that is under way end, for at most `timeout`. It may have read the old files, so it
/// cannot stand in for the reload.
async fn wait_for_start(systemd: &Systemd, unit: &str, timeout: Duration) -> Result<(), Fault> {
    let deadline = Instant::now() + timeout;
    let first = systemd.state(unit).await?;
    let mut state = first.clone();
    // A new invocation means that the start failed and systemd is trying again.
    while state.is_starting && state.invocation == first.invocation && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        state = systemd.state(unit).await?;
    }
    Ok(())
}
