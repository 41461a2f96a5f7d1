//! What each node of a command looked like before and after its change, for the history.
//!
//! Invariants:
//! - While images are wanted, there is one for each change in `Effects`, in the same order, unless
//!   the command is a set that `is_skipped`.
//! - A multi that fails copies no old data, which may be far larger than the request.

use super::acl::{AclId, Permission};
use super::flood::Flood;
use super::node::{Lifetime, Metadata, Node, NodeId};
use super::tree::Tree;
use crate::ids::Zxid;

/// The most data that one command copies. Beyond it, the history has a gap.
const MAX_BYTES: usize = 64 << 20;
/// The buffers shrink to these capacities between commands.
const KEPT_BYTES: usize = 256 << 10;
const KEPT_IMAGES: usize = 1024;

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

    /// Call it just before the node changes, and `push` afterwards.
    pub(super) fn note_before(&mut self, node: &Node, with_data: bool) {
        if self.are_wanted && !self.is_skipped {
            self.before = Some(self.side(node, with_data));
        }
    }

    /// Adds the image of a change. A node that `is_leaving` must still be in the tree.
    #[inline(always)]
    pub(super) fn push(&mut self, tree: &Tree, id: NodeId, is_leaving: bool, with_data: bool) {
        if self.are_wanted && !self.is_skipped {
            self.push_wanted(tree, id, is_leaving, with_data);
        }
    }

    fn push_wanted(&mut self, tree: &Tree, id: NodeId, is_leaving: bool, with_data: bool) {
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
