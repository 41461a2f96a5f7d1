//! How a server with no data comes by some: it asks its peers, as a real one does, and by the time
//! it acts their answers may be out of date.

use crate::disk::{Disk, Snapshot};
use crate::world::{Event, SERVERS, World};
use paddock_core::bootstrap::{BootstrapInputs, BootstrapState, Step};
use paddock_core::consensus::HardState;
use paddock_core::format::handshake::members_hash;
use paddock_core::ids::{MILLISECOND_US, ServerId};
use paddock_core::replica::Image;

const ROUND_US: u64 = 50 * MILLISECOND_US;

impl World {
    pub fn survey_peers(&mut self, id: ServerId) {
        let server = &self.servers[id as usize];
        let Some(own) = &server.bootstrap_state else { return };
        let voters: Vec<_> = server.settings.members.iter().map(|member| member.id).collect();
        let peers: Vec<_> = (0..SERVERS).filter_map(|peer| self.ask_state(id, peer)).collect();
        let survey = BootstrapInputs {
            me: id,
            voters: &voters,
            own,
            peers: &peers,
            has_waited: true,
            waits_for_all_voters: self.plan.waits_for_all_voters,
        };
        let step = if voters == [id] { Step::Bootstrap } else { survey.next_step() };
        let boot = server.boot;
        if step == Step::Bootstrap {
            self.servers[id as usize].bootstrap_state = Some(BootstrapState::Preparing);
        }
        let delay_us = self.rng.u64(..ROUND_US) + 4 * self.network.delay_us;
        self.after(delay_us, Event::BootstrapStep { id, boot, step });
    }

    fn ask_state(&self, from: ServerId, peer: ServerId) -> Option<(ServerId, BootstrapState)> {
        let server = &self.servers[peer as usize];
        if peer == from || server.frozen.is_some() || !self.can_talk(from, peer) {
            return None;
        }
        let running = server.replica.as_ref().map(|replica| replica.bootstrap_state());
        Some((peer, running.or(server.bootstrap_state.clone())?))
    }

    pub fn can_talk(&self, one: ServerId, other: ServerId) -> bool {
        let blocked = &self.network.blocked;
        !blocked.contains(&(one, other)) && !blocked.contains(&(other, one))
    }

    pub fn take_bootstrap_step(&mut self, id: ServerId, step: Step) {
        let settings = &self.servers[id as usize].settings;
        let first_state = match step {
            Step::Wait => None,
            Step::Prepare => {
                let roles: Vec<_> = settings.members.iter().map(|m| (m.id, m.observer)).collect();
                let empty =
                    BootstrapState::Empty { members_hash: members_hash(&roles), seed: None };
                self.servers[id as usize].bootstrap_state = Some(empty);
                None
            }
            Step::Bootstrap => {
                let image = Image::default();
                let image =
                    image.bootstrap_with_version(&settings.members, settings.newest_version);
                self.checks.model.start_at(image.version());
                Some(Snapshot::of(image))
            }
            Step::Copy(peer) => {
                let snapshot = self.servers[peer as usize].disk.snapshot.clone();
                let is_own = snapshot.index == 1 && snapshot.load().position.includes(id);
                is_own.then_some(snapshot)
            }
            Step::Join { term } => {
                let hard_state = HardState { term, vote: Some(id), commit: 0, joining: true };
                return self.begin(id, Disk { hard_state, ..Disk::default() });
            }
        };
        let Some(snapshot) = first_state else { return self.survey_peers(id) };
        let hard_state = HardState { term: 1, ..HardState::default() };
        self.begin(id, Disk { version: snapshot.version, snapshot, hard_state, ..Disk::default() });
    }

    fn begin(&mut self, id: ServerId, disk: Disk) {
        let server = &mut self.servers[id as usize];
        server.disk = Disk { has_data: true, ..disk };
        server.bootstrap_state = None;
        self.start(id);
    }
}
