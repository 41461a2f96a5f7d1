//! `paddock steward`: a driver that is always there.

use super::desk::Desk;
use super::rollout::Driver;
use crate::options::Options;
use crate::output::note;
use crate::signals::Stops;
use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use paddock_client::fleet::{Phase, SETS, Set};
use paddock_client::{AtPath, Client, optional, retry};
use sd_notify::{NotifyState, notify};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{interval, sleep};
use tracing::{Instrument, info_span};

const ROUND: Duration = Duration::from_secs(2);
/// Edits that come together make one revision.
const SETTLE: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Steward {
    /// [default: every path that has been pushed to or is mirrored]
    #[arg(value_name = "PATH")]
    paths: Vec<Set>,
}

impl Steward {
    pub async fn run(self, options: &Options) -> Result<()> {
        let mut stops = Stops::listen()?;
        let _ = notify(false, &[NotifyState::Ready]);
        loop {
            let connected = tokio::select! {
                connected = options.connect() => connected,
                _ = stops.next() => return Ok(()),
            };
            let error = match connected {
                Err(error)
                    if matches!(error.downcast_ref(), Some(paddock_client::Error::NoServer(_))) =>
                {
                    error
                }
                Err(error) => return Err(error),
                Ok(client) => tokio::select! {
                    Err(error) = self.serve(&client) => error,
                    _ = stops.next() => {
                        paddock_client::close(client).await;
                        return Ok(());
                    }
                },
            };
            note!("{error:#}");
            let _ =
                notify(false, &[NotifyState::Status("No server answers"), NotifyState::Watchdog]);
            sleep(ROUND).await;
        }
    }

    /// Until the session ends.
    async fn serve(&self, client: &Client) -> Result<()> {
        let (mut tended, mut work, mut rounds) =
            (BTreeSet::new(), FuturesUnordered::new(), interval(ROUND));
        note!("The steward is at work.");
        loop {
            tokio::select! {
                Some(set) = work.next() => drop(tended.remove(&set)),
                _ = rounds.tick() => {
                    let names = optional(retry(|| client.list_children(SETS)).await).at(SETS)?;
                    let found = names.iter().flatten().filter_map(|name| Set::from_name(name));
                    let sets = if self.paths.is_empty() { found.collect() } else { self.paths.clone() };
                    let new = sets.into_iter().filter(|set| tended.insert(set.clone()));
                    work.extend(new.map(|set| tend(client, set)));
                    let status = format!("Tending {} sets", tended.len());
                    let _ = notify(false, &[NotifyState::Status(&status), NotifyState::Watchdog]);
                }
            }
        }
    }
}

/// Returns the set after a failure, to be taken up again.
async fn tend(client: &Client, set: Set) -> Set {
    let watch = async {
        let mut desk = Desk::open(client, set.clone()).await?;
        loop {
            if needs_driver(&desk) {
                let done = work_on(&mut desk).await;
                desk.unlock().await;
                done?;
            }
            desk.changed().await;
            sleep(SETTLE).await;
            desk.read().await?;
        }
    };
    let Err::<std::convert::Infallible, anyhow::Error>(error) = watch.await;
    note!("{}: {error:#}", set.source());
    sleep(AFTER_FAILURE).await;
    set
}

fn needs_driver(desk: &Desk) -> bool {
    match &desk.head().phase {
        Phase::Idle => desk.view.tree.root_stat().is_some() && desk.has_unrecorded_edits(),
        Phase::Trial(trial) => !trial.paused || desk.view.tree.manifest().digest() != trial.base,
        Phase::Promoting(_) => true,
    }
}

async fn work_on(desk: &mut Desk) -> Result<()> {
    let source = desk.set().source().to_owned();
    desk.prepare().await?;
    desk.lock(None).await?;
    if let Some(rollout) = desk.head().phase.rollout().cloned().filter(|_| needs_driver(desk)) {
        note!("{source}: taking over r{}", rollout.revision);
        let span = info_span!("push", paddock.path = source);
        let outcome =
            async { Driver::new(desk, rollout, false).drive().await }.instrument(span).await?;
        note!("{source}: r{} {} {}", outcome.revision, outcome.result.name(), outcome.reason);
    }
    if desk.head().phase == Phase::Idle && needs_driver(desk) {
        desk.record_edits().await?;
        desk.collect_garbage().await?;
        let revision = desk.head().current.map_or(0, |current| current.revision);
        note!("{source}: recorded a hand edit as r{revision}");
    }
    Ok(())
}
