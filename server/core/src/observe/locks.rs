//! All locks, and which lock each contender's node belongs to.

use super::groups::Groups;
use super::lock::{Contender, ContenderState, Lock, NodelessWaiter, Rank};
use super::recipes::{self, Library, Recipe, Role};
use super::record::{HoldEnd, Party, Record};
use crate::format::{self, Convert};
use crate::ids::{SECOND_US, SessionId, Zxid};
use crate::store::Store;
use crate::store::acl::Permission;
use crate::view::LockKind;
use crate::wire::path;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

const MAX_IDENTIFIER_BYTES: usize = 128;
const MAX_NODELESS_WAITERS: usize = 100_000;
/// A waiter with no node that has neither retried nor watched for this long has given up.
const IDLE_WAITER_US: u64 = 6 * SECOND_US;

/// The command being observed.
pub(super) struct Moment<'a> {
    pub store: &'a Store,
    pub session: SessionId,
    pub time_us: u64,
    pub out: &'a mut Vec<Record>,
}

#[derive(Default)]
pub(super) struct Locks {
    by_path: HashMap<Arc<str>, Lock, foldhash::fast::RandomState>,
    groups: Groups,
    last_serial: u64,
    by_node: foldhash::HashMap<Arc<str>, (Arc<str>, Rank)>,
    nodeless: BTreeSet<(SessionId, Arc<str>)>,
}

impl Locks {
    pub fn iter(&self) -> impl Iterator<Item = &Lock> {
        self.by_path.values()
    }

    /// Rebuilds what a snapshot leaves out.
    fn reindex(&mut self) {
        for (path, lock) in &self.by_path {
            self.by_node
                .extend(lock.queue.iter().map(|(&rank, c)| (c.node.clone(), (path.clone(), rank))));
            self.nodeless.extend(lock.nodeless.keys().map(|&session| (session, path.clone())));
        }
    }

    fn party(&mut self, session: SessionId, moment: &Moment) -> Party {
        self.last_serial += 1;
        let address = moment.store.state.sessions.get(session).and_then(|session| session.address);
        let (serial, queued_us) = (self.last_serial, moment.time_us);
        Party { serial, session, address, identifier: Arc::default(), token: Zxid(0), queued_us }
    }

    pub fn handle_created(
        &mut self,
        node: &str,
        ephemeral: bool,
        sequential: bool,
        moment: &mut Moment,
    ) {
        let Some(recipe) = recipes::classify(node, ephemeral, sequential, moment.store) else {
            return;
        };
        let mut party = self.party(moment.session, moment);
        party.identifier = identifier(node, moment.store);
        party.token =
            moment.store.tree.get(node).map_or(moment.store.state.last_zxid, |node| node.czxid);
        if recipe.role == Role::Lease && recipe.library == Library::Curator {
            self.adopt_gates(&recipe, moment);
        }
        let Recipe { role, library, .. } = recipe;
        let contender =
            Contender { node: node.into(), party, role, library, state: ContenderState::Waiting };
        self.add(&recipe, Box::new(contender), moment);
    }

    fn add(&mut self, recipe: &Recipe, contender: Box<Contender>, moment: &mut Moment) {
        let path = self
            .by_path
            .get(recipe.lock)
            .map_or_else(|| recipe.lock.into(), |lock| lock.path.clone());
        let lock = self.by_path.entry(path).or_insert_with_key(|path| {
            let group = self.groups.of(path, &moment.store.state.settings.lock_groups);
            Lock::new(path.clone(), recipe.kind, group, recipe.limit)
        });
        if (lock.kind, recipe.kind) == (LockKind::Mutex, LockKind::ReadWrite) {
            lock.kind = LockKind::ReadWrite;
        }
        // Gates and leases are numbered under different parents.
        let numbered = matches!(contender.role, Role::Writer | Role::Reader);
        let rank = (if numbered { recipe.sequence } else { 0 }, contender.party.serial);
        self.by_node.insert(contender.node.clone(), (lock.path.clone(), rank));
        if contender.role == Role::Sole {
            self.nodeless.remove(&(contender.party.session, lock.path.clone()));
        }
        lock.add(rank, contender, moment.time_us, moment.out);
    }

    /// Until a Curator semaphore has a `leases` node, its gate looks like a mutex.
    fn adopt_gates(&mut self, semaphore: &Recipe, moment: &mut Moment) {
        let gate = path::join(semaphore.lock, "locks");
        if self.by_path.get(&*gate).is_some_and(|lock| lock.kind == LockKind::Mutex) {
            for mut contender in
                self.by_path.remove(&*gate).into_iter().flat_map(|l| l.queue.into_values())
            {
                contender.role = Role::Gate;
                self.add(semaphore, contender, moment);
            }
        }
    }

    /// `session_end` is set if the node went with its session.
    pub fn handle_deleted(
        &mut self,
        node: &str,
        session_end: Option<HoldEnd>,
        moment: &mut Moment,
    ) {
        let Some((path, rank)) = self.by_node.remove(node) else { return };
        self.update(&path, |lock| {
            let by_owner = lock.queue.get(&rank).is_some_and(|c| c.party.session == moment.session);
            let end =
                session_end.unwrap_or(if by_owner { HoldEnd::Released } else { HoldEnd::Broken });
            lock.remove(rank, end, moment.time_us, moment.out);
        });
    }

