//! Keeps a link to every other member.

use super::Peers;
use super::hello::Purpose;
use crate::driver::Driver;
use anyhow::Result;
use paddock_core::ids::ServerId;
use std::collections::HashMap;
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;

const ROUND: Duration = Duration::from_millis(100);
/// The higher id dials first, so that two links are seldom made at once.
const LOWER_WAITS: Duration = Duration::from_secs(1);

struct Missing {
    since: Instant,
    attempt: Option<JoinHandle<Result<()>>>,
}

fn unlinked(driver: &mut Driver) -> Vec<ServerId> {
    let (me, linked) = (driver.replica.id(), driver.linked_peers());
    let members = driver.status().members().into_iter().map(|member| member.id);
    members.filter(|id| *id != me && !linked.contains(id)).collect()
}

impl Peers {
    pub async fn keep_links(self) -> Result<()> {
        let mut missing = HashMap::new();
        loop {
            let unlinked = self.handle.ask(unlinked).await?;
            missing.retain(|id, _| unlinked.contains(id));
            for id in unlinked {
                let Missing { since, attempt } =
                    missing.entry(id).or_insert(Missing { since: Instant::now(), attempt: None });
                let is_due = id < self.instance.id() || since.elapsed() > LOWER_WAITS;
                if is_due && attempt.as_ref().is_none_or(JoinHandle::is_finished) {
                    *attempt = Some(tokio::spawn(self.clone().dial(id)));
                }
            }
            tokio::time::sleep(ROUND).await;
        }
    }

    async fn dial(self, peer: ServerId) -> Result<()> {
        let (channel, called) = self.call(peer, Purpose::Link).await?;
        self.link(peer, &called, channel)?;
        // Until the driver has it, the next round would dial again.
        tokio::time::sleep(ROUND).await;
        Ok(())
    }
}
