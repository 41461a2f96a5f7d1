//! `paddock top`: a summary of the cluster that redraws itself on a terminal.

use super::snapshot::Snapshot;
use super::{doctor, locks, sessions};
use crate::admin::cluster::members;
use crate::api::Api;
use crate::options::Options;
use crate::output::{self, count, seconds};
use crate::screen::Screen;
use crate::signals::StopSignals;
use anyhow::Result;
use paddock_core::view::{ClusterView, LockView};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

const LISTING_LIMIT: usize = 100;
const MAX_FINDINGS: usize = 4;
/// The height of the summary when it is printed once.
const ROWS_WITHOUT_SCREEN: usize = 50;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const BLANK_LINES_BETWEEN_BLOCKS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Time between updates
    #[arg(short, long, default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Print one summary and exit, as it does when not on a terminal
    #[arg(long)]
    once: bool,
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<()> {
        let api = Api::find(options).await?;
        if self.once || options.json || !std::io::stdout().is_terminal() {
            let snapshot = Snapshot::take(&api, LISTING_LIMIT).await?;
            return if options.json {
                output::json(&snapshot)
            } else {
                output::lines(frame(&snapshot, None, ROWS_WITHOUT_SCREEN))
            };
        }
        let mut stops = StopSignals::listen()?;
        let screen = Screen::enter()?;
        tokio::select! {
            _ = stops.next() => Ok(()),
            () = screen.quit_key() => Ok(()),
            result = self.refresh(api, options, &screen) => result,
        }
    }

    async fn refresh(&self, mut api: Api, options: &Options, screen: &Screen) -> Result<()> {
        let mut last: Option<(Instant, ClusterView)> = None;
        loop {
            match Snapshot::take(&api, LISTING_LIMIT).await {
                Ok(snapshot) => {
                    let rate = last.map(|(at, before)| {
                        requests_since(&before, &snapshot.cluster) as f64
                            / at.elapsed().as_secs_f64()
                    });
                    screen.draw(frame(&snapshot, rate, screen.rows()))?;
                    last = Some((Instant::now(), snapshot.cluster));
                }
                Err(error) => {
                    screen.draw(vec![format!("{error:#}; trying again")])?;
                    api = Api::find(options).await.unwrap_or(api);
                }
            }
            tokio::time::sleep(self.interval.max(MIN_INTERVAL)).await;
        }
    }
}

fn requests_since(before: &ClusterView, now: &ClusterView) -> u64 {
    let requests = |cluster: &ClusterView, id| {
        Some(cluster.members.iter().find(|member| member.id == id)?.status.as_ref()?.requests)
    };
    let served = |id| requests(now, id)?.checked_sub(requests(before, id)?);
    now.members.iter().filter_map(|member| served(member.id)).sum()
}

fn frame(snapshot: &Snapshot, requests_per_second: Option<f64>, rows: usize) -> Vec<String> {
    let rate =
        requests_per_second.map(|rate| format!(", {rate:.0} requests/s")).unwrap_or_default();
    let watches = count(snapshot.watches.total, "watch");
    let mut summary =
        vec![format!("Paddock: {}, {watches}{rate}", doctor::totals(&snapshot.cluster))];
    summary
        .extend(doctor::examine(snapshot).iter().take(MAX_FINDINGS).map(doctor::Finding::headline));
    let servers = members(&snapshot.cluster);

    // The two tables share the rows that are left.
    let left = rows.saturating_sub(summary.len() + servers.len() + BLANK_LINES_BETWEEN_BLOCKS);
    let header = ["LOCK", "KIND", "WAITING", "HELD FOR", "HOLDER"];
    let mut locks = output::table(header, snapshot.locks.iter().map(lock_row));
    let mut sessions = sessions::live(&snapshot.sessions);
    locks.truncate(left - sessions.len().min(left / 2));
    sessions.truncate(left - locks.len());
    [summary, servers, locks, sessions].join(&String::new())
}

fn lock_row(lock: &LockView) -> [String; 5] {
    let holder = lock.holders.first();
    [
        lock.path.clone(),
        locks::kind(lock.kind).to_owned(),
        lock.waiter_count.to_string(),
        holder.map(|holder| seconds(holder.seconds)).unwrap_or_default(),
        holder
            .map(|one| format!("{} {}", one.session, locks::short_identifier(&one.identifier)))
            .unwrap_or_default(),
    ]
}