    pub fn handle_acl_changed(&mut self, node: &str, store: &Store) {
        if let Some((path, rank)) = self.by_node.get(node)
            && let Some(contender) =
                self.by_path.get_mut(path).and_then(|lock| lock.queue.get_mut(rank))
        {
            contender.party.identifier = identifier(node, store);
        }
    }

    fn update(&mut self, path: &str, change: impl FnOnce(&mut Lock)) {
        if let Some(lock) = self.by_path.get_mut(path) {
            change(lock);
            if lock.is_unused() {
                self.by_path.remove(path);
            }
        }
    }

    fn contender(&self, node: &str) -> Option<(&Lock, &Contender)> {
        let (path, rank) = self.by_node.get(node)?;
        let lock = self.by_path.get(path)?;
        Some((lock, lock.queue.get(rank)?))
    }

    /// `session` has tried to create a node that exists, or watches it.
    pub fn handle_waiting(&mut self, node: &str, session: SessionId, moment: &mut Moment) {
        let held_by_another =
            |(_, c): &(&Lock, &Contender)| c.role == Role::Sole && c.party.session != session;
        let Some((lock, _)) = self.contender(node).filter(held_by_another) else { return };
        let path = lock.path.clone();
        let known = lock.nodeless.contains_key(&session);
        if !known
            && (self.nodeless.len() >= MAX_NODELESS_WAITERS
                || moment.store.state.sessions.get(session).is_none())
        {
            return;
        }
        let party = self.party(session, moment);
        self.update(&path, |lock| {
            lock.nodeless.entry(session).or_insert(NodelessWaiter { party, seen_us: 0 }).seen_us =
                moment.time_us;
        });
        if !known {
            self.nodeless.insert((session, path));
        }
    }

    pub fn handle_watching(&mut self, node: &str, session: SessionId, moment: &mut Moment) {
        self.handle_waiting(node, session, moment);
        if let Some((path, _)) = self.by_node.get(node).cloned() {
            self.update(&path, |lock| lock.doubt_downgrades(session));
        }
    }

    pub fn heeds_watches_on(&self, node: &str) -> bool {
        self.contender(node).is_some_and(|(lock, contender)| match contender.state {
            ContenderState::Holding { .. } => {
                contender.role == Role::Sole || lock.kind == LockKind::ReadWrite
            }
            _ => false,
        })
    }

    pub fn is_news(&self, node: &str, session: SessionId, now_us: u64) -> bool {
        self.contender(node).is_some_and(|(lock, holder)| {
            if holder.party.session == session {
                return holder.role == Role::Writer && lock.downgrading().next().is_some();
            }
            let is_stale =
                |waiter: &NodelessWaiter| now_us.abs_diff(waiter.seen_us) > IDLE_WAITER_US / 2;
            holder.role == Role::Sole && lock.nodeless.get(&session).is_none_or(is_stale)
        })
    }

    pub fn idle_waiters(&self, now_us: u64) -> impl Iterator<Item = &(SessionId, Arc<str>)> {
        self.nodeless.iter().filter(move |(session, path)| {
            let waiter = self.by_path.get(path).and_then(|lock| lock.nodeless.get(session));
            waiter.is_none_or(|waiter| now_us.abs_diff(waiter.seen_us) > IDLE_WAITER_US)
        })
    }

    pub fn forget_idle_waiters(&mut self, moment: &mut Moment) {
        for key in self.idle_waiters(moment.time_us).cloned().collect::<Vec<_>>() {
            self.forget(&key, None, moment.out);
        }
    }

    pub fn handle_session_ended(&mut self, moment: &mut Moment) {
        let own = self.nodeless.range((moment.session, Arc::default())..);
        for key in own.take_while(|key| key.0 == moment.session).cloned().collect::<Vec<_>>() {
            self.forget(&key, Some(moment.time_us), moment.out);
        }
    }

    fn forget(
        &mut self,
        key: &(SessionId, Arc<str>),
        ended_us: Option<u64>,
        out: &mut Vec<Record>,
    ) {
        self.nodeless.remove(key);
        self.update(&key.1, |lock| {
            if let Some(NodelessWaiter { party, seen_us }) = lock.nodeless.remove(&key.0) {
                lock.give_up(party, ended_us.unwrap_or(seen_us), out);
            }
        });
    }
}

/// Shown over HTTP and in spans, so only if anyone may read it.
fn identifier(node: &str, store: &Store) -> Arc<str> {
    let public = store
        .tree
        .get(node)
        .filter(|node| store.tree.acls[node.acl].permits(Permission::Read, &[]));
    let data = public.and_then(|node| node.content.data()).unwrap_or_default();
    String::from_utf8_lossy(&data[..data.len().min(MAX_IDENTIFIER_BYTES)]).into()
}

impl Convert for Locks {
    type Format = format::monitor::Locks;

    fn to_format(&self) -> Self::Format {
        Self::Format {
            by_path: self.by_path.to_format(),
            groups: self.groups.to_format(),
            last_serial: self.last_serial,
        }
    }

    fn from_format(format: Self::Format) -> Self {
        let mut locks = Self {
            by_path: Convert::from_format(format.by_path),
            groups: Groups::from_format(format.groups),
            last_serial: format.last_serial,
            ..Self::default()
        };
        locks.reindex();
        locks
    }
}
