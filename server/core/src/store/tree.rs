//! The tree of znodes. Nodes are kept in a slab and store only their own name, not their path.
//!
//! Every change must go through `insert`, `remove`, `modify` or `apply_set`. Those keep the indexes,
//! the subtree totals and the digest up to date, and copy a node for a running snapshot before it
//! changes.

use super::acl::{AclEntry, AclId, AclTable, Permission};
use super::capture::Capture;
use super::deleted::DeletedProtected;
use super::index::{self, Guess, LOOKAHEAD_COUNT, PathIndex};
use super::node::{Lifetime, Metadata, Node, NodeId, Set, vacant};
use super::quota_index::{Quota, QuotaIndex};
use crate::ids::{SessionId, Zxid};
use crate::limits::LARGE_BYTES;
use crate::wire::jute;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;

/// A parent is listed in `busy_parents` after this many creates, so that operators can be warned
/// before it runs out of sequence numbers.
const BUSY_PARENT_CREATES: u32 = 1 << 20;

pub struct Tree {
    pub acls: AclTable,
    pub(super) nodes: Vec<Node>,
    /// The free slab entries. They are reused last in, first out, so that undoing a delete gives
    /// the node its old id back.
    free: Vec<NodeId>,
    index: PathIndex,
    ephemerals: HashMap<SessionId, Ephemerals>,
    ephemeral_count: usize,
    /// Nodes with more than `LARGE_BYTES` of data.
    large_count: usize,
    quotas: QuotaIndex,
    /// Containers and TTL nodes.
    sweepable: BTreeSet<NodeId>,
    busy_parents: HashSet<NodeId>,
    /// The wrapping sum of the hashes of all nodes.
    digest: u64,
    /// The snapshot that is being taken, if any.
    pub(super) capture: Option<Capture>,
    pub(crate) deleted_protected: DeletedProtected,
}

/// The ephemeral nodes of one session.
#[derive(Default)]
struct Ephemerals {
    ids: HashSet<NodeId>,
    path_bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct EphemeralUsage {
    pub(crate) count: usize,
    pub(crate) path_bytes: usize,
}

impl std::ops::Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl Default for Tree {
    fn default() -> Self {
        let built_in = |name: &str, acl| {
            Node::new(name.as_bytes(), Some(b""), Zxid(0), Metadata::new(acl, Zxid(0), 0))
        };
        let mut tree = Self::unindexed(AclTable::default(), vec![built_in("", AclId::OPEN)]);
        tree.add_to_indexes(NodeId::ROOT);
        let zookeeper = tree.insert(NodeId::ROOT, built_in("zookeeper", AclId::OPEN));
        let read_only = tree.acls.intern(&[AclEntry::world(Permission::Read as i32)]);
        let mut config = built_in("config", read_only);
        config.set_acl(read_only, -1);
        tree.insert(zookeeper, config);
        tree.insert(zookeeper, built_in("quota", AclId::OPEN));
        tree
    }
}

impl Tree {
    fn unindexed(acls: AclTable, nodes: Vec<Node>) -> Self {
        Self {
            acls,
            index: PathIndex::with_capacity(nodes.len()),
            nodes,
            free: Vec::new(),
            ephemerals: HashMap::default(),
            ephemeral_count: 0,
            large_count: 0,
            quotas: QuotaIndex::default(),
            sweepable: BTreeSet::new(),
            busy_parents: HashSet::default(),
            digest: 0,
            capture: None,
            deleted_protected: DeletedProtected::default(),
        }
    }

