//! Finds a child by its parent and name. Sharded, so that growing never stalls for long.

use super::node::{Node, NodeId};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::BuildHasher;
use std::hint::black_box;

const SHARDS: usize = 256;
/// How many lookups are warmed together.
pub const WARMED: usize = 32;

pub struct ChildIndex {
    shards: Vec<HashTable<Slot>>,
    hasher: RandomState,
}

/// With the hash beside the id, growing a shard touches no node.
struct Slot {
    id: NodeId,
    hash: u32,
}

impl Default for ChildIndex {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl ChildIndex {
    pub fn with_capacity(nodes: usize) -> Self {
        let shards = (0..SHARDS).map(|_| HashTable::with_capacity(nodes / SHARDS)).collect();
        Self { shards, hasher: RandomState::default() }
    }

    pub fn find(&self, nodes: &[Node], parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let (shard, hash) = self.locate(parent, name);
        let is_it = |slot: &Slot| {
            let node = &nodes[slot.id.0 as usize];
            slot.hash == hash && node.parent == parent && node.content.name() == name
        };
        self.shards[shard].find(widen(hash), is_it).map(|slot| slot.id)
    }

    /// See `Tree::warm`. Each step is a short loop, so that its misses overlap.
    pub fn warm<'a>(&self, nodes: &[Node], children: impl Iterator<Item = (NodeId, &'a [u8])>) {
        let (mut places, mut found, mut count) = ([(0, 0); WARMED], [NodeId::ROOT; WARMED], 0);
        for (place, (parent, name)) in places.iter_mut().zip(children) {
            (*place, count) = (self.locate(parent, name), count + 1);
        }
        for (id, &(shard, hash)) in found.iter_mut().zip(&places[..count]) {
            let slot = self.shards[shard].find(widen(hash), |slot| slot.hash == hash);
            *id = slot.map_or(NodeId::ROOT, |slot| slot.id);
        }
        let found = found[..count].iter().map(|id| &nodes[id.0 as usize]);
        black_box(found.clone().fold(0, |sum, node| sum ^ node.czxid.0 ^ i64::from(node.position)));
        black_box(found.fold(0, |sum, node| sum ^ node.content.sample()));
    }

    pub fn insert(&mut self, id: NodeId, node: &Node) {
        let (shard, hash) = self.locate(node.parent, node.content.name());
        self.shards[shard].insert_unique(widen(hash), Slot { id, hash }, |slot| widen(slot.hash));
    }

    pub fn remove(&mut self, id: NodeId, node: &Node) {
        let (shard, hash) = self.locate(node.parent, node.content.name());
        if let Ok(entry) = self.shards[shard].find_entry(widen(hash), |slot| slot.id == id) {
            entry.remove();
        }
    }

    fn locate(&self, parent: NodeId, name: &[u8]) -> (usize, u32) {
        let hash = self.hasher.hash_one((parent, name));
        ((hash >> 32) as usize % SHARDS, hash as u32)
    }
}

/// The table takes its bucket from the low bits and its tag from the high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
