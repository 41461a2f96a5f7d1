//! How long a holder can be sure that it holds.
//!
//! A session cannot expire sooner than its timeout after the leader last heard from it. So the
//! holder keeps sending syncs, which only a server with a leader answers, and counts from when the
//! last answered one was sent.

use anyhow::{Context, Result};
use paddock_client::{AtPath, Client, retry, zk};
use tokio::time::{Instant, sleep, timeout_at};

// These are fractions of the session timeout. The client moves to a server that answers after 0.45
// of it in silence, so the command is stopped only if there is no such server.
const SYNC_EVERY: f32 = 0.1;
const TERMINATE_AFTER: f32 = 0.6;
const KILL_AFTER: f32 = 0.75;
/// Once the node is gone someone else may hold the lock, so the command gets little time to end.
const GRACE_ONCE_GONE: f32 = 0.05;

pub struct Lease<'a> {
    client: &'a Client,
    node: String,
    confirmed: Instant,
    /// The node's czxid, which is larger for each later holder.
    pub token: i64,
}

pub struct Loss {
    pub reason: &'static str,
    pub kill_at: Instant,
}

impl<'a> Lease<'a> {
    pub async fn begin(client: &'a Client, node: String) -> Result<Self> {
        let confirmed = confirm(client).await.at(&node)?;
        let stat = retry(|| client.check_stat(&node)).await.at(&node)?;
        let token = stat.with_context(|| format!("{node} was deleted while it waited"))?.czxid;
        Ok(Self { client, node, confirmed, token })
    }

    /// Returns only when the lock is lost, or may soon be.
    pub async fn renew_until_lost(&mut self) -> Loss {
        let share = |share| self.client.session_timeout().mul_f32(share);
        let renew = async {
            while let Ok(Ok(sent)) =
                timeout_at(self.confirmed + share(TERMINATE_AFTER), confirm(self.client)).await
            {
                self.confirmed = sent;
                sleep(share(SYNC_EVERY)).await;
            }
        };
        let reason = tokio::select! {
            biased;
            reason = gone(self.client, &self.node) => reason,
            () = renew => {
                let kill_at = self.confirmed + share(KILL_AFTER);
                return Loss { reason: "no server answers, so the session may expire", kill_at };
            }
        };
        Loss { reason, kill_at: Instant::now() + share(GRACE_ONCE_GONE) }
    }
}

/// Returns a time at which the session was certainly alive.
async fn confirm(client: &Client) -> Result<Instant, zk::Error> {
    retry(|| async {
        let sent = Instant::now();
        client.sync("/").await.map(|()| sent)
    })
    .await
}

async fn gone(client: &Client, node: &str) -> &'static str {
    loop {
        match retry(|| client.check_and_watch_stat(node)).await {
            Ok((Some(_), watcher)) => drop(watcher.changed().await),
            Ok((None, _)) => return "its node was deleted",
            Err(_) => return "its session was ended",
        }
    }
}