    /// Builds a tree from nodes whose `parent` is set, with the root first. Returns `None` if some
    /// node does not descend from the root.
    pub(super) fn from_nodes(acls: AclTable, nodes: Vec<Node>) -> Option<Self> {
        let mut tree = Self::unindexed(acls, nodes);
        tree.add_to_indexes(NodeId::ROOT);
        for id in (1..tree.nodes.len() as u32).map(NodeId) {
            tree.link(id);
        }
        let mut top_down = vec![NodeId::ROOT];
        let mut visited = 0;
        while let Some(&id) = top_down.get(visited) {
            top_down.extend(tree[id].children());
            visited += 1;
        }
        for &id in top_down[1..].iter().rev() {
            // These two calls follow parent links up to the root, and would never end on a cycle.
            // So they run only for nodes that were reached from the root.
            tree.add_to_indexes(id);
            tree.index.insert(&tree.nodes, id);
            let node = &tree[id];
            let parent = node.parent;
            let count = node.descendants();
            let bytes = node.subtree_bytes();
            let family = tree.nodes[parent.0 as usize].family_mut();
            family.descendants += count as u32 + 1;
            family.descendant_bytes += bytes;
        }
        if top_down.len() == tree.nodes.len() { Some(tree) } else { None }
    }

    /// As in ZooKeeper, the empty path is the root.
    pub fn find(&self, path: &str) -> Option<NodeId> {
        match path.as_bytes() {
            b"" | b"/" => Some(NodeId::ROOT),
            path => self.index.find(&self.nodes, path),
        }
    }

    /// Like `find`, but faster if the guess is right.
    #[inline]
    pub(crate) fn find_guessed(&self, path: &str, guess: Guess) -> Option<NodeId> {
        self.confirm(path.as_bytes(), guess).or_else(|| self.find(path))
    }

    /// Returns the guessed node if it is the one at `path`.
    #[inline]
    pub(crate) fn confirm(&self, path: &[u8], guess: Guess) -> Option<NodeId> {
        guess.confirm(&self.nodes, path)
    }

    /// Guesses the nodes of the first paths, and loads them into the cache. Returns how many it guessed.
    pub(super) fn guess<'a>(
        &self,
        paths: impl Iterator<Item = &'a [u8]>,
        guesses: &mut [Guess; LOOKAHEAD_COUNT],
    ) -> usize {
        self.index.guess(&self.nodes, paths, guesses)
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.find(path).map(|id| &self[id])
    }

    pub fn path(&self, id: NodeId) -> String {
        let mut path = Vec::new();
        index::build_path(&self.nodes, id, &mut path);
        if path.is_empty() { "/".into() } else { jute::text(&path).into_owned() }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len() - self.free.len()
    }

    /// The nodes in the slab from `index` on, with `None` for a free entry. A node keeps its place
    /// for as long as it exists, so a scan can go a slice at a time.
    pub(crate) fn slab_from(&self, index: usize) -> impl Iterator<Item = Option<NodeId>> {
        let entries = self.nodes.iter().enumerate().skip(index);
        entries.map(|(index, node)| (!super::node::is_vacant(node)).then_some(NodeId(index as u32)))
    }

    /// The node's parent, that one's parent, and so on to the root.
    pub(crate) fn ancestors_of(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let parent = |&id: &NodeId| (id != NodeId::ROOT).then(|| self[id].parent);
        std::iter::successors(parent(&id), parent)
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ephemeral_count
    }

    pub fn ephemeral_count_of(&self, session: SessionId) -> usize {
        self.ephemeral_usage_of(session).count
    }

    pub(crate) fn ephemeral_usage_of(&self, session: SessionId) -> EphemeralUsage {
        let Some(owned) = self.ephemerals.get(&session) else { return EphemeralUsage::default() };
        EphemeralUsage { count: owned.ids.len(), path_bytes: owned.path_bytes }
    }

    pub(crate) fn has_large_nodes(&self) -> bool {
        self.large_count > 0
    }

    /// The quota in the node's `zookeeper_limits` child, if it has one.
    pub(super) fn quota_under(&self, id: NodeId) -> Option<Quota> {
        self.quotas.get(&self.nodes, id)
    }

    /// The order is arbitrary, so apply must sort the result before it acts on it.
    pub fn ephemerals_of(&self, session: SessionId) -> impl Iterator<Item = NodeId> {
        self.ephemerals.get(&session).into_iter().flat_map(|owned| &owned.ids).copied()
    }

