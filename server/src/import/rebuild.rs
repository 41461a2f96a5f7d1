//! Builds a store from a snapshot and the transactions after it.
//!
//! ZooKeeper writes a snapshot while the tree changes, so it may hold the effects of any of them.
//! Whatever is there too early is made again by a later record, so a create or a delete may throw
//! away what it finds, and a change to something that is missing may be ignored.

use super::transaction::{Change, Create, Header};
use anyhow::{Context, Result, bail, ensure};
use paddock_core::ids::{MILLISECOND_US, SessionId, Zxid};
use paddock_core::store::Store;
use paddock_core::store::acl::{AclEntry, AclId, Identity, Scheme};
use paddock_core::store::node::{Content, Details, Lifetime, Node, NodeId};
use paddock_core::store::session::{Attachment, Session};
use paddock_core::wire::handshake::Password;
use paddock_core::wire::path;
use paddock_core::wire::request::RequestedAcl;

pub struct Rebuild {
    store: Store,
    newest_in_snapshot: Zxid,
    now_us: u64,
}

impl Rebuild {
    /// `base` is the last transaction that the snapshot surely holds.
    pub fn new(base: Zxid, now_us: u64) -> Self {
        let mut store = Store::default();
        store.state.last_zxid = base;
        Self { store, newest_in_snapshot: base, now_us }
    }

    pub fn last_zxid(&self) -> Zxid {
        self.store.state.last_zxid
    }

    pub fn newest_in_snapshot(&self) -> Zxid {
        self.newest_in_snapshot
    }

    pub(super) fn acl(&mut self, listed: &[RequestedAcl]) -> AclId {
        let mut entries = Vec::new();
        for RequestedAcl { permissions, scheme, id } in listed {
            let Some(known) = Scheme::parse(scheme) else {
                return self.unusable_acl(&format!(
                    "uses the scheme {scheme:?}, which Paddock lacks; change it in ZooKeeper first"
                ));
            };
            let identity = Identity::new(known, &**id);
            entries.push(AclEntry { permissions: *permissions, identity });
        }
        if entries.is_empty() { AclId::OPEN } else { self.store.tree.acls.intern(&entries) }
    }

    pub(super) fn missing_acl(&mut self) -> AclId {
        self.unusable_acl("is missing from the snapshot")
    }

    /// No real ACL names `Super`, so it can carry a complaint that matters only if the node lasts.
    fn unusable_acl(&mut self, complaint: &str) -> AclId {
        let identity = Identity::new(Scheme::Super, complaint);
        self.store.tree.acls.intern(&[AclEntry { permissions: 0, identity }])
    }

    /// From the owner field of a snapshot, where special values mark containers and TTL nodes.
    pub(super) fn lifetime(&self, owner: i64) -> Lifetime {
        const TTL_BITS: u32 = 40;
        let is_session = self.store.state.sessions.get(SessionId(owner)).is_some();
        match (owner, owner as u64 >> TTL_BITS) {
            (0, _) => Lifetime::Persistent,
            (i64::MIN, _) => Lifetime::Container,
            // The second prefix is that of ZooKeeper 3.5.3.
            (_, 0xff_0000 | 0x80_0000) if !is_session => {
                Lifetime::Ttl { ms: owner & ((1 << TTL_BITS) - 1) }
            }
            _ => Lifetime::Ephemeral(SessionId(owner)),
        }
    }

    pub(super) fn open_session(&mut self, id: SessionId, timeout_ms: i32, time_ms: Option<i64>) {
        let session = Session {
            password: password(id),
            timeout_ms: timeout_ms.max(0) as u32,
            opened_us: time_ms.map_or(self.now_us, microseconds),
            attachment: Attachment::default(),
            address: None,
            identities: Vec::new(),
            reconnects: 0,
            disconnected_us: None,
        };
        self.store.state.sessions.insert(id, session);
    }

    pub(super) fn load_node(&mut self, path: &str, node: Node) -> Result<()> {
        let details = node.details();
        // An election stamps the config with a zxid that is in no log.
        if path != path::CONFIG {
            self.newest_in_snapshot = self.newest_in_snapshot.max(node.mzxid).max(details.pzxid);
        }
        let Some(built_in) = self.store.tree.find(path) else {
            let parent = self.parent(path).with_context(|| format!("{path:?} has no parent"))?;
            self.store.tree.insert(parent, node);
            return Ok(());
        };
        self.store.tree.modify(built_in, |old| {
            old.czxid = node.czxid;
            old.ctime_ms = node.ctime_ms;
            old.acl = node.acl;
            old.mzxid = node.mzxid;
            old.mtime_ms = node.mtime_ms;
            old.version = node.version;
            old.content = node.content;
            old.set_details(Details { lifetime: Lifetime::Persistent, ..details });
        });
        Ok(())
    }

