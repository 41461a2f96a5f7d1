//! Notices when Raft's one assumption about disks is broken: that they never forget.
//!
//! A server whose data is put back from an old copy has forgotten entries that it acknowledged. If
//! it then helps elect a leader, that leader lacks committed entries, and the histories fork.

use super::{Consensus, MAX_NUMBER, Position};
use raft::eraftpb;

impl Consensus {
    /// The leader lacks an entry that this server knows to be committed. Nothing more is taken from
    /// it, so that what may be the only copy of those writes is kept.
    pub fn has_forked(&self) -> bool {
        self.has_forked
    }

    /// Whether the leader's having an entry of this index and term contradicts a committed one.
    fn contradicts_committed(&self, index: u64, term: u64) -> bool {
        let log = &self.node.raft.raft_log;
        if index > log.committed || term == 0 {
            return false;
        }
        match log.term(index) {
            Ok(own_term @ 1..) => own_term != term,
            // That entry is gone, but terms never fall along a log.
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

    pub(super) fn check_snapshot(&mut self, leaders_term: u64, position: &Position) {
        let index = self.committed_index().min(position.index);
        let term = position.term_at(index).unwrap_or_default();
        self.has_forked |= leaders_term >= self.term() && self.contradicts_committed(index, term);
    }

    /// A peer in `term` knows that this server had synced the log up to `index`. Returns whether it
    /// has less. It then rejoins as if it had lost its disk, having forgotten its votes as well.
    pub fn handle_you_synced(&mut self, index: u64, term: u64) -> bool {
        if index <= self.last_index() || term >= MAX_NUMBER {
            return false;
        }
        let was_joining = std::mem::replace(&mut self.joining, true);
        if !was_joining || term > self.term() {
            self.node.raft.become_follower(term.max(self.term()), raft::INVALID_ID);
            if self.node.raft.vote == raft::INVALID_ID {
                self.node.raft.vote = self.node.raft.id;
            }
        }
        !was_joining
    }
}
