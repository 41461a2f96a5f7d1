//! Raft, as a wrapper around TiKV's `raft` crate. No other module uses that crate's messages or
//! state, and entries are opaque bytes here.
//!
//! The caller feeds in messages and ticks, and calls `poll` and `poll_announcement` while `has_work`
//! is true. It must apply what `next_committed` returns, write each `LogWrite` in order, and call
//! `handle_synced` once a write is durable. Messages that depend on a write are held back here until
//! then.

mod archive;
mod election;
mod follower_commit;
mod fork_detection;
mod ids;
mod log;
mod membership;
mod message;
mod persistence;
mod replication;

pub use log::{Entry, HardState, LogWrite, Position, Recovered};
pub(crate) use message::{Message, MessageKind};

use crate::ids::ServerId;
use crate::timing::{ELECTION_TICKS, HEARTBEAT_TICKS, LONGEST_ELECTION_TICKS};
use election::EarlyElection;
use follower_commit::FollowerCommit;
use ids::{MAX_NUMBER, raft_id, server_id};
use log::Log;
use persistence::Persistence;
use raft::eraftpb::{self, MessageType};
use raft::{RawNode, StateRole};
use std::collections::VecDeque;

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// The most that one `poll` takes from Raft to be applied, unless one entry is larger.
const MAX_COMMITTED_BYTES: u64 = 1 << 20;
/// The most unacknowledged appends to one follower. This also bounds the memory that a slow link
/// holds.
const MAX_MESSAGES_IN_FLIGHT: usize = 32;
/// With this much waiting for the disk, new entries are refused.
const MAX_UNSYNCED_BYTES: usize = 64 << 20;
const MAX_UNCOMMITTED_BYTES: usize = 64 << 20;
/// With this much committed and waiting to be applied, new entries are refused too.
const MAX_UNAPPLIED_BYTES: usize = 32 << 20;
/// What one `Consensus::poll` asks the caller to do.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) messages: Vec<(ServerId, Message)>,
    /// Followers that need a snapshot, because the entries that they lack have left the log.
    pub(crate) snapshot_wanted: Vec<ServerId>,
    pub(crate) write: Option<LogWrite>,
    /// The index and term of an entry to read back from the disk.
    pub(crate) read: Option<(u64, u64)>,
}

pub(crate) struct Consensus {
    node: RawNode<Log>,
    persistence: Persistence,
    /// The entries that Raft has handed over, and that are not yet applied in full.
    committed: VecDeque<Entry>,
    unapplied_bytes: usize,
    early_election: Option<EarlyElection>,
    follower_commit: FollowerCommit,
    has_forked: bool,
    /// Set on a server that began with an empty disk or an old copy, and so may have forgotten its
    /// votes. It takes no part in elections until it has caught up.
    joining: bool,
    /// The last (term, index) that this server has acknowledged since the last heartbeat. It is
    /// used to drop repeated acknowledgements.
    acknowledged: (u64, u64),
    /// Applied entries are dropped from memory beyond this, and sooner once no follower needs them.
    retained_bytes: usize,
}

impl Consensus {
    pub(crate) fn new(
        id: ServerId,
        position: Position,
        recovered: Recovered,
        retained_bytes: usize,
    ) -> Result<Self, raft::Error> {
        let config = raft::Config {
            id: raft_id(id),
            applied: position.index,
            election_tick: ELECTION_TICKS,
            min_election_tick: ELECTION_TICKS,
            max_election_tick: LONGEST_ELECTION_TICKS + 1,
            heartbeat_tick: HEARTBEAT_TICKS,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: MAX_MESSAGE_BYTES,
            max_inflight_msgs: MAX_MESSAGES_IN_FLIGHT,
            // The Raft crate tracks the uncommitted size only if it has a limit. This one is never
            // reached; `can_propose` enforces the real limit.
            max_uncommitted_size: MAX_NUMBER,
            ..raft::Config::default()
        };
        let hard_state = recovered.hard_state;
        let silent = slog::Logger::root(slog::Discard, slog::o!());
        Ok(Self {
            node: RawNode::new(&config, Log::new(position, recovered), &silent)?,
            persistence: Persistence::new(hard_state),
            committed: VecDeque::new(),
            unapplied_bytes: 0,
            early_election: None,
            follower_commit: FollowerCommit::default(),
            has_forked: false,
            joining: hard_state.joining,
            acknowledged: (0, 0),
            retained_bytes,
        })
    }

