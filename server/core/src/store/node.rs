//! One znode, laid out to use little memory.
//!
//! A node has one of two forms, which callers cannot tell apart: a small leaf is `packed` into one
//! allocation, and any other node has a box with every field. `Node::hash` must cover every field
//! that clients can see, because replicas compare their trees by it.

use super::acl::AclId;
pub use super::metadata::{Details, Lifetime, Metadata};
use super::packed::Header;
use super::work;
use crate::ids::Zxid;
use crate::wire::reply::Stat;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

/// A node's slot in the tree's slab. Ids are reused after a delete, and differ between replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    pub const ROOT: Self = Self(0);
}

pub struct Node {
    body: Body,
    /// Describes a packed body. A full one needs no header, and keeps its `czxid` here.
    header: Header,
    pub(super) parent: NodeId,
    /// The node's index in its parent's `children`.
    pub(super) position: u32,
}

enum Body {
    Packed(Box<[u8]>),
    Full(Box<Full>),
}

/// The name, then the data. Most parents have a short name and no data, which need no allocation.
type Content = SmallVec<[u8; 22]>;

struct Full {
    content: Content,
    /// Twice the name's length, plus one if the data is null.
    name_and_null: u32,
    content_hash: u32,
    metadata: Metadata,
    family: Family,
}

impl Full {
    fn new(name: &[u8], data: Option<&[u8]>, metadata: Metadata) -> Box<Self> {
        let mut content = Content::with_capacity(name.len() + data.map_or(0, <[u8]>::len));
        content.extend_from_slice(name);
        content.extend_from_slice(data.unwrap_or_default());
        work::count(content.len());
        Box::new(Self {
            name_and_null: name_and_null(name.len(), data.is_none()),
            content_hash: content_hash(&content),
            content,
            metadata,
            family: Family::default(),
        })
    }
}

fn name_and_null(name_bytes: usize, is_null: bool) -> u32 {
    (name_bytes as u32) << 1 | u32::from(is_null)
}

/// A node's children and the totals of its subtree. These are not stored in snapshots, but rebuilt
/// on load.
#[derive(Default)]
pub(super) struct Family {
    pub(crate) children: SmallVec<[NodeId; 2]>,
    pub(crate) child_name_bytes: usize,
    pub(crate) descendant_bytes: u64,
    pub(crate) descendants: u32,
    pub(crate) descendant_ephemerals: u32,
}

/// What a client's set changes.
pub(super) struct Set<'a> {
    pub(super) data: Option<&'a [u8]>,
    pub(super) zxid: Zxid,
    pub(super) time_ms: i64,
    pub(super) version: i32,
}

impl Set<'_> {
    pub(super) fn applied_to(&self, old: Metadata) -> Metadata {
        Metadata { mzxid: self.zxid, mtime_ms: self.time_ms, version: self.version, ..old }
    }
}

/// Creating and changing.
impl Node {
    pub fn new(name: &[u8], data: Option<&[u8]>, czxid: Zxid, metadata: Metadata) -> Self {
        let (parent, position) = Default::default();
        let Some(header) = Header::new(name, data, czxid, &metadata) else {
            let body = Body::Full(Full::new(name, data, metadata));
            return Self { body, header: Header(czxid.0), parent, position };
        };
        let data = data.unwrap_or_default();
        let length = name.len() + data.len() + header.trailer_bytes();
        work::count(length);
        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(name);
        bytes.extend_from_slice(data);
        bytes.resize(length, 0);
        header.write_trailer(czxid, &metadata, &mut bytes);
        Self { body: Body::Packed(bytes.into()), header, parent, position }
    }

    /// Puts `new` in this node's place among its parent and children, and returns the old node.
    pub fn replace(&mut self, mut new: Self) -> Self {
        new.parent = self.parent;
        new.position = self.position;
        if !self.children().is_empty() {
            *new.family_mut() = std::mem::take(self.family_mut());
        }
        std::mem::replace(self, new)
    }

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
    pub(super) fn apply_set(&mut self, set: &Set, acl_hash: u64) -> u64 {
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

    pub fn set_metadata(&mut self, metadata: Metadata) {
        if let Body::Full(full) = &mut self.body {
            full.metadata = metadata;
            return;
        }
        let czxid = self.czxid();
        let header = Header::new(self.name(), self.data(), czxid, &metadata);
        match &mut self.body {
            Body::Packed(bytes) if header == Some(self.header) => {
                self.header.write_trailer(czxid, &metadata, bytes);
            }
            _ => drop(self.replace(Self::new(self.name(), self.data(), czxid, metadata))),
        }
    }

    pub fn set_details(&mut self, details: Details) {
        self.set_metadata(Metadata { details, ..self.metadata() });
    }

    pub fn set_acl(&mut self, acl: AclId, aversion: i32) {
        let old = self.metadata();
        self.set_metadata(Metadata { acl, details: Details { aversion, ..old.details }, ..old });
    }

    pub(super) fn family_mut(&mut self) -> &mut Family {
        if let Body::Packed(_) = self.body {
            let (czxid, metadata) = self.fields();
            self.body = Body::Full(Full::new(self.name(), self.data(), metadata));
            self.header = Header(czxid.0);
        }
        match &mut self.body {
            Body::Full(full) => &mut full.family,
            Body::Packed(_) => unreachable!("it was unpacked above"),
        }
    }
}

/// Reading.
impl Node {
    pub(crate) fn parent(&self) -> NodeId {
        self.parent
    }

