//! Reads a unit's state and runs reload and restart jobs, through systemd's D-Bus interface.
//!
//! In this file a *job* is systemd's: a queued operation on a unit. Only the wait for a job's
//! result has no timeout here. A failure to reach systemd is always transient, and never blamed on the content.

use crate::config::Action;
use crate::fault::Fault;
use futures_util::StreamExt;
use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;
use tokio::sync::Mutex;
use zbus::proxy::{Builder, CacheProperties};
use zbus::{Connection, OwnedObjectPath, Proxy, Variant, proxy};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// A daemon-reload runs every generator, which systemd allows this long.
const DAEMON_RELOAD_TIMEOUT: Duration = Duration::from_secs(90);

type Properties<'a> = [(&'a str, Variant<'a>)];

#[proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Manager {
    fn subscribe(&self) -> zbus::Result<()>;
    fn load_unit(&self, name: &str) -> zbus::Result<OwnedObjectPath>;
    fn reload_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;
    fn restart_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;
    fn reload_or_restart_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;
    fn reset_failed_unit(&self, name: &str) -> zbus::Result<()>;
    fn reload(&self) -> zbus::Result<()>;
    fn start_transient_unit(
        &self,
        name: &str,
        mode: &str,
        properties: &Properties<'_>,
        auxiliary_units: &[(&str, &Properties<'_>)],
    ) -> zbus::Result<OwnedObjectPath>;
    #[zbus(signal)]
    fn job_removed(&self, id: u32, job: OwnedObjectPath, unit: String, result: String);
}

#[derive(Clone, Debug)]
pub struct UnitState {
    /// systemd's `ActiveState`.
    pub active: String,
    /// systemd's `InvocationID`. It changes at each start, so it reveals a crash even after
    /// `Restart=` has brought the unit back.
    pub invocation: Option<Vec<u8>>,
    /// Whether it is activating, and not merely waiting for `RestartSec=` to pass.
    pub is_starting: bool,
    /// A masked unit has none: someone stopped it on purpose.
    pub load_error: Option<LoadError>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoadError {
    NotFound,
    Invalid,
}

impl LoadError {
    pub fn describe(self, unit: &str) -> String {
        match self {
            Self::NotFound => format!("the unit {unit} was not found; correct unit, or install it"),
            Self::Invalid => {
                format!("the unit file of {unit} is invalid; see systemctl status {unit}")
            }
        }
    }
}

/// Whether `path` is in or below a directory such as `/etc/systemd/system`.
pub fn is_unit_directory(path: &Path) -> bool {
    path.ancestors().any(|directory| directory.ends_with("systemd/system"))
}

impl UnitState {
    pub fn is_up(&self) -> bool {
        matches!(&*self.active, "active" | "reloading" | "refreshing")
    }
}

/// Connects at first use, and again after any error.
#[derive(Default)]
pub struct Systemd {
    manager: Mutex<Option<ManagerProxy<'static>>>,
}

impl Systemd {
    pub async fn state(&self, unit: &str) -> Result<UnitState, Fault> {
        self.with_timeout(unit, QUERY_TIMEOUT, async {
            let unit = Unit::load(self.manager().await?, unit).await?;
            let active: String = unit.get("Unit", "ActiveState").await?;
            let mut is_starting = active == "activating";
            if is_starting && let Ok(step) = unit.get::<String>("Unit", "SubState").await {
                is_starting = !step.contains("auto-restart");
            }
            let load_error = match unit.get::<String>("Unit", "LoadState").await.as_deref() {
                Ok("not-found") => Some(LoadError::NotFound),
                Ok("bad-setting" | "error") => Some(LoadError::Invalid),
                _ => None,
            };
            let invocation = unit.get("Unit", "InvocationID").await.ok();
            Ok(UnitState { active, invocation, is_starting, load_error })
        })
        .await
    }

    pub async fn has_job(&self, unit: &str) -> Result<bool, Fault> {
        let (id, _): (u32, OwnedObjectPath) = self.property(unit, "Job").await?;
        Ok(id != 0)
    }

    pub async fn can_reload(&self, unit: &str) -> Result<bool, Fault> {
        self.property(unit, "CanReload").await
    }

    /// Whether the unit's file or drop-ins have changed since systemd read them.
    pub async fn needs_daemon_reload(&self, unit: &str) -> Result<bool, Fault> {
        self.property(unit, "NeedDaemonReload").await
    }

    async fn property<T>(&self, unit: &str, name: &str) -> Result<T, Fault>
    where
        T: serde::de::DeserializeOwned + zbus::Type,
    {
        let get = async { Unit::load(self.manager().await?, unit).await?.get("Unit", name).await };
        self.with_timeout(unit, QUERY_TIMEOUT, get).await
    }

    pub async fn daemon_reload(&self) -> Result<(), Fault> {
        let reload = async { self.manager().await?.reload().await };
        self.with_timeout("a daemon-reload", DAEMON_RELOAD_TIMEOUT, reload).await
    }

    /// Moves processes to a new scope, which ends when they and their descendants have.
    pub async fn start_scope(&self, program: &str, pids: Vec<u32>) -> Result<(), Fault> {
        let name = format!("paddock-command-{:016x}.scope", fastrand::u64(..));
        let properties = [
            ("Description", Variant::from(format!("{program}, started by paddock-agent"))),
            ("CollectMode", Variant::from("inactive-or-failed")),
            ("PIDs", Variant::from(pids)),
        ];
        let start = async {
            let manager = self.manager().await?;
            run_job(&manager, manager.start_transient_unit(&name, "fail", &properties, &[])).await
        };
        match &*self.with_timeout(&name, QUERY_TIMEOUT, start).await? {
            "done" => Ok(()),
            result => Err(Fault::Transient(format!("{name} did not start ({result})"))),
        }
    }

    /// Waits for the job's result, however long that takes. A unit that is down is started,
    /// whatever the action.
    pub async fn reload_or_restart(&self, name: &str, action: Action) -> Result<(), Fault> {
        let up = self.state(name).await?.is_up();
        let action = if up { action } else { Action::Restart };
        self.with_timeout(name, Duration::MAX, async {
            let manager = self.manager().await?;
            if !up {
                // This also resets the start limit. If it is denied, the start may still work.
                let _ = manager.reset_failed_unit(name).await;
            }
            let queue = async {
                match action {
                    Action::Reload => manager.reload_unit(name, "replace").await,
                    Action::ReloadOrRestart => {
                        manager.reload_or_restart_unit(name, "replace").await
                    }
                    Action::Restart => manager.restart_unit(name, "replace").await,
                }
            };
            let result = run_job(&manager, queue).await?;
            if result == "done" {
                return Ok(Ok(()));
            }
            let is_restart = action == Action::Restart;
            // The job's result says only that it failed. A property of the unit says why.
            let detail: String = if result == "failed" {
                let property = if is_restart { "Result" } else { "ReloadResult" };
                let unit = Unit::load(manager, name).await?;
                unit.get("Service", property).await.unwrap_or_else(|_| result.clone())
            } else {
                result.clone()
            };
            let verb = if is_restart { "restart" } else { "reload" };
            let reason = format!("{name} failed to {verb} ({detail}); see journalctl -u {name}");
            let reload_timed_out = detail == "timeout" && !is_restart;
            let is_transient =
                result != "failed" || reload_timed_out || detail == "start-limit-hit";
            Ok(Err(if is_transient {
                Fault::Transient(reason)
            } else {
                Fault::ServiceFailed(reason)
            }))
        })
        .await?
    }

    async fn with_timeout<T>(
        &self,
        unit: &str,
        timeout: Duration,
        call: impl Future<Output = zbus::Result<T>>,
    ) -> Result<T, Fault> {
        let error = match tokio::time::timeout(timeout, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("timed out after {}", humantime::format_duration(timeout)),
        };
        *self.manager.lock().await = None;
        Err(Fault::Transient(format!("asking systemd about {unit}: {error}")))
    }

    async fn manager(&self) -> zbus::Result<ManagerProxy<'static>> {
        let mut cached = self.manager.lock().await;
        if let Some(manager) = &*cached {
            return Ok(manager.clone());
        }
        let manager = ManagerProxy::new(&Connection::system().await?).await?;
        manager.subscribe().await?;
        Ok(cached.insert(manager).clone())
    }
}

/// Awaits `queue`, a call that queues a job, and returns its result, such as `done` or `failed`.
///
/// `JobRemoved` can arrive before the reply that names the job, and an unread signal stream stalls
/// the connection. So the stream is opened before the call and read all the time.
async fn run_job(
    manager: &ManagerProxy<'_>,
    queue: impl Future<Output = zbus::Result<OwnedObjectPath>>,
) -> zbus::Result<String> {
    const REMEMBERED_JOBS: usize = 1024;
    let mut removals = manager.receive_job_removed().await?;
    let mut call = std::pin::pin!(queue);
    let mut our_job = None;
    let mut ended = VecDeque::new();
    loop {
        tokio::select! {
            job = &mut call, if our_job.is_none() => our_job = Some(job?),
            removal = removals.next() => {
                let removal = removal.ok_or(zbus::Error::Failure("the bus closed".into()))?;
                let JobRemovedArgs { job, result, .. } = removal.args()?;
                ended.push_front((job, result));
                ended.truncate(REMEMBERED_JOBS);
            }
        }
        if let Some((_, result)) = ended.iter().find(|(job, _)| Some(job) == our_job.as_ref()) {
            return Ok(result.clone());
        }
    }
}

struct Unit {
    manager: ManagerProxy<'static>,
    path: OwnedObjectPath,
}

impl Unit {
    async fn load(manager: ManagerProxy<'static>, name: &str) -> zbus::Result<Self> {
        Ok(Self { path: manager.load_unit(name).await?, manager })
    }

    async fn get<T>(&self, interface: &str, property: &str) -> zbus::Result<T>
    where
        T: serde::de::DeserializeOwned + zbus::Type,
    {
        let unit = Builder::<Proxy>::new(self.manager.inner().connection())
            .destination(SYSTEMD)
            .path(self.path.clone())
            .interface(format!("{SYSTEMD}.{interface}"))
            .cache_properties(CacheProperties::No);
        unit.build().await?.get_property(property).await
    }
}
