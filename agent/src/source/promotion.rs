//! Follows the promotion of a revision, which changes nothing on a host that already runs it.

use paddock_client::fleet::{Hash, Head, Phase, Set, View, from_json};
use paddock_client::{AtPath, Client, Error, Watches};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A promotion whose cursor stands still for this long may have lost its controller.
const STALL: Duration = Duration::from_secs(2);
/// The longest that a hand edit or a pin made during a promotion is kept waiting.
const MAX_WAIT: Duration = Duration::from_secs(15);

/// The part of the znode `revs/N` that an agent needs.
#[derive(Deserialize)]
struct Revision {
    digest: Hash,
}

/// The same for `log/N`.
#[derive(Deserialize)]
struct Outcome {
    result: String,
}

/// Whether the trial of `revision` had passed when `view` was read. It must still have `digest`,
/// because a restore of the servers lets another push take its number.
pub async fn has_passed(
    client: &Client,
    view: &View,
    revision: u64,
    digest: Hash,
) -> Result<bool, Error> {
    match &view.head.phase {
        Phase::Promoting(rollout) if rollout.revision == revision => {
            return Ok(rollout.digest == digest);
        }
        // The usual rollback needs no further read.
        _ if view.head.baseline < Some(revision) => return Ok(false),
        _ => {}
    }
    let recorded = async {
        let pushed: Revision = read_json(client, &view.set.revision(revision)).await?;
        let outcome: Outcome = read_json(client, &view.set.outcome(revision)).await?;
        Ok(pushed.digest == digest && outcome.result == "done")
    };
    recorded.await.or_else(|error: Error| {
        if error.is_disconnect() {
            return Err(error);
        }
        // That loses nothing: what the trial displaced is put back.
        tracing::warn!("taking r{revision} as rolled back: cannot read {error}");
        Ok(false)
    })
}

async fn read_json<T: DeserializeOwned>(client: &Client, node: &str) -> Result<T, Error> {
    from_json(node, &client.get_data(node).await.at(node)?.0)
}

/// Returns at once unless `revision` is being promoted. That writes the tree in batches, and each
/// read takes time in proportion to the whole tree, so a read after each batch would be quadratic.
pub async fn wait_out(watches: &mut Watches, set: &Set, revision: u64) {
    let client = watches.client().clone();
    let until_still = async {
        let mut last_cursor = None;
        let mut moved_at = Instant::now();
        while let Some(cursor) = read_cursor(&client, set, revision).await {
            if last_cursor.replace(cursor) != Some(cursor) {
                moved_at = Instant::now();
            } else if moved_at.elapsed() > STALL {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        () = until_still => {}
        () = sleep(MAX_WAIT) => {}
        never = watches.drain_events() => match never {},
    }
}

/// Head is not verified, since it can only cause a wait. The read that follows reports any error.
async fn read_cursor(client: &Client, set: &Set, revision: u64) -> Option<usize> {
    match read_json::<Head>(client, &set.head()).await.ok()?.phase {
        Phase::Promoting(rollout) if rollout.revision == revision => Some(rollout.cursor),
        _ => None,
    }
}
