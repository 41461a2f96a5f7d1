//! A hash index from a full path to its node.
//!
//! Paths are not stored, so a match is confirmed by following the node's parent links. A node's
//! name and its ancestors must therefore be in place when it is inserted or removed.

use super::node::{Node, NodeId, is_vacant};
use super::work;
use crate::sharded::ShardedTable;
use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;
use std::hash::{BuildHasher, Hasher};

/// The number of paths that are looked up together.
pub(super) const LOOKAHEAD_COUNT: usize = 32;

/// The node that a path probably names. It is checked before use, so a wrong one only costs time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Guess(NodeId);

impl Guess {
    #[inline]
    pub(super) fn confirm(self, nodes: &[Node], path: &[u8]) -> Option<NodeId> {
        let is_live = nodes.get(self.0.0 as usize).is_some_and(|node| !is_vacant(node));
        (is_live && has_path(nodes, self.0, path)).then_some(self.0)
    }
}

/// Holds every node except the root.
pub(crate) struct PathIndex {
    ids: ShardedTable<UnalignedId>,
    hasher: RandomState,
    /// A buffer for building paths, reused to save allocations.
    path: Vec<u8>,
}

/// Saves a byte of padding in each slot of the table.
#[derive(Clone, Copy)]
struct UnalignedId([u8; 4]);

impl UnalignedId {
    fn get(self) -> NodeId {
        NodeId(u32::from_ne_bytes(self.0))
    }
}

impl PathIndex {
    pub(crate) fn with_capacity(nodes: usize) -> Self {
        let ids = ShardedTable::with_capacity(nodes);
        Self { ids, hasher: RandomState::default(), path: Vec::new() }
    }

    pub(crate) fn find(&self, nodes: &[Node], path: &[u8]) -> Option<NodeId> {
        self.ids.find(self.hash(path), |id| has_path(nodes, id.get(), path)).map(|id| id.get())
    }

    /// Implements `Tree::guess`. Each stage is a short loop that fetches what the next one reads.
    #[inline(never)]
    pub(crate) fn guess<'a>(
        &self,
        nodes: &[Node],
        paths: impl Iterator<Item = &'a [u8]>,
        guesses: &mut [Guess; LOOKAHEAD_COUNT],
    ) -> usize {
        let mut hashes = [0; LOOKAHEAD_COUNT];
        let mut count = 0;
        for (hash, path) in hashes.iter_mut().zip(paths) {
            *hash = self.hash(path);
            count += 1;
        }
        for &hash in &hashes[..count] {
            self.ids.prefetch(hash);
        }
        for (guess, &hash) in guesses.iter_mut().zip(&hashes[..count]) {
            guess.0 = self.ids.find(hash, |_| true).map_or(NodeId::ROOT, |id| id.get());
            prefetch_index(nodes, guess.0.0 as usize);
        }
        let found = guesses[..count].iter().map(|guess| &nodes[guess.0.0 as usize]);
        std::hint::black_box(found.fold(0, |sum, node| sum ^ node.load_into_cache()));
        count
    }

    pub(crate) fn insert(&mut self, nodes: &[Node], id: NodeId) {
        build_path(nodes, id, &mut self.path);
        self.ids.insert(self.hash(&self.path), UnalignedId(id.0.to_ne_bytes()));
    }

    pub(crate) fn remove(&mut self, nodes: &[Node], id: NodeId) {
        build_path(nodes, id, &mut self.path);
        self.ids.remove(self.hash(&self.path), |other| other.get() == id);
    }

    fn hash(&self, path: &[u8]) -> u64 {
        work::count(path.len());
        let mut hasher = self.hasher.build_hasher();
        hasher.write(path);
        hasher.finish()
    }
}

/// The node's name, its parent's, and so on. The root has none.
#[inline]
fn names_upwards(nodes: &[Node], mut id: NodeId) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if id == NodeId::ROOT {
            return None;
        }
        let node = &nodes[id.0 as usize];
        work::count(1);
        id = node.parent;
        Some(node.name())
    })
}

#[inline]
fn has_path(nodes: &[Node], id: NodeId, mut path: &[u8]) -> bool {
    for name in names_upwards(nodes, id) {
        match path.split_at_checked(path.len().wrapping_sub(name.len())) {
            Some(([rest @ .., b'/'], end)) if is_same_name(end, name) => path = rest,
            _ => return false,
        }
    }
    path.is_empty()
}

/// Both have the same length. Most names are short, and a call of `memcmp` takes longer than
/// comparing their two overlapping halves.
#[inline]
fn is_same_name(a: &[u8], b: &[u8]) -> bool {
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    match a.len() {
        1 => have_same_ends::<1>(a, b),
        2..4 => have_same_ends::<2>(a, b),
        4..8 => have_same_ends::<4>(a, b),
        8..=16 => have_same_ends::<8>(a, b),
        _ => a == b,
    }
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

#[cfg(test)]
mod tests {
    use super::is_same_name;

    #[test]
    fn names_that_differ_in_any_one_byte_are_told_apart() {
        for length in 0..40 {
            let name = vec![b'a'; length];
            assert!(is_same_name(&name, &name.clone()));
            for place in 0..length {
                let mut other = name.clone();
                other[place] = b'b';
                assert!(!is_same_name(&name, &other), "byte {place} of {length}");
            }
        }
    }
}
