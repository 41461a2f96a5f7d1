//! One transaction on the tree: a single write, or all the writes of a multi. It has the checks and
//! the bookkeeping that all operations share.
//!
//! Inside a multi, every change to the tree must be added to the undo log.

use super::acl::{self, AclId, Permission};
use super::effects::{Change, ChangeKind, Effects};
use super::node::{Details, Node, NodeId};
use super::state::Store;
use crate::ids::{SessionId, Zxid};
use crate::wire::reply::Status;
use crate::wire::request::AclList;
use crate::wire::{ErrorCode, path};
use std::collections::BTreeMap;

pub(super) struct Transaction<'a> {
    pub(crate) store: &'a mut Store,
    pub(crate) effects: &'a mut Effects,
    pub(crate) session: SessionId,
    pub(crate) zxid: Zxid,
    pub(crate) time_ms: i64,
    /// The undo log. It is `Some` only inside a multi.
    pub(crate) undo: Option<Vec<Undo>>,
}

pub(super) enum Undo {
    Insert(NodeId),
    Remove(Node),
    Details(NodeId, Details),
    /// The node as it was before its data was set.
    Data(NodeId, Node),
}

/// The ACLs that one request has resolved, by their encoding. Admission counts a repeated ACL
/// once, so it must be expanded only once.
pub(super) type ResolvedAcls<'a> = BTreeMap<&'a [u8], AclId>;

impl Transaction<'_> {
    pub(crate) fn roll_back(&mut self) {
        self.effects.forget_writes();
        let tree = &mut self.store.tree;
        for undo in self.undo.take().into_iter().flatten().rev() {
            match undo {
                Undo::Insert(id) => drop(tree.remove(id)),
                Undo::Remove(node) => drop(tree.insert(node.parent, node)),
                Undo::Details(id, details) => tree.modify(id, |node| node.set_details(details)),
                Undo::Data(id, old) => drop(tree.modify(id, |node| node.replace(old))),
            }
        }
    }

    /// Finds the node at `path`, and checks that the session has the `wanted` permission on it.
    #[inline]
    pub(crate) fn find_permitted(
        &self,
        path: &str,
        wanted: Permission,
    ) -> Result<NodeId, ErrorCode> {
        let found = self.store.tree.find_guessed(path, self.effects.guess);
        // An existing node's path was validated when the node was created, so only a miss needs
        // validating.
        let Some(id) = found.filter(|_| !path.is_empty()) else {
            ErrorCode::BadArguments.unless(path::is_valid(path))?;
            return Err(ErrorCode::NoNode);
        };
        self.require(id, wanted).map(|()| id)
    }

    #[inline(always)]
    pub(crate) fn require(&self, id: NodeId, wanted: Permission) -> Status {
        if self.store.tree[id].acl() == AclId::OPEN { Ok(()) } else { self.check_acl(id, wanted) }
    }

    fn check_acl(&self, id: NodeId, wanted: Permission) -> Status {
        let Self { store, session, .. } = self;
        let node = &store.tree[id];
        let is_owner =
            || store.permits_owner(node.acl(), node.name(), wanted, store.identities(*session));
        ErrorCode::NoAuth.unless(store.session_permits(node.acl(), wanted, *session) || is_owner())
    }

    pub(crate) fn validate_acl(&self, requested: AclList) -> Status {
        if acl::is_open(requested) {
            return Ok(());
        }
        acl::validate(requested, self.store.identities(self.session), self.store.state.version)
    }

    /// Returns the id of the requested ACL. Call it after every check that could fail the
    /// operation, because expanding `auth` entries is costly.
    pub(crate) fn resolve_acl<'r>(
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
    pub(crate) fn touch_parent(&mut self, parent: NodeId, created: u32) {
        let before = self.store.tree[parent].details();
        let children_created = before.children_created.saturating_add(created);
        let after = Details { pzxid: self.zxid, children_created, ..before };
        self.store.tree.modify(parent, |node| node.set_details(after));
        self.push_undo(Undo::Details(parent, before));
    }

    /// Adds a change to the effects, where watches and `observe` will find it.
    #[inline(always)]
    pub(crate) fn record_change(&mut self, kind: ChangeKind, id: NodeId, path: &str) {
        let node = &self.store.tree[id];
        let parent_acl = self.store.tree[node.parent].acl();
        self.effects.push(Change { kind, path, acl: node.acl(), parent_acl });
        let is_leaving = kind == ChangeKind::Deleted;
        self.effects.images.push(&self.store.tree, id, is_leaving, kind != ChangeKind::AclChanged);
    }

    /// Lets the history copy a node whose data is about to be lost. Inside a multi the undo log
    /// keeps the data, and `commit` copies it from there.
    pub(crate) fn record_old_data(&mut self, id: NodeId) {
        self.effects.images.note_before(&self.store.tree[id], self.undo.is_none());
    }

    /// Ends a multi that has succeeded.
    pub(crate) fn commit(&mut self) {
        let replaced = self.undo.iter().flatten().filter_map(|undo| match undo {
            Undo::Remove(node) | Undo::Data(_, node) => Some(node.data()),
            Undo::Insert(_) | Undo::Details(..) => None,
        });
        self.effects.images.add_old_data(replaced);
    }

    pub(crate) fn push_undo(&mut self, undo: Undo) {
        if let Some(log) = &mut self.undo {
            log.push(undo);
        }
    }
}

pub(super) fn parent_path(path: &str) -> Result<&str, ErrorCode> {
    let (parent, _) = path::split(path).ok_or(ErrorCode::BadArguments)?;
    ErrorCode::BadArguments.unless(!path.contains('\0')).map(|()| parent)
}