    /// The name followed by the data, the name's length, and whether the data is null.
    #[inline]
    fn content(&self) -> (&[u8], usize, bool) {
        match &self.body {
            Body::Packed(bytes) => {
                let content = &bytes[..bytes.len() - self.header.trailer_bytes()];
                (content, self.header.name_bytes(), self.header.has_null_data())
            }
            Body::Full(full) => {
                (&full.content[..], full.name_and_null as usize >> 1, full.name_and_null & 1 == 1)
            }
        }
    }

    #[inline]
    pub fn name(&self) -> &[u8] {
        match &self.body {
            Body::Packed(bytes) => &bytes[..self.header.name_bytes()],
            Body::Full(full) => &full.content[..full.name_and_null as usize >> 1],
        }
    }

    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        let (content, name_bytes, is_null) = self.content();
        (!is_null).then(|| &content[name_bytes..])
    }

    #[inline]
    pub(crate) fn data_length(&self) -> usize {
        let (content, name_bytes, _) = self.content();
        content.len() - name_bytes
    }

    /// Loads the cache lines that a read or a set needs first. The result means nothing, but the
    /// caller must use it. A prefetch would not do: a CPU may drop it if its page is not in the TLB.
    #[inline]
    pub(super) fn load_into_cache(&self) -> u8 {
        const CACHE_LINE_BYTES: usize = 64;
        let bytes: &[u8] = match &self.body {
            Body::Packed(bytes) => bytes,
            Body::Full(full) => &full.content,
        };
        let Some(last) = bytes.len().checked_sub(1) else { return 0 };
        self.parent.0 as u8 ^ bytes[0] ^ bytes[last.min(CACHE_LINE_BYTES)] ^ bytes[last]
    }

    #[inline(always)]
    fn fields(&self) -> (Zxid, Metadata) {
        match &self.body {
            Body::Packed(bytes) => self.header.read_trailer(bytes),
            Body::Full(full) => (Zxid(self.header.0), full.metadata),
        }
    }

    #[inline(always)]
    pub fn metadata(&self) -> Metadata {
        self.fields().1
    }

    #[inline]
    pub fn czxid(&self) -> Zxid {
        self.fields().0
    }

    #[inline]
    pub fn acl(&self) -> AclId {
        match &self.body {
            Body::Packed(bytes) => self.header.acl(bytes),
            Body::Full(full) => full.metadata.acl,
        }
    }

    #[inline]
    pub fn ctime_ms(&self) -> i64 {
        self.metadata().ctime_ms
    }

    #[inline]
    pub fn mzxid(&self) -> Zxid {
        self.metadata().mzxid
    }

    #[inline]
    pub fn mtime_ms(&self) -> i64 {
        self.metadata().mtime_ms
    }

    #[inline]
    pub fn version(&self) -> i32 {
        self.metadata().version
    }

    #[inline]
    pub fn details(&self) -> Details {
        self.metadata().details
    }

    /// Whether it is a persistent leaf whose details have never changed.
    pub(super) fn is_plain(&self) -> bool {
        self.children().is_empty()
            && self.details() == Details::new(Lifetime::Persistent, self.czxid())
    }

    #[inline]
    fn family(&self) -> Option<&Family> {
        match &self.body {
            Body::Packed(_) => None,
            Body::Full(full) => Some(&full.family),
        }
    }

    #[inline]
    pub fn children(&self) -> &[NodeId] {
        self.family().map_or(&[], |family| &family.children)
    }

    /// The size of its children's names on the wire, where each follows its length.
    pub(crate) fn child_list_bytes(&self) -> usize {
        let name_bytes = self.family().map_or(0, |family| family.child_name_bytes);
        name_bytes + self.children().len() * size_of::<i32>()
    }

    pub fn descendants(&self) -> u64 {
        self.family().map_or(0, |family| family.descendants.into())
    }

    /// The size of the data in this node and all of its descendants.
    pub fn subtree_bytes(&self) -> u64 {
        self.family().map_or(0, |family| family.descendant_bytes) + self.data_length() as u64
    }

