//! Questions that only each server can answer for itself.

use super::Peers;
use super::answer::{Answer, Query};
use super::channel::{Channel, STALLED};
use super::hello::Purpose;
use crate::driver::Driver;
use anyhow::Result;
use futures_util::future::join_all;
use paddock_core::bootstrap::BootstrapState;
use paddock_core::ids::ServerId;
use paddock_core::observe::report;
use std::time::Duration;
use tokio::time::timeout;

/// A question over TLS takes four round trips.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_ANSWER_BYTES: u32 = 64 << 20;

fn report(driver: &Driver, query: Query, before_beginning: BootstrapState) -> Answer {
    let (replica, clients) = (&driver.replica, driver.replica.clients());
    match query {
        Query::BootstrapState if !driver.has_begun() => Answer::BootstrapState(before_beginning),
        Query::BootstrapState => Answer::BootstrapState(replica.bootstrap_state()),
        Query::Status => {
            Answer::Status { role: replica.role().name().into(), status: driver.status().server() }
        }
        Query::SessionFacts => Answer::SessionFacts(replica.session_facts()),
        Query::Watches(listing) => Answer::Watches(
            driver.metrics.watches.complete(report::local_watches(clients, &listing)),
        ),
        Query::WatchedBy(session, listing) => {
            Answer::WatchedBy(report::watched_by(clients, session, &listing))
        }
    }
}

impl Peers {
    /// This server's answer, and those of the linked peers that give one in time.
    pub async fn ask_all(&self, query: Query) -> Result<Vec<(ServerId, Answer)>> {
        let linked = self.handle.ask(|driver| driver.linked_peers()).await?;
        let mut reports = self.ask(linked, &query).await;
        reports.push((self.instance.id(), self.own_report(query).await?));
        Ok(reports)
    }

    pub async fn ask(&self, peers: Vec<ServerId>, query: &Query) -> Vec<(ServerId, Answer)> {
        let ask = async |peer| {
            let mut channel = self.open(peer, Purpose::Query(query.clone())).await?;
            anyhow::Ok((peer, Answer::decode(&channel.receive(MAX_ANSWER_BYTES).await?)?))
        };
        let answers = join_all(peers.into_iter().map(|peer| timeout(ANSWER_TIMEOUT, ask(peer))));
        answers.await.into_iter().flatten().flatten().collect()
    }

    pub(super) async fn answer_query(&self, query: Query, mut channel: Channel) -> Result<()> {
        let report = self.own_report(query).await?;
        // The caller may have given up.
        let _ = timeout(STALLED, channel.send(&report.encode())).await;
        Ok(())
    }

    async fn own_report(&self, query: Query) -> Result<Answer> {
        let bootstrap_state = self.bootstrap_state.borrow().clone();
        self.handle.ask(|driver| report(driver, query, bootstrap_state)).await
    }
}
