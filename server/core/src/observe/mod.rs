//! Derives records of sessions and locks from the effects of applied commands. The records become
//! metrics, spans and history.
//!
//! `Monitor` must see every command, in log order, right after the store has applied it. It reads
//! the store but never changes it. Every replica thus derives the same records, and because the
//! monitor is part of each snapshot, a failover or a restart loses none. While `Monitor::has_work`,
//! it must not be given another command.

mod applications;
mod encoded_queue;
mod groups;
mod history;
mod lock;
mod locks;
mod lost_watches;
mod node_name;
mod recipes;
pub mod record;
mod small_set;
mod tally;
#[cfg(test)]
mod tests;
pub mod views;

pub use groups::OTHER_GROUP;
pub(crate) use history::History;
pub use history::Unexported;
pub(crate) use tally::GroupGauges;

use crate::format::{self, Convert};
use crate::ids::SessionId;
use crate::store::Store;
use crate::store::command::Control;
use crate::store::effects::{ChangeKind, Effects, SessionChange};
use crate::store::node::NodeId;
use crate::wire::jute::Malformed;
use locks::{CommandContext, Locks, Rebuild};
use lost_watches::LostWatches;
use record::{EndedSession, HoldEnd, Record, clip};
use std::ops::Range;
use std::sync::Arc;

/// The most ephemerals, and the most locks, that the record of an ended session names.
const MAX_LISTED_LOSSES: usize = 20;

/// The locks that have been recognised in the tree, and the recent history of sessions and locks.
#[derive(Default)]
pub struct Monitor {
    locks: Locks,
    pub history: History,
    /// A snapshot has these only from cluster version 2, so `encode_some` leaves them out.
    pub lost_watches: LostWatches,
    generation: Generation,
    /// What the session that is ending has lost so far.
    losses: Losses,
    /// The record of a session's end, until the records of its waits are out.
    ended: Option<Box<EndedSession>>,
    /// While the locks are being recognised again.
    rebuild: Option<Box<Rebuild>>,
}

#[derive(Default)]
struct Losses {
    ephemeral_count: usize,
    ephemerals: Vec<Arc<str>>,
    lock_count: usize,
    locks: Vec<Arc<str>>,
}

impl Losses {
    fn add(&mut self, effects: &Effects, records: &[Record]) {
        self.ephemeral_count += effects.changes().len();
        let listed = effects.changes().take(MAX_LISTED_LOSSES - self.ephemerals.len());
        self.ephemerals.extend(listed.map(|change| clip(change.path).into()));
        let locks = records.iter().filter_map(|record| match record {
            Record::HoldEnded { attempt, .. } => Some(&attempt.lock),
            _ => None,
        });
        self.lock_count += locks.clone().count();
        self.locks.extend(locks.take(MAX_LISTED_LOSSES - self.locks.len()).cloned());
    }
}

/// Identifies one instance of a replica's state. Installing a snapshot, or recognising the locks
/// again, starts a new generation, in which the positions that a paused scan has saved mean nothing.
#[derive(Clone, Default)]
pub struct Generation(Arc<()>);

impl PartialEq for Generation {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Monitor {
    /// Registers an existing ephemeral whose create was never observed, as after an import. A
    /// node's stat does not say whether it was sequential, so a trailing sequence number is taken
    /// to mean that it was.
    pub(crate) fn adopt(&mut self, store: &Store, node: NodeId, session: SessionId) {
        let path = store.tree.path(node);
        let time_us =
            (store.tree[node].ctime_ms() as u64).saturating_mul(crate::ids::MILLISECOND_US);
        let sequential = recipes::split_sequence(&path).1.is_some();
        let mut context = CommandContext { store, session, time_us, out: &mut Vec::new() };
        self.locks.handle_created(&path, true, sequential, &mut context);
    }

    /// Applies the present rules to all nodes that exist, at once.
    pub(crate) fn recognise_again(&mut self, store: &Store) {
        self.begin_rebuild(store);
        self.resume(usize::MAX, store, &mut Vec::new());
    }

