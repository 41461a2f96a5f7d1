//! Encodes the block that one stream is filling.
//!
//! Invariant: an author or an ACL is encoded once in a block, and its number means nothing in the
//! next one.

use super::block::{Block, time_ms};
use super::coverage::{Mark, Span, Stream};
use crate::format::history::{self as format, At, Item, SPAN_BYTES};
use crate::format::{Convert, encode_into};
use crate::ids::{SessionId, Zxid};
use crate::observe::views::identities;
use crate::store::Store;
use crate::store::acl::{AclEntry, AclId};
use crate::store::images::Side;
use crate::store::session::Session;
use foldhash::HashMap;

/// A block ends only where a log entry ends. If one entry fills it beyond this, it becomes a gap.
const MAX_BYTES: usize = 64 << 20;
/// A block that outgrows this reserves `MAX_BYTES` at once, of which only the used part is resident.
/// Growing it by doubling could copy tens of megabytes in one step, and stall every client.
const MAX_COPIED_BYTES: usize = 1 << 20;
/// Large ACLs count towards a full block only beyond this, or each change would encode them again.
const UNCOUNTED_ACL_BYTES: usize = 4 << 20;
/// The tables shrink to this capacity between blocks.
const KEPT_NUMBERS: usize = 256;

pub(super) struct Builder {
    stream: Stream,
    pub(super) from: Mark,
    bytes: Vec<u8>,
    oldest_zxid: Zxid,
    authors: HashMap<SessionId, u32>,
    author_count: u32,
    /// By the ACL's hash, because its id may be given to another ACL.
    acls: HashMap<u64, u32>,
    acl_bytes: usize,
    /// Something could not be recorded, so the block must not claim to cover its part of the log.
    pub(super) is_incomplete: bool,
}

impl Builder {
    pub(super) fn new(stream: Stream, from: Mark) -> Self {
        Self {
            stream,
            from,
            bytes: Vec::new(),
            oldest_zxid: from.zxid,
            authors: HashMap::default(),
            author_count: 0,
            acls: HashMap::default(),
            acl_bytes: 0,
            is_incomplete: false,
        }
    }

    pub(super) fn is_full(&self, block_bytes: usize) -> bool {
        self.is_incomplete
            || self.bytes.len() - self.acl_bytes.min(UNCOUNTED_ACL_BYTES) >= block_bytes
    }

    pub(super) fn push(&mut self, item: &Item) {
        self.is_incomplete |= self.bytes.len() > MAX_BYTES;
        if self.is_incomplete {
            return;
        }
        if self.bytes.len() > MAX_COPIED_BYTES {
            self.bytes.reserve_exact(MAX_BYTES - self.bytes.len());
        }
        encode_into(item, &mut self.bytes);
    }

    /// Notes that the block holds something that was written at `zxid`.
    pub(super) fn note_age(&mut self, zxid: Zxid) {
        self.oldest_zxid = self.oldest_zxid.min(zxid);
    }

    /// Returns the author's number. `find` is called only if the block does not have it yet.
    pub(super) fn author<'a>(
        &mut self,
        id: SessionId,
        find: impl FnOnce() -> Option<&'a Session>,
    ) -> u32 {
        if let Some(&number) = self.authors.get(&id) {
            return number;
        }
        if id == SessionId::NONE {
            return 0;
        }
        // ZooKeeper's local sessions write too, and a shadow knows only their ids.
        let session = find();
        let address = session.and_then(|session| session.address);
        let identities = session.map(identities).unwrap_or_default();
        self.push(&Item::Author(format::Author { session: id.0, address, identities }));
        self.author_count += 1;
        self.authors.insert(id, self.author_count);
        self.author_count
    }

    /// Call it when a session's address or identities change.
    pub(super) fn forget_author(&mut self, id: SessionId) {
        self.authors.remove(&id);
    }

    pub(super) fn value<'a>(
        &mut self,
        at: &At,
        side: &Side,
        data: format::Data<'a>,
        store: &Store,
    ) -> format::Value<'a> {
        self.note_age(side.mzxid);
        format::Value {
            mzxid_back: at.zxid.wrapping_sub(side.mzxid.0),
            mtime_back_ms: time_ms(at).wrapping_sub(side.mtime_ms),
            version: side.version,
            aversion: side.aversion,
            acl: if side.acl == AclId::OPEN { 0 } else { self.acl(side.acl, store) },
            data,
        }
    }

    fn acl(&mut self, id: AclId, store: &Store) -> u32 {
        let acl = &store.tree.acls[id];
        if let Some(&number) = self.acls.get(&acl.hash) {
            return number;
        }
        let start = self.bytes.len();
        self.push(&Item::Acl(acl.entries.iter().map(AclEntry::to_format).collect()));
        self.acl_bytes += self.bytes.len() - start;
        let number = self.acls.len() as u32 + 1;
        self.acls.insert(acl.hash, number);
        number
    }

    /// Ends the block at `to` and starts the next. Returns `None` if the block is incomplete.
    pub(super) fn finish(&mut self, to: Mark, block_bytes: usize) -> Option<Block> {
        let span = Span { from: std::mem::replace(&mut self.from, to), to };
        // A stream that has filled one block will probably fill the next.
        let capacity = if self.is_full(block_bytes) { block_bytes + block_bytes / 2 } else { 0 };
        let mut bytes = std::mem::replace(&mut self.bytes, Vec::with_capacity(capacity));
        if !bytes.is_empty() {
            bytes.reserve_exact(SPAN_BYTES);
            format::put_words(&span.to_format(), &mut bytes);
        }
        // The sink's queue counts capacity, so the unused part of the reservation is given back.
        if bytes.len() > MAX_COPIED_BYTES {
            bytes.shrink_to_fit();
        }
        self.authors.clear();
        self.authors.shrink_to(KEPT_NUMBERS);
        self.author_count = 0;
        self.acls.clear();
        self.acls.shrink_to(KEPT_NUMBERS);
        self.acl_bytes = 0;
        let oldest_zxid = std::mem::replace(&mut self.oldest_zxid, to.zxid);
        if std::mem::take(&mut self.is_incomplete) {
            return None;
        }
        Some(Block { stream: self.stream, span, oldest_zxid, bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_block_is_not_moved_as_it_grows_and_ends_without_spare_room() {
        let mut builder = Builder::new(Stream::Busy, Mark::default());
        let path = "x".repeat(10_000);
        while builder.bytes.len() < 16 * MAX_COPIED_BYTES {
            let (length, capacity) = (builder.bytes.len(), builder.bytes.capacity());
            builder.push(&Item::Skipped(&path));
            assert!(builder.bytes.capacity() == capacity || length < 2 * MAX_COPIED_BYTES);
        }
        let block = builder.finish(Mark::default(), 1).unwrap();
        assert_eq!(block.bytes.capacity(), block.bytes.len());
    }
}
