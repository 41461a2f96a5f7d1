//! The loop of one `[[mirror]]` or `[[template]]`: what wakes it, and what it reports.

mod attempt;
mod guard;
mod installer;
mod loader;
mod pass;
mod repair;
mod report;

pub use report::{Report, publish};

use crate::config::{Config, JobConfig};
use crate::disk::{Disk, Drift, Refusal, blocking};
use crate::metrics::JobMetrics;
use crate::service::{Activity, Service};
use crate::session::{Link, PAUSE_AFTER_LOSS};
use crate::source::Source;
use crate::{Fault, jittered, pause};
use anyhow::Context;
use installer::Installer;
use loader::Loader;
use paddock_client::fleet::{Label, State, Timings};
use paddock_client::{Client, Watches};
use paddock_telemetry::ids::Ids;
use report::Reporter;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const RESCAN_INTERVAL: Duration = Duration::from_secs(600);
/// Between looks at a service that is stopped or on trial.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const FAILED_PROBES_ALLOWED: u32 = 2;
/// Lets a local edit end before it is undone.
const DRIFT_SETTLE: Duration = Duration::from_millis(50);

struct Job {
    config: Arc<JobConfig>,
    host: String,
    ids: Ids,
    link: Link,
    metrics: JobMetrics,
    reporter: Reporter,
    source: Source,
    /// `None` while there is no connection.
    watches: Option<Watches>,
    installer: Installer,
    drift: Drift,
    /// What was last wanted, and the trial that it belongs to.
    aim: Option<(Label, Option<u64>)>,
    warning: Option<String>,
    last_apply: (Option<String>, Timings),
    /// Content that the check refused. A rescan tries it again.
    rejection: Option<Refusal>,
    /// While a fault may pass: when to try again, and the wait that led to that.
    backoff: Option<(Instant, Duration)>,
    failed_probes: u32,
}

enum Wake {
    Connected(Client),
    Changed,
    Drifted,
    Retry,
    Rescan,
    Look,
}

/// The job's work, which never ends, and its reports.
pub fn start(
    agent: &Config,
    config: Arc<JobConfig>,
    service: Arc<Service>,
    link: Link,
    metrics: JobMetrics,
) -> (impl Future<Output = ()> + use<>, watch::Receiver<Report>) {
    let (sender, reports) = watch::channel(Report::default());
    let reporter = Reporter { name: config.name.clone(), metrics: metrics.clone(), sender };
    let (source, state_dir) = (Source::new(agent, &config), agent.state_dir.clone());
    let (host, ids) = (agent.host.clone(), Ids::new(&agent.traces.cluster_name));
    let loader = Loader { config: config.clone(), service, metrics: metrics.clone() };
    let work = async move {
        let installer = loop {
            match open(&loader, &state_dir).await {
                Ok(installer) => break installer,
                Err(fault) => reporter.update(|status| {
                    (status.state, status.error) = (State::Failed, Some(fault.reason().to_owned()));
                }),
            }
            sleep(FIRST_BACKOFF).await;
        };
        let (watches, drift, aim, warning, last_apply, rejection, backoff, failed_probes) =
            Default::default();
        let job = Job {
            config,
            host,
            ids,
            link,
            metrics,
            reporter,
            source,
            watches,
            installer,
            drift,
            aim,
            warning,
            last_apply,
            rejection,
            backoff,
            failed_probes,
        };
        job.run().await
    };
    (work, reports)
}

/// No job that shares the service may reload it until what a crash left is whole.
async fn open(loader: &Loader, state_dir: &Path) -> Result<Installer, Fault> {
    let _between_reloads = loader.service.between_reloads().await;
    let (config, state_dir) = (loader.config.clone(), state_dir.to_owned());
    let (disk, memory) = blocking(move || {
        let disk =
            Disk::open(config, &state_dir)?.context("another agent has this mirror; stop one")?;
        disk.journal.load().map(|memory| (disk, memory))
    })
    .await?;
    let installer = Installer::new(loader.config.clone(), disk, memory, loader.clone());
    // If this fails, so does the first pass, which reports it.
    let _ = installer.mend().await;
    Ok(installer)
}

impl Job {
    async fn run(mut self) {
        let mut rescan_at = Instant::now() + jittered(RESCAN_INTERVAL);
        let mut wake = Wake::Retry;
        loop {
            if matches!(wake, Wake::Rescan) {
                rescan_at = Instant::now() + jittered(RESCAN_INTERVAL);
            }
            let due = Instant::now() + self.config.longest_pass();
            self.reporter.sender.send_if_modified(|report| report.due.replace(due).is_some());
            self.handle(wake).await;
            self.watch_dest().await;
            self.reporter.sender.send_if_modified(|report| report.due.take().is_none());
            wake = self.sleep(rescan_at).await;
        }
    }

