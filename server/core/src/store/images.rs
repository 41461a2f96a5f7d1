//! What each node of a command looked like before and after its change, for the history.
//!
//! Invariants:
//! - While images are wanted, there is one for each change in `Effects`, in the same order, unless
//!   the command is a set that `is_skipped`.
//! - A multi that fails copies no old data, which may be far larger than the request.

use super::acl::{AclId, Permission};
use super::node::{Lifetime, Metadata, Node, NodeId};
use super::tree::Tree;
use crate::ids::{MILLISECOND_US, SessionId, Zxid};
use foldhash::HashSet;

/// The most data that one command copies. Beyond it, the history has a gap.
const MAX_BYTES: usize = 64 << 20;
/// The buffers shrink to these capacities between commands.
const KEPT_BYTES: usize = 256 << 10;
const KEPT_IMAGES: usize = 1024;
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

#[derive(Clone, Copy)]
pub(crate) struct Image {
    pub(crate) lifetime: Lifetime,
    pub(crate) czxid: Zxid,
    pub(crate) ctime_ms: i64,
    /// How many levels up the nearest ancestor is that not everyone may read. The parent is 1.
    pub(crate) private_ancestor: Option<u32>,
    pub(crate) before: Option<Side>,
    pub(crate) after: Option<Side>,
}

/// A node on one side of a change.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub(crate) mzxid: Zxid,
    pub(crate) mtime_ms: i64,
    pub(crate) version: i32,
    pub(crate) aversion: i32,
    pub(crate) acl: AclId,
    /// The start and end in `Images::bytes`. `None` if the data is null or was not copied.
    data: Option<(u32, u32)>,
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

    fn includes(&self, session: SessionId, node: &Node, now_ms: i64) -> bool {
        self.sessions.contains(&session)
            && match excess_sets(node.version(), node.ctime_ms(), node.mtime_ms(), now_ms) {
                Some(REPEATED_SETS..) => true,
                Some(EARLY_REPEAT_SETS..) => self.parents.contains(&node.parent),
                _ => false,
            }
    }
}

#[derive(Default)]
pub(crate) struct Images {
    pub(crate) are_wanted: bool,
    pub(crate) flood: Flood,
    /// The command is a small repeated set in that flood.
    pub(crate) is_skipped: bool,
    /// Some data was not copied, because there was too much.
    pub(crate) has_overflowed: bool,
    pub(crate) list: Vec<Image>,
    /// The old side of the change that is being made.
    before: Option<Side>,
    bytes: Vec<u8>,
}

impl Images {
    pub(super) fn clear(&mut self) {
        self.is_skipped = false;
        self.has_overflowed = false;
        self.list.clear();
        self.list.shrink_to(KEPT_IMAGES);
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
    }

    /// Call it before a set that is not in a multi.
    pub(super) fn skip_if_repeated(
        &mut self,
        session: SessionId,
        node: &Node,
        new_bytes: usize,
        now_ms: i64,
    ) {
        self.is_skipped = self.flood.includes(session, node, now_ms)
            && node.data_length() + new_bytes < WORTH_COUNTING_BYTES;
    }

    /// Call it just before the node changes, and `push` afterwards.
    pub(super) fn note_before(&mut self, node: &Node, with_data: bool) {
        if self.are_wanted && !self.is_skipped {
            self.before = Some(self.side(node, with_data));
        }
    }

    /// Adds the image of a change. A node that `is_leaving` must still be in the tree.
    pub(super) fn push(&mut self, tree: &Tree, id: NodeId, is_leaving: bool, with_data: bool) {
        if !self.are_wanted || self.is_skipped {
            return;
        }
        let node = &tree[id];
        let image = Image {
            lifetime: node.details().lifetime,
            czxid: node.czxid(),
            ctime_ms: node.ctime_ms(),
            private_ancestor: private_ancestor(tree, id),
            before: self.before.take(),
            after: if is_leaving { None } else { Some(self.side(node, with_data)) },
        };
        self.list.push(image);
    }

    /// Completes a multi that has succeeded. `replaced` is the old data of its sets and deletes.
    pub(super) fn add_old_data<'a>(&mut self, replaced: impl Iterator<Item = Option<&'a [u8]>>) {
        let mut list = std::mem::take(&mut self.list);
        for (side, data) in list.iter_mut().filter_map(|image| image.before.as_mut()).zip(replaced)
        {
            side.data = self.copy(data);
        }
        self.list = list;
    }

    pub(crate) fn data(&self, side: &Side) -> Option<&[u8]> {
        side.data.map(|(start, end)| &self.bytes[start as usize..end as usize])
    }

    fn side(&mut self, node: &Node, with_data: bool) -> Side {
        let Metadata { mzxid, mtime_ms, version, acl, details, .. } = node.metadata();
        let data = self.copy(node.data().filter(|_| with_data));
        Side { mzxid, mtime_ms, version, aversion: details.aversion, acl, data }
    }

    fn copy(&mut self, data: Option<&[u8]>) -> Option<(u32, u32)> {
        let data = data?;
        let start = self.bytes.len();
        if start + data.len() > MAX_BYTES {
            self.has_overflowed = true;
            return None;
        }
        self.bytes.extend_from_slice(data);
        Some((start as u32, self.bytes.len() as u32))
    }
}

fn private_ancestor(tree: &Tree, mut id: NodeId) -> Option<u32> {
    let mut levels = 0;
    while id != NodeId::ROOT {
        id = tree[id].parent;
        levels += 1;
        let acl = tree[id].acl();
        if acl != AclId::OPEN && !tree.acls[acl].permits(Permission::Read, &[]) {
            return Some(levels);
        }
    }
    None
}
