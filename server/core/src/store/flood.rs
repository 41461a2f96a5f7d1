//! Recognises small sets that repeat so fast that the history would not keep them, before apply
//! spends time on copying their nodes.

use super::node::{Metadata, NodeId};
use crate::ids::{MILLISECOND_US, SessionId};
use foldhash::HashSet;

/// After this long, the sets of a `Flood` are judged again.
const FLOOD_PERIOD_US: u64 = 50 * MILLISECOND_US;
const MAX_FLOOD_ITEMS: usize = 1024;
const MINUTE_MS: i64 = 60_000;
/// A node is set repeatedly if it has this many `excess_sets`.
pub(crate) const REPEATED_SETS: i64 = 8;
/// Among siblings that are flooded with sets, this many are enough.
pub(crate) const EARLY_REPEAT_SETS: i64 = 2;
/// A set whose old and new data are this large together is never skipped without a count.
pub(crate) const WORTH_COUNTING_BYTES: usize = 4 << 10;

/// If a node was written within the last minute: by how much its version exceeds its age in minutes.
pub(crate) fn excess_sets(version: i32, ctime_ms: i64, mtime_ms: i64, now_ms: i64) -> Option<i64> {
    let age_minutes = now_ms.saturating_sub(ctime_ms) / MINUTE_MS;
    let is_recent = now_ms.saturating_sub(mtime_ms) < MINUTE_MS;
    is_recent.then_some(i64::from(version as u32) - age_minutes)
}

/// Whose small repeated sets the history has lately had no room for. More of those need no image.
/// The history's allowance builds up meanwhile, so it keeps as many of them as otherwise.
#[derive(Default)]
pub(crate) struct Flood {
    sessions: HashSet<SessionId>,
    /// The parents among whose children even early repeats are skipped.
    parents: HashSet<NodeId>,
    since_us: u64,
}

impl Flood {
    pub(crate) fn add(&mut self, session: SessionId, parent: Option<NodeId>, now_us: u64) {
        if self.sessions.is_empty() {
            self.since_us = now_us;
        }
        if self.sessions.len().max(self.parents.len()) < MAX_FLOOD_ITEMS {
            self.sessions.insert(session);
            self.parents.extend(parent);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.sessions.clear();
        self.parents.clear();
    }

    pub(crate) fn expire(&mut self, now_us: u64) {
        if now_us.abs_diff(self.since_us) >= FLOOD_PERIOD_US {
            self.clear();
        }
    }

    /// Whether a set of a child of `parent` is a part of the flood. `bytes` is the size of its old
    /// and new data together.
    #[inline]
    pub(super) fn includes(
        &self,
        session: SessionId,
        parent: NodeId,
        old: &Metadata,
        bytes: usize,
        now_ms: i64,
    ) -> bool {
        bytes < WORTH_COUNTING_BYTES
            && self.sessions.contains(&session)
            && match excess_sets(old.version, old.ctime_ms, old.mtime_ms, now_ms) {
                Some(REPEATED_SETS..) => true,
                Some(EARLY_REPEAT_SETS..) => self.parents.contains(&parent),
                _ => false,
            }
    }
}
