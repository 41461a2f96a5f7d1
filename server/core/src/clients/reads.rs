//! Answers the requests that need no other server: reads, pings and changes to watches.
//!
//! A read and the watch that it sets are one step, so no change can fall between them. A reply that
//! could be long is checked against its limit before any of it is built.

use super::read_size::{self, MULTI_READ_OP_BYTES};
use super::watches::{Watch, WatchKind, Watches};
use crate::ids::SessionId;
use crate::limits::{self, LARGE_BYTES, Limit, Refusal};
use crate::store::acl::{Acl, Identity, Permission};
use crate::store::node::Node;
use crate::store::{Guess, Store, quota};
use crate::wire::jute::{Malformed, Put, Reader};
use crate::wire::reply::{self, PING_XID, Stat, Status, put_reply};
use crate::wire::request::{Request, read_path};
use crate::wire::{ErrorCode, Op, path};

/// Looking up a path takes about as long as building this much of a reply.
const WORK_PER_LOOKUP_BYTES: usize = 256;

/// One request of one connection. The caller reads the last four fields afterwards.
pub(super) struct LocalRead<'a> {
    pub(crate) store: &'a Store,
    pub(crate) identities: &'a [Identity],
    pub(crate) session: SessionId,
    pub(crate) slot: u32,
    pub(crate) guess: Guess,
    pub(crate) watches: &'a mut Watches,
    pub(crate) now_us: u64,
    pub(crate) budget_bytes: usize,
    pub(crate) removed_watches: Vec<Watch>,
    /// The work of its searches, which the size of its reply does not show.
    pub(crate) search_work_bytes: usize,
    /// The limit that the request exceeded, if any.
    pub(crate) refusal: Option<Refusal>,
    /// The first operation of a multiRead that an ACL denied, if any.
    pub(crate) denied_position: Option<usize>,
}

impl<'a> LocalRead<'a> {
    /// Adds the whole reply to `out`.
    pub(crate) fn reply(&mut self, request: &Request, out: &mut Vec<u8>) -> Status {
        let Request { xid, op, body } = *request;
        let zxid = self.store.state.last_zxid;
        match op {
            Op::Ping => put_reply(out, PING_XID, zxid, |_| Ok(())),
            _ => put_reply(out, xid, zxid, |out| self.answer(op, Reader(body), out)),
        }
    }

    fn answer(&mut self, op: Op, mut body: Reader, out: &mut Vec<u8>) -> Status {
        match op {
            Op::MultiRead => return self.multi_read(body, out),
            Op::GetEphemerals => return self.ephemerals(&body.text()?, out),
            Op::WhoAmI => return self.who_am_i(out),
            _ => {}
        }
        let path = &*read_path(&mut body)?;
        match op {
            Op::Exists => self.exists(path, body.bool()?, out),
            Op::GetData => self.data(path, body.bool()?, out),
            Op::GetChildren => self.children(path, body.bool()?, out).map(drop),
            Op::GetChildren2 => {
                self.children(path, body.bool()?, out).map(|node| node.stat().put(out))
            }
            Op::GetAcl => self.acl(path, out),
            Op::GetAllChildrenNumber => {
                self.readable(path).map(|node| out.put_int(node.descendants() as i32))
            }
            Op::AddWatch => {
                let kinds = [WatchKind::Persistent, WatchKind::Recursive];
                let kind = *kinds.get(body.int()? as usize).ok_or(Malformed)?;
                self.watch(path, kind).map(|()| out.put_int(0))
            }
            Op::CheckWatches | Op::RemoveWatches => {
                let kinds = watch_kinds(body.int()?)?;
                ErrorCode::NoWatcher.unless(self.watches.has(self.slot, path, kinds))?;
                if op == Op::RemoveWatches {
                    self.watches.remove(self.slot, path, kinds, &mut self.removed_watches);
                }
                Ok(())
            }
            _ => Err(ErrorCode::Unimplemented),
        }
    }

    fn may(&self, node: &Node, wanted: Permission) -> bool {
        self.store.permits(node.acl(), wanted, self.identities)
            || self.store.permits_owner(node.acl(), node.name(), wanted, self.identities)
    }

