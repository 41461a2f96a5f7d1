//! Writes the tree as snapshot blocks, and loads it back.
//!
//! A capture produces one block at a time while writes go on. The tree hands it each node that is
//! about to change, so the snapshot shows the tree as it was when the capture began, without a
//! second copy in memory. Nodes therefore appear in no particular order. The loader checks the
//! result against the captured node count and digest.

use super::acl::{AclEntry, AclId, AclTable};
use super::members::Members;
use super::node::{Content, Details, Lifetime, Node, NodeId};
use super::tree::{Tree, is_vacant};
use super::{OriginProgress, State};
use crate::convert_struct;
use crate::format::snapshot::{self as format, TreeSummary};
use crate::format::{ClusterVersion, Convert};
use crate::ids::Zxid;
use crate::wire::jute::{Malformed, Reader};
use foldhash::{HashMap, HashSet};

/// A block is kept small enough that producing it delays no request noticeably.
const BLOCK_BYTES: usize = 64 * 1024;
const SLOTS_PER_BLOCK: usize = 16 * 1024;
const SLOTS_PER_WORD: usize = u64::BITS as usize;

pub(super) struct Capture {
    /// The slab slots below `cursor` have been copied.
    cursor: usize,
    /// The slots from `end` on did not exist when the capture began.
    end: usize,
    /// A bitmap of the slots that have been copied, so that the cursor skips those that a write
    /// copied ahead of it.
    copied_slots: Vec<u64>,
    block: Vec<u8>,
}

impl Capture {
    /// Copies the node into the current block, unless it has been copied already or is newer than
    /// the capture.
    pub fn save(&mut self, id: NodeId, node: &Node) {
        let slot = id.0 as usize;
        let word = slot / SLOTS_PER_WORD;
        let bit = 1 << (slot % SLOTS_PER_WORD);
        if (self.cursor..self.end).contains(&slot) && self.copied_slots[word] & bit == 0 {
            self.copied_slots[word] |= bit;
            if !is_vacant(node) {
                put_node(&mut self.block, id, node);
            }
        }
    }
}

impl Tree {
    pub fn begin_capture(&mut self) -> TreeSummary {
        let end = self.nodes.len();
        let copied_slots = vec![0; end.div_ceil(SLOTS_PER_WORD)];
        self.capture = Some(Capture { cursor: 0, end, copied_slots, block: Vec::new() });
        let node_count = self.node_count() as u64;
        TreeSummary { acls: self.acls.to_format(), node_count, digest: self.digest() }
    }

    /// Returns the next block of the capture, or `None` once every node has been returned.
    pub fn next_block(&mut self) -> Option<Vec<u8>> {
        let capture = self.capture.as_mut()?;
        // Nodes that writes have copied do not count towards the block's size. Otherwise steady
        // writes could keep the cursor from moving.
        let full_bytes = capture.block.len() + BLOCK_BYTES;
        let last = capture.end.min(capture.cursor + SLOTS_PER_BLOCK);
        while capture.cursor < last && capture.block.len() < full_bytes {
            capture.save(NodeId(capture.cursor as u32), &self.nodes[capture.cursor]);
            capture.cursor += 1;
        }
        let block = std::mem::take(&mut capture.block);
        if capture.cursor == capture.end {
            self.capture = None;
        }
        Some(block)
    }
}

fn put_node(out: &mut Vec<u8>, id: NodeId, node: &Node) {
    let is_modified = (node.mzxid, node.mtime_ms, node.version) != (node.czxid, node.ctime_ms, 0);
    let modification = format::Modification {
        mzxid: node.mzxid.0,
        mtime_ms: node.mtime_ms,
        version: node.version,
    };
    let details = || {
        let Details { lifetime, pzxid, children_created, aversion } = node.details();
        let (lifetime_kind, lifetime_value) = lifetime.to_parts();
        let pzxid = pzxid.0;
        format::Details {
            id: id.0,
            lifetime_kind,
            lifetime_value,
            pzxid,
            children_created,
            aversion,
        }
    };
    format::Node {
        parent: node.parent.0,
        acl: node.acl.0,
        name: node.content.name(),
        data: node.content.data(),
        czxid: node.czxid.0,
        ctime_ms: node.ctime_ms,
        modification: is_modified.then_some(modification),
        details: (!node.is_plain()).then(details),
    }
    .put(out);
}

/// Rebuilds a tree from its blocks, with new and compact ids.
pub struct TreeLoader {
    acls: AclTable,
    acl_ids: HashMap<u32, AclId>,
    /// `None` if the blocks are only checked, which needs no memory for the nodes' data.
    nodes: Option<Vec<Node>>,
    /// Maps the stored id of each node that may be a parent to its new id.
    node_ids: HashMap<NodeId, NodeId>,
    /// Kept only while checking: the stored ids that were named as a parent.
    parents: HashSet<NodeId>,
    /// Counted only while checking: the nodes seen, and the sum of their hashes.
    found: (u64, u64),
    /// The node count and the digest that the snapshot declares.
    expected: (u64, u64),
}

impl TreeLoader {
    pub fn new(summary: TreeSummary) -> Self {
        Self { nodes: Some(vec![Node::default()]), ..Self::checking(summary) }
    }

