//! When to stand for election, and how two servers that stand at once avoid splitting the vote.
//!
//! Waits are staggered by rank instead of drawn at random, so a seed replays exactly. A stagger
//! shorter than the network's delay decides nothing, so the pre-vote also picks one candidate: a
//! server that grants a pre-vote stops asking for its own, and of two pre-candidates with equal
//! logs only the higher id grants.

use super::{Consensus, raft_id};
use crate::ids::{MILLISECOND_US, ServerId};
use crate::timing::{EARLY_ELECTION_STAGGER_US, ELECTION_STAGGER_TICKS, ELECTION_TICKS};
use crate::timing::{LONGEST_ELECTION_TICKS, PRE_VOTE_TICKS};
use raft::StateRole;
use raft::eraftpb::{self, MessageType};

/// Enough to last until the ordinary election timeout takes over.
const EARLY_ATTEMPTS: u32 = 16;
/// Gives the other survivors time to see the leader's socket close too.
const LINK_DOWN_GRACE_US: u64 = MILLISECOND_US;

/// A few early tries, for when there is plainly no leader. They are pre-votes, which disturb
/// nobody if there is one after all.
pub(super) struct EarlyElection {
    due_us: u64,
    term: u64,
    attempts_left: u32,
}

impl Consensus {
    pub fn tick(&mut self) {
        self.persistence.tick(self.hard_state());
        if self.is_leader() || self.may_stand() {
            let wait_ticks = self.election_wait_ticks();
            self.node.raft.set_randomized_election_timeout(wait_ticks);
            self.node.tick();
        }
    }

    fn election_wait_ticks(&self) -> usize {
        (ELECTION_TICKS + 1 + self.rank(None) * ELECTION_STAGGER_TICKS).min(LONGEST_ELECTION_TICKS)
    }

    /// Raft requires a winner's log to be on its disk.
    pub(super) fn may_stand(&self) -> bool {
        !self.joining && self.node.raft.raft_log.persisted == self.last_index()
    }

    /// How many voters have a lower id.
    fn rank(&self, without: Option<ServerId>) -> usize {
        let ahead =
            |&&voter: &&ServerId| raft_id(voter) < self.node.raft.id && Some(voter) != without;
        self.applied().voters.iter().filter(ahead).count()
    }

    /// A dead process closes its sockets at once, so there is no need to wait out the silence.
    pub fn handle_link_down(&mut self, peer: ServerId, now_us: u64) {
        if self.leader() == Some(peer) {
            // While it believes in a leader, a follower ignores requests for its vote.
            self.step_down();
            self.campaign_soon(Some(peer), now_us + LINK_DOWN_GRACE_US);
        }
        self.node.report_unreachable(raft_id(peer));
    }

    /// Becomes a follower of nobody, in the same term.
    pub fn step_down(&mut self) {
        self.node.raft.become_follower(self.term(), raft::INVALID_ID);
        self.early_election = None;
    }

    pub fn campaign_soon(&mut self, without: Option<ServerId>, now_us: u64) {
        let due_us = now_us + self.rank(without) as u64 * EARLY_ELECTION_STAGGER_US;
        self.early_election =
            Some(EarlyElection { due_us, term: self.term(), attempts_left: EARLY_ATTEMPTS });
    }

    pub fn timeout_us(&self) -> Option<u64> {
        self.early_election.as_ref().map(|early| early.due_us)
    }

    pub fn handle_timeout(&mut self, now_us: u64) {
        let Some(mut early) = self.early_election.take_if(|early| early.due_us <= now_us) else {
            return;
        };
        let raft = &self.node.raft;
        let is_settled = self.leader().is_some() || raft.term != early.term;
        if is_settled || raft.state == StateRole::Candidate || !raft.promotable() {
            return;
        }
        if self.may_stand() {
            let _ = self.node.campaign();
        }
        early.attempts_left -= 1;
        early.due_us = now_us + self.applied().voters.len() as u64 * EARLY_ELECTION_STAGGER_US;
        if early.attempts_left > 0 {
            self.early_election = Some(early);
        }
    }

    pub(super) fn handle_pre_vote(&mut self, request: eraftpb::Message) {
        let raft = &self.node.raft;
        let is_standing = raft.state == StateRole::PreCandidate
            && (self.early_election.is_some() || raft.election_elapsed < PRE_VOTE_TICKS);
        let own_log = (raft.raft_log.last_term(), self.last_index());
        if is_standing && (request.log_term, request.index) == own_log && request.from > raft.id {
            return;
        }
        let may_give_way = request.term > raft.term
            && matches!(raft.state, StateRole::Follower | StateRole::PreCandidate);
        let queued = raft.msgs.len();
        let _ = self.node.step(request);
        let is_granted = self.node.raft.msgs.get(queued).is_some_and(|answer| {
            answer.msg_type == MessageType::MsgRequestPreVoteResponse && !answer.reject
        });
        if is_granted && may_give_way {
            // The timer is held back but not reset. Otherwise a pre-candidate that cannot hear its
            // answers would keep every other server from standing.
            let latest_ticks = self.election_wait_ticks() - PRE_VOTE_TICKS;
            let elapsed_ticks = self.node.raft.election_elapsed.min(latest_ticks);
            self.step_down();
            self.node.raft.election_elapsed = elapsed_ticks;
        }
    }

    /// Something other than a Raft message has shown that the peer is alive.
    pub fn handle_heard(&mut self, peer: ServerId) {
        if self.leader() == Some(peer) {
            self.node.raft.election_elapsed = 0;
        } else if let Some(progress) = self.node.raft.mut_prs().get_mut(raft_id(peer)) {
            progress.recent_active = true;
        }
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