    fn readable(&self, path: &str) -> Result<&'a Node, ErrorCode> {
        let tree = &self.store.tree;
        let node = &tree[tree.find_guessed(path, self.guess).ok_or(ErrorCode::NoNode)?];
        ErrorCode::NoAuth.unless(self.may(node, Permission::Read)).map(|()| node)
    }

    /// Keeps a refusal for the log, and gives the error for the client.
    fn within_limit(&mut self, checked: Result<(), Refusal>) -> Status {
        checked.map_err(|refusal| self.refusal.insert(refusal).limit.error())
    }

    fn check_list(&mut self, bytes: usize) -> Status {
        self.within_limit(Limit::List.check(bytes, limits::max_list_bytes(self.budget_bytes)))
    }

    fn watch(&mut self, path: &str, kind: WatchKind) -> Status {
        let added = self.watches.add(self.slot, path, kind, self.now_us);
        self.within_limit(added)
    }

    #[inline(always)]
    fn stat(&self, path: &str, node: &Node) -> Stat {
        let stat = node.stat();
        if self.store.is_ending_session() {
            self.store.stat_before_ending(path, stat)
        } else {
            stat
        }
    }

    fn exists(&mut self, path: &str, watch: bool, out: &mut Vec<u8>) -> Status {
        ErrorCode::BadArguments.unless(!path.contains('\0'))?;
        let found = self.readable(path);
        if watch && found.err() != Some(ErrorCode::NoAuth) {
            self.watch(path, WatchKind::Data)?;
        }
        found.map(|node| self.stat(path, node).put(out))
    }

    fn data(&mut self, path: &str, watch: bool, out: &mut Vec<u8>) -> Status {
        let node = self.readable(path)?;
        if watch {
            self.watch(path, WatchKind::Data)?;
        }
        let usage = quota::stats(&self.store.tree, path);
        let data = usage.as_ref().map(String::as_bytes).or(node.data());
        put_data(data, self.stat(path, node), out)
    }

    fn children(
        &mut self,
        path: &str,
        watch: bool,
        out: &mut Vec<u8>,
    ) -> Result<&'a Node, ErrorCode> {
        let node = self.readable(path)?;
        self.check_list(node.child_list_bytes())?;
        if watch {
            self.watch(path, WatchKind::Child)?;
        }
        reserve_list(node.child_list_bytes(), out);
        self.put_children(node, out);
        Ok(node)
    }

    fn put_children(&self, node: &Node, out: &mut Vec<u8>) {
        out.put_int(node.children().len() as i32);
        for &child in node.children() {
            out.put_bytes(self.store.tree[child].name());
        }
    }

    fn acl(&mut self, path: &str, out: &mut Vec<u8>) -> Status {
        let node = self.store.tree.get(path).ok_or(ErrorCode::NoNode)?;
        let admin = self.may(node, Permission::Admin);
        ErrorCode::NoAuth.unless(admin || self.may(node, Permission::Read))?;
        let Acl { entries, encoded_bytes, .. } = &self.store.tree.acls[node.acl()];
        self.check_list(*encoded_bytes)?;
        reserve_list(*encoded_bytes, out);
        out.put_int(entries.len() as i32);
        for entry in entries.iter() {
            let identity = &entry.identity;
            out.put_int(entry.permissions);
            out.put_bytes(identity.scheme.name().as_bytes());
            if identity.has_password_hash() && !admin {
                out.put_bytes(format!("{}:x", identity.user()).as_bytes());
            } else {
                out.put_bytes(identity.id.as_bytes());
            }
        }
        node.stat().put(out);
        Ok(())
    }

    fn multi_read(&mut self, body: Reader, out: &mut Vec<u8>) -> Status {
        let reads: Vec<_> = read_size::multi_read_ops(body).collect::<Result<_, _>>()?;
        self.search_work_bytes += reads.len() * WORK_PER_LOOKUP_BYTES;
        let mut bytes = reads.len() * MULTI_READ_OP_BYTES;
        for (op, path) in &reads {
            bytes += self.readable(path).map_or(0, |node| read_size::content_bytes(*op, node));
        }
        let most = limits::max_multi_read_bytes(self.budget_bytes);
        self.within_limit(Limit::MultiRead.check(bytes, most))?;
        reserve_list(bytes, out);
        for (position, (op, path)) in reads.into_iter().enumerate() {
            let start = out.len();
            reply::put_multi_header(out, op.code());
            let status = match op {
                Op::GetData => self.data(&path, false, out),
                _ => self.readable(&path).map(|node| self.put_children(node, out)),
            };
            if status == Err(ErrorCode::NoAuth) {
                self.denied_position.get_or_insert(position);
            }
            if status.is_err() {
                out.truncate(start);
                reply::put_multi_failure(out, status.err());
            }
        }
        reply::put_multi_end(out);
        Ok(())
    }

    fn ephemerals(&mut self, prefix: &str, out: &mut Vec<u8>) -> Status {
        let tree = &self.store.tree;
        let prefix = if prefix.trim().is_empty() { "/" } else { prefix };
        let mut matching = Vec::new();
        let mut bytes = 0;
        for id in tree.ephemerals_of(self.session) {
            let path = tree.path(id);
            self.search_work_bytes += WORK_PER_LOOKUP_BYTES + path.len();
            if path.starts_with(prefix) {
                matching.push(id);
                bytes += size_of::<i32>() + path.len();
            }
        }
        self.check_list(bytes)?;
        reserve_list(bytes, out);
        out.put_int(matching.len() as i32);
        for id in matching {
            out.put_bytes(tree.path(id).as_bytes());
        }
        Ok(())
    }

    fn who_am_i(&self, out: &mut Vec<u8>) -> Status {
        let shown = self.identities.iter().filter(|identity| !identity.is_any_sasl_user());
        out.put_int(shown.clone().count() as i32);
        for identity in shown {
            out.put_bytes(identity.scheme.name().as_bytes());
            out.put_bytes(identity.user().as_bytes());
        }
        Ok(())
    }
}

