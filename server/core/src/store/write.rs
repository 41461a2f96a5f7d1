//! The operations that change the tree, except `create`, and the multi that groups them.
//!
//! Each operation makes its checks in ZooKeeper's order, because clients act on which error comes
//! first. It changes the tree only after every check has passed, so only a multi needs an undo log.

use super::acl::Permission;
use super::create::inside_multi;
use super::effects::ChangeKind;
use super::node::{NodeId, Set};
use super::transaction::{ResolvedAcls, Transaction, Undo, parent_path};
use crate::format::ClusterVersion;
use crate::wire::jute::{Malformed, Reader};
use crate::wire::reply::{Status, put_failed_multi, put_multi_end, put_multi_header};
use crate::wire::request::{ANY_VERSION, AclList, MultiOps, Write};
use crate::wire::{ErrorCode, Op, path};

impl Transaction<'_> {
    pub(crate) fn write(&mut self, write: &Write) -> Status {
        self.write_with(write, &mut ResolvedAcls::new())
    }

    fn write_with<'r>(&mut self, write: &Write<'r>, resolved: &mut ResolvedAcls<'r>) -> Status {
        match write {
            Write::Create(create) => self.create(create, resolved),
            Write::Delete { path, version } => self.delete(path, *version),
            Write::SetData(set) => self.set_data(&set.path, set.data, set.version),
            Write::SetAcl { path, acl, version } => self.set_acl(path, *acl, *version),
            Write::Check { path, version } => {
                let id = self.find_permitted(path, Permission::Read)?;
                expect_version(*version, self.store.tree[id].version())
            }
        }
    }

    /// Applies all of the writes or none. As in ZooKeeper, a multi that fails still returns `Ok`,
    /// and the errors are in the body of the reply.
    pub(crate) fn multi(&mut self, body: Reader) -> Status {
        let writes = MultiOps::new(body, |op, reader| match Write::parse(op, reader)? {
            Write::SetAcl { .. } => Err(Malformed),
            Write::Create(create) => inside_multi(create).map(Write::Create),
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
        self.commit();
        put_multi_end(&mut self.effects.reply);
        Ok(())
    }

    fn delete(&mut self, path: &str, version: i32) -> Status {
        ErrorCode::BadArguments.unless(!path::is_built_in(path))?;
        let parent = self.store.tree.find(parent_path(path)?).ok_or(ErrorCode::NoNode)?;
        self.require(parent, Permission::Delete)
            .or_else(|_| self.require_under(parent, path, Permission::Delete))
            .or_else(|_| self.require_own_child(parent, path, Permission::Delete))?;
        let id = self.store.tree.find(path).ok_or(ErrorCode::NoNode)?;
        expect_version(version, self.store.tree[id].version())?;
        ErrorCode::NotEmpty.unless(self.store.tree[id].children().is_empty())?;
        self.remove(id, path);
        Ok(())
    }

    pub(crate) fn remove(&mut self, id: NodeId, path: &str) {
        self.record_old_data(id);
        self.record_change(ChangeKind::Deleted, id, path);
        let tree = &mut self.store.tree;
        let may_be_parent = tree[id].details().lifetime.owner().is_none();
        if may_be_parent && !tree.acls[tree[id].acl()].permits(Permission::Read, &[]) {
            tree.deleted_protected.add(path, self.time_ms);
        }
        let node = tree.remove(id);
        let parent = node.parent;
        self.push_undo(Undo::Remove(node));
        self.touch_parent(parent, 0);
    }

    pub(super) fn set_data(&mut self, path: &str, data: Option<&[u8]>, version: i32) -> Status {
        let id = self.find_permitted(path, Permission::Write)?;
        let node = &self.store.tree[id];
        let (parent, old, old_bytes) = (node.parent, node.metadata(), node.data_length());
        let new_bytes = data.map_or(0, <[u8]>::len);
        self.check_quota(path, 0, new_bytes as i64 - old_bytes as i64)?;
        expect_version(version, old.version)?;
        let images = &mut self.effects.images;
        images.is_skipped = self.undo.is_none()
            && images.flood.includes(
                self.session,
                parent,
                &old,
                old_bytes + new_bytes,
                self.time_ms,
            );
        self.replace_data(id, path, data, self.next_version(old.version));
        self.store.tree[id].stat().put(&mut self.effects.reply);
        Ok(())
    }

    /// A client that read version -1 would write back with "any version", so -1 is skipped, as in
    /// ZooKeeper 3.9.
    fn next_version(&self, current: i32) -> i32 {
        let next = current.wrapping_add(1);
        if next == ANY_VERSION && self.store.state.version >= ClusterVersion::V2 { 0 } else { next }
    }

    #[inline(always)]
    pub(crate) fn replace_data(
        &mut self,
        id: NodeId,
        path: &str,
        data: Option<&[u8]>,
        version: i32,
    ) {
        self.record_old_data(id);
        let set = Set { data, zxid: self.zxid, time_ms: self.time_ms, version };
        match &mut self.undo {
            Some(undo) => undo.push(Undo::Data(id, self.store.tree.apply_undoable_set(id, &set))),
            None => self.store.tree.apply_set(id, &set),
        }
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
        let acl = self.confine_unless_admin(acl, id, path)?;
        let aversion = self.next_version(details.aversion);
        self.effects.images.note_before(&self.store.tree[id], false);
        self.store.tree.modify(id, |node| node.set_acl(acl, aversion));
        self.record_change(ChangeKind::AclChanged, id, path);
        self.store.tree[id].stat().put(&mut self.effects.reply);
        Ok(())
    }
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
        Write::SetData(_) => Op::SetData,
        Write::SetAcl { .. } => Op::SetAcl,
        Write::Check { .. } => Op::Check,
    }
}
