//! The table of all locks. It maps each created or deleted node to its lock.
//!
//! Invariants:
//! - A lock is in the table only while it has a contender or a waiter.
//! - A lock's holders and waiters change only in `update`, which also updates the tally.
//! - No record depends on a lock's key, because keys differ between replicas.

mod nodeless;
mod packed;
mod rebuild;
mod table;

pub(super) use rebuild::Rebuild;

use super::groups::Groups;
use super::lock::{Contender, ContenderState, Lock, LockOutput, NodelessWaiter, Place};
use super::recipes::{self, ContenderRole, Library, Recipe};
use super::record::{HoldEnd, Party, Record};
use super::tally::{LockCounts, LockKey, Tally};
use crate::format::{self, Convert};
use crate::ids::{SessionId, Zxid};
use crate::store::Store;
use crate::store::acl::Permission;
use crate::store::node::Node;
use crate::view::LockKind;
use crate::wire::jute::Malformed;
use crate::wire::path;
use nodeless::{Forgetting, IDLE_WAITER_US, NodelessIndex};
use std::borrow::Cow;
use std::sync::Arc;
use table::{Found, LockTable};

const MAX_IDENTIFIER_BYTES: usize = 128;

/// The command that is being observed: the store after it, its session and time, and where its
/// records go.
pub(super) struct CommandContext<'a> {
    pub(crate) store: &'a Store,
    pub(crate) session: SessionId,
    pub(crate) time_us: u64,
    pub(crate) out: &'a mut Vec<Record>,
}

#[derive(Default)]
pub(super) struct Locks {
    table: LockTable,
    groups: Groups,
    last_serial: u64,
    // The fields below are derived from the table, and are not in snapshots.
    nodeless: NodelessIndex,
    forgetting: Forgetting,
    tally: Tally,
}

impl Locks {
    pub(crate) fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Every lock has a key below this.
    pub(crate) fn key_limit(&self) -> LockKey {
        self.table.key_limit()
    }

