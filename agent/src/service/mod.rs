//! Reloads the service behind a job and checks its health.
//!
//! Jobs that name the same unit or command share one [`Service`]. Its reloads never overlap each
//! other or an install, and one reload serves every job that installed before it began.

mod executable;
pub mod process;
mod systemd;

mod command;
mod probe;
mod unit_job;

pub use executable::check_executable;
pub use probe::probe;
pub use systemd::{Systemd, UnitState, is_unit_directory};

use crate::config::{Action, Health, Target};
use crate::delay::sleep_unless_zero;
use crate::fault::Fault;
use crate::mode::Mode;
use process::Failure;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use systemd::LoadError;
use tokio::sync::{RwLock, RwLockReadGuard, watch};
use tokio::time::{Instant, sleep};
use tracing::warn;
use unit_job::UnitJob;

/// How long a reload waits for other jobs to finish installing, so that they can share it.
const PENDING_INSTALL_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// A `stable` shorter than [`PROBE_INTERVAL`] shortens the interval, but not below this.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(50);
/// Exists only if systemd is this machine's service manager.
const SYSTEMD_BOOTED: &str = "/run/systemd/system";

pub struct Service {
    /// `None` if the service notices new files by itself.
    target: Option<Target>,
    systemd: Arc<Systemd>,
    mode: Mode,
    /// A reload takes this lock to write, and installs and probes take it to read. So the service
    /// never loads a half-finished install.
    last_reload: RwLock<Option<LastReload>>,
    /// Only counts its receivers, each of which is a [`PendingInstall`].
    pending_installs: watch::Sender<()>,
    unit_job: UnitJob,
}

pub struct LastReload {
    started: Instant,
    ended: Instant,
    action: Action,
    result: Result<(), Fault>,
    /// The unit's `InvocationID` just after the reload.
    invocation: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    Stopped,
    Crashed,
}

/// Held by a job from hearing of a change until it has installed it.
pub type PendingInstall = watch::Receiver<()>;

/// A request to load files that were in place by `installed`.
pub struct ReloadRequest {
    pub installed: Instant,
    pub action: Action,
    pub min_interval: Duration,
    pub timeout: Duration,
}

impl Service {
    pub fn new(target: Option<Target>, systemd: Arc<Systemd>, mode: Mode) -> Self {
        Self {
            target,
            systemd,
            mode,
            last_reload: RwLock::default(),
            pending_installs: watch::Sender::new(()),
            unit_job: UnitJob::default(),
        }
    }

    pub fn unit(&self) -> Option<&str> {
        match &self.target {
            Some(Target::Unit(unit)) => Some(unit),
            _ => None,
        }
    }

    /// A service that is not a systemd unit always counts as running. It is an error if the unit
    /// is down and systemd cannot load it, as when its name is mistyped.
    pub async fn activity(&self) -> Result<Activity, Fault> {
        let _reloads_blocked = self.block_reloads().await;
        let state = self.unit_state().await;
        if let (Some(unit), Ok(Some(state))) = (self.unit(), &state)
            && let Some(error) = state.load_error
            && !state.is_up()
        {
            return Err(Fault::Transient(error.describe(unit)));
        }
        self.classify(state)
    }

    /// Unlike for [`Self::activity`], a unit that cannot be loaded is just not running.
    pub async fn is_running(&self) -> Result<bool, Fault> {
        let _reloads_blocked = self.block_reloads().await;
        Ok(self.classify(self.unit_state().await)? == Activity::Running)
    }

    fn classify(&self, state: Result<Option<UnitState>, Fault>) -> Result<Activity, Fault> {
        Ok(match (state, self.mode) {
            (Ok(None), _) => Activity::Running,
            (Ok(Some(unit)), _) if unit.is_up() => Activity::Running,
            // At first boot there may be no bus yet, and a starting unit may be waiting for us.
            (_, Mode::Once) => Activity::Stopped,
            (Ok(Some(unit)), _) if unit.active == "activating" => Activity::Running,
            (Ok(Some(unit)), _) if unit.active == "failed" => Activity::Crashed,
            (Ok(Some(_)), _) => Activity::Stopped,
            (Err(fault), _) => return Err(fault),
        })
    }

    async fn unit_state(&self) -> Result<Option<UnitState>, Fault> {
        let Some(unit) = self.unit() else { return Ok(None) };
        self.systemd.state(unit).await.map(Some)
    }

