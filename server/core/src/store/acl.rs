//! Who may do what. Nodes share their ACLs through a table, since few are distinct.

use crate::format::{self, Convert};
use crate::wire::ErrorCode;
use crate::wire::request::RequestedAcl;
use crate::{convert_enum, convert_struct};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use sha1::{Digest, Sha1};
use slab::Slab;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub enum Permission {
    Read = 1,
    Write = 2,
    Create = 4,
    Delete = 8,
    Admin = 16,
}

const ALL_PERMISSIONS: i32 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    World,
    Digest,
    Ip,
    Sasl,
    X509,
    /// Held by a connection, never named in an ACL. It passes every check.
    Super,
}

impl Scheme {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::World, Self::Digest, Self::Ip, Self::Sasl, Self::X509]
            .into_iter()
            .find(|scheme| scheme.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::World => "world",
            Self::Digest => "digest",
            Self::Ip => "ip",
            Self::Sasl => "sasl",
            Self::X509 => "x509",
            Self::Super => "super",
        }
    }

    pub fn is_authenticated(self) -> bool {
        matches!(self, Self::Digest | Self::Sasl | Self::X509)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub scheme: Scheme,
    pub id: Box<str>,
}

impl Identity {
    pub fn new(scheme: Scheme, id: impl Into<Box<str>>) -> Self {
        Self { scheme, id: id.into() }
    }

    pub fn ip(address: IpAddr) -> Self {
        Self::new(Scheme::Ip, address.to_canonical().to_string())
    }

    /// From `user:password`.
    pub fn digest(credential: &[u8]) -> Self {
        let user = credential.split(|&byte| byte == b':').next().unwrap_or_default();
        let hash = BASE64_STANDARD.encode(Sha1::digest(credential));
        Self::new(Scheme::Digest, format!("{}:{hash}", String::from_utf8_lossy(user)))
    }

    /// The id without a password's hash: what may be shown.
    pub fn user(&self) -> &str {
        match self.scheme {
            Scheme::Digest => self.id.split(':').next().unwrap_or_default(),
            _ => &self.id,
        }
    }

    fn is_well_formed(&self) -> bool {
        match self.scheme {
            Scheme::World => &*self.id == "anyone",
            Scheme::Digest => self.id.trim_end_matches(':').matches(':').count() == 1,
            Scheme::Ip => network(&self.id).is_some(),
            Scheme::Sasl => !self.id.is_empty(),
            Scheme::X509 => self.id.contains('='),
            Scheme::Super => false,
        }
    }

    fn covers(&self, held: &Self) -> bool {
        match (self.scheme, held.scheme) {
            (Scheme::Ip, Scheme::Ip) => {
                network(&self.id).zip(network(&held.id)).is_some_and(|(a, b)| a.contains(&b))
            }
            _ => self == held,
        }
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.scheme.name(), self.user())
    }
}

fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AclEntry {
    pub permissions: i32,
    pub identity: Identity,
}

impl AclEntry {
    pub fn world(permissions: i32) -> Self {
        Self { permissions, identity: Identity::new(Scheme::World, "anyone") }
    }
}

pub struct Acl {
    pub entries: Arc<[AclEntry]>,
    world_permissions: i32,
    pub(super) hash: u64,
    users: usize,
}

impl Acl {
    pub fn permits(&self, wanted: Permission, held: &[Identity]) -> bool {
        let granting = || self.entries.iter().filter(|e| e.permissions & wanted as i32 != 0);
        self.world_permissions & wanted as i32 != 0
            || held.iter().any(|held| {
                held.scheme == Scheme::Super || granting().any(|entry| entry.identity.covers(held))
            })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AclId(pub(super) u32);

impl AclId {
    /// Everything, for everyone.
    pub const OPEN: Self = Self(0);
}

pub struct AclTable {
    acls: Slab<Acl>,
    ids: HashMap<Arc<[AclEntry]>, AclId>,
    /// Freed by `collect`, so that a deleted node's ACL still decides who gets the event.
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
    /// Checks a client's list, expands `auth` to the identities it holds, and drops duplicates.
    pub(super) fn resolve(
        &mut self,
        requested: &[RequestedAcl],
        held: &[Identity],
    ) -> Result<AclId, ErrorCode> {
        if let [RequestedAcl { permissions: ALL_PERMISSIONS, scheme, id }] = requested
            && (&**scheme, &**id) == ("world", "anyone")
        {
            return Ok(AclId::OPEN);
        }
        ErrorCode::InvalidAcl.unless(!requested.is_empty())?;
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for RequestedAcl { permissions, scheme, id } in requested {
            let identities: Vec<Identity> = if scheme == "auth" {
                held.iter().filter(|held| held.scheme.is_authenticated()).cloned().collect()
            } else {
                let named = Scheme::parse(scheme).map(|scheme| Identity::new(scheme, &**id));
                named.filter(Identity::is_well_formed).into_iter().collect()
            };
            ErrorCode::InvalidAcl.unless(!identities.is_empty())?;
            let expanded = (identities.into_iter())
                .map(|identity| AclEntry { permissions: *permissions, identity });
            entries.extend(expanded.filter(|entry| seen.insert(entry.clone())));
        }
        Ok(self.intern(&entries))
    }

    pub fn intern(&mut self, entries: &[AclEntry]) -> AclId {
        if let Some(&id) = self.ids.get(entries) {
            return id;
        }
        let world = entries.iter().filter(|entry| entry.identity.scheme == Scheme::World);
        let acl = Acl {
            entries: entries.into(),
            world_permissions: world.fold(0, |all, entry| all | entry.permissions),
            hash: xxhash_rust::xxh3::xxh3_64(&format::encode(&to_format(entries))),
            users: 0,
        };
        let id = AclId(self.acls.vacant_key() as u32);
        self.ids.insert(acl.entries.clone(), id);
        self.acls.insert(acl);
        self.maybe_unused.push(id);
        id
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

convert_enum!(Scheme as format::common::Scheme { World, Digest, Ip, Sasl, X509, Super });
convert_struct!(Identity as format::common::Identity { scheme, id });
convert_struct!(AclEntry as format::common::AclEntry { permissions, identity });
