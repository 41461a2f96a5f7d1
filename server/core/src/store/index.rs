//! A hash index from a full path to its node.
//!
//! Paths are not stored, so a match is confirmed by following the node's parent links. A node's
//! name and its ancestors must therefore be in place when it is inserted or removed. The index is
//! sharded, so that growing one table never stalls the server for long.

use super::node::{Node, NodeId};
use super::work;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;

const SHARDS: usize = 256;
/// The number of lookups that are prefetched together.
pub(crate) const PREFETCH_COUNT: usize = 32;

/// Holds every node except the root.
pub(crate) struct PathIndex {
    shards: Vec<HashTable<Slot>>,
    hasher: RandomState,
    /// A buffer for building paths, reused to save allocations.
    path: Vec<u8>,
}

/// The hash is stored beside the id, so that growing a shard need not read any node.
struct Slot {
    id: NodeId,
    hash: u32,
}

impl PathIndex {
    pub(crate) fn with_capacity(nodes: usize) -> Self {
        let shards = (0..SHARDS).map(|_| HashTable::with_capacity(nodes / SHARDS)).collect();
        Self { shards, hasher: RandomState::default(), path: Vec::new() }
    }

    pub(crate) fn find(&self, nodes: &[Node], path: &[u8]) -> Option<NodeId> {
        let (shard, hash) = self.locate(path);
        let is_match = |slot: &Slot| slot.hash == hash && has_path(nodes, slot.id, path);
        self.shards[shard].find(widen(hash), is_match).map(|slot| slot.id)
    }

    /// Implements `Tree::prefetch`. Each stage is a short loop of its own, so that the CPU can overlap
    /// the cache misses within it.
    pub(crate) fn prefetch<'a>(&self, nodes: &[Node], paths: impl Iterator<Item = &'a [u8]>) {
        let mut places = [(0, 0); PREFETCH_COUNT];
        let mut found = [NodeId::ROOT; PREFETCH_COUNT];
        let mut count = 0;
        for (place, path) in places.iter_mut().zip(paths) {
            *place = self.locate(path);
            count += 1;
        }
        for (id, &(shard, hash)) in found.iter_mut().zip(&places[..count]) {
            let slot = self.shards[shard].find(widen(hash), |slot| slot.hash == hash);
            *id = slot.map_or(NodeId::ROOT, |slot| slot.id);
        }
        let found = found[..count].iter().map(|id| &nodes[id.0 as usize]);
        black_box(found.clone().fold(0, |sum, node| sum ^ node.czxid.0 ^ i64::from(node.position)));
        black_box(found.fold(0, |sum, node| sum ^ node.content.sample()));
    }

    pub(crate) fn insert(&mut self, nodes: &[Node], id: NodeId) {
        build_path(nodes, id, &mut self.path);
        let (shard, hash) = self.locate(&self.path);
        self.shards[shard].insert_unique(widen(hash), Slot { id, hash }, |slot| widen(slot.hash));
    }

    pub(crate) fn remove(&mut self, nodes: &[Node], id: NodeId) {
        build_path(nodes, id, &mut self.path);
        let (shard, hash) = self.locate(&self.path);
        if let Ok(entry) = self.shards[shard].find_entry(widen(hash), |slot| slot.id == id) {
            entry.remove();
        }
    }

    /// Returns the path's shard, and its hash within that shard.
    fn locate(&self, path: &[u8]) -> (usize, u32) {
        work::count(path.len());
        let mut hasher = self.hasher.build_hasher();
        hasher.write(path);
        let hash = hasher.finish();
        ((hash >> 32) as usize % SHARDS, hash as u32)
    }
}

/// Repeats a 32-bit hash in both halves of a `u64`, because hashbrown takes the bucket from the low
/// bits and the tag from the high ones.
pub(crate) fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// The node's name, its parent's, and so on. The root has none.
fn names_upwards(nodes: &[Node], mut id: NodeId) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if id == NodeId::ROOT {
            return None;
        }
        let node = &nodes[id.0 as usize];
        work::count(1);
        id = node.parent;
        Some(node.content.name())
    })
}

fn has_path(nodes: &[Node], id: NodeId, path: &[u8]) -> bool {
    names_upwards(nodes, id)
        .try_fold(path, |path, name| path.strip_suffix(name)?.strip_suffix(b"/"))
        .is_some_and(<[u8]>::is_empty)
}

/// The length of the path that `build_path` writes.
pub(crate) fn path_length(nodes: &[Node], id: NodeId) -> usize {
    names_upwards(nodes, id).map(|name| 1 + name.len()).sum()
}

/// Overwrites `path` with the node's full path. The root's path is empty here.
pub(crate) fn build_path(nodes: &[Node], id: NodeId, path: &mut Vec<u8>) {
    let mut end = path_length(nodes, id);
    path.clear();
    path.resize(end, b'/');
    for name in names_upwards(nodes, id) {
        path[end - name.len()..end].copy_from_slice(name);
        end -= 1 + name.len();
    }
}
