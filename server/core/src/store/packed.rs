//! The packed form of a small leaf, which most znodes are.
//!
//! One allocation holds the name, the data and a trailer. The trailer has the `czxid`, and then only
//! those fields that differ from a new persistent node's: the last modification, the owner and the
//! ACL. A `Header`, which the node keeps, says which are there. This form is never stored or sent.

use super::acl::AclId;
use super::metadata::{Details, Lifetime, Metadata};
use crate::ids::{SessionId, Zxid};

const HAS_MODIFICATION: i64 = 1;
const HAS_OWNER: i64 = 2;
const HAS_ACL: i64 = 4;
const HAS_NULL_DATA: i64 = 8;
const HAS_HIGH_CZXID: i64 = 16;
const NAME_SHIFT_BITS: u32 = 5;
const CTIME_SHIFT_BITS: u32 = 16;

/// The other bytes of a zxid are zero for the first 255 elections.
const LOW_CZXID_BYTES: usize = 5;
const HIGH_CZXID_BYTES: usize = 3;
const MODIFICATION_BYTES: usize = 20;
const OWNER_BYTES: usize = 8;
const ACL_BYTES: usize = 4;

/// A packed node is copied when its trailer changes size, and hashed at every change. So its name
/// and data together must be at most this long.
const MAX_CONTENT_BYTES: usize = 2000;

/// From the highest bits down: the `ctime`, the name's length, and the flags.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Header(pub(super) i64);

impl Header {
    /// Returns `None` if such a node cannot be packed.
    #[inline]
    pub(super) fn new(
        name: &[u8],
        data: Option<&[u8]>,
        czxid: Zxid,
        metadata: &Metadata,
    ) -> Option<Self> {
        let owner = metadata.details.lifetime.owner();
        let lifetime = owner.map_or(Lifetime::Persistent, Lifetime::Ephemeral);
        let ctime_bits = metadata.ctime_ms << CTIME_SHIFT_BITS;
        if metadata.details != Details::new(lifetime, czxid)
            || name.len() + data.map_or(0, <[u8]>::len) > MAX_CONTENT_BYTES
            || ctime_bits >> CTIME_SHIFT_BITS != metadata.ctime_ms
        {
            return None;
        }
        let flags = (i64::from(metadata.is_modified(czxid)) * HAS_MODIFICATION)
            | (i64::from(owner.is_some()) * HAS_OWNER)
            | (i64::from(metadata.acl != AclId::OPEN) * HAS_ACL)
            | (i64::from(czxid.0 >> (8 * LOW_CZXID_BYTES) != 0) * HAS_HIGH_CZXID)
            | (i64::from(data.is_none()) * HAS_NULL_DATA);
        Some(Self(ctime_bits | (name.len() as i64) << NAME_SHIFT_BITS | flags))
    }

    #[inline]
    fn has(self, flag: i64) -> bool {
        self.0 & flag != 0
    }

    #[inline]
    pub(super) fn name_bytes(self) -> usize {
        usize::from(self.0 as u16 >> NAME_SHIFT_BITS)
    }

    #[inline]
    pub(super) fn is_modified(self) -> bool {
        self.has(HAS_MODIFICATION)
    }

    #[inline]
    pub(super) fn has_null_data(self) -> bool {
        self.has(HAS_NULL_DATA)
    }

    #[inline]
    pub(super) fn trailer_bytes(self) -> usize {
        LOW_CZXID_BYTES
            + usize::from(self.has(HAS_HIGH_CZXID)) * HIGH_CZXID_BYTES
            + usize::from(self.has(HAS_MODIFICATION)) * MODIFICATION_BYTES
            + usize::from(self.has(HAS_OWNER)) * OWNER_BYTES
            + usize::from(self.has(HAS_ACL)) * ACL_BYTES
    }

    /// `czxid` and `metadata` must be what this header was made from.
    #[inline(always)]
    pub(super) fn write_trailer(self, czxid: Zxid, metadata: &Metadata, bytes: &mut [u8]) {
        let mut at = bytes.len() - self.trailer_bytes();
        let mut put = |field: &[u8]| {
            bytes[at..at + field.len()].copy_from_slice(field);
            at += field.len();
        };
        put(&czxid.0.to_le_bytes()[..LOW_CZXID_BYTES]);
        if self.has(HAS_HIGH_CZXID) {
            put(&czxid.0.to_le_bytes()[LOW_CZXID_BYTES..]);
        }
        if self.has(HAS_MODIFICATION) {
            put(&metadata.mzxid.0.to_le_bytes());
            put(&metadata.mtime_ms.to_le_bytes());
            put(&metadata.version.to_le_bytes());
        }
        if let Some(owner) = metadata.details.lifetime.owner() {
            put(&owner.0.to_le_bytes());
        }
        if self.has(HAS_ACL) {
            put(&metadata.acl.0.to_le_bytes());
        }
    }

    #[inline(always)]
    pub(super) fn read_trailer(self, bytes: &[u8]) -> (Zxid, Metadata) {
        let mut trailer = &bytes[bytes.len() - self.trailer_bytes()..];
        let [a, b, c, d, e] = take::<LOW_CZXID_BYTES>(&mut trailer);
        let [f, g, h] = if self.has(HAS_HIGH_CZXID) { take(&mut trailer) } else { [0; 3] };
        let czxid = Zxid(i64::from_le_bytes([a, b, c, d, e, f, g, h]));
        let mut metadata = Metadata::new(self.acl(bytes), czxid, self.0 >> CTIME_SHIFT_BITS);
        if self.has(HAS_MODIFICATION) {
            metadata.mzxid = Zxid(i64::from_le_bytes(take(&mut trailer)));
            metadata.mtime_ms = i64::from_le_bytes(take(&mut trailer));
            metadata.version = i32::from_le_bytes(take(&mut trailer));
        }
        if self.has(HAS_OWNER) {
            let owner = SessionId(i64::from_le_bytes(take(&mut trailer)));
            metadata.details.lifetime = Lifetime::Ephemeral(owner);
        }
        (czxid, metadata)
    }

    #[inline]
    pub(super) fn acl(self, bytes: &[u8]) -> AclId {
        match bytes.last_chunk() {
            Some(&id) if self.has(HAS_ACL) => AclId(u32::from_le_bytes(id)),
            _ => AclId::OPEN,
        }
    }
}

#[inline]
fn take<const N: usize>(trailer: &mut &[u8]) -> [u8; N] {
    let (field, rest) = trailer.split_first_chunk().expect("the header describes the trailer");
    *trailer = rest;
    *field
}
