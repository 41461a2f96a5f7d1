//! The sessions that wait for single-node locks, and so have no node of their own.
//!
//! One command can end a hundred thousand such waits. They are ended a part at a time, and no other
//! command may be observed until that is done.

use super::{CommandContext, Locks};
use crate::ids::{SECOND_US, SessionId};
use crate::observe::lock::NodelessWaiter;
use crate::observe::recipes::ContenderRole;
use crate::observe::record::Record;
use crate::observe::tally::LockKey;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

const MAX_NODELESS_WAITERS: usize = 100_000;
/// A nodeless waiter that has neither retried nor watched for this long is presumed to have given
/// up.
pub(super) const IDLE_WAITER_US: u64 = 6 * SECOND_US;

/// All nodeless waiters, indexed by session and by when they were last seen.
#[derive(Default)]
pub(super) struct NodelessIndex {
    by_session: BTreeSet<(SessionId, LockKey)>,
    by_seen_us: BTreeSet<(u64, SessionId, LockKey)>,
}

impl NodelessIndex {
    pub(super) fn insert(&mut self, session: SessionId, key: LockKey, seen_us: u64) {
        self.by_session.insert((session, key));
        self.by_seen_us.insert((seen_us, session, key));
    }

    fn remove(&mut self, session: SessionId, key: LockKey, seen_us: u64) {
        self.by_session.remove(&(session, key));
        self.by_seen_us.remove(&(seen_us, session, key));
    }

    /// The waiters that have not been seen recently. The wall clock may have been set back, so a
    /// time far in the future counts as idle too.
    fn idle(&self, now_us: u64) -> impl Iterator<Item = (SessionId, LockKey)> {
        let is_idle = move |entry: &&(u64, _, _)| now_us.abs_diff(entry.0) > IDLE_WAITER_US;
        let past =
            self.by_seen_us.iter().take_while(move |entry| entry.0 < now_us && is_idle(entry));
        let future = self
            .by_seen_us
            .iter()
            .rev()
            .take_while(move |entry| entry.0 > now_us && is_idle(entry));
        past.chain(future).map(|&(_, session, key)| (session, key))
    }
}

/// The waits that the last command has ended, and that are not yet removed.
#[derive(Default)]
pub(super) struct Forgetting {
    unsorted: Vec<(SessionId, LockKey)>,
    /// They go in the order of the locks' paths, and not of their keys, because every replica must
    /// produce the records in the same order.
    sorted: BinaryHeap<Reverse<(SessionId, Arc<str>, LockKey)>>,
    /// If `None`, each wait ends at the time when its waiter was last seen.
    ended_us: Option<u64>,
}

impl Locks {
    /// Notes that `session` waits for a single-node lock, because it has failed to create the node
    /// or is watching it.
    pub(crate) fn handle_waiting(
        &mut self,
        node: &str,
        session: SessionId,
        context: &mut CommandContext,
    ) {
        let Some(holder) = self.table.contender(node) else { return };
        if holder.role != ContenderRole::Sole || holder.session == session {
            return;
        }
        if holder.whole.and_then(|lock| lock.nodeless_waiter(session)).is_none()
            && (self.nodeless.by_session.len() >= MAX_NODELESS_WAITERS
                || context.store.state.sessions.get(session).is_none())
        {
            return;
        }
        let key = holder.key;
        let party = self.party(session, context);
        let seen =
            self.update(key, context.out, |lock, _| lock.touch_nodeless(party, context.time_us));
        if let Some(seen_us) = seen.flatten() {
            self.nodeless.by_seen_us.remove(&(seen_us, session, key));
        }
        self.nodeless.insert(session, key, context.time_us);
    }

    pub(crate) fn has_idle_waiters(&self, now_us: u64) -> bool {
        self.nodeless.idle(now_us).next().is_some()
    }

    /// Only begins the work, which `forget_some` does.
    pub(crate) fn forget_idle_waiters(&mut self, context: &CommandContext) {
        let unsorted = self.nodeless.idle(context.time_us).collect();
        self.forgetting = Forgetting { unsorted, ..Forgetting::default() };
    }

    /// Only begins the work, which `forget_some` does.
    pub(crate) fn handle_session_ended(&mut self, context: &CommandContext) {
        let own = (context.session, 0)..=(context.session, LockKey::MAX);
        let unsorted = self.nodeless.by_session.range(own).copied().collect();
        let ended_us = Some(context.time_us);
        self.forgetting = Forgetting { unsorted, ended_us, ..Forgetting::default() };
    }

    pub(crate) fn is_forgetting(&self) -> bool {
        !self.forgetting.unsorted.is_empty() || !self.forgetting.sorted.is_empty()
    }

    /// Sorts up to `most` of the waits that have ended and, once all are sorted, removes as many.
    pub(crate) fn forget_some(&mut self, most: usize, records: &mut Vec<Record>) {
        let Forgetting { unsorted, sorted, ended_us } = &mut self.forgetting;
        let ended_us = *ended_us;
        for (session, key) in unsorted.drain(unsorted.len().saturating_sub(most)..) {
            let path = self.table.whole(key).map(|lock| lock.path.clone());
            sorted.push(Reverse((session, path.unwrap_or_default(), key)));
        }
        if !unsorted.is_empty() {
            return;
        }
        for _ in 0..most {
            let Some(Reverse((session, _, key))) = self.forgetting.sorted.pop() else { break };
            self.unindex_nodeless(session, key);
            self.update(key, records, |lock, out| {
                if let Some(NodelessWaiter { party, seen_us }) = lock.remove_nodeless(session) {
                    lock.give_up(party, ended_us.unwrap_or(seen_us), out);
                }
            });
        }
        if !self.is_forgetting() {
            self.forgetting = Forgetting::default();
        }
    }

    /// Frees one waiter, and returns whether there was one. This is for locks that are on their way
    /// out, so it makes no record and changes no gauge.
    pub(super) fn discard_nodeless_waiter(&mut self) -> bool {
        let Some((session, key)) = self.nodeless.by_session.pop_first() else { return false };
        self.nodeless.by_seen_us.pop_first();
        self.table.get_mut(key).and_then(|lock| lock.remove_nodeless(session));
        true
    }

    pub(super) fn unindex_nodeless(&mut self, session: SessionId, key: LockKey) {
        if let Some(waiter) = self.table.whole(key).and_then(|lock| lock.nodeless_waiter(session)) {
            self.nodeless.remove(session, key, waiter.seen_us);
        }
    }
}