    /// The containers and TTL nodes from `first` on, in the order of their ids.
    pub(crate) fn sweepable_from(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        self.sweepable.range(first..).copied()
    }

    pub(crate) fn busy_parents(&self) -> impl Iterator<Item = NodeId> {
        self.busy_parents.iter().copied()
    }

    /// Adds a node. The caller must have checked that `parent` has no child of the same name.
    pub fn insert(&mut self, parent: NodeId, mut node: Node) -> NodeId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(vacant());
            NodeId(self.nodes.len() as u32 - 1)
        });
        self.copy_for_snapshot(id);
        self.copy_for_snapshot(parent);
        let bytes = node.data_length() as i64;
        node.parent = parent;
        self.nodes[id.0 as usize] = node;
        self.link(id);
        self.index.insert(&self.nodes, id);
        self.add_to_indexes(id);
        self.grow_ancestors(id, 1, bytes);
        id
    }

    /// Removes a node, which must be a leaf and must not be the root.
    pub fn remove(&mut self, id: NodeId) -> Node {
        self.copy_for_snapshot(id);
        self.copy_for_snapshot(self[id].parent);
        self.grow_ancestors(id, -1, -(self[id].data_length() as i64));
        let lifetime = self.remove_from_totals(id);
        self.unindex_lifetime(id, lifetime);
        self.index.remove(&self.nodes, id);
        self.unlink(id);
        self.free.push(id);
        std::mem::replace(&mut self.nodes[id.0 as usize], vacant())
    }

    /// Changes a node in place. `change` must not alter its name, because the path index is not
    /// updated.
    pub fn modify<T>(&mut self, id: NodeId, change: impl FnOnce(&mut Node) -> T) -> T {
        self.copy_for_snapshot(id);
        let old_lifetime = self.remove_from_totals(id);
        let node = &mut self.nodes[id.0 as usize];
        let before = node.data_length() as i64;
        let result = change(node);
        let growth = node.data_length() as i64 - before;
        let lifetime = self.add_to_totals(id);
        if lifetime != old_lifetime {
            self.unindex_lifetime(id, old_lifetime);
            self.index_lifetime(id, lifetime);
        }
        if growth != 0 {
            self.grow_ancestors(id, 0, growth);
        }
        result
    }

    /// Like `modify`, but skips the indexes that a set cannot affect.
    #[inline(never)]
    pub(super) fn apply_set(&mut self, id: NodeId, set: &Set) {
        self.copy_for_snapshot(id);
        let node = &mut self.nodes[id.0 as usize];
        let before = node.data_length();
        let acl_hash = self.acls[node.acl()].hash;
        self.digest = self.digest.wrapping_add(node.apply_set(set, acl_hash));
        self.quotas.add(id, node);
        let after = node.data_length();
        if after != before {
            self.large_count += usize::from(after > LARGE_BYTES);
            self.large_count -= usize::from(before > LARGE_BYTES);
            self.grow_ancestors(id, 0, after as i64 - before as i64);
        }
    }

    /// Returns the old node. Its data is moved, not copied: it may be far larger than the request.
    #[inline(never)]
    pub(super) fn apply_undoable_set(&mut self, id: NodeId, set: &Set) -> Node {
        self.modify(id, |node| {
            let metadata = set.applied_to(node.metadata());
            node.replace(Node::new(node.name(), set.data, node.czxid(), metadata))
        })
    }

    /// Lets a running snapshot copy the node before it changes.
    fn copy_for_snapshot(&mut self, id: NodeId) {
        if let Some(capture) = &mut self.capture {
            capture.save(id, &self.nodes[id.0 as usize]);
        }
    }

    fn link(&mut self, id: NodeId) {
        let parent = self[id].parent;
        let name_bytes = self[id].name().len();
        let family = self.nodes[parent.0 as usize].family_mut();
        let position = family.children.len() as u32;
        family.children.push(id);
        family.child_name_bytes += name_bytes;
        self.nodes[id.0 as usize].position = position;
    }

    fn unlink(&mut self, id: NodeId) {
        let Node { parent, position, .. } = self[id];
        let name_bytes = self[id].name().len();
        let family = self.nodes[parent.0 as usize].family_mut();
        family.child_name_bytes -= name_bytes;
        family.children.swap_remove(position as usize);
        if let Some(&moved) = family.children.get(position as usize) {
            self.nodes[moved.0 as usize].position = position;
        }
    }

    fn grow_ancestors(&mut self, mut id: NodeId, nodes: i32, bytes: i64) {
        while id != NodeId::ROOT {
            id = self[id].parent;
            let family = self.nodes[id.0 as usize].family_mut();
            family.descendants = family.descendants.wrapping_add_signed(nodes);
            family.descendant_bytes = family.descendant_bytes.wrapping_add_signed(bytes);
        }
    }

    fn count_ephemeral(&mut self, mut id: NodeId, change: i32) {
        self.ephemeral_count = self.ephemeral_count.wrapping_add_signed(change as isize);
        while id != NodeId::ROOT {
            id = self[id].parent;
            let count = &mut self.nodes[id.0 as usize].family_mut().descendant_ephemerals;
            *count = count.wrapping_add_signed(change);
        }
    }

    /// Adds the node to every index except the path index.
    fn add_to_indexes(&mut self, id: NodeId) {
        let lifetime = self.add_to_totals(id);
        self.index_lifetime(id, lifetime);
    }

    /// Adds the node to the digest, to its ACL's reference count and to whatever else a change to
    /// it can affect. Returns its lifetime.
    fn add_to_totals(&mut self, id: NodeId) -> Lifetime {
        let node = &self.nodes[id.0 as usize];
        self.digest = self.digest.wrapping_add(node.hash(self.acls[node.acl()].hash));
        self.acls.acquire(node.acl());
        self.quotas.add(id, node);
        self.large_count += usize::from(node.data_length() > LARGE_BYTES);
        let details = node.details();
        if details.children_created >= BUSY_PARENT_CREATES {
            self.busy_parents.insert(id);
        }
        details.lifetime
    }

    fn index_lifetime(&mut self, id: NodeId, lifetime: Lifetime) {
        match lifetime {
            Lifetime::Persistent => {}
            Lifetime::Container | Lifetime::Ttl { .. } => drop(self.sweepable.insert(id)),
            Lifetime::Ephemeral(owner) => {
                let owned = self.ephemerals.entry(owner).or_default();
                owned.ids.insert(id);
                owned.path_bytes += index::path_length(&self.nodes, id);
                self.count_ephemeral(id, 1);
            }
        }
    }

    /// Reverses `add_to_totals`.
    fn remove_from_totals(&mut self, id: NodeId) -> Lifetime {
        let node = &self.nodes[id.0 as usize];
        self.digest = self.digest.wrapping_sub(node.hash(self.acls[node.acl()].hash));
        self.acls.release(node.acl());
        self.quotas.remove(node);
        self.large_count -= usize::from(node.data_length() > LARGE_BYTES);
        let details = node.details();
        if details.children_created >= BUSY_PARENT_CREATES {
            self.busy_parents.remove(&id);
        }
        details.lifetime
    }

    fn unindex_lifetime(&mut self, id: NodeId, lifetime: Lifetime) {
        match lifetime {
            Lifetime::Persistent => {}
            Lifetime::Container | Lifetime::Ttl { .. } => drop(self.sweepable.remove(&id)),
            Lifetime::Ephemeral(owner) => {
                let owned = self.ephemerals.entry(owner).or_default();
                owned.ids.remove(&id);
                owned.path_bytes -= index::path_length(&self.nodes, id);
                if owned.ids.is_empty() {
                    self.ephemerals.remove(&owner);
                }
                self.count_ephemeral(id, -1);
            }
        }
    }
}
