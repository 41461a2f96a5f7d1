//! One lock: who holds it and who waits.
//!
//! In ZooKeeper's lock recipes, acquiring a lock causes no write: a client just sees that nothing
//! blocks it any more. So the grant is inferred here, in the transaction that removes the last
//! blocker.
//!
//! Invariants:
//! - No change walks the whole queue. Each costs O(log n) for every contender that it affects.
//! - A queued contender's state changes only in `set_state`, which updates the indexes and the
//!   tally.

mod convert;

use super::recipes::{ContenderRole, Library};
use super::record::{Attempt, HoldEnd, Party, Record, clip};
use super::small_set::SmallSet;
use super::tally::{Hold, LockCounts, Tally};
use crate::ids::SessionId;
use crate::view::LockKind;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A contender's position in the queue: its sequence number, with its party's serial to break ties.
pub(super) type Rank = (u32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ContenderState {
    Waiting,
    Holding {
        since_us: u64,
    },
    /// A read lock taken by the session that holds the write lock, which Curator allows within one
    /// thread. It counts as held unless the session is seen to watch the writer's node. That shows
    /// that another thread asked for it, and is waiting.
    Downgrading {
        since_us: u64,
    },
    /// The gate node of a Curator semaphore, after its client has created a lease. The lease is
    /// granted if it still exists when the gate is deleted.
    Leasing {
        lease: Rank,
    },
    /// A node that neither holds nor waits: the lease of a `Leasing` gate, or a kazoo gate whose
    /// lease exists.
    Hidden,
}

/// A node that holds a lock or waits for it.
#[derive(Clone)]
pub(super) struct Contender {
    pub(crate) node: Arc<str>,
    pub(crate) party: Party,
    pub(crate) role: ContenderRole,
    pub(crate) library: Library,
    pub(crate) state: ContenderState,
}

impl ContenderState {
    pub(crate) fn held_since_us(self) -> Option<u64> {
        match self {
            Self::Holding { since_us } | Self::Downgrading { since_us } => Some(since_us),
            _ => None,
        }
    }
}

/// A session that waits for a single-node lock. Its create failed, so it has no node in the tree.
#[derive(Clone)]
pub(super) struct NodelessWaiter {
    pub(crate) party: Party,
    pub(crate) seen_us: u64,
}

/// The records and totals that a change to a lock must update.
pub(super) struct LockOutput<'a> {
    pub(crate) records: &'a mut Vec<Record>,
    pub(crate) tally: &'a mut Tally,
}

/// A position among all parties at a lock: first the queue, then the nodeless waiters in the order
/// of their serials.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Queued(Rank),
    Nodeless(u64),
}

impl Place {
    pub(crate) const FIRST: Self = Self::Queued((0, 0));
}

#[derive(Clone)]
pub(super) struct Lock {
    pub(crate) path: Arc<str>,
    pub(crate) kind: LockKind,
    pub(crate) group: Arc<str>,
    /// How many writers may hold the lock at once.
    pub(crate) limit: u32,
    queue: BTreeMap<Rank, Box<Contender>>,
    nodeless: BTreeMap<SessionId, NodelessWaiter>,
    waiting: SmallSet<Rank>,
    writers: SmallSet<Rank>,
    /// The serial of the attempt that last held the lock.
    pub(crate) last_holder: Option<u64>,
    index: Index,
}

/// Indexes derived from the queue and the nodeless waiters. They are not in snapshots, but rebuilt
/// on load.
#[derive(Clone, Default)]
struct Index {
    holding: SmallSet<Rank>,
    downgrading: BTreeSet<(SessionId, Rank)>,
    nodeless_by_serial: BTreeMap<u64, SessionId>,
    contenders_by_library: [u32; Library::COUNT],
}

impl Index {
    fn enter(&mut self, rank: Rank, session: SessionId, state: ContenderState) {
        if state.held_since_us().is_some() {
            self.holding.insert(rank);
        }
        if matches!(state, ContenderState::Downgrading { .. }) {
            self.downgrading.insert((session, rank));
        }
    }

    fn leave(&mut self, rank: Rank, session: SessionId, state: ContenderState) {
        if state.held_since_us().is_some() {
            self.holding.remove(rank);
        }
        if matches!(state, ContenderState::Downgrading { .. }) {
            self.downgrading.remove(&(session, rank));
        }
    }
}

