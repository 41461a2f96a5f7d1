//! Questions that only each server can answer for itself.
//!
//! Invariant: answering never waits for another server, so servers that ask each other at the same
//! time cannot block each other.

use super::Peers;
use super::answer::{Answer, Query};
use super::channel::{Channel, STALLED};
use super::hello::Purpose;
use crate::clock;
use crate::status::{Coalescer, offload};
use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use paddock_core::format::{self, Convert};
use paddock_core::ids::ServerId;
use paddock_core::observe::views::{Listing, SubtreeWatchScan, WatchScan, WatchedByScan, watchers};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// A question over TLS takes four round trips.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
/// A server that has taken a question gets this much longer if the answer needs a scan.
const SCAN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u32 = 64 << 20;
const SCANS_AT_ONCE: usize = 8;

/// Shares the answers that need a scan. Both questions and answers are in their encoded form.
#[derive(Clone)]
pub(super) struct Scans(Coalescer<Vec<u8>, Result<Arc<Vec<u8>>, String>>);

impl Default for Scans {
    fn default() -> Self {
        Self(Coalescer::new(SCANS_AT_ONCE))
    }
}

/// Whether the answer grows with the sessions, the watches or the load.
fn needs_scan(query: &Query) -> bool {
    !matches!(query, Query::BootstrapState | Query::Status)
}

fn bounded(listing: Listing) -> Listing {
    Listing { limit: listing.end().min(Listing::MAX_LIMIT), offset: 0, ..listing }
}

async fn decode(query: &Query, bytes: Arc<Vec<u8>>) -> Result<Answer> {
    if needs_scan(query) {
        return Ok(offload(move || Answer::decode(&bytes)).await??);
    }
    Ok(Answer::decode(&bytes)?)
}

impl Peers {
    /// This server's answer, and those of the linked peers that give one in time.
    pub async fn ask_all(&self, query: Query) -> Result<Vec<(ServerId, Answer)>> {
        let mut linked = self.handle.ask(|driver| driver.linked_peers()).await?;
        let outdated = self.too_old_for(&query).await?;
        linked.retain(|peer| !outdated.contains(peer));
        let (mut answers, own) = tokio::join!(self.ask(linked, &query), self.own_answer(&query));
        answers.push((self.instance.id(), decode(&query, own?).await?));
        Ok(answers)
    }

    /// The linked peers whose programs cannot read `query`. `ask_all` does not ask them.
    pub async fn too_old_for(&self, query: &Query) -> Result<Vec<ServerId>> {
        let since = query.since();
        let outdated = self.handle.ask(move |driver| {
            let links = driver.replica.links();
            links.peers().filter(|&peer| links.newest_version_of(peer) < Some(since)).collect()
        });
        outdated.await
    }

    pub async fn ask(&self, peers: Vec<ServerId>, query: &Query) -> Vec<(ServerId, Answer)> {
        let ask = async |peer| {
            let mut deadline = Instant::now() + ANSWER_TIMEOUT;
            let opening = self.open(peer, Purpose::Query(query.clone()));
            let mut channel = timeout_at(deadline, opening).await??;
            if needs_scan(query) {
                deadline += SCAN_TIMEOUT;
            }
            let bytes = timeout_at(deadline, channel.receive(MAX_ANSWER_BYTES)).await??;
            anyhow::Ok((peer, decode(query, bytes.into()).await?))
        };
        join_all(peers.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    pub(super) async fn answer_query(&self, query: Query, mut channel: Channel) -> Result<()> {
        let answer = self.own_answer(&query).await?;
        // The caller may have given up.
        let _ = timeout(STALLED, channel.send(&answer)).await;
        Ok(())
    }

    async fn own_answer(&self, query: &Query) -> Result<Arc<Vec<u8>>> {
        if !needs_scan(query) {
            return Ok(self.make_answer(query.clone()).await?.encode().into());
        }
        let question = format::encode(&query.to_format());
        let peers = self.clone();
        let query = query.clone();
        let work = move |_| {
            let peers = peers.clone();
            let query = query.clone();
            async move {
                let made = peers.handle.retry_if_replaced(|| peers.make_answer(query.clone()));
                let encoded = match made.await {
                    Ok(answer) => offload(move || Arc::new(answer.encode())).await,
                    Err(error) => Err(error),
                };
                encoded.map_err(|error| format!("{error:#}"))
            }
        };
        self.scans.0.ask(question, work).await?.map_err(|why| anyhow!(why))
    }

    async fn make_answer(&self, query: Query) -> Result<Answer> {
        let handle = &self.handle;
        match query {
            Query::BootstrapState => {
                let before_beginning = self.bootstrap_state.borrow().clone();
                let state = handle.ask(|driver| {
                    if driver.has_started_replica() {
                        driver.replica.bootstrap_state()
                    } else {
                        before_beginning
                    }
                });
                state.await.map(Answer::BootstrapState)
            }
            Query::Status => {
                let answer = handle.ask(|driver| Answer::Status {
                    role: driver.replica.role().name().into(),
                    status: driver.status().server(),
                });
                answer.await
            }
            Query::SessionFacts => {
                handle
                    .ask_in_slice(|driver| Answer::SessionFacts(driver.replica.session_facts()))
                    .await
            }
            Query::Watches(listing) => {
                let scan = handle.scan(WatchScan::new(bounded(listing))).await?;
                let view = offload(|| scan.finish()).await?;
                handle.ask(|driver| Answer::Watches(driver.metrics.watches.complete(view))).await
            }
            Query::WatchedBy(session, listing) => {
                let scan = handle.scan(WatchedByScan::new(session, bounded(listing))).await?;
                offload(|| Answer::WatchedBy(scan.finish())).await
            }
            Query::WatchedPaths { filter, part, parts } => {
                let listing = Listing { filter, ..Listing::of(Listing::MAX_LIMIT) };
                let scan = handle.scan(WatchScan::new(listing).only_part(part, parts)).await?;
                offload(|| Answer::WatchedBy(scan.finish().top_paths)).await
            }
            Query::Watchers(path) => {
                let found = handle.ask_in_slice(move |driver| {
                    watchers(driver.status().source(), driver.replica.id(), &path)
                });
                found.await.map(Answer::Watchers)
            }
            Query::Load(scope) => {
                let window = handle.ask_in_slice(move |driver| {
                    driver.replica.clients_mut().0.copy_load(scope, clock::now())
                });
                let window = window.await?;
                offload(|| Answer::Load(Box::new(window.into_report()))).await
            }
            Query::SubtreeWatches(subtrees) => {
                let scan = handle.scan(SubtreeWatchScan::new(subtrees)).await?;
                Ok(Answer::SubtreeWatches(scan.finish()))
            }
        }
    }
}
