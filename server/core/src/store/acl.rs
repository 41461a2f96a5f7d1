//! Access control lists, and the table in which nodes share them.
//!
//! Few ACLs are distinct, so each is stored once and reference counted. An `AclId` stays valid
//! until the first `AclTable::collect` after its last node has released it.

pub use super::identity::{HOST_NAME_ROLE, HOST_ROLE, Identity, Scheme};

use super::grants::{Grants, Owned};
use super::work;
use crate::convert_struct;
use crate::format::{self, ClusterVersion, Convert};
use crate::wire::ErrorCode;
use crate::wire::reply::Status;
use crate::wire::request::{AUTH_SCHEME, AclList, RequestedAcl};
use slab::Slab;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub enum Permission {
    Read = 1,
    Write = 2,
    Create = 4,
    Delete = 8,
    Admin = 16,
}

pub(crate) const ALL_PERMISSIONS: i32 = 31;
/// `world:anyone` with every permission, as it comes off the wire. Most creates ask for this.
const ENCODED_OPEN: &[u8] = b"\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone";
/// The fixed size of an entry on the wire: its permissions, and the lengths of its scheme and id.
const ENTRY_HEAD_BYTES: usize = 12;
/// The longest ACL that may have `own` entries. A host's small create copies it.
const MAX_OWN_BYTES: usize = 32 << 10;
/// The longest ACL that may have `under` entries, which are searched one by one.
const MAX_UNDER_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AclEntry {
    pub permissions: i32,
    pub identity: Identity,
}

impl AclEntry {
    pub(crate) fn world(permissions: i32) -> Self {
        Self { permissions, identity: Identity::new(Scheme::World, "anyone") }
    }
}

pub struct Acl {
    pub entries: Arc<[AclEntry]>,
    /// The size of the entries on the wire.
    pub(crate) encoded_bytes: usize,
    grants: Grants,
    pub(crate) hash: u64,
    /// The number of nodes that have this ACL.
    users: usize,
}

impl Acl {
    #[inline]
    pub fn permits(&self, wanted: Permission, held: &[Identity]) -> bool {
        let bit = wanted as i32;
        let identity_at = |entry: usize| &self.entries[entry].identity;
        self.grants.allow_anyone(bit)
            || held.iter().any(|held| self.grants.allow(bit, held, identity_at))
    }

    /// Whether it has `own` entries, so that its verdict depends on a znode's name.
    pub(crate) fn binds_names(&self) -> bool {
        self.grants.has_own()
    }

    pub(super) fn under_entries(&self) -> impl Iterator<Item = &AclEntry> {
        let searched: &[_] = if self.grants.has_under { &self.entries } else { &[] };
        searched.iter().filter(|entry| entry.identity.scheme == Scheme::Under)
    }

    /// The permissions that the `own` entries give to the roles in `held`, if the name is right.
    pub(super) fn owner_permissions(&self, owned: Owned, held: &[Identity]) -> i32 {
        let identity_at = |entry: usize| &self.entries[entry].identity;
        let roles = held.iter().filter(|held| held.scheme == Scheme::Role);
        roles.fold(0, |all, role| all | self.grants.of_owner(owned, role, identity_at))
    }
}

pub(super) fn is_open(requested: AclList) -> bool {
    requested.encoded() == ENCODED_OPEN
}

