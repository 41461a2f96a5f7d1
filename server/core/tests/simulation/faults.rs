//! What goes wrong, and what an operator does meanwhile.

use crate::disk::Disk;
use crate::server::{Input, QUICK_SYNC_US, Server, member};
use crate::world::{Event, SERVERS, World};
use paddock_core::format::ClusterVersion;
use paddock_core::ids::{MILLISECOND_US, SECOND_US, ServerId};
use paddock_core::replica::{Replica, Role};
use paddock_core::store::command::{Control, Finalize};
use paddock_core::store::members::MemberChange;
use std::collections::BTreeSet;

/// Nobody puts a copy back faster. By then a leader that the server had helped depose has noticed.
const RESTORE_US: u64 = 3 * SECOND_US;

impl World {
    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.servers.iter().filter_map(|server| server.replica.as_ref())
    }

    pub fn leader(&self) -> Option<ServerId> {
        let leaders = self.replicas().filter(|replica| replica.role() == Role::Leader);
        leaders.max_by_key(|replica| replica.term()).map(Replica::id)
    }

    pub fn inject_fault(&mut self) {
        let running: Vec<_> = self.replicas().map(Replica::id).collect();
        let is_up = !running.is_empty();
        let any = self.rng.choice(running).unwrap_or_default();
        let victim = self.leader().filter(|_| self.rng.bool()).unwrap_or(any);
        let longest_ms = [100, 1000, 4000, 12_000][self.rng.usize(..4)];
        let outage_us = self.rng.u64(..longest_ms * MILLISECOND_US);
        let server = &mut self.servers[victim as usize];
        match self.rng.u8(..26) {
            0..3 => self.crash_for(victim, outage_us),
            3 => (0..SERVERS).for_each(|id| self.crash_for(id, outage_us / 8)),
            4..6 if is_up && server.frozen.is_none() => {
                server.frozen = Some(Vec::new());
                self.tell(victim, outage_us, Input::Thaw);
            }
            6..9 => self.partition(victim),
            9..12 => self.set_blocked(BTreeSet::new()),
            12 => self.network.mischief = [0.0, 0.0, 0.002, 0.02][self.rng.usize(..4)],
            13 => server.sync_us = [2, 50, 400][self.rng.usize(..3)] * MILLISECOND_US,
            14 => {
                let jump_us = self.rng.i64(-1 << 34..1 << 34);
                server.origin.unix_us = server.origin.unix_us.saturating_add_signed(jump_us);
            }
            15 => self.trouble_a_client(outage_us),
            16 if is_up => drop(self.replica(victim).hand_over(None)),
            17 | 18 if is_up && self.plan.changes_members => self.change_members(any),
            17 | 18 => self.copy_or_restore(victim),
            19 | 20 => self.lose_disk(victim),
            21 => {
                server.disk_hangs_until_us = self.now_us + outage_us;
                self.count("hung disks");
            }
            22 => {
                self.network.delay_us = [300, 300, 25_000, 100_000][self.rng.usize(..4)];
                self.network.bytes_per_second = [200_000, 1 << 20, 1 << 30][self.rng.usize(..3)];
            }
            23 | 24 if self.plan.mixes_versions => self.change_program(victim),
            25 if is_up => self.finalize(any),
            _ => {}
        }
        // Now and then a fault lasts long enough for sessions to expire.
        let longest_ms = if self.rng.u8(..8) == 0 { 10_000 } else { 800 };
        let pause_us = self.rng.u64(..longest_ms * MILLISECOND_US);
        self.after(pause_us, Event::Fault);
    }

    fn crash_for(&mut self, id: ServerId, outage_us: u64) {
        if self.servers[id as usize].is_running() {
            let keeps_power = self.rng.bool();
            self.crash(id, keeps_power);
            self.after(outage_us, Event::Start(id));
            self.count("crashes");
        }
    }

    /// Cuts off `victim` and perhaps one more: both ways, or only one.
    fn partition(&mut self, victim: ServerId) {
        let side = [victim, self.rng.u64(..2 * SERVERS)];
        let ways = self.rng.u8(1..6).min(3);
        let mut blocked = BTreeSet::new();
        for inside in side {
            for outside in (0..SERVERS).filter(|id| !side.contains(id)) {
                blocked.extend((ways & 1 != 0).then_some((inside, outside)));
                blocked.extend((ways & 2 != 0).then_some((outside, inside)));
            }
        }
        self.set_blocked(blocked);
    }

    fn trouble_a_client(&mut self, outage_us: u64) {
        let index = self.rng.usize(..self.clients.len());
        if let Some(pipe) = self.clients[index].pipe {
            self.pipes[pipe].is_cut = true;
            self.clients[index].offline_until_us = self.now_us + outage_us;
        }
    }

    fn change_members(&mut self, asked: ServerId) {
        let id = self.rng.u64(..SERVERS);
        let mut change = MemberChange::default();
        match self.rng.u8(..4) {
            0 => change.leaving.push(id),
            role => {
                change.joining.push(member(id, role == 1));
                self.start(id);
            }
        }
        self.replica(asked).submit_admin(Control::ChangeMembers { change, ticket: 1 });
    }

    /// Whether the cluster survives this server losing data: every other voter has all of its own.
    fn may_lose_data(&self, id: ServerId) -> bool {
        let others = self.servers.iter().zip(0..).filter(|&(_, other)| other != id);
        let mut others = others.map(|(server, _)| server).filter(|server| server.boot > 0);
        if self.plan.changes_members {
            // Which servers vote is known only while all of them are up and agree.
            let is_settled = |replica: &Replica| {
                let wanted: Vec<_> = replica.store().state.members.voters().collect();
                replica.is_serving() && replica.voters().len() >= 3 && replica.voters() == wanted
            };
            return others.clone().count() >= 2
                && others.all(|server| server.replica.as_ref().is_some_and(is_settled));
        }
        let is_whole = |server: &Server| {
            let state = server.disk.hard_state;
            state.commit > 1 && !state.joining && server.disk.last_index() >= server.restored_below
        };
        self.plan.first_members >= 3
            && others.clone().count() as u64 == self.plan.first_members - 1
            && others.all(is_whole)
    }

    fn lose_disk(&mut self, id: ServerId) {
        if self.may_lose_data(id) {
            self.crash(id, true);
            self.servers[id as usize].disk = Disk::default();
            self.copy = None;
            if self.plan.changes_members {
                // A config that still listed this server alone would start a new cluster.
                let members = (0..SERVERS).map(|id| member(id, false)).collect();
                self.servers[id as usize].settings.members = members;
            }
            self.after(SECOND_US / 10, Event::Start(id));
            self.count("lost disks");
        }
    }

    /// A copy is put back only once every other server would know it for an old one.
    fn copy_or_restore(&mut self, id: ServerId) {
        let Some((id, copy)) = self.copy.take() else {
            let disk = &self.servers[id as usize].disk;
            self.copy = disk.has_data.then(|| (id, Disk { unsynced: [].into(), ..disk.clone() }));
            return;
        };
        let knows = |server: &Server| {
            let (image, mut log) = server.disk.recover();
            log.entries.retain(|entry| entry.index <= server.disk.hard_state.commit);
            let state = paddock_core::replica::replay(image, &log).unwrap().store.state;
            state.synced_indexes.get(&id).is_some_and(|&index| index > copy.last_index())
        };
        let first = self.servers.iter().zip(0..self.plan.first_members);
        if !self.may_lose_data(id)
            || !first.filter(|&(_, other)| other != id).all(|(s, _)| knows(s))
        {
            self.copy = Some((id, copy));
            return;
        }
        self.crash(id, true);
        let server = &mut self.servers[id as usize];
        server.restored_below = server.restored_below.max(server.disk.last_index());
        server.disk = copy;
        server.down_until_us = self.now_us + RESTORE_US;
        self.after(RESTORE_US, Event::Start(id));
        self.count("old copies");
    }

    /// Upgrades a server, or takes this one back if the cluster's version allows.
    fn change_program(&mut self, id: ServerId) {
        if self.checks.model.version > ClusterVersion::V1 || self.rng.u8(..4) > 0 {
            let is_old = |server: &Server| server.settings.newest_version == ClusterVersion::V1;
            if let Some(old) = self.servers.iter().position(is_old) {
                self.upgrade(old as ServerId);
            }
        } else if self.servers[id as usize].is_running() {
            self.crash_for(id, SECOND_US / 2);
            self.servers[id as usize].settings.newest_version = ClusterVersion::V1;
            self.count("downgrades");
        }
    }

    pub fn upgrade(&mut self, id: ServerId) {
        if self.servers[id as usize].settings.newest_version < ClusterVersion::NEWEST {
            self.crash_for(id, SECOND_US / 2);
            self.servers[id as usize].settings.newest_version = ClusterVersion::NEWEST;
            self.count("upgrades");
        }
    }

    /// A write that no client waits for.
    pub fn write_through(&mut self, id: ServerId) {
        assert!(self.replica(id).submit_admin(Control::Barrier { ticket: 0 }));
        self.tell(id, 0, Input::Wake);
    }

    /// As `paddock cluster finalize` does.
    fn finalize(&mut self, asked: ServerId) {
        let version = ClusterVersion::NEWEST;
        let state = &self.replica(asked).store().state;
        let members: Vec<_> = state.members.iter().map(|member| member.id).collect();
        let is_due = state.version < version;
        let is_ready = |&id: &ServerId| {
            let replica = self.servers[id as usize].replica.as_ref();
            replica.is_some_and(|r| r.is_serving() && r.settings().newest_version == version)
        };
        if is_due && is_ready(&asked) && members.iter().all(is_ready) {
            let finalize = Finalize { ticket: 2, ..self.replica(asked).finalize(version, members) };
            self.replica(asked).submit_admin(Control::Finalize(finalize));
        }
    }

    /// The delay and the bandwidth stay: the cluster must work with them.
    pub fn heal(&mut self) {
        self.network.mischief = 0.0;
        self.set_blocked(BTreeSet::new());
        self.servers.iter_mut().for_each(|server| server.sync_us = QUICK_SYNC_US);
    }
}
