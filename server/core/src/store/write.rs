//! One transaction on the tree: a single write, or all the writes of a multi.
//!
//! Each operation makes its checks in ZooKeeper's order, because clients act on which error comes
//! first. It changes the tree only after every check has passed, so only a multi needs an undo log.

use super::Store;
use super::acl::{self, AclId, Permission};
use super::effects::{Change, ChangeKind, Effects};
use super::node::{Content, Details, Node, NodeId};
use crate::format::ClusterVersion;
use crate::ids::{SessionId, Zxid};
use crate::wire::jute::{Malformed, Reader};
use crate::wire::reply::{Status, put_failed_multi, put_multi_end, put_multi_header};
use crate::wire::request::{ANY_VERSION, AclList, MultiOps, Write};
use crate::wire::{ErrorCode, Op, path};
use std::collections::BTreeMap;

pub(super) struct Transaction<'a> {
    pub store: &'a mut Store,
    pub effects: &'a mut Effects,
    pub session: SessionId,
    pub zxid: Zxid,
    pub time_ms: i64,
    /// The undo log. It is `Some` only inside a multi.
    pub undo: Option<Vec<Undo>>,
}

pub(super) enum Undo {
    Insert(NodeId),
    Remove(Node),
    Details(NodeId, Details),
    Data { id: NodeId, content: Content, mzxid: Zxid, mtime_ms: i64, version: i32 },
}

/// The ACLs that one request has resolved, by their encoding. Admission counts a repeated ACL
/// once, so it must be expanded only once.
pub(super) type ResolvedAcls<'a> = BTreeMap<&'a [u8], AclId>;

