//! Moves Raft's configuration towards the wanted members, by single-server changes.
//!
//! Only one change is in flight at a time. A new server is a learner until it keeps up with the
//! log. A voter is removed only if the live voters that remain form a quorum, and a leader hands
//! over instead of proposing its own removal.

use super::Consensus;
use super::ids::{raft_id, server_id};
use crate::convert_enum;
use crate::format::{self, Convert};
use crate::ids::ServerId;
use raft::ProgressState;
use raft::eraftpb::{ConfChange, ConfChangeType};

#[derive(Clone, Copy, Debug)]
enum Step {
    Learn(ServerId),
    Vote(ServerId),
    Leave(ServerId),
}

impl Consensus {
    /// On the leader: proposes the next change towards these `voters` and `observers`. `live` lists
    /// the servers, including this one, that have answered recently and can vote.
    pub(crate) fn propose_next_change(
        &mut self,
        voters: &[ServerId],
        observers: &[ServerId],
        live: &[ServerId],
    ) {
        if !self.is_leader() || self.node.raft.has_pending_conf() {
            return;
        }
        match self.next_step(voters, observers, live) {
            Some(Step::Learn(id) | Step::Leave(id)) if raft_id(id) == self.node.raft.id => {
                let candidates = voters.iter().copied().filter(|id| live.contains(id));
                if let Some(successor) = self.best_successor(candidates) {
                    self.transfer_leadership(successor);
                }
            }
            // Raft refuses this only during a leadership transfer, and then the next leader
            // proposes it.
            Some(step) => drop(
                self.node
                    .propose_conf_change(format::encode(&step.to_format()), ConfChange::default()),
            ),
            None => {}
        }
    }

    fn next_step(
        &self,
        voters: &[ServerId],
        observers: &[ServerId],
        live: &[ServerId],
    ) -> Option<Step> {
        let current = self.applied();
        let is_new = |id: &&ServerId| !current.includes(**id);
        let keeps_up = |id: &&ServerId| {
            let progress = self.node.raft.prs().get(raft_id(**id));
            live.contains(id) && progress.is_some_and(|p| p.state == ProgressState::Replicate)
        };
        let has_quorum_without = |leaving: &&ServerId| {
            let staying = current.voters.iter().filter(|id| id != leaving);
            let ready: Vec<_> = staying.filter(|id| live.contains(id)).collect();
            let wanted = ready.iter().filter(|id| voters.contains(id)).count();
            ready.len() * 2 > current.voters.len() - 1 && wanted * 2 > voters.len()
        };

        if let Some(&id) = voters.iter().chain(observers).find(is_new) {
            return Some(Step::Learn(id));
        }
        if let Some(&id) = current.learners.iter().filter(|id| voters.contains(id)).find(keeps_up) {
            return Some(Step::Vote(id));
        }
        if let Some(&id) =
            current.voters.iter().filter(|id| !voters.contains(id)).find(has_quorum_without)
        {
            return Some(if observers.contains(&id) { Step::Learn(id) } else { Step::Leave(id) });
        }
        let unwanted = |id: &&ServerId| !voters.contains(id) && !observers.contains(id);
        current.learners.iter().find(unwanted).map(|&id| Step::Leave(id))
    }

    pub(super) fn apply_membership_change(&mut self, data: &[u8]) {
        let (change_type, id) = match format::decode(data).map(Step::from_format) {
            Ok(Step::Learn(id)) => (ConfChangeType::AddLearnerNode, id),
            Ok(Step::Vote(id)) => (ConfChangeType::AddNode, id),
            Ok(Step::Leave(id)) => (ConfChangeType::RemoveNode, id),
            Err(_) => return,
        };
        let change = ConfChange { change_type, node_id: raft_id(id), ..Default::default() };
        // Every replica skips an impossible change in the same way, so their configurations still
        // agree.
        if let Ok(state) = self.node.apply_conf_change(&change) {
            let sorted = |ids: Vec<u64>| {
                let mut ids: Vec<_> = ids.into_iter().map(server_id).collect();
                ids.sort_unstable();
                ids
            };
            let applied = &mut self.log_mut().applied;
            applied.voters = sorted(state.voters);
            applied.learners = sorted(state.learners);
        }
        // This server was elected with its own removal already in the log.
        if self.is_leader() && !self.node.raft.promotable() {
            self.step_down();
        }
    }
}

convert_enum!(Step as format::batch::MembershipStep { Learn(id), Vote(id), Leave(id) });
