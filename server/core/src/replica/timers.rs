//! The replica's periodic work: Raft's tick, beats, session expiry, and sweeps of containers and
//! TTL nodes.
//!
//! A timer never changes the store directly. It submits a control, so that every replica makes the
//! same change. A late tick runs once; missed ticks are not made up.

use super::Replica;
use super::upgrade::NO_TICKET;
use crate::clients::watches::WatchKind;
use crate::ids::{MILLISECOND_US, Now};
use crate::limits::MAX_OUTBOX_BYTES;
use crate::store::command::Control;
use crate::store::node::NodeId;
use crate::store::revocations::Revocations;
use crate::timing::{EXPIRY_LEASE_AGE_US, TICK_US};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The period of the less urgent work: checking every connection, and submitting the controls that
/// only keep records.
const SLOW_TICKS: u64 = 5;
/// A tick this late means that the process was paused or starved of CPU.
const PAUSED_AFTER_US: u64 = 4 * TICK_US;
/// A lease older than this has missed a renewal, so connections are checked on every tick.
const LATE_LEASE_AGE_US: u64 = 2 * TICK_US;
/// The most containers and TTL nodes that one tick looks at, and the most that it deletes.
const MAX_VISITED_AT_ONCE: usize = 8192;
const MAX_SWEPT_AT_ONCE: usize = 2048;
/// This many exported records are released without waiting for a slow tick.
const MANY_EXPORTED_RECORDS: usize = 4096;
const MAX_WATCHED_LOCKS: usize = 16_384;
/// The most locks whose nodes one tick searches for watches.
const MAX_SEARCHED_AT_ONCE: usize = 1024;

pub(super) struct Timers {
    pub(crate) next_tick_us: u64,
    pub(crate) is_first_beat_due: bool,
    ticks: u64,
    swept_us: u64,
    /// Where the sweep that is under way goes on.
    next_to_sweep: NodeId,
    /// Lock nodes that this server's clients watch.
    watched_locks: BTreeSet<Arc<str>>,
    /// After a change of the lock rules: the key at which the search for such nodes goes on.
    pub(crate) next_lock_to_search: Option<usize>,
    pub(crate) exported_serial: u64,
    /// The revocations whose sessions this server has ended, and the term in which it did.
    evicted_for: (Revocations, u64),
}

impl Timers {
    pub(crate) fn new(now: Now) -> Self {
        let next_tick_us = now.steady_us + TICK_US;
        let swept_us = now.steady_us;
        Self {
            next_tick_us,
            is_first_beat_due: false,
            ticks: 0,
            swept_us,
            next_to_sweep: NodeId::ROOT,
            watched_locks: BTreeSet::new(),
            next_lock_to_search: None,
            exported_serial: 0,
            evicted_for: Default::default(),
        }
    }
}

impl Replica {
    pub(super) fn run_timers(&mut self) {
        let now_us = self.now.steady_us;
        self.consensus.handle_timeout(now_us);
        let Some(late_us) = now_us.checked_sub(self.timers.next_tick_us) else { return };
        self.timers.next_tick_us = now_us + TICK_US;
        self.timers.ticks += 1;
        let is_slow_tick = self.timers.ticks.is_multiple_of(SLOW_TICKS);

        self.maintain_links();
        if !self.is_halted() {
            self.consensus.tick();
        }
        self.check_leadership_change();
        self.check_progress();
        self.update_data_in_doubt();
        self.resend_if_stuck();
        self.advance_transfers();
        if self.release_log() {
            self.trim_disk();
        }
        if self.consensus.is_leader() {
            self.beat();
        }
        let (clients, context) = self.clients_mut();
        clients.uncork(context.now);
        clients.advance_load(context.now);
        clients.update_restrictions(context);
        clients.resume_throttled(context);
        if late_us > TICK_US {
            clients.handle_driver_behind(context.now);
        }
        if is_slow_tick || context.lease_age_us.is_none_or(|age_us| age_us > LATE_LEASE_AGE_US) {
            clients.close_stale(context);
        }
        if self.consensus.is_leader() {
            self.lead(late_us, is_slow_tick);
        }
        // Until the monitor has finished, it may still go by the old lock rules.
        if !self.monitor.has_work() {
            self.find_watched_locks();
        }
        if self.is_serving() && !self.clients.outbox.is_full() {
            self.report_lock_watchers(is_slow_tick);
        }
    }

    /// The part of a tick that only the leader runs.
    fn lead(&mut self, late_us: u64, is_slow_tick: bool) {
        let now_us = self.now.steady_us;
        if late_us > PAUSED_AFTER_US {
            self.expiry.extend_all(late_us, now_us);
        }
        for session in self.clients.take_touched() {
            self.expiry.touch(session, now_us);
        }
        // Until a new leader has applied its own `Open` and an entry of its own term, its state may
        // lag behind the log. It must not submit anything based on that state.
        if !self.forwarding.is_open || self.consensus.applied().term != self.consensus.term() {
            return;
        }
        self.propose_membership_change();
        if self.lease_age_us().is_some_and(|age_us| age_us < EXPIRY_LEASE_AGE_US) {
            self.expire();
        }
        if self.clients.outbox.is_full() {
            return;
        }
        if now_us >= self.timers.swept_us + self.settings.sweep_interval_us {
            self.sweep_nodes();
        }
        self.configure();
        self.evict_revoked();
        if is_slow_tick {
            self.record_synced_indexes();
        }
        if is_slow_tick && self.monitor.has_idle_waiters(self.now.unix_us) {
            self.clients.outbox.control(Control::ForgetIdleWaiters);
        }
        let exported = self.monitor.history.unexported_below(self.timers.exported_serial);
        if exported >= if is_slow_tick { 1 } else { MANY_EXPORTED_RECORDS } {
            self.clients.outbox.control(Control::Exported { serial: self.timers.exported_serial });
        }
    }

