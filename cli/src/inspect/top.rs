use super::survey::Survey;
use super::{doctor, locks, sessions};
use crate::admin::cluster::members;
use crate::api::Api;
use crate::options::Options;
use crate::output::{self, count, seconds};
use crate::screen::Screen;
use crate::signals::Stops;
use anyhow::Result;
use paddock_core::view::{ClusterView, LockView};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

const SURVEY_LIMIT: usize = 100;
const MOST_FINDINGS: usize = 4;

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
            let survey = Survey::take(&api, SURVEY_LIMIT).await?;
            return if options.json {
                output::json(&survey)
            } else {
                output::lines(frame(&survey, None, 50))
            };
        }
        let mut stops = Stops::listen()?;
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
            match Survey::take(&api, SURVEY_LIMIT).await {
                Ok(survey) => {
                    let rate = last.map(|(at, before)| {
                        requests_since(&before, &survey.cluster) as f64 / at.elapsed().as_secs_f64()
                    });
                    screen.draw(frame(&survey, rate, screen.rows()))?;
                    last = Some((Instant::now(), survey.cluster));
                }
                Err(error) => {
                    screen.draw(vec![format!("{error:#}; trying again")])?;
                    api = Api::find(options).await.unwrap_or(api);
                }
            }
            tokio::time::sleep(self.interval.max(Duration::from_millis(100))).await;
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

fn frame(survey: &Survey, requests_per_second: Option<f64>, rows: usize) -> Vec<String> {
    let rate =
        requests_per_second.map(|rate| format!(", {rate:.0} requests/s")).unwrap_or_default();
    let watches = count(survey.watches.total, "watch");
    let mut summary =
        vec![format!("Paddock: {}, {watches}{rate}", doctor::census(&survey.cluster))];
    summary
        .extend(doctor::examine(survey).iter().take(MOST_FINDINGS).map(doctor::Finding::headline));
    let servers = members(&survey.cluster);

    // Three blank lines part the blocks, and the two tables share what is left.
    let left = rows.saturating_sub(summary.len() + servers.len() + 3);
    let header = ["LOCK", "KIND", "WAITING", "HELD FOR", "HOLDER"];
    let mut locks = output::table(header, survey.locks.iter().map(lock_row));
    let mut sessions = sessions::live(&survey.sessions);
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
            .map(|one| format!("{} {}", one.session, output::shorten(&one.identifier, 48)))
            .unwrap_or_default(),
    ]
}