impl Lock {
    pub(crate) fn new(path: Arc<str>, kind: LockKind, group: Arc<str>, limit: u32) -> Self {
        Self {
            path,
            kind,
            group,
            limit,
            queue: BTreeMap::new(),
            nodeless: BTreeMap::new(),
            waiting: SmallSet::default(),
            writers: SmallSet::default(),
            last_holder: None,
            index: Index::default(),
        }
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.queue.is_empty() && self.nodeless.is_empty()
    }

    pub(crate) fn contender(&self, rank: Rank) -> Option<&Contender> {
        #[cfg(test)]
        super::tests::count_visit();
        self.queue.get(&rank).map(|contender| &**contender)
    }

    /// The holder, if the lock has no other party.
    pub(crate) fn lone_holder(&self) -> Option<(Rank, &Contender)> {
        if self.queue.len() != 1 || self.waiter_count() > 0 {
            return None;
        }
        let (&rank, holder) = self.queue.first_key_value()?;
        matches!(holder.state, ContenderState::Holding { .. }).then_some((rank, holder))
    }

    pub(crate) fn nodeless_waiter(&self, session: SessionId) -> Option<&NodelessWaiter> {
        self.nodeless.get(&session)
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = &Contender> {
        self.index.holding.iter().filter_map(|rank| self.contender(rank))
    }

    pub(crate) fn holds(&self) -> impl Iterator<Item = Hold<'_>> {
        self.holders().filter_map(|holder| self.hold(holder.party.session, holder.state))
    }

    pub(crate) fn waiter_count(&self) -> usize {
        self.waiting.len() + self.nodeless.len()
    }

    /// The waiters in queue order, each with its node if it has one.
    pub(crate) fn waiters(&self) -> impl Iterator<Item = (&Party, Option<&Contender>)> {
        let queued = self.waiting.iter().filter_map(|rank| self.contender(rank));
        let nodeless = self.parties_from(Place::Nodeless(0)).map(|(_, party, _)| (party, None));
        queued.map(|contender| (&contender.party, Some(contender))).chain(nodeless)
    }

    /// The holders and waiters from this place on, each with its node if it has one.
    pub(crate) fn parties_from(
        &self,
        place: Place,
    ) -> impl Iterator<Item = (Place, &Party, Option<&Contender>)> {
        let (queued, first_serial) = match place {
            Place::Queued(rank) => (Some(self.queue.range(rank..)), 0),
            Place::Nodeless(serial) => (None, serial),
        };
        let queued = queued.into_iter().flatten().map(|(&rank, contender)| {
            #[cfg(test)]
            super::tests::count_visit();
            (Place::Queued(rank), &contender.party, Some(&**contender))
        });
        let nodeless = self.index.nodeless_by_serial.range(first_serial..);
        queued.chain(nodeless.filter_map(|(&serial, session)| {
            Some((Place::Nodeless(serial), &self.nodeless.get(session)?.party, None))
        }))
    }

    pub(crate) fn has_mixed_libraries(&self) -> bool {
        self.index.contenders_by_library.iter().filter(|&&count| count > 0).count() > 1
    }

    pub(crate) fn has_downgrades(&self) -> bool {
        self.kind == LockKind::ReadWrite && !self.index.downgrading.is_empty()
    }

    pub(crate) fn counts(&self) -> LockCounts {
        let locks = usize::from(!self.is_unused());
        let held = usize::from(self.index.holding.first().is_some());
        if self.kind == LockKind::Election {
            return LockCounts { locks, leaders: held, ..LockCounts::default() };
        }
        LockCounts { locks, held, waiters: self.waiter_count(), leaders: 0 }
    }

    pub(crate) fn into_contenders(self) -> impl Iterator<Item = Box<Contender>> {
        self.queue.into_values()
    }

    /// Frees a contender and returns its node. No index is updated, so the lock must be on its way out.
    pub(crate) fn discard_contender(&mut self) -> Option<Arc<str>> {
        self.queue.pop_first().map(|(_, contender)| contender.node)
    }

    pub(crate) fn set_identifier(&mut self, rank: Rank, identifier: Arc<str>) {
        if let Some(contender) = self.queue.get_mut(&rank) {
            contender.party.identifier = identifier;
        }
    }