    /// It does nothing before cluster version 2, because a 0.1 server would not do the same.
    fn begin_rebuild(&mut self, store: &Store) {
        if store.state.version >= format::ClusterVersion::V2 {
            self.rebuild = Some(Box::new(Rebuild::new(&self.locks)));
            self.generation = Generation::default();
        }
    }

    /// Every lock has a key below this.
    pub(crate) fn lock_key_limit(&self) -> usize {
        self.locks.key_limit()
    }

    /// The nodes of these locks on which a watch can show that a session waits.
    pub(crate) fn nodes_with_tracked_watches(&self, keys: Range<usize>) -> Vec<Arc<str>> {
        let mut nodes = Vec::new();
        for lock in keys.filter_map(|key| self.locks.get(key)) {
            let tracked = lock.holders().filter(|holder| self.tracks_watches_on(&holder.node));
            nodes.extend(tracked.map(|holder| holder.node.clone()));
        }
        nodes
    }

    /// Numbers later contenders above `serial`.
    pub(crate) fn skip_serials(&mut self, serial: u64) {
        self.locks.skip_serials(serial);
    }

    /// Appends the records for one command, or one part of it, to `out`, which must be empty. `store` must be as the
    /// command left it.
    pub(crate) fn handle_effects(
        &mut self,
        effects: &Effects,
        store: &Store,
        time_us: u64,
        out: &mut Vec<Record>,
    ) {
        if effects.changes_lock_rules {
            self.begin_rebuild(store);
        }
        let session = effects.session;
        let mut context = CommandContext { store, session, time_us, out };
        let ended = effects.end_reason().map(HoldEnd::Session);
        if let Some(path) = &effects.contended {
            self.locks.handle_waiting(path, session, &mut context);
        }
        for change in effects.changes() {
            match change.kind {
                ChangeKind::Created { owner, sequential } if owner.is_some() || sequential => {
                    self.locks.handle_created(
                        change.path,
                        owner.is_some(),
                        sequential,
                        &mut context,
                    );
                }
                ChangeKind::Deleted => self.locks.handle_deleted(change.path, ended, &mut context),
                ChangeKind::AclChanged => self.locks.handle_acl_changed(change.path, store),
                ChangeKind::Created { .. } | ChangeKind::DataChanged => {}
            }
        }
        if ended.is_some() {
            self.losses.add(effects, context.out);
        }
        match &effects.session_change {
            None => {}
            Some(SessionChange::Resumed { .. }) => {
                self.lost_watches.forget(session);
                out.push(Record::SessionResumed);
            }
            Some(SessionChange::Opened) => {
                let address = store.state.sessions.get(session).and_then(|session| session.address);
                out.push(Record::SessionOpened { session, address, time_us });
            }
            Some(SessionChange::Ended { session: ended, reason, silent_us }) => {
                self.locks.handle_session_ended(&context);
                let Losses { ephemeral_count, ephemerals, lock_count, locks } =
                    std::mem::take(&mut self.losses);
                let record = EndedSession {
                    id: session,
                    address: ended.address,
                    server: ended.attachment.server,
                    identities: views::identities(ended),
                    timeout_ms: ended.timeout_ms,
                    reconnects: ended.reconnects,
                    opened_us: ended.opened_us,
                    disconnected_us: ended.disconnected_us,
                    silent_us: *silent_us,
                    ended_us: time_us,
                    reason: *reason,
                    ephemeral_count,
                    ephemerals,
                    lock_count,
                    locks,
                };
                self.ended = Some(Box::new(record));
                if !self.locks.is_forgetting() {
                    self.resume(0, store, out);
                }
            }
        }
    }

    /// Whether the last command has left work for `resume`: more records, or locks to recognise.
    pub(crate) fn has_work(&self) -> bool {
        self.locks.is_forgetting() || self.rebuild.is_some()
    }

