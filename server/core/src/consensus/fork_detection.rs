//! Detects violations of Raft's assumption that a disk never forgets what it has synced.
//!
//! A server whose data is restored from an old copy has forgotten entries that it acknowledged. If
//! it then helps to elect a leader, that leader lacks committed entries, and the history forks. So
//! a server that learns that it is an old copy stops voting, and a server that sees a fork accepts
//! nothing more.

use super::ids::MAX_NUMBER;
use super::{Consensus, Position};
use raft::eraftpb;

impl Consensus {
    /// Returns whether a leader was seen to lack an entry that this server knows to be committed.
    /// This server then accepts nothing more, because it may hold the only copy of those writes.
    pub(crate) fn has_forked(&self) -> bool {
        self.has_forked
    }

    /// Returns whether a leader's entry with this index and term conflicts with an entry that is
    /// committed here.
    fn contradicts_committed(&self, index: u64, term: u64) -> bool {
        let log = &self.node.raft.raft_log;
        if index > log.committed || term == 0 {
            return false;
        }
        match log.term(index) {
            Ok(own_term @ 1..) => own_term != term,
            // This server's entry at `index` is compacted. But terms never decrease along a log, so
            // its term was at most that of the last committed entry.
            _ => log.term(log.committed).is_ok_and(|committed_term| term > committed_term),
        }
    }

    pub(super) fn check_append(&mut self, append: &eraftpb::Message) {
        if append.term < self.term() || append.index > self.committed_index() {
            return;
        }
        let entries = append.entries.iter().map(|entry| (entry.index, entry.term));
        let mut held = std::iter::once((append.index, append.log_term)).chain(entries);
        self.has_forked |= held.any(|(index, term)| self.contradicts_committed(index, term));
    }

    pub(super) fn check_snapshot(&mut self, leader_term: u64, position: &Position) {
        let index = self.committed_index().min(position.index);
        let term = position.term_at(index).unwrap_or_default();
        self.has_forked |= leader_term >= self.term() && self.contradicts_committed(index, term);
    }

    /// Handles a peer's statement, made in `term`, that this server once synced the log up to
    /// `index`. If this server has less, it is an old copy and may have forgotten its votes too, so
    /// it rejoins as if it had lost its disk. Returns true if this call made it start joining.
    pub(crate) fn handle_you_synced(&mut self, index: u64, term: u64) -> bool {
        if index <= self.last_index() || term >= MAX_NUMBER {
            return false;
        }
        let was_joining = std::mem::replace(&mut self.joining, true);
        if !was_joining || term > self.term() {
            self.node.raft.become_follower(term.max(self.term()), raft::INVALID_ID);
            // Voting for itself keeps this server from voting a second time in this term.
            if self.node.raft.vote == raft::INVALID_ID {
                self.node.raft.vote = self.node.raft.id;
            }
        }
        !was_joining
    }
}