    /// Records that a session waits without a node. If it was already waiting, it keeps its
    /// original party, and the time at which it was last seen is returned.
    pub(crate) fn touch_nodeless(&mut self, party: Party, now_us: u64) -> Option<u64> {
        if let Some(waiter) = self.nodeless.get_mut(&party.session) {
            return Some(std::mem::replace(&mut waiter.seen_us, now_us));
        }
        self.index.nodeless_by_serial.insert(party.serial, party.session);
        self.nodeless.insert(party.session, NodelessWaiter { party, seen_us: now_us });
        None
    }

    pub(crate) fn remove_nodeless(&mut self, session: SessionId) -> Option<NodelessWaiter> {
        let waiter = self.nodeless.remove(&session)?;
        self.index.nodeless_by_serial.remove(&waiter.party.serial);
        Some(waiter)
    }

    /// Queues a new contender, and grants the lock to it if nothing blocks it.
    pub(crate) fn add(
        &mut self,
        rank: Rank,
        mut contender: Box<Contender>,
        now_us: u64,
        out: &mut LockOutput,
    ) {
        let Contender { role, library, .. } = *contender;
        let session = contender.party.session;
        let mut state = ContenderState::Waiting;
        let mut has_waited = false;
        match role {
            ContenderRole::Reader
                if library == Library::Curator && self.is_first_writer(session) =>
            {
                state = ContenderState::Downgrading { since_us: now_us };
            }
            ContenderRole::Sole => {
                if let Some(waiter) = self.remove_nodeless(session) {
                    contender.party.serial = waiter.party.serial;
                    contender.party.queued_us = waiter.party.queued_us;
                    has_waited = true;
                }
            }
            ContenderRole::Lease => {
                if let Some(gate_rank) = self.waiting.first()
                    && let Some(gate) = self.contender(gate_rank)
                    && gate.party.session == session
                {
                    contender.party.queued_us = gate.party.queued_us;
                    if library == Library::Curator {
                        self.set_state(gate_rank, ContenderState::Leasing { lease: rank }, out);
                        state = ContenderState::Hidden;
                    } else {
                        self.set_state(gate_rank, ContenderState::Hidden, out);
                        self.waiting.remove(gate_rank);
                        has_waited = true;
                    }
                }
            }
            ContenderRole::Writer => self.writers.insert(rank),
            ContenderRole::Reader | ContenderRole::Gate => {}
        }
        contender.state = ContenderState::Waiting;
        self.index.contenders_by_library[library as usize] += 1;
        self.queue.insert(rank, contender);
        match (role, state) {
            (ContenderRole::Sole | ContenderRole::Lease, ContenderState::Waiting) => {
                let blocker = if has_waited { self.last_holder } else { None };
                self.grant(rank, blocker, now_us, out);
            }
            (_, ContenderState::Waiting) => {
                self.waiting.insert(rank);
                self.grant_next(None, now_us, out);
            }
            _ => self.set_state(rank, state, out),
        }
    }

    fn is_first_writer(&self, session: SessionId) -> bool {
        let head = self.queue.values().next();
        head.is_some_and(|head| head.role == ContenderRole::Writer && head.party.session == session)
    }

    /// Removes a contender, records the end of its hold or wait, and grants the lock to those that
    /// it blocked.
    pub(crate) fn remove(&mut self, rank: Rank, end: HoldEnd, now_us: u64, out: &mut LockOutput) {
        self.confirm_downgrades(rank, out);
        let Some(contender) = self.queue.remove(&rank) else { return };
        self.waiting.remove(rank);
        self.writers.remove(rank);
        self.index.contenders_by_library[contender.library as usize] -= 1;
        self.note_leaving(rank, contender.party.session, contender.state, out);
        let serial = contender.party.serial;
        match contender.state {
            ContenderState::Holding { since_us } | ContenderState::Downgrading { since_us } => {
                let attempt = self.attempt(contender.party);
                out.records.push(Record::HoldEnded {
                    attempt,
                    granted_us: since_us,
                    ended_us: now_us,
                    end,
                });
                self.last_holder = Some(serial);
            }
            ContenderState::Leasing { lease } if self.queue.contains_key(&lease) => {
                self.grant(lease, self.last_holder, now_us, out);
            }
            ContenderState::Waiting | ContenderState::Leasing { .. } => {
                self.give_up(contender.party, now_us, out)
            }
            ContenderState::Hidden => {}
        }
        self.grant_next(Some(serial), now_us, out);
    }