/// Checks a client's list without expanding it, so that a write that fails later costs little.
pub(super) fn validate(requested: AclList, held: &[Identity], version: ClusterVersion) -> Status {
    work::count(requested.encoded().len());
    let is_authenticated = held.iter().any(|held| held.scheme.is_authenticated());
    let is_valid = |entry: RequestedAcl| match Scheme::parse_in_acl(&entry.scheme) {
        Some(scheme) if scheme.is_extension() && version < ClusterVersion::V2 => false,
        Some(Scheme::Own) if requested.encoded().len() > MAX_OWN_BYTES => false,
        Some(Scheme::Under) if requested.encoded().len() > MAX_UNDER_BYTES => false,
        Some(scheme) => scheme.accepts(&entry.id),
        None => entry.scheme == AUTH_SCHEME && is_authenticated,
    };
    let is_empty = requested.encoded().is_empty();
    ErrorCode::InvalidAcl.unless(!is_empty && requested.entries().all(is_valid))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AclId(pub(super) u32);

impl AclId {
    /// ZooKeeper's `OPEN_ACL_UNSAFE`, which grants every permission to everyone.
    pub const OPEN: Self = Self(0);
}

pub struct AclTable {
    acls: Slab<Acl>,
    ids: HashMap<Arc<[AclEntry]>, AclId>,
    /// ACLs whose reference count has been zero. They are freed only by `collect`, before the next
    /// command, because a deleted node's ACL still decides who gets the watch event.
    maybe_unused: Vec<AclId>,
}

impl Default for AclTable {
    fn default() -> Self {
        let mut table = Self { acls: Slab::new(), ids: HashMap::new(), maybe_unused: Vec::new() };
        let open = table.intern(&[AclEntry::world(ALL_PERMISSIONS)]);
        table.acquire(open);
        table
    }
}

impl std::ops::Index<AclId> for AclTable {
    type Output = Acl;

    fn index(&self, id: AclId) -> &Acl {
        &self.acls[id.0 as usize]
    }
}

impl AclTable {
    /// Expands `auth` in a list that has passed `validate`, and drops duplicates.
    pub(super) fn resolve(&mut self, requested: AclList, held: &[Identity]) -> AclId {
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        let mut add = |permissions, identity: Identity| {
            work::count(ENTRY_HEAD_BYTES + identity.id.len());
            let entry = AclEntry { permissions, identity };
            if seen.insert(entry.clone()) {
                entries.push(entry);
            }
        };
        for RequestedAcl { permissions, scheme, id } in requested.entries() {
            if let Some(scheme) = Scheme::parse_in_acl(&scheme) {
                add(permissions, Identity::new(scheme, id));
                continue;
            }
            for identity in held.iter().filter(|held| held.scheme.is_authenticated()) {
                add(permissions, identity.clone());
            }
        }
        self.intern(&entries)
    }

    /// Returns the id of the ACL with these entries, and adds it to the table if it is new.
    pub fn intern(&mut self, entries: &[AclEntry]) -> AclId {
        if let Some(&id) = self.ids.get(entries) {
            return id;
        }
        let encoded_bytes = |AclEntry { identity, .. }: &AclEntry| {
            ENTRY_HEAD_BYTES + identity.scheme.name().len() + identity.id.len()
        };
        let acl = Acl {
            entries: entries.into(),
            encoded_bytes: entries.iter().map(encoded_bytes).sum(),
            grants: Grants::new(entries.len(), |i| (entries[i].permissions, &entries[i].identity)),
            hash: xxhash_rust::xxh3::xxh3_64(&format::encode(&to_format(entries))),
            users: 0,
        };
        let id = AclId(self.acls.vacant_key() as u32);
        self.ids.insert(acl.entries.clone(), id);
        self.acls.insert(acl);
        self.maybe_unused.push(id);
        id
    }

    /// Every ACL that a node has, and perhaps some that the last command released.
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.acls.iter().map(|(_, acl)| acl)
    }

    pub(super) fn acquire(&mut self, id: AclId) {
        self.acls[id.0 as usize].users += 1;
    }

    pub(super) fn release(&mut self, id: AclId) {
        let acl = &mut self.acls[id.0 as usize];
        acl.users -= 1;
        if acl.users == 0 {
            self.maybe_unused.push(id);
        }
    }

    pub(super) fn collect(&mut self) {
        while let Some(id) = self.maybe_unused.pop() {
            if self.acls.get(id.0 as usize).is_some_and(|acl| acl.users == 0) {
                self.ids.remove(&self.acls.remove(id.0 as usize).entries);
            }
        }
    }

    pub(super) fn to_format(&self) -> Vec<(u32, Vec<format::common::AclEntry>)> {
        self.acls.iter().map(|(id, acl)| (id as u32, to_format(&acl.entries))).collect()
    }
}

fn to_format(entries: &[AclEntry]) -> Vec<format::common::AclEntry> {
    entries.iter().map(AclEntry::to_format).collect()
}

convert_struct!(AclEntry as format::common::AclEntry { permissions, identity });
