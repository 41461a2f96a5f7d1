//! One znode, laid out to use little memory.
//!
//! A node has one of two forms, which callers cannot tell apart: a small leaf is `packed` into one
//! allocation, and any other node has a box with every field.

mod hash;
mod set;
#[cfg(test)]
mod tests;

use super::acl::AclId;
pub use super::metadata::{Details, Lifetime, Metadata};
use super::packed::Header;
use super::work;
use crate::ids::Zxid;
use crate::wire::reply::Stat;
use hash::content_hash;
pub(super) use set::Set;
use smallvec::SmallVec;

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