    pub(crate) fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub(crate) fn leader(&self) -> Option<ServerId> {
        Some(self.node.raft.leader_id).filter(|&id| id != raft::INVALID_ID).map(server_id)
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub(crate) fn committed_index(&self) -> u64 {
        self.node.raft.raft_log.committed
    }

    pub(crate) fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    /// The position after the last entry that is applied in full.
    pub(crate) fn applied(&self) -> &Position {
        &self.log().applied
    }

    /// The Raft crate calls its log a store.
    fn log(&self) -> &Log {
        self.node.store()
    }

    fn log_mut(&mut self) -> &mut Log {
        self.node.mut_store()
    }

    pub(crate) fn is_joining(&self) -> bool {
        self.joining
    }

    pub(crate) fn finish_joining(&mut self) {
        self.joining = false;
    }

    pub(crate) fn is_syncing(&self) -> bool {
        self.persistence.is_syncing()
    }

    /// False if this server does not lead, is handing over, or has too much in flight.
    pub(crate) fn can_propose(&self) -> bool {
        let raft = &self.node.raft;
        self.is_leader()
            && raft.lead_transferee.is_none()
            && !self.is_backlogged()
            && raft.uncommitted_size() < MAX_UNCOMMITTED_BYTES
    }

    /// Whether the disk, or apply, is too far behind to take more entries.
    fn is_backlogged(&self) -> bool {
        self.persistence.unsynced_bytes() >= MAX_UNSYNCED_BYTES
            || self.unapplied_bytes >= MAX_UNAPPLIED_BYTES
    }

    pub(crate) fn propose(&mut self, data: Vec<u8>) -> bool {
        self.node.propose(Vec::new(), data).is_ok()
    }

    pub(crate) fn handle_message(&mut self, from: ServerId, message: Message) {
        let Some(mut message) = message.into_raft(raft_id(from), self.node.raft.id) else { return };
        let last_index = self.last_index();
        match message.msg_type {
            MessageType::MsgRequestVote | MessageType::MsgRequestPreVote if self.joining => return,
            MessageType::MsgRequestPreVote => return self.handle_pre_vote(message),
            MessageType::MsgTimeoutNow if !self.may_campaign() => return,
            MessageType::MsgAppend if self.is_backlogged() => return,
            MessageType::MsgAppend => self.check_append(&message),
            MessageType::MsgAppendResponse if message.index > last_index => return,
            MessageType::MsgAppendResponse => self.end_probe(&message),
            MessageType::MsgHeartbeat => {
                self.acknowledged = (0, 0);
                // The leader may remember entries that this server has lost with its disk.
                if self.joining || message.commit > last_index {
                    message.commit = 0;
                }
            }
            _ => {}
        }
        if !self.has_forked {
            let committed_before = self.committed_index();
            // Raft returns an error here only for a message from a server that is no longer a
            // member.
            let _ = self.node.step(message);
            self.spread_commit(committed_before);
        }
    }

    /// Offers a leader's snapshot to Raft, and returns whether it replaces this server's state. If
    /// so, the snapshot must reach the disk before the next `LogWrite` does.
    pub(crate) fn handle_snapshot(
        &mut self,
        from: ServerId,
        term: u64,
        position: &Position,
    ) -> bool {
        if !(position.term.max(1)..MAX_NUMBER).contains(&term) {
            return false;
        }
        self.check_snapshot(term, position);
        if self.has_forked {
            return false;
        }
        let mut message = eraftpb::Message::default();
        message.set_msg_type(MessageType::MsgSnapshot);
        message.from = raft_id(from);
        message.to = self.node.raft.id;
        message.term = term;
        message.set_snapshot(position.to_snapshot());
        let was_pending = self.node.snap().map(|snapshot| snapshot.get_metadata().index);
        let _ = self.node.step(message);
        let pending = self.node.snap().map(|snapshot| snapshot.get_metadata().index);
        if pending != was_pending {
            self.log_mut().restart_at(position.clone());
        }
        pending != was_pending
    }

    pub(crate) fn handle_synced(&mut self, number: u64) {
        self.persistence.handle_synced(number);
        self.advance_to_durable();
    }

    fn advance_to_durable(&mut self) {
        let committed_before = self.committed_index();
        self.node.on_persist_ready(self.persistence.durable());
        self.spread_commit(committed_before);
        self.commit_what_both_synced();
        self.note_applied();
    }

    /// Tells Raft how far the log is applied. A snapshot is applied before it is synced, but Raft
    /// requires the applied index to be at most the persisted one.
    fn note_applied(&mut self) {
        let applied = self.applied().index.min(self.node.raft.raft_log.persisted);
        self.node.advance_apply_to(applied.max(self.node.raft.raft_log.applied));
    }

    /// Makes the next `poll` write the commit index, if the disk has an older one.
    pub(crate) fn write_commit_index(&mut self) {
        self.persistence.write_commit_index(self.hard_state());
    }

    pub(crate) fn has_work(&self) -> bool {
        self.node.has_ready()
            || !self.committed.is_empty()
            || self.persistence.has_work(self.hard_state())
            || self.has_announcement()
            || self.log().archive.wants_read()
    }

    fn hard_state(&self) -> HardState {
        let raft = &self.node.raft;
        let vote = Some(raft.vote).filter(|&id| id != raft::INVALID_ID).map(server_id);
        HardState { term: raft.term, vote, commit: raft.raft_log.committed, joining: self.joining }
    }

    /// Returns the pending work, and queues committed entries for `next_committed`.
    pub(crate) fn poll(&mut self) -> Work {
        // Entries are taken ahead of apply, so that they count in `unapplied_bytes`. Raft hands over
        // at least one, whatever the limit.
        let is_full = self.unapplied_bytes >= MAX_UNAPPLIED_BYTES;
        let apply_bytes = if is_full { 1 } else { MAX_COMMITTED_BYTES };
        self.node.raft.set_max_committed_size_per_ready(apply_bytes);
        let mut work = Work::default();
        let mut ready = self.node.ready();
        let number = ready.number();
        let entries = ready.take_entries();
        let installing = !ready.snapshot().is_empty();
        work.write = self.persistence.write(number, self.hard_state(), &entries, installing);
        self.log_mut().append(entries);

        let committed = ready.take_committed_entries();
        let messages = [ready.take_messages(), ready.take_persisted_messages()];
        self.node.advance_append_async(ready);
        for message in messages.into_iter().flatten() {
            self.route(number, message, &mut work);
        }
        // This lets Raft advance past a `Ready` that needed no write.
        self.advance_to_durable();
        work.messages.extend(self.persistence.released());

        for entry in committed.iter().map(Entry::from_raft) {
            self.unapplied_bytes += entry.held_bytes();
            self.committed.push_back(entry);
        }
        work.read = self.log_mut().archive.poll_read();
        work
    }

    /// Sends a message from Raft now, or holds it until the write with this `number` is synced.
    fn route(&mut self, number: u64, mut message: eraftpb::Message, work: &mut Work) {
        let to = server_id(message.to);
        if message.msg_type == MessageType::MsgSnapshot {
            return work.snapshot_wanted.push(to);
        }
        if message.msg_type == MessageType::MsgAppend {
            self.shorten_probe(&mut message);
        }
        if message.msg_type == MessageType::MsgAppendResponse && !message.reject {
            // An append that only raises the commit index gets the same acknowledgement as the one
            // before it. Dropping that saves a quarter of all messages.
            let acknowledged = (message.term, message.index);
            if std::mem::replace(&mut self.acknowledged, acknowledged) == acknowledged {
                return;
            }
        }
        let Some(message) = Message::from_raft(message) else { return };
        if self.persistence.may_send_now(&message, self.term()) {
            work.messages.push((to, message));
        } else {
            self.persistence.hold(number, to, message);
        }
    }

    /// The batch to apply next. It is returned again until `handle_applied` is called. Entries that
    /// hold no batch are applied here.
    pub(crate) fn next_committed(&mut self) -> Option<Entry> {
        loop {
            let entry = self.committed.front()?;
            if !entry.changes_voters && !entry.data.is_empty() {
                return Some(entry.clone());
            }
            self.handle_applied();
        }
    }

    pub(crate) fn handle_applied(&mut self) {
        let Some(entry) = self.committed.pop_front() else { return };
        self.unapplied_bytes -= entry.held_bytes();
        self.log_mut().applied.advance(entry.index, entry.term);
        if entry.changes_voters {
            self.apply_membership_change(&entry.data);
        }
    }

    /// Lets go of the applied entries. Call it after each `poll`, once some have been applied.
    pub(crate) fn release_applied(&mut self) {
        self.note_applied();
        self.trim();
    }
}

#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod tests;
