//! A node's hash. It must cover every field that clients can see, because replicas compare their
//! trees by it.

use super::{Body, Metadata, Node, name_and_null};
use crate::ids::Zxid;
use xxhash_rust::xxh3::xxh3_64;

impl Node {
    /// Hashes every stored field except `parent`, whose id differs between replicas. The sum of
    /// this hash over all nodes is the tree's digest.
    pub(in crate::store) fn hash(&self, acl_hash: u64) -> u64 {
        let (czxid, metadata) = self.fields();
        let (content, name_bytes, is_null) = self.content();
        let content_hash = match &self.body {
            Body::Packed(_) => content_hash(content),
            Body::Full(full) => full.content_hash,
        };
        hash_fields(content_hash, name_and_null(name_bytes, is_null), czxid, &metadata, acl_hash)
    }
}

#[inline(always)]
pub(super) fn content_hash(name_and_data: &[u8]) -> u32 {
    xxh3_64(name_and_data) as u32
}

#[inline(always)]
pub(super) fn hash_fields(
    content_hash: u32,
    name_and_null: u32,
    czxid: Zxid,
    metadata: &Metadata,
    acl_hash: u64,
) -> u64 {
    let Metadata { ctime_ms, mzxid, mtime_ms, version, details, .. } = *metadata;
    let (kind, value) = details.lifetime.to_parts();
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let fields = [
        pair(content_hash, name_and_null),
        czxid.0 as u64,
        mzxid.0 as u64,
        ctime_ms as u64,
        mtime_ms as u64,
        pair(version as u32, details.aversion as u32),
        pair(details.children_created, kind.into()),
        details.pzxid.0 as u64,
        value as u64,
        acl_hash,
    ];
    xxh3_64(fields.map(u64::to_le_bytes).as_flattened())
}