    pub fn replay(&mut self, record: &[u8]) -> Result<()> {
        let (header, body) = Header::parse(record)?;
        let last = self.last_zxid();
        let zxid = header.zxid;
        if zxid <= last {
            return Ok(());
        }
        ensure!(
            zxid == last.next() || (zxid.0 >> 32 > last.0 >> 32 && zxid.0 as u32 <= 1),
            "the transactions between {last} and {zxid} are missing"
        );
        self.store.state.last_zxid = zxid;
        for change in header.changes(body)? {
            self.apply(change, &header);
        }
        Ok(())
    }

    fn apply(&mut self, change: Change, header: &Header) {
        match change {
            Change::Create(create) => self.create(&create, header),
            Change::Delete { path } => self.delete(&path),
            Change::SetData { path, data, version } => self.modify(&path, |node| {
                node.content = Content::new(node.content.name(), data);
                node.mzxid = header.zxid;
                node.mtime_ms = header.time_ms;
                node.version = version;
            }),
            Change::SetAcl { path, acl, version } => {
                let acl = self.acl(&acl);
                self.modify(&path, |node| {
                    node.acl = acl;
                    node.set_details(Details { aversion: version, ..node.details() });
                });
            }
            Change::OpenSession { timeout_ms } => {
                self.open_session(header.session, timeout_ms, Some(header.time_ms));
            }
            Change::CloseSession { ephemerals } => {
                self.store.state.sessions.remove(header.session);
                let tree = &self.store.tree;
                let owned = tree.ephemerals_of(header.session).map(|id| tree.path(id).into());
                for path in owned.chain(ephemerals).collect::<Vec<_>>() {
                    self.delete(&path);
                }
            }
        }
    }

    fn create(&mut self, create: &Create, header: &Header) {
        self.delete(&create.path);
        let Some(parent) = self.parent(&create.path) else { return };
        let name = path::split(&create.path).unwrap_or_default().1;
        let content = Content::new(name.as_bytes(), create.data);
        let mut node = Node::new(content, self.acl(&create.acl), header.zxid, header.time_ms);
        node.set_details(Details { lifetime: create.lifetime, ..node.details() });
        self.store.tree.insert(parent, node);
        self.touch(parent, create.siblings_created.max(0) as u32);
    }

    fn delete(&mut self, path: &str) {
        let Some(parent) = self.parent(path) else { return };
        let tree = &mut self.store.tree;
        let mut doomed = Vec::from_iter(tree.find(path));
        while let Some(&id) = doomed.last() {
            match tree[id].children().last() {
                Some(&child) => doomed.push(child),
                None => drop((tree.remove(id), doomed.pop())),
            }
        }
        self.touch(parent, 0);
    }

    /// `None` too for what no transaction may create or delete.
    fn parent(&self, path: &str) -> Option<NodeId> {
        let (parent, name) = path::split(path).filter(|_| !path::is_built_in(path))?;
        self.store.tree.find(parent).filter(|_| !name.is_empty() && !path.starts_with("//"))
    }

    fn touch(&mut self, parent: NodeId, children_created: u32) {
        let before = self.store.tree[parent].details();
        let zxid = self.last_zxid();
        let children_created = before.children_created.max(children_created);
        let after = Details { children_created, pzxid: before.pzxid.max(zxid), ..before };
        self.store.tree.modify(parent, |node| node.set_details(after));
    }

    fn modify(&mut self, path: &str, change: impl FnOnce(&mut Node)) {
        if let Some(id) = self.store.tree.find(path) {
            self.store.tree.modify(id, change);
        }
    }

    pub fn finish(mut self) -> Result<Store> {
        let Store { tree, state } = &mut self.store;
        let mut unvisited = vec![NodeId::ROOT];
        let mut orphans = Vec::new();
        while let Some(id) = unvisited.pop() {
            let node = &tree[id];
            unvisited.extend(node.children());
            let first = tree.acls[node.acl].entries.first().map(|entry| &entry.identity);
            if let Some(Identity { scheme: Scheme::Super, id: complaint, .. }) = first {
                bail!("the ACL of {:?} {complaint}", tree.path(id));
            }
            let Some(owner) = node.details().lifetime.owner() else { continue };
            ensure!(node.children().is_empty(), "the ephemeral {:?} has children", tree.path(id));
            match state.sessions.remove(owner) {
                // A session is at least as old as its nodes.
                Some(mut session) => {
                    session.opened_us = session.opened_us.min(microseconds(node.ctime_ms));
                    state.sessions.insert(owner, session);
                }
                None => orphans.push(tree.path(id)),
            }
        }
        // As ZooKeeper does when it starts.
        for path in orphans {
            self.delete(&path);
        }
        Ok(self.store)
    }
}

fn microseconds(time_ms: i64) -> u64 {
    (time_ms.max(0) as u64).saturating_mul(MILLISECOND_US)
}

/// ZooKeeper stores no passwords: each is the start of `java.util.Random`, seeded from the id.
fn password(id: SessionId) -> Password {
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let mut state = id.0 as u64 ^ 0xb341_5c00 ^ MULTIPLIER;
    let mut password = Password::default();
    for word in password.chunks_mut(4) {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((state >> 16) as u32).to_le_bytes());
    }
    password
}