    /// On the leader: submits its own shared settings, if the store has different ones.
    pub(super) fn configure(&mut self) {
        if self.consensus.is_leader() && self.store.state.settings != self.settings.shared {
            self.clients.outbox.control(Control::Configure(self.settings.shared.clone()));
        }
    }

    /// Each new leader looks again, since the last one may have stopped halfway.
    fn evict_revoked(&mut self) {
        let state = &self.store.state;
        let (revocations, term) = &mut self.timers.evicted_for;
        let is_new_term = std::mem::replace(term, self.consensus.term()) != self.consensus.term();
        let is_due = revocations.catch_up(&state.revocations) || is_new_term;
        if !is_due || revocations.iter().len() == 0 {
            return;
        }
        let revoked = state.sessions.iter().filter(|(_, one)| revocations.covers_session(one));
        for session in revoked.map(|(id, _)| id).collect::<BTreeSet<_>>() {
            self.clients.outbox.control(Control::Evict { session, ticket: NO_TICKET });
        }
    }

    fn expire(&mut self) {
        let term = self.consensus.term();
        for (session, silent_us) in self.expiry.poll_expired(self.now.steady_us) {
            if let Some(reconnects) = self.store.state.sessions.get(session).map(|s| s.reconnects) {
                self.clients.outbox.control(Control::Expire {
                    session,
                    term,
                    reconnects,
                    silent_us,
                });
            }
        }
    }

    fn sweep_nodes(&mut self) {
        let tree = &self.store.tree;
        let time_ms = (self.now.unix_us / MILLISECOND_US) as i64;
        let first = std::mem::take(&mut self.timers.next_to_sweep);
        let mut unvisited = tree.sweepable_from(first);
        let mut paths = BTreeSet::new();
        let mut path_bytes = 0;
        let visited = unvisited.by_ref().take(MAX_VISITED_AT_ONCE);
        for path in visited.filter(|&id| tree[id].is_due(time_ms)).map(|id| tree.path(id)) {
            path_bytes += path.len();
            paths.insert(path);
            if paths.len() == MAX_SWEPT_AT_ONCE || path_bytes >= MAX_OUTBOX_BYTES {
                break;
            }
        }
        // A sweep that was cut short continues on the next tick.
        match unvisited.next() {
            Some(next) => self.timers.next_to_sweep = next,
            None => self.timers.swept_us = self.now.steady_us,
        }
        for path in paths {
            self.clients.outbox.control(Control::Sweep { path });
        }
    }

    /// Notes the locks that this server's clients began to watch before they were recognised.
    fn find_watched_locks(&mut self) {
        let Some(first) = self.timers.next_lock_to_search else { return };
        let end = first + MAX_SEARCHED_AT_ONCE;
        self.timers.next_lock_to_search = (end < self.monitor.lock_key_limit()).then_some(end);
        let watches = &self.clients.watches;
        let watched = (self.monitor.nodes_with_tracked_watches(first..end).into_iter())
            .filter(|node| watches.slots_watching(node, WatchKind::Data).next().is_some());
        let room = MAX_WATCHED_LOCKS.saturating_sub(self.timers.watched_locks.len());
        self.timers.watched_locks.extend(watched.take(room));
    }

    /// Submits a `Control::Watching` for the lock nodes that this server's clients watch. A client
    /// that waits for a single-node lock leaves nothing in the tree, so its watch is the only sign
    /// of it.
    fn report_lock_watchers(&mut self, is_slow_tick: bool) {
        let watched = &mut self.timers.watched_locks;
        for path in self.clients.watches.newly_watched.drain(..) {
            if watched.len() < MAX_WATCHED_LOCKS && self.monitor.tracks_watches_on(&path) {
                watched.insert(path);
            }
        }
        if !is_slow_tick {
            return;
        }
        watched.retain(|path| {
            let slots = self.clients.watches.slots_watching(path, WatchKind::Data);
            let mut sessions: Vec<_> = slots.map(|slot| self.clients.at(slot).session).collect();
            let still_watched = !sessions.is_empty() && self.monitor.tracks_watches_on(path);
            sessions
                .retain(|&session| self.monitor.is_worth_logging(path, session, self.now.unix_us));
            if !sessions.is_empty() && !self.clients.outbox.is_full() {
                self.clients.outbox.control(Control::Watching { path: path.to_string(), sessions });
            }
            still_watched
        });
    }
}