    /// Records that a party stopped waiting without getting the lock.
    pub(crate) fn give_up(&self, party: Party, ended_us: u64, out: &mut LockOutput) {
        let blocker = self.holders().next().map(|holder| holder.party.serial);
        out.records.push(Record::WaitEnded {
            attempt: self.attempt(party),
            ended_us,
            granted: false,
            blocker,
        });
    }

    /// Turns the session's `Downgrading` read locks back into waiters, because the session was seen
    /// to watch the lock.
    pub(crate) fn revert_downgrades(&mut self, session: SessionId, out: &mut LockOutput) {
        if !self.has_downgrades() {
            return;
        }
        let own = self.index.downgrading.range((session, (0, 0))..);
        let own: Vec<_> = own.take_while(|(owner, _)| *owner == session).copied().collect();
        for (_, rank) in own {
            self.set_state(rank, ContenderState::Waiting, out);
            self.waiting.insert(rank);
        }
    }

    /// Turns `Downgrading` read locks into ordinary holds when the writer, or the reader itself, is
    /// about to leave. After that, no watch could show that the reader was waiting.
    fn confirm_downgrades(&mut self, leaving: Rank, out: &mut LockOutput) {
        if self.index.downgrading.is_empty() {
            return;
        }
        let mut confirmed = match self.contender(leaving).map(|c| (c.role, c.state)) {
            Some((_, ContenderState::Downgrading { .. })) => vec![leaving],
            Some((ContenderRole::Writer, ContenderState::Holding { .. }))
                if self.has_downgrades() =>
            {
                self.index.downgrading.iter().map(|&(_, rank)| rank).collect()
            }
            _ => return,
        };
        confirmed.sort_unstable();
        for rank in confirmed {
            if let Some(since_us) = self.contender(rank).and_then(|c| c.state.held_since_us()) {
                self.grant(rank, None, since_us, out);
            }
        }
    }

    /// Grants the lock to waiters from the front of the queue. It stops at the first that is
    /// blocked, because all behind that one are blocked too.
    fn grant_next(&mut self, blocker: Option<u64>, now_us: u64, out: &mut LockOutput) {
        while let Some(rank) = self.waiting.first().filter(|&rank| self.may_hold(rank)) {
            self.waiting.remove(rank);
            self.grant(rank, blocker, now_us, out);
        }
    }

    fn may_hold(&self, rank: Rank) -> bool {
        match self.contender(rank).map(|contender| contender.role) {
            Some(ContenderRole::Writer) => {
                self.queue.len().saturating_sub(self.waiting.len()) < self.limit as usize
            }
            Some(ContenderRole::Reader) => self.writers.first().is_none_or(|writer| writer > rank),
            _ => false,
        }
    }

    fn grant(&mut self, rank: Rank, blocker: Option<u64>, now_us: u64, out: &mut LockOutput) {
        let Some(party) = self.contender(rank).map(|c| c.party.clone()) else { return };
        self.set_state(rank, ContenderState::Holding { since_us: now_us }, out);
        out.records.push(Record::WaitEnded {
            attempt: self.attempt(party),
            ended_us: now_us,
            granted: true,
            blocker,
        });
    }

    fn set_state(&mut self, rank: Rank, state: ContenderState, out: &mut LockOutput) {
        let Some(contender) = self.queue.get_mut(&rank) else { return };
        let session = contender.party.session;
        let before = std::mem::replace(&mut contender.state, state);
        self.note_leaving(rank, session, before, out);
        self.index.enter(rank, session, state);
        if let Some(hold) = self.hold(session, state) {
            out.tally.begin_hold(hold);
        }
    }

    fn note_leaving(
        &mut self,
        rank: Rank,
        session: SessionId,
        state: ContenderState,
        out: &mut LockOutput,
    ) {
        self.index.leave(rank, session, state);
        if let Some(hold) = self.hold(session, state) {
            out.tally.end_hold(hold);
        }
    }

    fn hold(&self, session: SessionId, state: ContenderState) -> Option<Hold<'_>> {
        let since_us = state.held_since_us()?;
        Some(Hold { group: &self.group, kind: self.kind, session, since_us })
    }

    fn attempt(&self, party: Party) -> Attempt {
        let clipped = clip(&self.path);
        let lock =
            if clipped.len() == self.path.len() { self.path.clone() } else { clipped.into() };
        Attempt { lock, kind: self.kind, group: self.group.clone(), party }
    }
}