    /// The ephemerals among this node and all of its descendants.
    pub(crate) fn subtree_ephemerals(&self) -> u64 {
        let below = self.family().map_or(0, |family| family.descendant_ephemerals);
        u64::from(below) + u64::from(self.details().lifetime.owner().is_some())
    }

    #[inline(always)]
    pub fn stat(&self) -> Stat {
        let (czxid, Metadata { ctime_ms, mzxid, mtime_ms, version, details, .. }) = self.fields();
        let child_count = self.children().len() as i32;
        Stat {
            czxid,
            mzxid,
            ctime_ms,
            mtime_ms,
            version,
            // `cversion` counts creates and deletes, and the deletes are the creates minus the
            // children that remain.
            cversion: (details.children_created as i32).wrapping_mul(2).wrapping_sub(child_count),
            aversion: details.aversion,
            ephemeral_owner: details.lifetime.owner().unwrap_or_default(),
            data_length: self.data_length() as i32,
            child_count,
            pzxid: details.pzxid,
        }
    }

    /// Hashes every stored field except `parent`, whose id differs between replicas. The sum of
    /// this hash over all nodes is the tree's digest.
    pub(super) fn hash(&self, acl_hash: u64) -> u64 {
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
fn content_hash(name_and_data: &[u8]) -> u32 {
    xxh3_64(name_and_data) as u32
}

#[inline(always)]
fn hash_fields(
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

/// The parent id that marks a slab entry as free.
const VACANT: NodeId = NodeId(u32::MAX);

/// Only `is_vacant` may be asked of it.
pub(super) fn vacant() -> Node {
    let body = Body::Packed(Box::default());
    Node { body, header: Header::default(), parent: VACANT, position: 0 }
}

pub(super) fn is_vacant(node: &Node) -> bool {
    node.parent == VACANT
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::SessionId;

    #[test]
    fn a_node_stays_small() {
        assert_eq!((size_of::<Node>(), size_of::<Full>()), (32, 152));
    }

    #[test]
    fn both_forms_hold_the_same_through_any_changes() {
        [0, 0xff_ffff_ffff, 1 << 40, -1].map(Zxid).into_iter().for_each(change_at_random);
    }

    #[test]
    fn a_set_reports_how_it_has_changed_the_hash() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let czxid = Zxid(random.choice([1, 1 << 40]).unwrap());
            let mut metadata = Metadata::new(AclId(random.u32(..2)), czxid, 1);
            if random.bool() {
                metadata.details.lifetime = Lifetime::Ephemeral(SessionId(random.i64(..)));
            }
            let mut node = Node::new(b"name", Some(&[0; 9]), czxid, metadata);
            for version in 1..10 {
                let lengths = [None, Some(0), Some(9), Some(9), Some(9), Some(29), Some(3000)];
                let data = random.choice(lengths).unwrap().map(|n| vec![version as u8; n]);
                let (zxid, time_ms) = (Zxid(czxid.0 + i64::from(version)), random.i64(..));
                let set = Set { data: data.as_deref(), zxid, time_ms, version };
                let expected = Node::new(b"name", set.data, czxid, set.applied_to(metadata));

                let hash = node.hash(7).wrapping_add(node.apply_set(&set, 7));
                assert_eq!((node.data(), node.fields()), (expected.data(), expected.fields()));
                assert_eq!((hash, node.hash(7)), (expected.hash(7), expected.hash(7)));
            }
        }
    }

    fn change_at_random(czxid: Zxid) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut node = Node::new(b"name", None, czxid, Metadata::new(AclId::OPEN, czxid, 0));
        for step in 0..2000 {
            let time_ms = random.choice([0, -1, 1 << 41, 1 << 47, i64::MIN]).unwrap();
            let mut metadata = Metadata::new(AclId(random.u32(..2)), czxid, time_ms);
            metadata.mzxid.0 += random.i64(0..2);
            metadata.version = random.i32(-1..1);
            metadata.details.aversion = i32::from(random.u8(..8) == 0);
            if random.bool() {
                metadata.details.lifetime = Lifetime::Ephemeral(SessionId(random.i64(..)));
            }
            let length = random.choice([None, Some(0), Some(9), Some(9), Some(3000)]).unwrap();
            let data = length.map(|length| vec![step as u8; length]);
            node.set_data(data.as_deref(), metadata);

            let body = Body::Full(Full::new(b"name", data.as_deref(), metadata));
            let full = Node { body, header: Header(czxid.0), ..vacant() };
            assert_eq!((node.name(), node.data()), (&b"name"[..], data.as_deref()));
            assert_eq!((node.fields(), node.hash(1)), ((czxid, metadata), full.hash(1)));
        }
    }
}
