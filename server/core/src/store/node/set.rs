//! Changes a node's data, in place where its layout allows.

use super::hash::{content_hash, hash_fields};
use super::{Body, Metadata, Node, name_and_null};
use crate::ids::Zxid;
use crate::store::packed::Header;
use crate::store::work;

/// What a client's set changes.
pub(in crate::store) struct Set<'a> {
    pub(in crate::store) data: Option<&'a [u8]>,
    pub(in crate::store) zxid: Zxid,
    pub(in crate::store) time_ms: i64,
    pub(in crate::store) version: i32,
}

impl Set<'_> {
    pub(in crate::store) fn applied_to(&self, old: Metadata) -> Metadata {
        Metadata { mzxid: self.zxid, mtime_ms: self.time_ms, version: self.version, ..old }
    }
}

impl Node {
    /// Reuses the allocation if the length is the same.
    pub fn set_data(&mut self, data: Option<&[u8]>, metadata: Metadata) {
        let czxid = self.czxid();
        let name_bytes = self.name().len();
        let header = Header::new(self.name(), data, czxid, &metadata);
        let same_length = data.filter(|data| self.data().map(<[u8]>::len) == Some(data.len()));
        match (&mut self.body, same_length) {
            (Body::Packed(bytes), Some(data)) if header == Some(self.header) => {
                work::count(name_bytes + data.len());
                bytes[name_bytes..][..data.len()].copy_from_slice(data);
                self.header.write_trailer(czxid, &metadata, bytes);
            }
            (Body::Full(full), Some(data)) => {
                work::count(name_bytes + data.len());
                full.content[name_bytes..].copy_from_slice(data);
                full.content_hash = content_hash(&full.content);
                full.metadata = metadata;
            }
            _ => drop(self.replace(Self::new(self.name(), data, czxid, metadata))),
        }
    }

    /// Does a client's set, and returns by how much `hash` has changed.
    #[inline(always)]
    pub(in crate::store) fn apply_set(&mut self, set: &Set, acl_hash: u64) -> u64 {
        self.set_in_place(set, acl_hash).unwrap_or_else(|| {
            let old_hash = self.hash(acl_hash);
            self.set_data(set.data, set.applied_to(self.metadata()));
            self.hash(acl_hash).wrapping_sub(old_hash)
        })
    }

    /// The commonest write: a small node that has been set before gets data of the same length.
    /// Returns `None`, and changes nothing, for any other set.
    #[inline(always)]
    fn set_in_place(&mut self, set: &Set, acl_hash: u64) -> Option<u64> {
        let (Body::Packed(bytes), Some(data)) = (&mut self.body, set.data) else { return None };
        let header = self.header;
        let content_bytes = header.name_bytes() + data.len();
        if !header.is_modified()
            || header.has_null_data()
            || content_bytes + header.trailer_bytes() != bytes.len()
        {
            return None;
        }
        work::count(content_bytes);
        let (czxid, old) = header.read_trailer(bytes);
        let new = set.applied_to(old);
        let content = &mut bytes[..content_bytes];
        let old_content_hash = content_hash(content);
        content[header.name_bytes()..].copy_from_slice(data);
        let hash = |content_hash, metadata| {
            let name_and_null = name_and_null(header.name_bytes(), false);
            hash_fields(content_hash, name_and_null, czxid, metadata, acl_hash)
        };
        let old_hash = hash(old_content_hash, &old);
        header.write_trailer(czxid, &new, bytes);
        Some(hash(content_hash(&bytes[..content_bytes]), &new).wrapping_sub(old_hash))
    }
}