    async fn sleep(&mut self, rescan_at: Instant) -> Wake {
        let looks = self.reporter.state() == State::Stopped || self.is_on_trial();
        let can_repair = self.installer.memory.next.is_none();
        let (watches, link, retry_at) =
            (&mut self.watches, &mut self.link, self.backoff.map(|(at, _)| at));
        let remote = async {
            match watches {
                Some(watches) => watches.changed().await,
                None => return Wake::Connected(link.connected().await),
            }
            Wake::Changed
        };
        let drifted = async {
            self.drift.changed().await;
            sleep(DRIFT_SETTLE).await;
        };
        tokio::select! {
            wake = remote => wake,
            () = drifted, if can_repair => Wake::Drifted,
            () = sleep_until(retry_at.unwrap_or(rescan_at)), if retry_at.is_some() => Wake::Retry,
            () = sleep_until(rescan_at) => Wake::Rescan,
            () = sleep(LOOK_INTERVAL), if looks => Wake::Look,
        }
    }

    async fn handle(&mut self, wake: Wake) {
        let service = self.installer.loader.service.clone();
        let result = match wake {
            Wake::Connected(client) => {
                let (heard, preparing) = (self.aim.map(|_| SystemTime::now()), service.prepare());
                match self.source.watch(client).await {
                    Ok(watches) => {
                        self.watches = Some(watches);
                        self.pass(heard, Some(preparing)).await
                    }
                    Err(fault) => Err(fault),
                }
            }
            Wake::Changed => {
                let (heard, preparing) = (SystemTime::now(), service.prepare());
                pause(self.config.settle.max(service.rest(self.config.min_interval()).await)).await;
                self.pass(Some(heard), Some(preparing)).await
            }
            Wake::Retry | Wake::Rescan => {
                if matches!(wake, Wake::Rescan) {
                    self.rejection = None;
                }
                self.watches.iter_mut().for_each(Watches::doubt_everything);
                self.installer.moved = true;
                self.pass(None, None).await
            }
            Wake::Drifted => match self.repair().await {
                Ok(()) => return,
                Err(fault) => {
                    Err(Fault::Passing(format!("undoing a local edit: {}", fault.reason())))
                }
            },
            Wake::Look => return self.look().await,
        };
        self.conclude(result).await;
        self.tidy().await;
    }

    async fn conclude(&mut self, result: Result<(), Fault>) {
        let activity = match result {
            Ok(()) => self.installer.loader.service.activity().await,
            Err(fault) => Err(fault),
        };
        let retries = activity.as_ref().is_err_and(Fault::is_worth_retrying)
            || self.installer.memory.next.is_some();
        let wait = self.backoff.map_or(FIRST_BACKOFF, |(_, wait)| LONGEST_BACKOFF.min(2 * wait));
        self.backoff = retries.then(|| (Instant::now() + jittered(wait), wait));
        match activity.as_ref().map_err(Fault::state) {
            Ok(_) if self.reporter.state() == State::Unhealthy && self.is_on_trial() => {}
            Ok(Activity::Running) => self.show(State::Ok, None),
            Ok(_) => self.show(State::Stopped, None),
            Err(Some((state, reason))) => self.show(state, Some(reason)),
            Err(None) if self.aim.is_none() || self.reporter.state() == State::Applying => {
                self.show(State::Waiting, None)
            }
            Err(None) => {}
        }
        if activity == Err(Fault::Offline) || self.watches.as_mut().is_none_or(Watches::is_lost) {
            self.watches = None;
            sleep(PAUSE_AFTER_LOSS).await;
        }
    }

    /// Whether the service has loaded a revision that may yet be rolled back.
    fn is_on_trial(&self) -> bool {
        let good = self.installer.memory.good.as_ref();
        let loaded =
            good.is_some_and(|good| good.generation.trial.is_some() && good.undo.was_running);
        loaded
            && self.config.health.is_some()
            && matches!(self.reporter.state(), State::Ok | State::Unhealthy)
    }

    /// A stopped unit may have been started, and one on trial may fail while the wave bakes.
    async fn look(&mut self) {
        let service = &self.installer.loader.service;
        let Some(health) = self.config.health.as_ref().filter(|_| self.is_on_trial()) else {
            if service.activity().await == Ok(Activity::Running) {
                self.show(State::Ok, None);
            }
            return;
        };
        match service.look(health).await {
            Ok(Ok(())) => {
                self.failed_probes = 0;
                self.show(State::Ok, None);
            }
            Ok(Err(_)) if self.failed_probes < FAILED_PROBES_ALLOWED => self.failed_probes += 1,
            Ok(Err(reason)) | Err(Fault::Broken(reason)) => {
                self.show(State::Unhealthy, Some(&reason))
            }
            Err(_) => {}
        }
    }

    fn show(&self, state: State, error: Option<&str>) {
        let memory = &self.installer.memory;
        let good = memory.good.as_ref().map(|good| good.generation.label);
        self.reporter.update(|status| {
            (status.state, status.error) = (state, error.map(str::to_owned));
            status.wanted = self.aim.map(|(label, _)| label);
            status.trial = self.aim.and_then(|(_, trial)| trial);
            status.on_disk = memory.next.as_ref().map(|next| next.generation.label).or(good);
            status.running = good.filter(|_| state != State::Stopped);
            status.warning = self.warning.clone();
            (status.trace, status.timings_us) = self.last_apply.clone();
        });
    }
}