/// A long reply gets its memory at once, with room for the small ones that follow. Growing by
/// doubling could take twice as much.
fn reserve_list(bytes: usize, out: &mut Vec<u8>) {
    out.reserve(if bytes > LARGE_BYTES { bytes + LARGE_BYTES } else { bytes });
}

/// Returns the node if `request` is a `getData` that needs no more than `put_data`: it sets no watch,
/// the guess is right, and the node is an ordinary one that the client may read.
#[inline(always)]
pub(super) fn node_of_plain_read<'a>(
    request: &Request,
    guess: Guess,
    store: &'a Store,
    identities: &[Identity],
) -> Option<&'a Node> {
    let mut body = Reader(request.body);
    let path = body.nullable_bytes().ok()??;
    let is_plain = request.op == Op::GetData
        && body.bool() == Ok(false)
        && !store.is_ending_session()
        && !path.starts_with(path::QUOTA.as_bytes());
    if !is_plain {
        return None;
    }
    let node = &store.tree[store.tree.confirm(path, guess)?];
    store.permits(node.acl(), Permission::Read, identities).then_some(node)
}

/// Writes the body of a reply to `getData`.
#[inline(always)]
pub(super) fn put_data(data: Option<&[u8]>, stat: Stat, out: &mut Vec<u8>) -> Status {
    let length = data.map_or(0, <[u8]>::len);
    out.reserve(size_of::<i32>() + length + Stat::BYTES);
    out.put_nullable_bytes(data);
    Stat { data_length: length as i32, ..stat }.put(out);
    Ok(())
}

/// Decodes ZooKeeper's `WatcherType`.
fn watch_kinds(watcher_type: i32) -> Result<&'static [WatchKind], Malformed> {
    Ok(match watcher_type {
        1 => &[WatchKind::Child],
        2 => &[WatchKind::Data],
        3 => &WatchKind::ALL,
        4 => &[WatchKind::Persistent],
        5 => &[WatchKind::Recursive],
        _ => return Err(Malformed),
    })
}
