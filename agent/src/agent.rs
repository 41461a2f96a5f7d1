//! Starts, replaces and stops the agent's tasks.

use crate::config::{Config, Target};
use crate::ephemerals::{self, Ephemerals};
use crate::job::{self, Report};
use crate::metrics::Metrics;
use crate::service::{Service, Systemd};
use crate::session::{self, Link};
use crate::{Mode, register};
use anyhow::{Context, Result, anyhow};
use paddock_client::fleet::{HOSTS, Host, State, to_json};
use paddock_client::path;
use paddock_telemetry::http::{self, StatusCode};
use paddock_tls::{ClientAuth, Credentials};
use prometheus::Registry;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

/// How long a stop waits for an apply. One that is cut short finishes at the next start.
const GRACE: Duration = Duration::from_secs(5);

pub struct Agent {
    config: Config,
    mode: Mode,
    link: Link,
    metrics: Metrics,
    ephemerals: Ephemerals,
    /// The session, its ephemerals and HTTP, which outlive a new config.
    lasting: JoinSet<()>,
    /// Jobs and registrations.
    working: JoinSet<()>,
    /// One for each of the config's jobs.
    reports: Vec<watch::Receiver<Report>>,
}

impl Agent {
    /// Needs a tokio runtime, and no server.
    pub fn start(config: Config, mode: Mode) -> Result<Self> {
        let (metrics, ephemerals, mut lasting) =
            (Metrics::new(), Ephemerals::default(), JoinSet::new());
        let (sender, link) = session::link();
        if !config.jobs.is_empty() {
            std::fs::create_dir_all(&config.state_dir).with_context(|| {
                format!("cannot make {}; set state_dir", config.state_dir.display())
            })?;
        }
        if mode == Mode::Daemon {
            if let Some(address) = &config.http {
                lasting.spawn(serve(
                    listen(address)?,
                    config.http_tls.clone(),
                    metrics.registry.clone(),
                    link.clone(),
                ));
            }
            lasting.spawn(ephemerals::keep(ephemerals.subscribe(), link.clone()));
        }
        lasting.spawn(session::keep(config.session.clone(), sender, metrics.connected.clone()));
        let (working, reports) = Default::default();
        let mut agent = Self { config, mode, link, metrics, ephemerals, lasting, working, reports };
        agent.start_work();
        Ok(agent)
    }

    pub fn registry(&self) -> &Registry {
        &self.metrics.registry
    }

    /// Whether [`Self::reconfigure`] can take `config`, which otherwise needs a new agent.
    pub fn can_become(&self, config: &Config) -> bool {
        self.config.session == config.session
            && (&self.config.http, &self.config.http_tls) == (&config.http, &config.http_tls)
    }

    /// Keeps the session, so that the host and its services stay registered.
    pub async fn reconfigure(&mut self, config: Config) {
        self.stop_work().await;
        let stays = |name: &str| config.jobs.iter().any(|job| job.name == name);
        let gone = self.config.jobs.iter().filter(|job| !stays(&job.name));
        gone.for_each(|job| self.metrics.forget(&job.name));
        self.config = config;
        self.start_work();
    }

    fn start_work(&mut self) {
        let (config, systemd) = (&self.config, Arc::new(Systemd::default()));
        let mut shared: BTreeMap<Target, Arc<Service>> = BTreeMap::new();
        self.reports.clear();
        for job in &config.jobs {
            let new = |target| Arc::new(Service::new(target, systemd.clone(), self.mode));
            let service = match job.reload.as_ref().map(|reload| &reload.target) {
                Some(target) => shared
                    .entry(target.clone())
                    .or_insert_with(|| new(Some(target.clone())))
                    .clone(),
                None => new(None),
            };
            let metrics = self.metrics.job(&job.name);
            let (work, reports) =
                job::start(config, job.clone(), service, self.link.clone(), metrics);
            self.working.spawn(work);
            if let Some(set) = job.set().filter(|_| self.mode == Mode::Daemon) {
                let (set, host) = (set.clone(), config.host.clone());
                self.working.spawn(job::publish(set, host, reports.clone(), self.link.clone()));
            }
            self.reports.push(reports);
        }
        if self.mode == Mode::Daemon {
            self.announce(&systemd);
        }
    }