impl Transaction<'_> {
    pub fn write(&mut self, write: &Write) -> Status {
        self.write_with(write, &mut ResolvedAcls::new())
    }

    fn write_with<'r>(&mut self, write: &Write<'r>, resolved: &mut ResolvedAcls<'r>) -> Status {
        match write {
            Write::Create(create) => self.create(create, resolved),
            Write::Delete { path, version } => self.delete(path, *version),
            Write::SetData { path, data, version } => self.set_data(path, *data, *version),
            Write::SetAcl { path, acl, version } => self.set_acl(path, *acl, *version),
            Write::Check { path, version } => {
                let id = self.find_permitted(path, Permission::Read)?;
                expect_version(*version, self.store.tree[id].version)
            }
        }
    }

    /// Applies all of the writes or none. As in ZooKeeper, a multi that fails still returns `Ok`,
    /// and the errors are in the body of the reply.
    pub fn multi(&mut self, body: Reader) -> Status {
        let writes = MultiOps::new(body, |op, reader| match Write::parse(op, reader)? {
            Write::SetAcl { .. } => Err(Malformed),
            Write::Create(create) => super::create::inside_multi(create).map(Write::Create),
            write => Ok(write),
        });
        let writes: Vec<Write> = writes.collect::<Result<_, _>>()?;
        let mut resolved = ResolvedAcls::new();
        self.undo = Some(Vec::new());
        for (position, write) in writes.iter().enumerate() {
            put_multi_header(&mut self.effects.reply, reply_op(write).code());
            if let Err(error) = self.write_with(write, &mut resolved) {
                self.roll_back();
                put_failed_multi(&mut self.effects.reply, writes.len(), position, error);
                return Ok(());
            }
        }
        put_multi_end(&mut self.effects.reply);
        Ok(())
    }

    fn roll_back(&mut self) {
        self.effects.forget_writes();
        let tree = &mut self.store.tree;
        for undo in self.undo.take().into_iter().flatten().rev() {
            match undo {
                Undo::Insert(id) => drop(tree.remove(id)),
                Undo::Remove(node) => drop(tree.insert(node.parent, node)),
                Undo::Details(id, details) => tree.modify(id, |node| node.set_details(details)),
                Undo::Data { id, content, mzxid, mtime_ms, version } => tree.modify(id, |node| {
                    node.content = content;
                    node.version = version;
                    node.mzxid = mzxid;
                    node.mtime_ms = mtime_ms;
                }),
            }
        }
    }

    fn delete(&mut self, path: &str, version: i32) -> Status {
        ErrorCode::BadArguments.unless(!path::is_built_in(path))?;
        let parent = self.store.tree.find(parent_path(path)?).ok_or(ErrorCode::NoNode)?;
        self.require(parent, Permission::Delete)?;
        let id = self.store.tree.find(path).ok_or(ErrorCode::NoNode)?;
        expect_version(version, self.store.tree[id].version)?;
        ErrorCode::NotEmpty.unless(self.store.tree[id].children().is_empty())?;
        self.remove(id, path);
        Ok(())
    }

    pub fn remove(&mut self, id: NodeId, path: &str) {
        self.record_change(ChangeKind::Deleted, id, path);
        let node = self.store.tree.remove(id);
        let parent = node.parent;
        self.push_undo(Undo::Remove(node));
        self.touch_parent(parent, 0);
    }

    fn set_data(&mut self, path: &str, data: Option<&[u8]>, version: i32) -> Status {
        let id = self.find_permitted(path, Permission::Write)?;
        let node = &self.store.tree[id];
        let growth = data.map_or(0, <[u8]>::len) as i64 - node.content.data_length() as i64;
        let current = node.version;
        self.check_quota(path, 0, growth)?;
        expect_version(version, current)?;
        self.replace_data(id, path, data, self.next_version(current));
        self.store.tree[id].stat().put(&mut self.effects.reply);
        Ok(())
    }

    /// A client that read version -1 would write back with "any version", so -1 is skipped, as in
    /// ZooKeeper 3.9.
    fn next_version(&self, current: i32) -> i32 {
        let next = current.wrapping_add(1);
        if next == ANY_VERSION && self.store.state.version >= ClusterVersion::V2 { 0 } else { next }
    }

    pub fn replace_data(&mut self, id: NodeId, path: &str, data: Option<&[u8]>, version: i32) {
        self.store.tree.modify(id, |node| {
            if let Some(undo) = &mut self.undo {
                // The old data is moved, not copied: it may be far larger than the request.
                let new = Content::new(node.content.name(), data);
                let content = std::mem::replace(&mut node.content, new);
                let Node { mzxid, mtime_ms, version, .. } = *node;
                undo.push(Undo::Data { id, content, mzxid, mtime_ms, version });
            } else {
                node.content.set_data(data);
            }
            node.mzxid = self.zxid;
            node.mtime_ms = self.time_ms;
            node.version = version;
        });
        self.effects.note_data(data);
        self.record_change(ChangeKind::DataChanged, id, path);
    }

    fn set_acl(&mut self, path: &str, acl: AclList, version: i32) -> Status {
        ErrorCode::BadArguments.unless(path::is_valid(path))?;
        self.validate_acl(acl)?;
        let id = self.find_permitted(path, Permission::Admin)?;
        let details = self.store.tree[id].details();
        expect_version(version, details.aversion)?;
        let acl = self.resolve_acl(acl, &mut ResolvedAcls::new());
        let aversion = self.next_version(details.aversion);
        self.store.tree.modify(id, |node| {
            node.acl = acl;
            node.set_details(Details { aversion, ..details });
        });
        self.record_change(ChangeKind::AclChanged, id, path);
        self.store.tree[id].stat().put(&mut self.effects.reply);
        Ok(())
    }

    /// Finds the node at `path`, and checks that the session has the `wanted` permission on it.
    pub fn find_permitted(&self, path: &str, wanted: Permission) -> Result<NodeId, ErrorCode> {
        // An existing node's path was validated when the node was created, so only a miss needs
        // validating.
        let Some(id) = self.store.tree.find(path).filter(|_| !path.is_empty()) else {
            ErrorCode::BadArguments.unless(path::is_valid(path))?;
            return Err(ErrorCode::NoNode);
        };
        self.require(id, wanted).map(|()| id)
    }

    pub fn require(&self, id: NodeId, wanted: Permission) -> Status {
        let acl = self.store.tree[id].acl;
        ErrorCode::NoAuth.unless(self.store.session_permits(acl, wanted, self.session))
    }

    pub fn validate_acl(&self, requested: AclList) -> Status {
        if acl::is_open(requested) {
            return Ok(());
        }
        acl::validate(requested, self.store.identities(self.session))
    }

    /// Returns the id of the requested ACL. Call it after every check that could fail the
    /// operation, because expanding `auth` entries is costly.
    pub fn resolve_acl<'r>(
        &mut self,
        requested: AclList<'r>,
        resolved: &mut ResolvedAcls<'r>,
    ) -> AclId {
        if acl::is_open(requested) {
            return AclId::OPEN;
        }
        *resolved.entry(requested.encoded()).or_insert_with(|| {
            let session = self.store.state.sessions.get(self.session);
            let held = session.map_or(&[][..], |session| &session.identities);
            self.store.tree.acls.resolve(requested, held)
        })
    }

    /// Updates the parent's `pzxid` and its count of creates, after a child was created or deleted.
    pub fn touch_parent(&mut self, parent: NodeId, created: u32) {
        let before = self.store.tree[parent].details();
        let children_created = before.children_created.saturating_add(created);
        let after = Details { pzxid: self.zxid, children_created, ..before };
        self.store.tree.modify(parent, |node| node.set_details(after));
        self.push_undo(Undo::Details(parent, before));
    }

    /// Adds a change to the effects, where watches and `observe` will find it.
    pub fn record_change(&mut self, kind: ChangeKind, id: NodeId, path: &str) {
        let node = &self.store.tree[id];
        let parent_acl = self.store.tree[node.parent].acl;
        self.effects.push(Change { kind, path, acl: node.acl, parent_acl });
    }

    pub fn push_undo(&mut self, undo: Undo) {
        if let Some(log) = &mut self.undo {
            log.push(undo);
        }
    }
}

pub(super) fn parent_path(path: &str) -> Result<&str, ErrorCode> {
    let (parent, _) = path::split(path).ok_or(ErrorCode::BadArguments)?;
    ErrorCode::BadArguments.unless(!path.contains('\0')).map(|()| parent)
}

fn expect_version(wanted: i32, current: i32) -> Status {
    ErrorCode::BadVersion.unless(wanted == ANY_VERSION || wanted == current)
}

/// The op code that the reply to a multi uses for this write.
fn reply_op(write: &Write) -> Op {
    match write {
        Write::Create(create) if create.op == Op::Create => Op::Create,
        Write::Create(_) => Op::Create2,
        Write::Delete { .. } => Op::Delete,
        Write::SetData { .. } => Op::SetData,
        Write::SetAcl { .. } => Op::SetAcl,
        Write::Check { .. } => Op::Check,
    }
}
