//! The service behind a job: reloading it and judging its health. Jobs that name the same unit or
//! command share one [`Service`], and so share reloads.

mod probe;
pub mod process;
mod systemd;

pub use probe::probe;
pub use systemd::{Systemd, UnitState};

use crate::config::{Action, Health, Target};
use crate::{Fault, Mode};
use process::{Failure, Leftovers};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{RwLock, RwLockReadGuard, watch};
use tokio::time::{Instant, sleep};

/// How long a reload waits for other jobs that are about to need one.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Service {
    /// `None` if it finds new files by itself.
    target: Option<Target>,
    systemd: Arc<Systemd>,
    mode: Mode,
    /// A reload writes; installs and probes read. So a reload never meets half an install.
    last: RwLock<Option<Reloaded>>,
    /// Each receiver is a job that has heard of a change and not yet installed it.
    preparing: watch::Sender<()>,
}

pub struct Reloaded {
    started: Instant,
    ended: Instant,
    action: Action,
    result: Result<(), Fault>,
    invocation: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    Stopped,
    Crashed,
}

pub type Preparing = watch::Receiver<()>;

/// A request to load files that were in place by `installed`.
pub struct Request {
    pub installed: Instant,
    pub action: Action,
    pub min_interval: Duration,
    pub timeout: Duration,
}

impl Service {
    pub fn new(target: Option<Target>, systemd: Arc<Systemd>, mode: Mode) -> Self {
        Self { target, systemd, mode, last: RwLock::default(), preparing: watch::Sender::new(()) }
    }

    pub fn unit(&self) -> Option<&str> {
        match &self.target {
            Some(Target::Unit(unit)) => Some(unit),
            _ => None,
        }
    }

    /// What is no unit counts as running.
    pub async fn activity(&self) -> Result<Activity, Fault> {
        let _between_reloads = self.between_reloads().await;
        Ok(match (self.unit_state().await, self.mode) {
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

    pub fn prepare(&self) -> Preparing {
        self.preparing.subscribe()
    }

    pub async fn between_reloads(&self) -> RwLockReadGuard<'_, Option<Reloaded>> {
        self.last.read().await
    }

    /// What is left of `min_interval` since the last reload.
    pub async fn rest(&self, min_interval: Duration) -> Duration {
        rest(&*self.last.read().await, min_interval)
    }

    /// Reloads, unless a reload that began after the install has done so already.
    pub async fn reload(&self, request: Request) -> Result<(), Fault> {
        let Request { installed, action, min_interval, timeout } = request;
        let _ = tokio::time::timeout(WAIT_FOR_OTHERS, self.preparing.closed()).await;
        let mut last = self.last.write().await;
        if let Some(last) = last.as_ref().filter(|l| l.started > installed && l.action >= action) {
            return last.result.clone();
        }
        crate::pause(rest(&last, min_interval)).await;
        let started = Instant::now();
        let result = match &self.target {
            None => Ok(()),
            Some(Target::Unit(unit)) => self.systemd.act(unit, action, timeout).await,
            Some(Target::Command(argv)) => match process::run(argv, timeout, Leftovers::Keep).await
            {
                Ok(()) => Ok(()),
                Err(Failure::Exit(reason)) => Err(Fault::Broken(reason)),
                Err(Failure::NoAnswer(reason)) => Err(Fault::Passing(reason)),
            },
        };
        let invocation = self.unit_state().await.ok().flatten().and_then(|unit| unit.invocation);
        let ended = Instant::now();
        last.insert(Reloaded { started, ended, action, result, invocation }).result.clone()
    }

    /// Passes once every probe has passed for `stable`. A unit that dies fails at once.
    pub async fn await_health(&self, health: &Health) -> Result<(), Fault> {
        let (began, mut well_since) = (Instant::now(), None);
        loop {
            match self.look(health).await? {
                Ok(())
                    if well_since.get_or_insert_with(Instant::now).elapsed() >= health.stable =>
                {
                    return Ok(());
                }
                Ok(()) => {}
                Err(reason) if began.elapsed() >= health.timeout => {
                    return Err(Fault::Broken(reason));
                }
                Err(_) => well_since = None,
            }
            sleep(PROBE_INTERVAL.min(health.stable.max(PROBE_INTERVAL / 5))).await;
        }
    }

    /// The outer error is the unit's, and final; the inner one is the probe's.
    pub async fn look(&self, health: &Health) -> Result<Result<(), String>, Fault> {
        let last = self.between_reloads().await;
        if let Some((unit, state)) = self.unit().zip(self.unit_state().await?) {
            let reloaded = last.as_ref().and_then(|last| last.invocation.as_ref());
            let restarted = reloaded.zip(state.invocation.as_ref()).is_some_and(|(a, b)| a != b);
            if !state.is_up() || restarted {
                let now = if state.is_up() { "restarted" } else { &state.active };
                return Err(Fault::Broken(format!("{unit} went down after the reload ({now})")));
            }
        }
        Ok(probe(health).await)
    }
}

fn rest(last: &Option<Reloaded>, min_interval: Duration) -> Duration {
    last.as_ref().map_or(Duration::ZERO, |last| min_interval.saturating_sub(last.ended.elapsed()))
}