    /// Has systemd read its unit files again, if they changed. `wrote_unit_files` says that the
    /// caller changed some, and so is to blame if the unit can no longer be loaded.
    pub async fn load_unit_files(&self, wrote_unit_files: bool) -> Result<(), Fault> {
        if !wrote_unit_files {
            if let Some(unit) = self.unit()
                && self.systemd.needs_daemon_reload(unit).await == Ok(true)
                && let Err(fault) = self.systemd.daemon_reload().await
            {
                warn!("{unit} keeps its old unit file: {}", fault.reason());
            }
            return Ok(());
        }
        match self.systemd.daemon_reload().await {
            // A systemd that has yet to start, as in an image that is being built, will read them.
            Err(_) if self.mode == Mode::Once => return Ok(()),
            Err(_) if self.unit().is_none() && !Path::new(SYSTEMD_BOOTED).exists() => return Ok(()),
            reloaded => reloaded?,
        }
        let Some((unit, state)) = self.unit().zip(self.unit_state().await?) else { return Ok(()) };
        match state.load_error {
            Some(error) if error == LoadError::Invalid || state.is_up() => {
                Err(Fault::ServiceFailed(error.describe(unit)))
            }
            _ => Ok(()),
        }
    }

    /// Call this when files have changed, while reloads are still blocked.
    pub fn note_install(&self) {
        self.unit_job.note_install();
    }

    pub fn announce_install(&self) -> PendingInstall {
        self.pending_installs.subscribe()
    }

    /// Waits for a reload in progress. No other starts until the guard is dropped.
    pub async fn block_reloads(&self) -> RwLockReadGuard<'_, Option<LastReload>> {
        self.last_reload.read().await
    }

    /// What is left of `min_interval` since the last reload.
    pub async fn time_until_next_reload(&self, min_interval: Duration) -> Duration {
        time_until_next_reload(&*self.last_reload.read().await, min_interval)
    }

    /// Reloads, unless a reload that began after the install has done so already.
    pub async fn reload(&self, request: ReloadRequest) -> Result<(), Fault> {
        let ReloadRequest { installed, action, min_interval, timeout } = request;
        let _ = tokio::time::timeout(PENDING_INSTALL_TIMEOUT, self.pending_installs.closed()).await;
        let mut last = self.last_reload.write().await;
        if let Some(last) = &*last
            && last.started > installed
            && last.action >= action
        {
            return last.result.clone();
        }
        sleep_unless_zero(time_until_next_reload(&last, min_interval)).await;
        let started = Instant::now();
        let result = match &self.target {
            None => Ok(()),
            Some(Target::Unit(unit)) => {
                self.unit_job.run(&self.systemd, unit, action, timeout).await
            }
            Some(Target::Command(argv)) => match command::run(argv, timeout, &self.systemd).await {
                Ok(()) => Ok(()),
                Err(Failure::Exit(reason)) => Err(Fault::ServiceFailed(reason)),
                Err(Failure::Unfinished(reason)) => Err(Fault::Transient(reason)),
            },
        };
        let invocation = match self.unit_state().await {
            Ok(Some(unit)) => unit.invocation,
            _ => None,
        };
        let ended = Instant::now();
        last.insert(LastReload { started, ended, action, result, invocation }).result.clone()
    }

    /// Succeeds once every probe has passed for `stable`. Fails at once if the unit dies.
    pub async fn wait_until_healthy(&self, health: &Health) -> Result<(), Fault> {
        let began = Instant::now();
        let mut healthy_since = None;
        loop {
            match self.check_health(health).await? {
                Ok(()) => {
                    if healthy_since.get_or_insert_with(Instant::now).elapsed() >= health.stable {
                        return Ok(());
                    }
                }
                Err(reason) if began.elapsed() >= health.timeout => {
                    return Err(Fault::ServiceFailed(reason));
                }
                Err(_) => healthy_since = None,
            }
            sleep(health.stable.clamp(MIN_PROBE_INTERVAL, PROBE_INTERVAL)).await;
        }
    }

    /// The outer error means that the unit went down or that systemd did not answer. The inner
    /// error is a failed probe, which may pass next time.
    pub async fn check_health(&self, health: &Health) -> Result<Result<(), String>, Fault> {
        let last = self.block_reloads().await;
        if let Some((unit, state)) = self.unit().zip(self.unit_state().await?) {
            let reloaded = last.as_ref().and_then(|last| last.invocation.as_ref());
            let restarted = reloaded.zip(state.invocation.as_ref()).is_some_and(|(a, b)| a != b);
            if !state.is_up() || restarted {
                let now = if state.is_up() { "restarted" } else { &state.active };
                return Err(Fault::ServiceFailed(format!(
                    "{unit} went down after the reload ({now})"
                )));
            }
        }
        Ok(probe(health).await)
    }
}

fn time_until_next_reload(last: &Option<LastReload>, min_interval: Duration) -> Duration {
    last.as_ref().map_or(Duration::ZERO, |last| min_interval.saturating_sub(last.ended.elapsed()))
}
