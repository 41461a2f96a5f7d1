//! Lets a follower commit without waiting for the leader to hear its acknowledgement.
//!
//! With up to three voters, the leader and any one follower are a majority. So the leader announces
//! how far it has synced, and a voter commits what both have synced. It concludes just what the
//! leader would conclude from its acknowledgement, one round trip sooner. The announcement takes
//! the place of the message that would carry the new commit index.
//!
//! Invariants:
//! - The leader announces only to voters, and only while no change of voters is pending.
//! - A follower commits only up to an entry of the announcing leader's term, which proves that its
//!   log is the leader's up to there. It must still be in that term, so it has cast no later vote.

use super::Consensus;
use super::ids::raft_id;
use crate::ids::ServerId;

const MAX_VOTERS: usize = 3;

#[derive(Default)]
pub(super) struct FollowerCommit {
    /// Whether every server understands announcements.
    is_enabled: bool,
    /// On the leader: the index that it last announced.
    announced_index: u64,
    /// On a follower: the leader's last announcement, and the term in which it was made.
    leader_synced_index: u64,
    leader_term: u64,
}

impl FollowerCommit {
    /// Each tick repeats the announcement, since a link that closes loses its messages.
    pub(crate) fn tick(&mut self) {
        self.announced_index = 0;
    }
}

impl Consensus {
    pub(crate) fn enable_follower_commit(&mut self) {
        self.follower_commit.is_enabled = true;
        // `spread_commit` sends the commit index where it is still needed.
        self.node.raft.skip_bcast_commit(true);
    }

    fn may_announce(&self) -> bool {
        self.follower_commit.is_enabled
            && self.is_leader()
            && (2..=MAX_VOTERS).contains(&self.applied().voters.len())
            && !self.node.raft.has_pending_conf()
    }

    pub(super) fn has_announcement(&self) -> bool {
        self.node.raft.raft_log.persisted > self.follower_commit.announced_index
            && self.may_announce()
    }

    /// On the leader: the index to announce to the other voters, if there is news.
    pub(crate) fn poll_announcement(&mut self) -> Option<u64> {
        if !self.has_announcement() {
            return None;
        }
        self.follower_commit.announced_index = self.node.raft.raft_log.persisted;
        Some(self.follower_commit.announced_index)
    }

    /// On the leader: if the commit index has risen, sends it to the servers that no announcement
    /// tells as much.
    pub(super) fn spread_commit(&mut self, committed_before: u64) {
        let raft = &self.node.raft;
        let has_risen = self.is_leader() && raft.raft_log.committed > committed_before;
        if !has_risen || raft.should_bcast_commit() {
            return;
        }
        // If the two followers were faster than this disk, they need not wait for it.
        let is_announced =
            self.may_announce() && raft.raft_log.committed <= raft.raft_log.persisted;
        let members = self.applied();
        let voters = if is_announced { &[][..] } else { &members.voters };
        let others = voters.iter().chain(&members.learners).map(|&id| raft_id(id));
        for follower in others.filter(|&id| id != raft.id).collect::<Vec<_>>() {
            self.node.raft.send_append(follower);
        }
    }

    /// Takes the announcement that `from`, leading in `term`, has synced its log up to `index`.
    pub(crate) fn handle_leader_synced(&mut self, from: ServerId, term: u64, index: u64) {
        if (self.leader(), self.term()) == (Some(from), term) {
            self.follower_commit.leader_synced_index = index;
            self.follower_commit.leader_term = term;
            self.commit_what_both_synced();
        }
    }

    pub(super) fn commit_what_both_synced(&mut self) {
        let FollowerCommit { leader_synced_index: index, leader_term: term, .. } =
            self.follower_commit;
        if term == self.term() && !self.is_leader() && !self.has_forked && index > 0 {
            let log = &mut self.node.raft.raft_log;
            log.maybe_commit(index.min(log.persisted), term);
        }
    }
}
