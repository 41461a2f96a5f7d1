//! Decides what a server with no data does next, given the states that its peers report.
//!
//! Two things must hold. A server never bootstraps a new cluster while it can see a running one.
//! And a voter that may have lost its disk never votes twice in one term.

use crate::ids::{ServerId, Zxid};
use crate::{convert_enum, format};

/// Orders the seeds, which are the existing data that servers could start a cluster from. The
/// greatest is the newest.
pub type Rank = (u32, Zxid);

/// How far a server has come in starting its cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum BootstrapState {
    Preparing,
    /// It has no cluster yet. `members_hash` is a hash of the members in its config, and `seed`
    /// ranks the data that it could start one from.
    Empty {
        members_hash: u64,
        seed: Option<Rank>,
    },
    /// It holds the cluster's first state, and has seen no election.
    Bootstrapped,
    Running {
        term: u64,
        joining: bool,
        voters: Vec<ServerId>,
    },
}

convert_enum!(BootstrapState as format::query::BootstrapState {
    Preparing, Empty { members_hash, seed }, Bootstrapped, Running { term, joining, voters },
});

#[derive(Debug, PartialEq)]
pub enum Step {
    Wait,
    /// Look for a state to start the cluster with.
    Prepare,
    Bootstrap,
    /// Begin from the same first state as this peer.
    Copy(ServerId),
    Join {
        term: u64,
    },
}

/// What a server with no data knows about itself and about the peers that have answered.
pub struct BootstrapInputs<'a> {
    pub me: ServerId,
    /// The voters in this server's config.
    pub voters: &'a [ServerId],
    pub own: &'a BootstrapState,
    pub peers: &'a [(ServerId, BootstrapState)],
    /// Whether peers that are starting at the same time have had time to answer.
    pub has_waited: bool,
    /// Whether starting a cluster takes every voter, not just a majority. This guards against a
    /// majority that has lost its disks, which looks like a new cluster.
    pub waits_for_all_voters: bool,
}

impl BootstrapInputs<'_> {
    pub fn next_step(&self) -> Step {
        if self.peers.iter().any(|(_, state)| matches!(state, BootstrapState::Running { .. })) {
            return self.join();
        }
        if !self.voters.contains(&self.me) {
            return Step::Wait;
        }
        if let Some((id, _)) =
            self.peers.iter().find(|(_, peer)| *peer == BootstrapState::Bootstrapped)
        {
            return Step::Copy(*id);
        }
        match *self.own {
            BootstrapState::Empty { members_hash, seed } => self.bootstrap(members_hash, seed),
            _ => Step::Prepare,
        }
    }

    /// Decides whether to join a running cluster. A voter that has lost its disk has forgotten how
    /// it voted, so it waits to hear from at least half of the voters. Every quorum that it was
    /// part of includes one of them, so it can safely treat their highest term as one in which it
    /// has already voted.
    fn join(&self) -> Step {
        let mut highest = 0;
        let mut voters = &[][..];
        let mut heard = Vec::new();
        for (id, state) in self.peers {
            if let BootstrapState::Running { term, joining: false, voters: listed } = state {
                heard.push(id);
                if *term >= highest {
                    highest = *term;
                    voters = listed;
                }
            }
        }
        let enough = if voters.contains(&self.me) {
            heard.iter().filter(|id| voters.contains(id)).count() * 2 >= voters.len()
        } else {
            !heard.is_empty()
        };
        if enough { Step::Join { term: highest } } else { Step::Wait }
    }

    fn bootstrap(&self, own_hash: u64, own_seed: Option<Rank>) -> Step {
        let mut seeds = vec![(own_seed, self.me)];
        for (id, state) in self.peers.iter().filter(|(id, _)| self.voters.contains(id)) {
            match *state {
                BootstrapState::Empty { members_hash, seed } if members_hash == own_hash => {
                    seeds.push((seed, *id));
                }
                BootstrapState::Preparing => return Step::Wait,
                _ => {}
            }
        }
        let is_quorum = |count: usize| count * 2 > self.voters.len();
        let seeded = seeds.iter().filter(|(seed, _)| seed.is_some()).count();
        if self.waits_for_all_voters && seeds.len() < self.voters.len() {
            return Step::Wait;
        }
        let may_start = match seeded {
            0 => is_quorum(seeds.len()),
            // The newest seed of a quorum holds every committed write. A server without a seed
            // does not count towards that quorum. Only the server with the newest seed starts.
            _ => {
                let all_answered = seeds.len() == self.voters.len();
                (all_answered || (is_quorum(seeded) && self.has_waited))
                    && seeds.iter().max() == seeds.first()
            }
        };
        if may_start { Step::Bootstrap } else { Step::Wait }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty(seed: Option<i64>) -> BootstrapState {
        BootstrapState::Empty { members_hash: 7, seed: seed.map(|zxid| (1, Zxid(zxid))) }
    }

    fn running(term: u64) -> BootstrapState {
        BootstrapState::Running { term, joining: false, voters: vec![1, 2, 3] }
    }

    fn step_of_server_1(own: BootstrapState, others: &[BootstrapState]) -> Step {
        let peers: Vec<_> = (2..).zip(others.iter().cloned()).collect();
        survey(&own, &peers).next_step()
    }

    fn survey<'a>(
        own: &'a BootstrapState,
        peers: &'a [(ServerId, BootstrapState)],
    ) -> BootstrapInputs<'a> {
        let voters = &[1, 2, 3];
        BootstrapInputs { me: 1, voters, own, peers, has_waited: true, waits_for_all_voters: false }
    }

    #[test]
    fn with_the_setting_only_all_voters_together_bootstrap() {
        let own = empty(None);
        let peers = [(2, empty(None)), (3, empty(None))];
        let step = |peers| {
            BootstrapInputs { waits_for_all_voters: true, ..survey(&own, peers) }.next_step()
        };
        assert_eq!(step(&peers[..1]), Step::Wait);
        assert_eq!(step(&peers), Step::Bootstrap);
    }

    #[test]
    fn an_empty_quorum_bootstraps_and_a_lone_server_does_not() {
        assert_eq!(step_of_server_1(empty(None), &[empty(None)]), Step::Bootstrap);
        assert_eq!(step_of_server_1(empty(None), &[]), Step::Wait);
        let stranger = BootstrapState::Empty { members_hash: 8, seed: None };
        assert_eq!(step_of_server_1(empty(None), &[stranger]), Step::Wait);
    }

    #[test]
    fn only_the_newest_of_a_seeded_quorum_bootstraps() {
        assert_eq!(step_of_server_1(empty(Some(9)), &[empty(Some(5))]), Step::Bootstrap);
        assert_eq!(step_of_server_1(empty(Some(5)), &[empty(Some(9))]), Step::Wait);
        assert_eq!(step_of_server_1(empty(Some(9)), &[empty(None)]), Step::Wait);
        assert_eq!(step_of_server_1(empty(Some(9)), &[empty(None), empty(None)]), Step::Bootstrap);
        assert_eq!(
            step_of_server_1(empty(Some(9)), &[BootstrapState::Bootstrapped]),
            Step::Copy(2)
        );
    }

    #[test]
    fn a_voter_without_its_disk_hears_enough_peers_before_it_joins() {
        assert_eq!(step_of_server_1(empty(None), &[running(4)]), Step::Wait);
        assert_eq!(step_of_server_1(empty(None), &[running(4), empty(None)]), Step::Wait);
        assert_eq!(
            step_of_server_1(empty(None), &[running(4), running(6)]),
            Step::Join { term: 6 }
        );
    }
}
