//! The tree, as far as anyone may read it.

use super::{Listing, Reporter};
use crate::store::acl::Permission;
use crate::store::node::Lifetime;
use crate::view::{NodeView, SequenceView};

const MAX_SHOWN_BYTES: usize = 64 << 10;

impl Reporter<'_> {
    pub fn node(&self, path: &str, listing: &Listing) -> Option<NodeView> {
        let tree = &self.store.tree;
        let id = tree.find(path)?;
        let (node, lifetime) = (&tree[id], tree[id].details().lifetime);
        let readable = tree.acls[node.acl].permits(Permission::Read, &[]);
        let data = node.content.data().filter(|_| readable);
        let names =
            node.children().iter().filter(|_| readable).map(|&child| tree[child].content.name());
        let names =
            names.filter_map(|name| str::from_utf8(name).ok()).filter(|name| listing.admits(name));
        let kind = match lifetime {
            Lifetime::Persistent => "persistent",
            Lifetime::Ephemeral(_) => "ephemeral",
            Lifetime::Container => "container",
            Lifetime::Ttl { .. } => "ttl",
        };
        Some(NodeView {
            path: tree.path(id),
            readable,
            data: data.map(|data| {
                String::from_utf8_lossy(&data[..data.len().min(MAX_SHOWN_BYTES)]).into()
            }),
            data_length: node.content.data_length(),
            kind: kind.to_owned(),
            owner: lifetime.owner().map(|session| session.to_string()),
            version: node.version,
            czxid: node.czxid.0,
            mzxid: node.mzxid.0,
            created_ms: node.ctime_ms,
            modified_ms: node.mtime_ms,
            child_count: node.children().len(),
            children: listing
                .first(names.collect(), |name| *name)
                .into_iter()
                .map(Into::into)
                .collect(),
        })
    }

    /// The parents that have used the most sequence numbers, most first.
    pub fn busiest_sequences(&self) -> Vec<SequenceView> {
        let tree = &self.store.tree;
        let used =
            tree.busy_parents().map(|id| (tree[id].details().children_created, id)).collect();
        let first =
            Listing { filter: String::new(), limit: 20 }.first(used, |&(used, _)| u32::MAX - used);
        first.into_iter().map(|(used, id)| SequenceView { path: tree.path(id), used }).collect()
    }
}
