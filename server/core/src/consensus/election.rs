//! When to stand for election. Waits are staggered by rank instead of drawn at random, so a seed
//! replays exactly and votes seldom split.

use super::{Consensus, raft_id};
use crate::ids::{MILLISECOND_US, ServerId};
use raft::StateRole;

/// A leader that says nothing for this long (one second) is taken for dead.
pub const LEADER_SILENCE_TICKS: usize = 20;
const STAGGER_TICKS: usize = 3;
pub const LONGEST_WAIT_TICKS: usize = LEADER_SILENCE_TICKS + 9 * STAGGER_TICKS;

const HASTY_STAGGER_US: u64 = 20 * MILLISECOND_US;
const HASTY_ATTEMPTS: u32 = 8;

/// A few early tries, for when there is plainly no leader. They are pre-votes, which disturb
/// nobody if there is one after all.
pub(super) struct Haste {
    due_us: u64,
    term: u64,
    attempts_left: u32,
}

impl Consensus {
    pub fn tick(&mut self) {
        self.persistence.tick(self.hard_state());
        if self.is_leader() || self.may_stand() {
            let wait = LEADER_SILENCE_TICKS + 1 + self.rank(None) * STAGGER_TICKS;
            self.node.raft.set_randomized_election_timeout(wait.min(LONGEST_WAIT_TICKS));
            self.node.tick();
        }
    }

    /// Raft requires a winner's log to be on its disk.
    pub(super) fn may_stand(&self) -> bool {
        !self.joining && self.node.raft.raft_log.persisted == self.last_index()
    }

    fn rank(&self, without: Option<ServerId>) -> usize {
        let ahead =
            |&&voter: &&ServerId| raft_id(voter) < self.node.raft.id && Some(voter) != without;
        self.applied().voters.iter().filter(ahead).count()
    }

    /// A dead process closes its sockets at once, so there is no need to wait out the silence.
    pub fn handle_link_down(&mut self, peer: ServerId, now_us: u64) {
        if self.leader() == Some(peer) {
            // While it believes in a leader, a follower ignores requests for its vote.
            self.node.raft.become_follower(self.term(), raft::INVALID_ID);
            self.campaign_soon(Some(peer), now_us + MILLISECOND_US);
        }
        self.node.report_unreachable(raft_id(peer));
    }

    pub fn campaign_soon(&mut self, without: Option<ServerId>, now_us: u64) {
        let due_us = now_us + self.rank(without) as u64 * HASTY_STAGGER_US;
        self.haste = Some(Haste { due_us, term: self.term(), attempts_left: HASTY_ATTEMPTS });
    }

    pub fn timeout_us(&self) -> Option<u64> {
        self.haste.as_ref().map(|haste| haste.due_us)
    }

    pub fn handle_timeout(&mut self, now_us: u64) {
        let Some(mut haste) = self.haste.take_if(|haste| haste.due_us <= now_us) else { return };
        let raft = &self.node.raft;
        let settled = self.leader().is_some() || raft.term != haste.term;
        if settled || raft.state == StateRole::Candidate || !raft.promotable() {
            return;
        }
        if self.may_stand() {
            let _ = self.node.campaign();
        }
        haste.attempts_left -= 1;
        haste.due_us = now_us + self.applied().voters.len() as u64 * HASTY_STAGGER_US;
        self.haste = Some(haste).filter(|haste| haste.attempts_left > 0);
    }

    pub fn transfer_leadership(&mut self, to: ServerId) {
        if self.is_leader() {
            self.node.transfer_leader(raft_id(to));
        }
    }

    /// Of `candidates`, the voter with the most of the log.
    pub fn best_successor(&self, candidates: impl Iterator<Item = ServerId>) -> Option<ServerId> {
        let raft = &self.node.raft;
        candidates
            .filter(|&id| raft_id(id) != raft.id && self.applied().voters.contains(&id))
            .max_by_key(|&id| raft.prs().get(raft_id(id)).map(|progress| progress.matched))
    }
}
