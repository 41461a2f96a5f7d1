//! Follows the promotion of a revision, which changes nothing on a host that already runs it.

use paddock_client::fleet::{Head, Phase, Set, View, from_json};
use paddock_client::{AtPath, Client, Error, Watches};
use serde::Deserialize;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A promotion whose cursor stands still for this long may have lost its controller.
const STALL: Duration = Duration::from_secs(2);
/// The longest that a hand edit or a pin made during a promotion is kept waiting.
const MAX_WAIT: Duration = Duration::from_secs(15);

/// Whether the trial of `revision` had passed when `view` was read. If its outcome has been deleted
/// or cannot be read, the answer is no, so that what the trial displaced is not lost.
pub async fn has_passed(client: &Client, view: &View, revision: u64) -> Result<bool, Error> {
    #[derive(Deserialize)]
    struct Outcome {
        result: String,
    }

    let Head { phase, baseline, .. } = &view.head;
    if phase.rollout().is_some_and(|rollout| rollout.revision == revision) {
        return Ok(matches!(phase, Phase::Promoting(_)));
    }
    if *baseline <= Some(revision) {
        return Ok(*baseline == Some(revision));
    }
    let node = view.set.outcome(revision);
    match client.get_data(&node).await.at(&node) {
        Ok((data, _)) => Ok(from_json(&node, &data).is_ok_and(|o: Outcome| o.result == "done")),
        Err(error) if error.is_disconnect() => Err(error),
        Err(_) => Ok(false),
    }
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
    let node = set.head();
    let (data, _) = client.get_data(&node).await.ok()?;
    match from_json::<Head>(&node, &data).ok()?.phase {
        Phase::Promoting(rollout) if rollout.revision == revision => Some(rollout.cursor),
        _ => None,
    }
}
