//! What goes wrong, and what an operator does meanwhile.

use crate::disk::Disk;
use crate::server::{Input, member};
use crate::world::{Event, SERVERS, World};
use paddock_core::consensus::HardState;
use paddock_core::ids::{MILLISECOND_US, SECOND_US, ServerId};
use paddock_core::replica::Role;
use paddock_core::store::command::Control;
use paddock_core::store::members::MemberChange;

impl World {
    pub fn strike(&mut self) {
        let running: Vec<_> =
            self.servers.iter().filter_map(|server| server.replica.as_ref()).collect();
        let leader = running.iter().filter(|r| r.role() == Role::Leader).max_by_key(|r| r.term());
        let any = self.dice.choice(&running).map_or(0, |replica| replica.id());
        let victim = leader.filter(|_| self.dice.bool()).map_or(any, |leader| leader.id());
        let longest_ms = [100, 1000, 4000, 12_000][self.dice.usize(..4)];
        let (is_up, outage_us) =
            (!running.is_empty(), self.dice.u64(..longest_ms * MILLISECOND_US));
        match self.dice.u8(..20) {
            0..3 if is_up => self.crash_for(victim, outage_us),
            3 => (0..SERVERS).for_each(|id| self.crash_for(id, outage_us / 8)),
            4..6 if is_up && self.servers[victim as usize].frozen.is_none() => {
                self.servers[victim as usize].frozen = Some(Vec::new());
                self.tell(victim, outage_us, Input::Thaw);
            }
            6..9 => self.partition(victim),
            9..12 => self.network.blocked.clear(),
            12 => self.network.mischief = [0.0, 0.0, 0.02, 0.15][self.dice.usize(..4)],
            13 => {
                self.servers[victim as usize].sync_us =
                    [2, 50, 400][self.dice.usize(..3)] * MILLISECOND_US
            }
            14 => {
                let jump_us = self.dice.i64(-1 << 34..1 << 34);
                let clock = &mut self.servers[victim as usize].origin.unix_us;
                *clock = clock.saturating_add_signed(jump_us);
            }
            15 => self.trouble_a_client(outage_us),
            16 if is_up => drop(self.replica(victim).hand_over(None)),
            17 if is_up => self.change_members(any),
            18 => self.replace_disk(victim),
            _ => {}
        }
        // Now and then a fault lasts long enough for sessions to expire.
        let longest_ms = if self.dice.u8(..8) == 0 { 10_000 } else { 800 };
        let pause_us = self.dice.u64(..longest_ms * MILLISECOND_US);
        self.after(pause_us, Event::Fault);
    }

    fn crash_for(&mut self, id: ServerId, outage_us: u64) {
        if self.servers[id as usize].replica.is_some() {
            let closes_sockets = self.dice.bool();
            self.crash(id, closes_sockets);
            self.after(outage_us, Event::Start(id));
            self.count("crashes");
        }
    }

    /// Cuts off `victim` and perhaps one more: both ways, or only one.
    fn partition(&mut self, victim: ServerId) {
        let (side, ways) = ([victim, self.dice.u64(..2 * SERVERS)], self.dice.u8(1..6).min(3));
        self.network.blocked.clear();
        for (inside, outside) in
            side.iter().flat_map(|&inside| (0..SERVERS).map(move |o| (inside, o)))
        {
            if !side.contains(&outside) {
                self.network.blocked.extend((ways & 1 != 0).then_some((inside, outside)));
                self.network.blocked.extend((ways & 2 != 0).then_some((outside, inside)));
            }
        }
    }

    fn trouble_a_client(&mut self, outage_us: u64) {
        let index = self.dice.usize(..self.clients.len());
        if let Some(pipe) = self.clients[index].pipe {
            self.pipes[pipe].is_cut = true;
            self.clients[index].offline_until_us = self.now_us + outage_us;
        }
    }

    fn change_members(&mut self, asked: ServerId) {
        let (id, mut change) = (self.dice.u64(..SERVERS), MemberChange::default());
        match self.dice.u8(..4) {
            0 => change.leaving.push(id),
            role => {
                change.joining.push(member(id, role == 1));
                self.start(id);
            }
        }
        self.replica(asked).administer(Control::ChangeMembers { change, ticket: 0 });
    }

    /// Only while the other voters could tell it their terms, as a real server waits for.
    fn replace_disk(&mut self, id: ServerId) {
        let others =
            self.servers.iter().zip(0..).filter(|(server, other)| *other != id && server.boot > 0);
        let others: Vec<_> = others.map(|(server, _)| server.replica.as_ref()).collect();
        let is_sound = |replica: &&paddock_core::replica::Replica| {
            let wanted: Vec<_> = replica.store().state.members.voters().collect();
            replica.is_serving() && replica.voters().len() >= 3 && replica.voters() == wanted
        };
        let terms: Option<Vec<_>> =
            others.iter().map(|other| other.filter(is_sound).map(|r| r.term())).collect();
        let Some(term) = terms.and_then(|terms| terms.into_iter().max()) else { return };
        self.crash(id, true);
        self.servers[id as usize].disk = Disk::default();
        self.servers[id as usize].disk.hard_state =
            HardState { term, vote: Some(id), commit: 0, joining: true };
        self.after(SECOND_US / 10, Event::Start(id));
        self.count("lost disks");
    }

    pub fn heal(&mut self) {
        self.network = Default::default();
        self.servers.iter_mut().for_each(|server| server.sync_us = 2 * MILLISECOND_US);
    }
}