    /// Does that work for about `most` waits or locks, and appends any records to `out`. `store`
    /// must be as the command left it.
    pub(crate) fn resume(&mut self, most: usize, store: &Store, out: &mut Vec<Record>) {
        self.rebuild.take_if(|rebuild| rebuild.advance(most, &mut self.locks, store));
        self.locks.forget_some(most, out);
        if !self.has_work() {
            out.extend(self.ended.take().map(Record::SessionEnded));
        }
    }

    pub(crate) fn handle_control(
        &mut self,
        control: &Control,
        store: &Store,
        time_us: u64,
        out: &mut Vec<Record>,
    ) {
        let mut context = CommandContext { store, session: SessionId::NONE, time_us, out };
        match control {
            Control::Watching { path, sessions } => {
                for &session in sessions {
                    self.locks.handle_watching(path, session, &mut context);
                }
            }
            Control::ForgetIdleWaiters => self.locks.forget_idle_waiters(&context),
            // A session that has already connected again sets its watches again.
            Control::WatchesLost(loss) => match store.state.sessions.get(loss.session) {
                Some(session) if session.disconnected_us.is_none() => {}
                Some(_) => self.lost_watches.add(loss.clone(), false),
                None => self.lost_watches.add(loss.clone(), self.history.was_closed(loss.session)),
            },
            Control::Purge { path, .. } => {
                self.lost_watches.erase(|watched| crate::wire::path::is_within(watched, path));
            }
            Control::Exported { serial } => self.history.handle_exported(*serial),
            _ => {}
        }
    }

    /// Returns whether a watch on this node can show that a session waits for a lock.
    pub(crate) fn tracks_watches_on(&self, path: &str) -> bool {
        self.locks.tracks_watches_on(path)
    }

    /// Returns whether a `Control::Watching` for this session and path would change what the
    /// replicas know, and so is worth a log entry.
    pub(crate) fn is_worth_logging(&self, path: &str, session: SessionId, now_us: u64) -> bool {
        self.locks.is_worth_logging(path, session, now_us)
    }

    pub(crate) fn has_idle_waiters(&self, now_us: u64) -> bool {
        self.locks.has_idle_waiters(now_us)
    }

    /// Whether anyone holds or waits for a lock at this path.
    pub fn is_lock(&self, path: &str) -> bool {
        self.locks.find(path).is_some()
    }

    pub fn generation(&self) -> &Generation {
        &self.generation
    }

    /// The gauges of each group that has a lock, in no particular order.
    pub fn lock_gauges(&self, now_us: u64) -> impl Iterator<Item = (&Arc<str>, GroupGauges)> {
        self.locks.tally().gauges(now_us)
    }
}

/// These write and read a `format::monitor::Monitor` in pieces. As a whole it would take several
/// times the memory of the locks, and long to build.
impl Monitor {
    /// Appends up to `most` more locks, and after the last of them the rest. Returns whether it is
    /// done. `next_key` must begin at 0, and no command may be observed until it is done.
    pub(crate) fn encode_some(&self, next_key: &mut usize, most: usize, out: &mut Vec<u8>) -> bool {
        let is_done = self.locks.encode_some(next_key, most, out);
        if is_done {
            self.history.encode(out);
        }
        is_done
    }

    /// Unless it `keeps_locks`, they are only checked.
    pub(crate) fn decode(bytes: &mut &[u8], keeps_locks: bool) -> Result<Self, Malformed> {
        let locks = Locks::decode(bytes, keeps_locks)?;
        Ok(Self { locks, history: History::decode(bytes)?, ..Self::default() })
    }
}

/// For tests, which compare states.
impl Convert for Monitor {
    type Format = format::monitor::Monitor;

    fn to_format(&self) -> Self::Format {
        let mut bytes = Vec::new();
        self.encode_some(&mut 0, usize::MAX, &mut bytes);
        format::decode(&bytes).expect("the pieces make up the format")
    }

    fn from_format(monitor: Self::Format) -> Self {
        let bytes = format::encode(&monitor);
        Self::decode(&mut bytes.as_slice(), true).expect("the format is made of the pieces")
    }
}
