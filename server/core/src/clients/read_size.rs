//! Estimates how much a read goes through, without answering it. Whether the read must wait for
//! memory or for its turn, or hold up a write behind it, is decided from this.
//!
//! An estimate leaves out the few bytes of headers, and is too high if the read is denied.

use super::connection::Connection;
use crate::store::Store;
use crate::store::node::Node;
use crate::wire::Op;
use crate::wire::jute::{Malformed, Reader};
use crate::wire::reply::Stat;
use crate::wire::request::{MultiOps, Request, Text, read_path};

/// For one op of a multiRead: its header, a length, and a Stat or an error.
pub(super) const MULTI_READ_OP_BYTES: usize = 16 + Stat::BYTES;

#[inline]
pub(super) fn estimate(request: &Request, connection: &Connection, store: &Store) -> usize {
    // Most trees have no large node, and their commonest read is spared a second lookup.
    if request.op == Op::GetData && !store.tree.has_large_nodes() {
        return 0;
    }
    look_up_size(request, connection, store)
}

fn look_up_size(request: &Request, connection: &Connection, store: &Store) -> usize {
    let tree = &store.tree;
    let node = || tree.get(&read_path(&mut Reader(request.body)).ok()?);
    match request.op {
        Op::GetData | Op::GetChildren | Op::GetChildren2 => {
            node().map_or(0, |node| content_bytes(request.op, node))
        }
        Op::GetAcl => node().map_or(0, |node| tree.acls[node.acl()].encoded_bytes),
        Op::MultiRead => multi_read_ops(Reader(request.body))
            .map_while(Result::ok)
            .map(|(op, path)| tree.get(&path).map_or(0, |node| content_bytes(op, node)))
            .map(|bytes| MULTI_READ_OP_BYTES + bytes)
            .sum(),
        Op::GetEphemerals => {
            let owned = tree.ephemeral_usage_of(connection.session);
            owned.path_bytes + owned.count * size_of::<i32>()
        }
        Op::WhoAmI => connection.login.identities().iter().map(|identity| identity.id.len()).sum(),
        _ => 0,
    }
}

/// The size of the node's data for `Op::GetData`, and otherwise of its list of children.
pub(super) fn content_bytes(op: Op, node: &Node) -> usize {
    if op == Op::GetData { node.data_length() } else { node.child_list_bytes() }
}

pub(super) fn multi_read_ops(
    body: Reader<'_>,
) -> impl Iterator<Item = Result<(Op, Text<'_>), Malformed>> {
    MultiOps::new(body, |op, reader| {
        if !matches!(op, Op::GetData | Op::GetChildren) {
            return Err(Malformed);
        }
        let path = read_path(reader)?;
        // As in ZooKeeper, a multiRead sets no watch.
        let _watch = reader.bool()?;
        Ok((op, path))
    })
}
