//! Puts a server together and runs its threads.

use crate::config::Config;
use crate::disk::Layout;
use crate::driver::{Driver, Handle};
use crate::http::{Routes, token};
use crate::instance::Instance;
use crate::metrics::Metrics;
use crate::peers::Peers;
use crate::ports::Ports;
use crate::{bootstrap, clock, disk, export, systemd};
use anyhow::{Context, Result, anyhow, ensure};
use paddock_core::ids::SECOND_US;
use paddock_core::observe::report::address_text;
use paddock_telemetry::collector::Collector;
use prometheus::IntCounter;
use std::fs::File;
use std::sync::{Arc, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};

pub const SERVICE: &str = "paddock-server";

pub struct Server {
    remote: Remote,
    driver: JoinHandle<Result<()>>,
    /// The thread of the tasks, which ends when the sender is dropped.
    tasks: (oneshot::Sender<()>, JoinHandle<()>),
    _claim: Vec<File>,
}

/// Acts on a running server from any thread.
#[derive(Clone)]
pub struct Remote {
    pub(crate) handle: Handle,
    pub(crate) instance: Arc<Instance>,
    pub(crate) collectors: watch::Sender<Option<Arc<Collector>>>,
}

impl Remote {
    pub fn stop(&self) {
        self.handle.tell(Driver::stop);
    }
}

impl Server {
    /// Returns once it listens, which may be before it has a quorum.
    pub fn start(config: Config) -> Result<Self> {
        Self::start_counting(config, paddock_telemetry::export::dropped_counter())
    }

    /// `dropped` is shared with the process's other exporter of spans.
    pub fn start_counting(config: Config, dropped: IntCounter) -> Result<Self> {
        let layout = Layout::new(&config.data_dir, config.log_dir.as_deref());
        if !layout.exists() {
            // If a disk is not mounted, refuse before a directory is made in its place.
            disk::recover(&layout)?;
        }
        let claim = layout.claim()?;
        let mut ports = Ports::bind(&config)?;
        let collector = Collector::new(SERVICE, &config.traces)?;
        token::check(&config.token_file(), &config.data_dir)?;
        let instance = Arc::new(Instance::new(config, layout, &ports, collector.is_some())?);

        let (transfers, wanted_transfers) = tokio::sync::mpsc::unbounded_channel();
        let listeners = [ports.clients.take(), ports.clients_tls.take()];
        let mut driver =
            Driver::new(instance.clone(), listeners, Metrics::new(dropped.clone()), transfers)?;
        bootstrap::begin_alone(&mut driver)?;
        let token = token::load_or_make(&instance.config.token_file())?.into();
        announce(&instance);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = driver.handle();
        let peers = Peers::new(handle.clone(), instance.clone());
        let collectors = watch::Sender::new(collector.map(Arc::new));
        runtime.spawn(export::run(handle.clone(), collectors.subscribe(), dropped));
        if ports.peers.is_some() {
            runtime.spawn(peers.clone().send_snapshots(wanted_transfers));
        }
        let routes = Routes { handle: handle.clone(), peers, instance: instance.clone(), token };
        spawn_tasks(&runtime, ports, routes, driver.has_begun())?;

        let (running, ended) = oneshot::channel();
        let run_tasks = move || {
            let _ = runtime.block_on(ended);
            runtime.shutdown_background();
        };
        Ok(Self {
            driver: Builder::new().name("driver".into()).spawn(|| driver.run())?,
            tasks: (running, Builder::new().name("tasks".into()).spawn(run_tasks)?),
            remote: Remote { handle, instance, collectors },
            _claim: claim,
        })
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    pub fn wait_until_serving(&self, timeout: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let (answer, answered) = mpsc::channel();
            self.remote.handle.tell(move |driver| {
                let _ = answer.send(driver.replica.is_serving());
            });
            if answered.recv().context("the server has stopped")? {
                return Ok(());
            }
            ensure!(began.elapsed() < timeout, "there is no quorum");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Until it is stopped, or fails.
    pub fn wait(self) -> Result<()> {
        let ended = self.driver.join().map_err(|_| anyhow!("the server's thread panicked"));
        let (running, tasks) = self.tasks;
        drop(running);
        let _ = tasks.join();
        ended?
    }

    pub fn stop(self) {
        self.remote.stop();
        if let Err(error) = self.wait() {
            tracing::error!("{error:#}");
        }
    }
}

fn spawn_tasks(runtime: &Runtime, ports: Ports, routes: Routes, has_begun: bool) -> Result<()> {
    let _inside = runtime.enter();
    let Routes { handle, peers, instance, .. } = routes.clone();
    let adopt = |port: Option<_>| port.map(TcpListener::from_std).transpose();
    if let Some(listener) = adopt(ports.http)? {
        tokio::spawn(routes.clone().serve(listener));
    }
    if let Some(listener) = adopt(ports.metrics)? {
        tokio::spawn(routes.serve_metrics(listener));
    }
    for credentials in instance.credentials() {
        tokio::spawn(credentials.clone().follow());
    }
    tokio::spawn(systemd::report(handle.clone()));
    if let Some(listener) = adopt(ports.peers)? {
        tokio::spawn(peers.clone().serve(listener));
        tokio::spawn(async move {
            if !has_begun
                && let Err(error) = bootstrap::begin_with_peers(instance, &peers, &handle).await
            {
                handle.tell(|driver| driver.fail(error));
            }
            peers.keep_links().await
        });
    }
    Ok(())
}

fn announce(instance: &Instance) {
    let warnings = instance.warnings((clock::now().unix_us / SECOND_US) as i64);
    for warning in instance.config.notes.iter().chain(&warnings) {
        tracing::warn!("{warning}");
    }
    let clients = address_text(instance.client_address.or(instance.tls_address));
    tracing::info!(
        id = instance.id(),
        http = %address_text(instance.http_address),
        data = %instance.layout.snapshots.display(),
        "Paddock {} is listening on {clients}",
        env!("CARGO_PKG_VERSION")
    );
    // Whoever finds the server answering can then read in the log how it started.
    paddock_telemetry::logs::flush();
}
