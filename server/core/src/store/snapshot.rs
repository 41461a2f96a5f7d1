//! A consistent copy of the tree, taken a block at a time while writes go on. A node that is about
//! to change is copied first, so the copy shows the moment it began and no page is held twice.

use super::acl::{AclEntry, AclId, AclTable};
use super::node::{Content, Details, Lifetime, Node, NodeId};
use super::tree::{Tree, is_vacant};
use crate::ids::Zxid;
use crate::wire::jute::{Malformed, Put, Reader};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Small enough that copying one delays no request noticeably.
const BLOCK_BYTES: usize = 64 * 1024;
const SLOTS_PER_BLOCK: usize = 16 * 1024;

const MODIFIED: u8 = 1;
const DETAILED: u8 = 2;

/// What comes before the nodes.
#[derive(Serialize, Deserialize)]
pub struct Preface {
    acls: Vec<(u32, Arc<[AclEntry]>)>,
    node_count: u64,
    digest: u64,
}

pub(super) struct Capture {
    /// Slots below this are copied. Those from `end` on did not exist at the start.
    cursor: usize,
    end: usize,
    copied_early: Vec<u64>,
    block: Vec<u8>,
}

impl Capture {
    pub fn save(&mut self, id: NodeId, node: &Node) {
        let slot = id.0 as usize;
        let bit = 1 << (slot % 64);
        if (self.cursor..self.end).contains(&slot) && self.copied_early[slot / 64] & bit == 0 {
            self.copied_early[slot / 64] |= bit;
            if !is_vacant(node) {
                put_node(&mut self.block, id, node);
            }
        }
    }
}

impl Tree {
    pub fn begin_capture(&mut self) -> Preface {
        let end = self.nodes.len();
        let copied_early = vec![0; end.div_ceil(64)];
        self.capture = Some(Capture { cursor: 0, end, copied_early, block: Vec::new() });
        let node_count = self.node_count() as u64;
        Preface { acls: self.acls.list(), node_count, digest: self.digest() }
    }

    /// `None` once every node is out.
    pub fn next_block(&mut self) -> Option<Vec<u8>> {
        let capture = self.capture.as_mut()?;
        // What writers copied early does not count, or they could keep the cursor from moving.
        let full = capture.block.len() + BLOCK_BYTES;
        let last = capture.end.min(capture.cursor + SLOTS_PER_BLOCK);
        while capture.cursor < last && capture.block.len() < full {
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
    let modified = (node.mzxid, node.mtime_ms, node.version) != (node.czxid, node.ctime_ms, 0);
    let detailed = !node.is_plain();
    out.push((u8::from(modified) * MODIFIED) | (u8::from(detailed) * DETAILED));
    out.put_int(node.parent.0 as i32);
    out.put_int(node.acl.0 as i32);
    out.put_bytes(node.content.name());
    out.put_nullable_bytes(node.content.data());
    out.put_long(node.czxid.0);
    out.put_long(node.ctime_ms);
    if modified {
        out.put_long(node.mzxid.0);
        out.put_long(node.mtime_ms);
        out.put_int(node.version);
    }
    // Only these can be parents, so only these need their ids.
    if detailed {
        let details = node.details();
        let (kind, value) = details.lifetime.to_parts();
        out.put_int(id.0 as i32);
        out.push(kind);
        out.put_long(value);
        out.put_long(details.pzxid.0);
        out.put_int(details.children_created as i32);
        out.put_int(details.aversion);
    }
}

/// Rebuilds a tree from its blocks, with new and compact ids.
pub struct TreeLoader {
    acls: AclTable,
    acl_ids: HashMap<u32, AclId>,
    nodes: Vec<Node>,
    node_ids: HashMap<NodeId, NodeId>,
    expected: (u64, u64),
}

impl TreeLoader {
    pub fn new(preface: Preface) -> Self {
        let mut acls = AclTable::default();
        let acl_ids =
            preface.acls.iter().map(|(id, entries)| (*id, acls.intern(entries))).collect();
        Self {
            acls,
            acl_ids,
            nodes: vec![Node::default()],
            node_ids: HashMap::default(),
            expected: (preface.node_count, preface.digest),
        }
    }

    pub fn add_block(&mut self, block: &[u8]) -> Result<(), Malformed> {
        let mut reader = Reader(block);
        while !reader.is_empty() {
            self.add_node(&mut reader)?;
        }
        Ok(())
    }

    fn add_node(&mut self, r: &mut Reader) -> Result<(), Malformed> {
        let (flags, parent) = (r.byte()?, NodeId(r.int()? as u32));
        let acl = *self.acl_ids.get(&(r.int()? as u32)).ok_or(Malformed)?;
        let content = Content::new(r.bytes()?, r.nullable_bytes()?);
        let mut node = Node::new(content, acl, Zxid(r.long()?), r.long()?);
        node.parent = parent;
        if flags & MODIFIED != 0 {
            (node.mzxid, node.mtime_ms, node.version) = (Zxid(r.long()?), r.long()?, r.int()?);
        }
        if flags & DETAILED != 0 {
            let id = NodeId(r.int()? as u32);
            node.set_details(Details {
                lifetime: Lifetime::from_parts(r.byte()?, r.long()?),
                pzxid: Zxid(r.long()?),
                children_created: r.int()? as u32,
                aversion: r.int()?,
            });
            if id == NodeId::ROOT {
                self.node_ids.insert(id, id);
                self.nodes[0] = node;
                return Ok(());
            }
            self.node_ids.insert(id, NodeId(self.nodes.len() as u32));
        }
        self.nodes.push(node);
        Ok(())
    }

    /// Fails unless the tree is exactly the one that was captured.
    pub fn finish(mut self) -> Result<Tree, Malformed> {
        for node in &mut self.nodes {
            node.parent = *self.node_ids.get(&node.parent).ok_or(Malformed)?;
        }
        Tree::from_nodes(self.acls, self.nodes)
            .filter(|tree| (tree.node_count() as u64, tree.digest()) == self.expected)
            .ok_or(Malformed)
    }
}