    fn announce(&mut self, systemd: &Arc<Systemd>) {
        let config = &self.config;
        let nodes: Vec<_> =
            config.registrations.iter().map(|r| path::join(&r.path, &config.host)).collect();
        self.ephemerals.send_modify(|all| {
            all.retain(|path, _| nodes.contains(path));
            all.insert(path::join(HOSTS, &config.host), to_json(&describe_host(config)));
        });
        for (registration, node) in config.registrations.iter().cloned().zip(nodes) {
            let ephemerals = self.ephemerals.clone();
            self.working.spawn(register::keep(registration, node, systemd.clone(), ephemerals));
        }
    }

    /// Returns if a task ends, which none should.
    pub async fn broken(&mut self) -> anyhow::Error {
        let ended = tokio::select! {
            Some(ended) = self.lasting.join_next() => ended,
            Some(ended) = self.working.join_next() => ended,
        };
        ended.map_or_else(Into::into, |()| anyhow!("a task of the agent ended"))
    }

    fn jobs(&self) -> impl Iterator<Item = (&str, Report)> {
        let names = self.config.jobs.iter().map(|job| job.name.as_str());
        names.zip(self.reports.iter().map(|report| report.borrow().clone()))
    }

    /// Whether every job is idle, or has been busy for no longer than its work can take.
    pub fn is_alive(&self) -> bool {
        self.jobs().all(|(_, report)| report.due.is_none_or(|due| Instant::now() < due))
    }

    /// One line, with the first thing that is wrong.
    pub fn summary(&self) -> String {
        let behind: Vec<_> = self.jobs().filter(|(_, report)| !report.status.in_sync()).collect();
        let (all, servers) = (self.reports.len(), &self.config.session.servers);
        let link = if self.link.client().is_some() { "connected to" } else { "no answer from" };
        let trouble = behind.first().map(|(name, Report { status, .. })| {
            let why = status.error.as_ref().map(|error| format!(": {error}"));
            format!("; {name} is {}{}", status.state.name(), why.unwrap_or_default())
        });
        format!(
            "{} of {all} in sync, {link} {servers}{}",
            all - behind.len(),
            trouble.unwrap_or_default()
        )
    }

    /// Waits until each job is in sync or has refused its content, and says whether all are in sync.
    pub async fn settled(&mut self) -> bool {
        let mut in_sync = true;
        for reports in &mut self.reports {
            let settled = reports.wait_for(|Report { status, .. }| {
                status.in_sync() || matches!(status.state, State::Rejected | State::Reverted)
            });
            in_sync &= settled.await.is_ok_and(|report| report.status.in_sync());
        }
        in_sync
    }

    async fn stop_work(&mut self) {
        let idle = async {
            for reports in &mut self.reports {
                let _ = reports.wait_for(|report| report.status.state != State::Applying).await;
            }
        };
        let _ = timeout(GRACE, idle).await;
        self.working.shutdown().await;
    }

    pub async fn stop(mut self) {
        self.stop_work().await;
        self.lasting.shutdown().await;
        let client = self.link.client();
        drop(self);
        if let Some(client) = client {
            paddock_client::close(client).await;
        }
    }
}

fn describe_host(config: &Config) -> Host {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let sets = config.jobs.iter().filter_map(|job| job.set());
    Host {
        labels: config.labels.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        boot_id: boot_id.trim().to_owned(),
        mirrors: sets.map(|set| set.source().to_owned()).collect(),
    }
}

fn listen(address: &str) -> Result<tokio::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address.trim()).and_then(|listener| {
        listener.set_nonblocking(true)?;
        tokio::net::TcpListener::from_std(listener)
    });
    listener.with_context(|| format!("cannot listen on {address}; change http"))
}

async fn serve(
    listener: tokio::net::TcpListener,
    tls: Option<Credentials>,
    registry: Registry,
    link: Link,
) {
    let answer = move |request: http::Request| {
        std::future::ready(match request.uri().path() {
            "/metrics" => http::metrics(&registry),
            "/healthz" => http::text(StatusCode::OK, "ok"),
            "/readyz" if link.client().is_some() => http::text(StatusCode::OK, "ok"),
            "/readyz" => http::text(StatusCode::SERVICE_UNAVAILABLE, "no server answers"),
            _ => http::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
        })
    };
    let Some(tls) = tls else { return http::serve(listener, answer).await };
    let auth = if tls.files().ca.is_some() { ClientAuth::Need } else { ClientAuth::None };
    tokio::join!(http::serve_tls(listener, tls.server_config(auth).into(), answer), tls.follow());
}
