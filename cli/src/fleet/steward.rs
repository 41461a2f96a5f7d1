//! `paddock steward`: a service that finishes rollouts whose push has died, and records hand edits.
//!
//! It takes the same lock as a push, so it never runs a rollout that a live push is running.

use super::gates::{GateFlags, Gates, Reach};
use super::runner::Runner;
use super::store::{self, SetStore, garbage, revisions};
use crate::options::Options;
use crate::output::note;
use crate::signals::StopSignals;
use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use paddock_client::fleet::{Phase, Rollout, SETS, Set, unix_ms};
use paddock_client::{AtPath, Client, optional, retry};
use paddock_fleet::head;
use sd_notify::{NotifyState, notify};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{interval, sleep, timeout};
use tracing::{Instrument, info_span};

/// How often it looks for new sets, or for a server when none answers.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// How long it waits after a change, so that edits made together become one revision.
const DEBOUNCE: Duration = Duration::from_secs(1);
/// How long it leaves a set alone after an error.
const ERROR_BACKOFF: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Steward {
    /// [default: every path that has been pushed to or is mirrored]
    #[arg(value_name = "PATH")]
    paths: Vec<Set>,
    #[command(flatten)]
    gates: GateFlags,
}

impl Steward {
    pub async fn run(self, options: &Options) -> Result<()> {
        let gates = Gates::new(&self.gates, Reach::ListedUrls)?;
        let mut stops = StopSignals::listen()?;
        let _ = notify(false, &[NotifyState::Ready]);
        loop {
            let connected = tokio::select! {
                connected = options.connect() => connected,
                _ = stops.next() => return Ok(()),
            };
            let error = match connected {
                Err(error)
                    if matches!(
                        error.downcast_ref(),
                        Some(paddock_client::Error::NoServer { .. })
                    ) =>
                {
                    error
                }
                Err(error) => return Err(error),
                Ok(client) => tokio::select! {
                    Err(error) = self.serve(&client, &gates) => error,
                    _ = stops.next() => {
                        paddock_client::close(client).await;
                        return Ok(());
                    }
                },
            };
            note!("{error:#}");
            let _ =
                notify(false, &[NotifyState::Status("No server answers"), NotifyState::Watchdog]);
            sleep(SCAN_INTERVAL).await;
        }
    }

    /// Watches every set until the session ends.
    async fn serve(&self, client: &Client, gates: &Gates) -> Result<()> {
        let mut watched = BTreeSet::new();
        let mut work = FuturesUnordered::new();
        let mut scans = interval(SCAN_INTERVAL);
        note!("The steward is at work.");
        loop {
            tokio::select! {
                Some(set) = work.next() => drop(watched.remove(&set)),
                _ = scans.tick() => {
                    let names = optional(retry(|| client.list_children(SETS)).await).at(SETS)?;
                    let found = names.iter().flatten().filter_map(|name| Set::from_name(name));
                    let sets =
                        if self.paths.is_empty() { found.collect() } else { self.paths.clone() };
                    let new = sets.into_iter().filter(|set| watched.insert(set.clone()));
                    work.extend(new.map(|set| watch_set(client, set, gates)));
                    let status = format!("Watching {} sets", watched.len());
                    let _ = notify(false, &[NotifyState::Status(&status), NotifyState::Watchdog]);
                }
            }
        }
    }
}

/// Returns only after an error. It gives the set back, so that the next scan watches it again.
async fn watch_set(client: &Client, set: Set, gates: &Gates) -> Set {
    let watch = async {
        let mut store = SetStore::open(client, set.clone()).await?;
        loop {
            let now_ms = unix_ms();
            let has_freeze_to_remove =
                store.has_expired_freeze() && store.view.tree.root_stat().is_some();
            if runnable_rollout(&store).is_some()
                || has_edits_to_record(&store)
                || has_freeze_to_remove
            {
                let done = reconcile(&mut store, gates).await;
                store.unlock().await;
                done?;
            }
            let until_ms = store.view.controls.freeze.as_ref().and_then(|one| one.note.until_ms);
            let left_ms = until_ms.and_then(|until_ms| until_ms.checked_sub(now_ms));
            let longest = left_ms.map_or(Duration::MAX, Duration::from_millis);
            let _ = timeout(longest, store.changed()).await;
            sleep(DEBOUNCE).await;
            store.read().await?;
        }
    };
    let Err::<std::convert::Infallible, anyhow::Error>(error) = watch.await;
    note!("{}: {error:#}", set.source());
    sleep(ERROR_BACKOFF).await;
    set
}

fn runnable_rollout(store: &SetStore) -> Option<Rollout> {
    head::runnable_rollout(store.head(), &store.view.tree.manifest()).cloned()
}

fn has_edits_to_record(store: &SetStore) -> bool {
    let tree = &store.view.tree;
    store.head().phase == Phase::Idle
        && tree.root_stat().is_some()
        && head::has_unrecorded_edits(store.head(), &tree.manifest())
}

/// Takes the lock, and does whatever is still needed once it is held.
async fn reconcile(store: &mut SetStore, gates: &Gates) -> Result<()> {
    let source = store.set().source().to_owned();
    store::prepare(store).await?;
    store.lock(None).await?;
    if let Some(rollout) = runnable_rollout(store) {
        note!("{source}: taking over r{}", rollout.revision);
        // A rollout that is being promoted, or that a hand edit has overtaken, needs no gates.
        let is_judged = matches!(store.head().phase, Phase::Trial(_))
            && store.view.tree.manifest().digest() == rollout.base;
        let span = info_span!("push", paddock.path = source);
        let run = async {
            let missing = gates.missing_for(&rollout).filter(|_| is_judged);
            let mut runner = Runner::new(store, rollout, gates);
            match missing {
                Some(reason) => {
                    runner.pause(&reason).await.map(|()| runner.paused_outcome(&reason))
                }
                None => runner.run(|_| Ok(())).await,
            }
        };
        let outcome = run.instrument(span).await?;
        note!("{source}: r{} {} {}", outcome.revision, outcome.result.name(), outcome.reason);
    }
    if has_edits_to_record(store) {
        revisions::record_edits(store).await?;
        garbage::collect(store).await?;
        let revision = store.head().current.map_or(0, |current| current.revision);
        note!("{source}: recorded a hand edit as r{revision}");
    }
    Ok(())
}
