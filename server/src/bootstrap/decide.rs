//! What a server with no data does next, given what its peers say of themselves.

use crate::peers::{BootstrapState, Rank};
use paddock_core::ids::ServerId;

#[derive(Debug, PartialEq)]
pub enum Step {
    Wait,
    /// Look for a state to found the cluster with.
    Prepare,
    Found,
    /// Begin from the same first state as this peer.
    Copy(ServerId),
    Join {
        term: u64,
    },
}

pub struct Survey<'a> {
    pub me: ServerId,
    /// As this server's config lists them.
    pub voters: &'a [ServerId],
    pub own: &'a BootstrapState,
    pub peers: &'a [(ServerId, BootstrapState)],
    /// Whether those who are starting too have had time to answer.
    pub has_waited: bool,
}

impl Survey<'_> {
    pub fn next_step(&self) -> Step {
        if self.peers.iter().any(|(_, standing)| matches!(standing, BootstrapState::Begun { .. })) {
            return self.join();
        }
        if !self.voters.contains(&self.me) {
            return Step::Wait;
        }
        if let Some((id, _)) = self.peers.iter().find(|(_, peer)| *peer == BootstrapState::Founded)
        {
            return Step::Copy(*id);
        }
        match *self.own {
            BootstrapState::Empty { founders, seed } => self.found(founders, seed),
            _ => Step::Prepare,
        }
    }

    /// A voter that has lost its disk may have voted. Every quorum that it was part of includes
    /// one of those it hears here, so it takes their highest term as already voted in.
    fn join(&self) -> Step {
        let (mut highest, mut voters, mut heard) = (0, &[][..], Vec::new());
        for (id, standing) in self.peers {
            if let BootstrapState::Begun { term, joining: false, voters: listed } = standing {
                heard.push(id);
                if *term >= highest {
                    (highest, voters) = (*term, listed);
                }
            }
        }
        let enough = match voters.contains(&self.me) {
            true => heard.iter().filter(|id| voters.contains(id)).count() * 2 >= voters.len(),
            false => !heard.is_empty(),
        };
        if enough { Step::Join { term: highest } } else { Step::Wait }
    }

    fn found(&self, own_founders: u64, own_seed: Option<Rank>) -> Step {
        let mut seeds = vec![(own_seed, self.me)];
        for (id, standing) in self.peers.iter().filter(|(id, _)| self.voters.contains(id)) {
            match *standing {
                BootstrapState::Empty { founders, seed } if founders == own_founders => {
                    seeds.push((seed, *id));
                }
                BootstrapState::Preparing => return Step::Wait,
                _ => {}
            }
        }
        let is_quorum = |count: usize| count * 2 > self.voters.len();
        let founds = match seeds.iter().filter(|(seed, _)| seed.is_some()).count() {
            0 => is_quorum(seeds.len()),
            // The newest of a quorum holds every committed write; an empty server vouches for none.
            seeded => {
                let all_answered = seeds.len() == self.voters.len();
                (all_answered || (is_quorum(seeded) && self.has_waited))
                    && seeds.iter().max() == seeds.first()
            }
        };
        if founds { Step::Found } else { Step::Wait }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use paddock_core::ids::Zxid;

    fn empty(seed: Option<i64>) -> BootstrapState {
        BootstrapState::Empty { founders: 7, seed: seed.map(|zxid| (1, Zxid(zxid))) }
    }

    fn begun(term: u64) -> BootstrapState {
        BootstrapState::Begun { term, joining: false, voters: vec![1, 2, 3] }
    }

    fn step_of_server_1(own: BootstrapState, others: &[BootstrapState]) -> Step {
        let peers: Vec<_> = (2..).zip(others.iter().cloned()).collect();
        Survey { me: 1, voters: &[1, 2, 3], own: &own, peers: &peers, has_waited: true }.next_step()
    }

    #[test]
    fn an_empty_quorum_founds_and_a_lone_server_does_not() {
        assert_eq!(step_of_server_1(empty(None), &[empty(None)]), Step::Found);
        assert_eq!(step_of_server_1(empty(None), &[]), Step::Wait);
        let stranger = BootstrapState::Empty { founders: 8, seed: None };
        assert_eq!(step_of_server_1(empty(None), &[stranger]), Step::Wait);
    }

    #[test]
    fn only_the_newest_of_a_seeded_quorum_founds() {
        assert_eq!(step_of_server_1(empty(Some(9)), &[empty(Some(5))]), Step::Found);
        assert_eq!(step_of_server_1(empty(Some(5)), &[empty(Some(9))]), Step::Wait);
        assert_eq!(step_of_server_1(empty(Some(9)), &[empty(None)]), Step::Wait);
        assert_eq!(step_of_server_1(empty(Some(9)), &[empty(None), empty(None)]), Step::Found);
        assert_eq!(step_of_server_1(empty(Some(9)), &[BootstrapState::Founded]), Step::Copy(2));
    }

    #[test]
    fn a_voter_without_its_disk_hears_enough_peers_before_it_joins() {
        assert_eq!(step_of_server_1(empty(None), &[begun(4)]), Step::Wait);
        assert_eq!(step_of_server_1(empty(None), &[begun(4), empty(None)]), Step::Wait);
        assert_eq!(step_of_server_1(empty(None), &[begun(4), begun(6)]), Step::Join { term: 6 });
    }
}
