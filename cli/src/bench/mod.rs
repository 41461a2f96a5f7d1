//! `paddock bench`: measures any server that speaks ZooKeeper's protocol.
//!
//! Invariant: each workload writes only under a znode with a random name that it creates, and that
//! znode is removed however the workload ends. If it cannot be, the error names it.

mod plan;
mod preflight;
mod progress;
mod report;

use crate::options::Options;
use crate::output;
use crate::signals::{self, StopSignals};
use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use paddock_bench::{Meter, Pool, Target, cleanup};
use paddock_client::path;
use plan::{Plan, Workload};
use progress::Progress;
use report::{Report, Row};
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use tokio::sync::oneshot;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paddock bench
  paddock bench --server zk1,zk2,zk3 --duration 30s --warm-up 20s writes locks
  paddock bench --sessions 50 --in-flight 1 reads --json")]
pub struct Args {
    /// What to measure [default: all of them]
    #[arg(value_name = "WORKLOAD", ignore_case = true, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// An existing znode, under which it creates its own
    #[arg(long, default_value = "/", value_name = "PATH", value_parser = path::parse)]
    under: String,
    #[command(flatten)]
    plan: Plan,
}

enum Outcome {
    Measured(Row),
    Stopped(Signal),
}

impl Args {
    pub async fn run(mut self, options: &Options) -> Result<ExitCode> {
        if self.workloads.is_empty() {
            self.workloads = Workload::value_variants().to_vec();
        }
        self.workloads.iter().try_for_each(|&workload| self.plan.check(workload))?;
        preflight::check_parent(&options.client()?, &self.under).await?;
        let target = Target::find(options.client()?).await?;
        preflight::check_one_cluster(&target, &self.new_root()).await?;
        allow_many_connections();

        let mut report = Report {
            servers: target.endpoints().iter().map(|found| found.address.to_string()).collect(),
            tls: target.options.tls.is_some(),
            value_bytes: self.plan.value_bytes,
            znodes: self.plan.znodes,
            warm_up_seconds: self.plan.warm_up.as_secs_f64(),
            complete: false,
            results: Vec::new(),
        };
        let ended = self.measure_all(&target, &mut report).await;
        // What was measured before a failure is still worth having, but the failure matters more.
        let printed = report.print(options.json);
        let code = ended?;
        printed.map(|()| code)
    }

    fn new_root(&self) -> String {
        path::join(&self.under, &format!("paddock-bench-{}", uuid::Uuid::new_v4().simple()))
    }

    async fn measure_all(&self, target: &Target, report: &mut Report) -> Result<ExitCode> {
        let mut signals = StopSignals::listen()?;
        for (number, &workload) in (1..).zip(&self.workloads) {
            let title = format!("[{number}/{}] {}", self.workloads.len(), workload.name());
            let root = self.new_root();
            let outcome = self.measure(workload, title.clone(), target, &root, &mut signals).await;
            let outcome = outcome
                .map_err(suggest_other_parent)
                .with_context(|| format!("{} under {}", workload.name(), self.under));
            let progress = Progress::new(title, "removing its znodes", self.plan.duration);
            let removed = remove(target, &root, progress, &mut signals).await;
            let signal = match outcome {
                Ok(Outcome::Measured(row)) => {
                    report.results.push(row);
                    None
                }
                Ok(Outcome::Stopped(signal)) => Some(signal),
                Err(error) => {
                    if let Err(left) = removed {
                        output::note!("paddock: {left:#}");
                    }
                    return Err(error);
                }
            };
            if let Some(signal) = signal.or(removed?) {
                output::note!("Stopped by {signal}, and left nothing on the servers.");
                return Ok(signals::exit_code(signal));
            }
        }
        report.complete = true;
        Ok(ExitCode::SUCCESS)
    }

    async fn measure(
        &self,
        workload: Workload,
        title: String,
        target: &Target,
        root: &str,
        signals: &mut StopSignals,
    ) -> Result<Outcome> {
        let plan = self.plan;
        let root = target.server_path(root);
        let mut pool = Pool::new(target.clone())?;
        let is_cancelled = pool.is_cancelled.clone();
        let (sender, mut ended) = oneshot::channel();
        // Not one of Tokio's blocking threads, since a program cannot exit before those end.
        std::thread::Builder::new().name("load".into()).spawn(move || {
            let row = run_workload(&plan, workload, title, &mut pool, &root);
            // The figures stand even if a session cannot be closed. It expires by itself.
            let _ = pool.close();
            let _ = sender.send(row);
        })?;
        let signal = tokio::select! {
            row = &mut ended => return Ok(Outcome::Measured(row??)),
            signal = signals.next() => signal,
        };
        is_cancelled.store(true, Ordering::Relaxed);
        // Its writes in flight must end before the removal. A second signal ends that wait.
        tokio::select! {
            _ = ended => {}
            _ = signals.next() => {}
        }
        Ok(Outcome::Stopped(signal))
    }
}

fn suggest_other_parent(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    if text.contains("permission denied") {
        anyhow!("{text}; give --under a znode in which you may create others")
    } else {
        error
    }
}

fn run_workload(
    plan: &Plan,
    workload: Workload,
    title: String,
    pool: &mut Pool,
    root: &str,
) -> Result<Row> {
    let mut meter = Meter::new(plan.timing(), Progress::new(title, "preparing", plan.duration));
    let summary = plan.run(workload, pool, &mut meter, root)?;
    Ok(Row {
        workload,
        sessions: plan.sessions(workload),
        in_flight: plan.in_flight(workload),
        per_second: summary.operations as f64 / summary.seconds,
        client_cpu_percent: 100.0 * summary.generator_cpu_seconds / summary.seconds,
        summary,
    })
}

/// Returns the signal that came meanwhile, if one did. A second one gives the removal up.
async fn remove(
    target: &Target,
    root: &str,
    progress: Progress,
    signals: &mut StopSignals,
) -> Result<Option<Signal>> {
    let mut removal = std::pin::pin!(cleanup::remove(&target.options, root));
    let mut signal = None;
    let removed = loop {
        tokio::select! {
            removed = &mut removal => break removed,
            next = signals.next() => {
                if signal.replace(next).is_some() {
                    break Err(anyhow!("stopped by {next}"));
                }
                progress.erase();
                output::note!("Removing {root} first. Press Ctrl-C again to leave it.");
            }
        }
    };
    let advice = || {
        let quoted = shlex::try_quote(root).unwrap_or(root.into());
        format!("{root} may be left; remove it with `paddock rm -r {quoted}`")
    };
    removed.with_context(advice).map(|()| signal)
}

/// Each session needs a file descriptor, and the usual soft limit is 1,024.
fn allow_many_connections() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