    pub(crate) fn get(&self, key: LockKey) -> Option<Cow<'_, Lock>> {
        self.table.get(key)
    }

    pub(crate) fn find(&self, path: &str) -> Option<Cow<'_, Lock>> {
        self.get(self.table.key_of(path)?)
    }

    fn insert(&mut self, lock: Lock) -> LockKey {
        self.tally.add_group(&lock.group);
        self.table.insert(lock)
    }

    /// Adds a lock from a snapshot, and indexes its contenders.
    fn load(&mut self, lock: Lock) {
        let key = self.insert(lock);
        let Some(lock) = self.table.whole(key) else { return };
        self.tally.replace_share(key, &lock.group, LockCounts::default(), lock.counts());
        for hold in lock.holds() {
            self.tally.begin_hold(hold);
        }
        let mut nodes = Vec::new();
        for (place, party, contender) in lock.parties_from(Place::FIRST) {
            if let (Place::Queued(rank), Some(contender)) = (place, contender) {
                nodes.push((contender.node.clone(), rank));
            } else if let Some(waiter) = lock.nodeless_waiter(party.session) {
                self.nodeless.insert(party.session, key, waiter.seen_us);
            }
        }
        for (node, rank) in nodes {
            self.table.add_node(node, key, rank);
        }
        self.table.note_changed(key);
    }

    pub(crate) fn skip_serials(&mut self, serial: u64) {
        self.last_serial = self.last_serial.max(serial);
    }

    fn party(&mut self, session: SessionId, context: &CommandContext) -> Party {
        self.last_serial += 1;
        let address = context.store.state.sessions.get(session).and_then(|session| session.address);
        let serial = self.last_serial;
        let queued_us = context.time_us;
        Party { serial, session, address, identifier: Arc::default(), token: Zxid(0), queued_us }
    }

    pub(crate) fn handle_created(
        &mut self,
        node: &str,
        ephemeral: bool,
        sequential: bool,
        context: &mut CommandContext,
    ) {
        let Some(recipe) = recipes::classify(node, ephemeral, sequential, context.store) else {
            return;
        };
        let mut party = self.party(context.session, context);
        let stored = context.store.tree.get(node);
        party.identifier = identifier(stored, context.store);
        party.token = stored.map_or(context.store.state.last_zxid, |node| node.czxid());
        if recipe.role == ContenderRole::Lease && recipe.library == Library::Curator {
            self.adopt_gates(&recipe, context);
        }
        let Recipe { role, library, .. } = recipe;
        let contender =
            Contender { node: node.into(), party, role, library, state: ContenderState::Waiting };
        self.add(&recipe, Box::new(contender), context);
    }

    fn add(&mut self, recipe: &Recipe, contender: Box<Contender>, context: &mut CommandContext) {
        let key = self.table.key_of(recipe.lock).unwrap_or_else(|| {
            let group = self.groups.of(recipe.lock, &context.store.state.settings.lock_groups);
            self.insert(Lock::new(recipe.lock.into(), recipe.kind, group, recipe.limit))
        });
        // A semaphore's gates and leases have different parents, so their sequence numbers cannot
        // be compared. They are ordered by serial alone.
        let numbered = matches!(contender.role, ContenderRole::Writer | ContenderRole::Reader);
        let rank = (if numbered { recipe.sequence } else { 0 }, contender.party.serial);
        self.table.add_node(contender.node.clone(), key, rank);
        if contender.role == ContenderRole::Sole {
            self.unindex_nodeless(contender.party.session, key);
        }
        self.update(key, context.out, |lock, out| {
            if (lock.kind, recipe.kind) == (LockKind::Mutex, LockKind::ReadWrite) {
                lock.kind = LockKind::ReadWrite;
            }
            lock.add(rank, contender, context.time_us, out);
        });
    }

    /// Moves a Curator semaphore's gate nodes to the semaphore. Until its `leases` node existed,
    /// they looked like a mutex of their own.
    fn adopt_gates(&mut self, semaphore: &Recipe, context: &mut CommandContext) {
        let Some(key) = self.table.key_of(&path::join(semaphore.lock, "locks")) else { return };
        if self.get(key).is_none_or(|lock| lock.kind != LockKind::Mutex) {
            return;
        }
        // No other index needs cleaning: a mutex has no nodeless waiters, and `add` moves each
        // node to the semaphore.
        let Some(gate) = self.table.remove(key) else { return };
        self.tally.replace_share(key, &gate.group, gate.counts(), LockCounts::default());
        for hold in gate.holds() {
            self.tally.end_hold(hold);
        }
        for mut contender in gate.into_contenders() {
            contender.role = ContenderRole::Gate;
            self.add(semaphore, contender, context);
        }
    }

    /// `session_end` is `Some` if the node was deleted because its session ended.
    pub(crate) fn handle_deleted(
        &mut self,
        node: &str,
        session_end: Option<HoldEnd>,
        context: &mut CommandContext,
    ) {
        let Some((key, rank)) = self.table.take_node(node) else { return };
        self.update(key, context.out, |lock, out| {
            let by_owner = lock.contender(rank).is_some_and(|c| c.party.session == context.session);
            let end =
                session_end.unwrap_or(if by_owner { HoldEnd::Released } else { HoldEnd::Broken });
            lock.remove(rank, end, context.time_us, out);
        });
    }

    pub(crate) fn handle_acl_changed(&mut self, node: &str, store: &Store) {
        if let Some(Found { key, rank, .. }) = self.table.contender(node) {
            let identifier = identifier(store.tree.get(node), store);
            self.update(key, &mut Vec::new(), |lock, _| lock.set_identifier(rank, identifier));
        }
    }

    fn update<T>(
        &mut self,
        key: LockKey,
        records: &mut Vec<Record>,
        change: impl FnOnce(&mut Lock, &mut LockOutput) -> T,
    ) -> Option<T> {
        let lock = self.table.get_mut(key)?;
        let before = lock.counts();
        let result = change(lock, &mut LockOutput { records, tally: &mut self.tally });
        self.tally.replace_share(key, &lock.group, before, lock.counts());
        if lock.is_unused() {
            self.table.remove(key);
        } else {
            self.table.note_changed(key);
        }
        Some(result)
    }

    pub(crate) fn handle_watching(
        &mut self,
        node: &str,
        session: SessionId,
        context: &mut CommandContext,
    ) {
        self.handle_waiting(node, session, context);
        if let Some(Found { key, whole: Some(_), .. }) = self.table.contender(node) {
            self.update(key, context.out, |lock, out| lock.revert_downgrades(session, out));
        }
    }

    pub(crate) fn tracks_watches_on(&self, node: &str) -> bool {
        self.table.contender(node).is_some_and(|found| {
            found.is_holding
                && (found.role == ContenderRole::Sole || found.kind == LockKind::ReadWrite)
        })
    }

    pub(crate) fn is_worth_logging(&self, node: &str, session: SessionId, now_us: u64) -> bool {
        self.table.contender(node).is_some_and(|holder| {
            if holder.session == session {
                return holder.role == ContenderRole::Writer
                    && holder.whole.is_some_and(Lock::has_downgrades);
            }
            let is_stale =
                |waiter: &NodelessWaiter| now_us.abs_diff(waiter.seen_us) > IDLE_WAITER_US / 2;
            let waiter = holder.whole.and_then(|lock| lock.nodeless_waiter(session));
            holder.role == ContenderRole::Sole && waiter.is_none_or(is_stale)
        })
    }
}

/// The start of a lock node's data, which usually names the client. It appears in the HTTP API and
/// in spans, so it is empty unless the node is world-readable.
fn identifier(node: Option<&Node>, store: &Store) -> Arc<str> {
    let public = node.filter(|node| store.tree.acls[node.acl()].permits(Permission::Read, &[]));
    let data = public.and_then(|node| node.data()).unwrap_or_default();
    if data.is_empty() {
        return Arc::default();
    }
    String::from_utf8_lossy(&data[..data.len().min(MAX_IDENTIFIER_BYTES)]).into()
}

/// These write and read a `format::monitor::Locks` one lock at a time.
impl Locks {
    /// Appends the locks of up to `most` keys from `*next_key` on, which must begin at 0. Returns
    /// whether it has written everything. No lock may change until then.
    pub(crate) fn encode_some(
        &self,
        next_key: &mut LockKey,
        most: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        if *next_key == 0 {
            format::encode_into(&self.table.len(), out);
        }
        let end = next_key.saturating_add(most).min(self.key_limit());
        for lock in (*next_key..end).filter_map(|key| self.table.to_format(key)) {
            format::encode_into(&(&lock.path, &lock), out);
        }
        *next_key = end;
        if end == self.key_limit() {
            format::encode_into(&(self.groups.to_format(), self.last_serial), out);
        }
        end == self.key_limit()
    }

    pub(crate) fn decode(bytes: &mut &[u8], keeps_locks: bool) -> Result<Self, Malformed> {
        let mut locks = Self::default();
        for _ in 0..format::take::<usize>(bytes)? {
            let (_path, lock): (String, _) = format::take(bytes)?;
            if keeps_locks {
                locks.load(Lock::from_format(lock));
            }
        }
        locks.groups = Groups::from_format(format::take(bytes)?);
        locks.last_serial = format::take(bytes)?;
        Ok(locks)
    }
}