    /// A loader that verifies the blocks without keeping the nodes.
    pub fn checking(summary: TreeSummary) -> Self {
        let mut acls = AclTable::default();
        let intern = |(id, entries)| (id, acls.intern(&Vec::<AclEntry>::from_format(entries)));
        let acl_ids = summary.acls.into_iter().map(intern).collect();
        Self {
            acls,
            acl_ids,
            nodes: None,
            node_ids: HashMap::default(),
            parents: HashSet::default(),
            found: (0, 0),
            expected: (summary.node_count, summary.digest),
        }
    }

    pub fn add_block(&mut self, block: &[u8]) -> Result<(), Malformed> {
        let mut reader = Reader(block);
        while !reader.is_empty() {
            self.add_node(format::Node::parse(&mut reader)?)?;
        }
        Ok(())
    }

    fn add_node(&mut self, stored: format::Node) -> Result<(), Malformed> {
        let acl = *self.acl_ids.get(&stored.acl).ok_or(Malformed)?;
        let content = Content::new(stored.name, stored.data);
        let mut node = Node::new(content, acl, Zxid(stored.czxid), stored.ctime_ms);
        node.parent = NodeId(stored.parent);
        if let Some(modification) = stored.modification {
            node.mzxid = Zxid(modification.mzxid);
            node.mtime_ms = modification.mtime_ms;
            node.version = modification.version;
        }
        let mut is_root = false;
        if let Some(details) = stored.details {
            node.set_details(Details {
                lifetime: Lifetime::from_parts(details.lifetime_kind, details.lifetime_value),
                pzxid: Zxid(details.pzxid),
                children_created: details.children_created,
                aversion: details.aversion,
            });
            is_root = NodeId(details.id) == NodeId::ROOT;
            let place = if is_root { 0 } else { self.nodes.as_ref().map_or(0, Vec::len) };
            self.node_ids.insert(NodeId(details.id), NodeId(place as u32));
        }
        match &mut self.nodes {
            Some(nodes) if is_root => nodes[0] = node,
            Some(nodes) => nodes.push(node),
            None => {
                self.parents.insert(node.parent);
                self.found.0 += 1;
                self.found.1 = self.found.1.wrapping_add(node.hash(self.acls[acl].hash));
            }
        }
        Ok(())
    }

    /// Ends a load that began with `new`. Fails unless the tree is exactly the one that was
    /// captured.
    pub fn finish(self) -> Result<Tree, Malformed> {
        let mut nodes = self.nodes.ok_or(Malformed)?;
        for node in &mut nodes {
            node.parent = *self.node_ids.get(&node.parent).ok_or(Malformed)?;
        }
        Tree::from_nodes(self.acls, nodes)
            .filter(|tree| (tree.node_count() as u64, tree.digest()) == self.expected)
            .ok_or(Malformed)
    }

    /// Ends a check that began with `checking`. Fails unless the nodes are the ones that were
    /// captured and each has a parent.
    pub fn finish_check(self) -> Result<(), Malformed> {
        let have_parents = self.parents.iter().all(|id| self.node_ids.contains_key(id));
        if have_parents && self.found == self.expected { Ok(()) } else { Err(Malformed) }
    }
}

impl State {
    /// The part of the state that snapshots of cluster version 1 store.
    pub fn to_format(&self) -> format::State {
        format::State {
            cluster_id: self.cluster_id,
            genesis: self.genesis,
            last_zxid: self.last_zxid.0,
            last_term: self.last_term,
            sessions: self.sessions.to_format(),
            members: self.members.by_id.to_format(),
            members_zxid: self.members.version.0,
            settings: self.settings.to_format(),
            origins: self.origins.to_format(),
        }
    }

    /// The part of the state that cluster version 2 adds to a snapshot.
    pub fn to_format_v2(&self, term_starts: Vec<(u64, u64)>) -> format::FirstBlockV2 {
        format::FirstBlockV2 {
            listed_clients: self.members.listed_clients.to_format().unwrap_or_default(),
            synced_indexes: self.synced_indexes.to_format(),
            term_starts,
        }
    }

    pub fn from_format(stored: format::State, v2: Option<format::FirstBlockV2>) -> Self {
        let version = if v2.is_some() { ClusterVersion::V2 } else { ClusterVersion::V1 };
        let (listed_clients, synced_indexes) =
            v2.map(|v2| (v2.listed_clients, v2.synced_indexes)).unzip();
        Self {
            version,
            cluster_id: stored.cluster_id,
            genesis: stored.genesis,
            last_zxid: Zxid(stored.last_zxid),
            last_term: stored.last_term,
            sessions: Convert::from_format(stored.sessions),
            members: Members {
                by_id: Convert::from_format(stored.members),
                version: Zxid(stored.members_zxid),
                listed_clients: Convert::from_format(listed_clients),
            },
            settings: Convert::from_format(stored.settings),
            origins: Convert::from_format(stored.origins),
            synced_indexes: Convert::from_format(synced_indexes.unwrap_or_default()),
        }
    }
}

convert_struct!(OriginProgress as format::OriginProgress { boot, nonce, next_sequence });
