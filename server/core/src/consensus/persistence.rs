//! Tracks the log writes that are not yet synced, and the messages that must wait for them.
//!
//! Raft requires a vote or an acknowledgement to be durable before it is sent, and here no message
//! is sent before its term is durable. Heartbeats wait for nothing else, so a slow disk does not
//! start an election. Writes are numbered by the Raft crate's `Ready`, and are synced in that
//! order.

use super::log::{Entry, HardState, LogWrite, cost};
use super::message::Message;
use crate::ids::ServerId;
use raft::eraftpb;
use std::collections::VecDeque;

const MAX_HELD_MESSAGES: usize = 4096;

struct Unsynced {
    number: u64,
    term: u64,
    bytes: usize,
}

pub(super) struct Persistence {
    /// The hard state of the latest write, whether or not it is synced.
    written: HardState,
    synced_term: u64,
    unsynced: VecDeque<Unsynced>,
    unsynced_bytes: usize,
    last_number: u64,
    /// Messages that wait for the disk, each with the number of the write that it waits for and its
    /// recipient.
    held: VecDeque<(u64, ServerId, Message)>,
    wrote_since_tick: bool,
    commit_index_due: bool,
}

impl Persistence {
    pub(crate) fn new(on_disk: HardState) -> Self {
        Self {
            written: on_disk,
            synced_term: on_disk.term,
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
            last_number: 0,
            held: VecDeque::new(),
            wrote_since_tick: false,
            commit_index_due: false,
        }
    }

    pub(crate) fn unsynced_bytes(&self) -> usize {
        self.unsynced_bytes
    }

    pub(crate) fn is_syncing(&self) -> bool {
        !self.unsynced.is_empty()
    }

    /// Schedules a write of the commit index after a tick with no other write. Usually the commit
    /// index is saved as part of other writes. Writing it after the last entry also lets a restart
    /// tell damage in that entry from a torn write.
    pub(crate) fn tick(&mut self, current: HardState) {
        let quiet = !std::mem::take(&mut self.wrote_since_tick) && self.unsynced.is_empty();
        self.commit_index_due = quiet && current != self.written;
    }

    /// Schedules a write of the commit index without waiting for an idle tick.
    pub(crate) fn write_commit_index(&mut self, current: HardState) {
        self.commit_index_due = current != self.written;
    }

    fn must_write(&self, current: HardState) -> bool {
        self.commit_index_due
            || HardState { commit: self.written.commit, ..current } != self.written
    }

    pub(crate) fn has_work(&self, current: HardState) -> bool {
        self.must_write(current) || self.held.front().is_some_and(|held| held.0 <= self.durable())
    }

    pub(crate) fn write(
        &mut self,
        number: u64,
        hard_state: HardState,
        entries: &[eraftpb::Entry],
        installing: bool,
    ) -> Option<LogWrite> {
        self.last_number = number;
        if entries.is_empty() && !installing && !self.must_write(hard_state) {
            return None;
        }
        let bytes = entries.iter().map(cost).sum();
        self.unsynced.push_back(Unsynced { number, term: hard_state.term, bytes });
        self.unsynced_bytes += bytes;
        self.written = hard_state;
        self.wrote_since_tick = true;
        self.commit_index_due = false;
        Some(LogWrite {
            number,
            hard_state,
            entries: entries.iter().map(Entry::from_raft).collect(),
        })
    }

    /// Marks the writes up to `number` as synced.
    pub(crate) fn handle_synced(&mut self, number: u64) {
        while let Some(write) = self.unsynced.pop_front_if(|write| write.number <= number) {
            self.unsynced_bytes -= write.bytes;
            self.synced_term = write.term;
        }
    }

    /// The highest number up to which no write is outstanding.
    pub(crate) fn durable(&self) -> u64 {
        self.unsynced.front().map_or(self.last_number, |write| write.number - 1)
    }

    pub(crate) fn may_send_now(&self, message: &Message, term: u64) -> bool {
        !message.needs_sync() && self.synced_term == term
    }

    pub(crate) fn hold(&mut self, number: u64, to: ServerId, message: Message) {
        // The queue fills only if the disk is stuck. Raft tolerates lost messages, and the oldest
        // is the least useful.
        if self.held.len() == MAX_HELD_MESSAGES {
            self.held.pop_front();
        }
        self.held.push_back((number, to, message));
    }

    pub(crate) fn released(&mut self) -> impl Iterator<Item = (ServerId, Message)> {
        let durable = self.durable();
        std::iter::from_fn(move || self.held.pop_front_if(|held| held.0 <= durable))
            .map(|(_, to, message)| (to, message))
    }
}
