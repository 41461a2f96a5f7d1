//! What the real driver does for a replica, in simulated time.

use crate::disk::{Disk, Done, Snapshot, Task};
use crate::network::{Packet, Pipe};
use crate::world::{Event, World};
use fastrand::Rng;
use paddock_core::bootstrap::BootstrapState;
use paddock_core::format::ClusterVersion;
use paddock_core::ids::{MILLISECOND_US, Now, SECOND_US, ServerId};
use paddock_core::observe::record::Record;
use paddock_core::replica::{DEFAULT_SLICE_WORK, SnapshotPart, Transfer};
use paddock_core::replica::{DiskTask, Fault, Halt, Notice, Replica, ReplicaSettings};
use paddock_core::store::command::Settings;
use paddock_core::store::members::Member;
use paddock_core::store::session::EndReason;
use std::collections::BTreeMap;
use std::rc::Rc;

pub const QUICK_SYNC_US: u64 = 2 * MILLISECOND_US;

pub enum Input {
    Wake,
    Thaw,
    Packet { wire: usize, side: usize, packet: Packet },
    DialTimeout(usize),
    Connect(usize),
    Bytes(usize, Vec<u8>),
    Synced { tasks: usize },
    Snapshot { from: ServerId, term: u64, snapshot: Snapshot },
    TransferEnded { to: ServerId, delivered: bool },
}

pub struct Server {
    pub replica: Option<Replica>,
    /// Set while it runs without data, in place of a replica.
    pub bootstrap_state: Option<BootstrapState>,
    pub settings: ReplicaSettings,
    pub boot: u32,
    /// A machine without power does not even refuse connections.
    pub has_power: bool,
    /// The wire of each link, and which end of it this is.
    pub sockets: BTreeMap<ServerId, (usize, usize)>,
    pub disk: Disk,
    /// It had synced this far before its data was put back from a copy.
    pub restored_below: u64,
    pub down_until_us: u64,
    pub sync_us: u64,
    /// No sync that begins before then ends before then.
    pub disk_hangs_until_us: u64,
    /// When the sync in progress began, or the server last thawed if that is later.
    pub syncing_since_us: Option<u64>,
    /// What has arrived since it was frozen.
    pub frozen: Option<Vec<Input>>,
    /// What its clocks read at time 0.
    pub origin: Now,
    wake_us: u64,
    saving: Snapshot,
    incoming: Snapshot,
}

pub fn member(id: ServerId, observer: bool) -> Member {
    Member { id, observer, peer: format!("peer:{}", id + 1), ..Member::default() }
}

impl Server {
    /// Its config lists the first members, and itself.
    pub fn new(id: ServerId, first_members: u64, rng: &mut Rng) -> Self {
        let ids = (0..first_members).chain((id >= first_members).then_some(id));
        let settings = ReplicaSettings {
            id,
            members: ids.map(|id| member(id, false)).collect(),
            client_address: "0.0.0.0:2181".into(),
            newest_version: ClusterVersion::NEWEST,
            clients: Default::default(),
            shared: Settings { ttl_nodes: true, ..Settings::default() },
            sweep_interval_us: SECOND_US,
            exports_spans: rng.bool(),
            audits: false,
            audits_bookkeeping: true,
            snapshot_after_bytes: rng.u64(2_000..40_000),
            retained_log_bytes: rng.usize(5_000..400_000),
            slice_work: [1, 1, 3, DEFAULT_SLICE_WORK][rng.usize(..4)],
        };
        Self {
            replica: None,
            bootstrap_state: None,
            settings,
            boot: 0,
            has_power: true,
            sockets: BTreeMap::new(),
            disk: Disk::default(),
            restored_below: 0,
            down_until_us: 0,
            sync_us: QUICK_SYNC_US,
            disk_hangs_until_us: 0,
            syncing_since_us: None,
            frozen: None,
            origin: Now { steady_us: rng.u64(1 << 30..1 << 40), unix_us: 1 << 50 },
            wake_us: 0,
            saving: Snapshot::default(),
            incoming: Snapshot::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.replica.is_some() || self.bootstrap_state.is_some()
    }

    fn clock(&self, now_us: u64) -> Now {
        Now { steady_us: self.origin.steady_us + now_us, unix_us: self.origin.unix_us + now_us }
    }
}

impl World {
    pub fn start(&mut self, id: ServerId) {
        let server = &mut self.servers[id as usize];
        if server.is_running() || self.now_us < server.down_until_us {
            return;
        }
        server.boot += 1;
        server.has_power = true;
        if !server.disk.has_data {
            server.bootstrap_state = Some(BootstrapState::Preparing);
            return self.survey_peers(id);
        }
        // An older program refuses these files, and its operator then upgrades it.
        server.settings.newest_version = server.settings.newest_version.max(server.disk.version);
        let (image, log) = server.disk.recover();
        let secret = std::array::from_fn(|_| self.rng.u8(..));
        let now = server.clock(self.now_us);
        server.replica =
            Some(Replica::new(server.settings.clone(), image, log, secret, now).unwrap());
        server.wake_us = 0;
        self.step(id);
        self.check_tree(id);
    }

    /// A process that is killed closes its sockets; a machine that loses power says nothing.
    pub fn crash(&mut self, id: ServerId, keeps_power: bool) {
        let server = &mut self.servers[id as usize];
        server.disk.sync(self.rng.usize(..=server.disk.unsynced.len()) / 2);
        server.disk.unsynced.clear();
        server.replica = None;
        server.bootstrap_state = None;
        server.frozen = None;
        server.syncing_since_us = None;
        server.boot += 1;
        server.has_power = keeps_power;
        for (wire, side) in std::mem::take(&mut server.sockets).into_values() {
            if keeps_power {
                self.close_wire(wire, side);
            }
        }
        for pipe in 0..self.pipes.len() {
            if self.pipes[pipe].server == id
                && self.pipes[pipe].connection.take().is_some()
                && keeps_power
            {
                self.send_to_client(pipe, Vec::new());
            }
        }
    }

    pub fn handle_input(&mut self, id: ServerId, boot: u32, input: Input) {
        let server = &mut self.servers[id as usize];
        let now = server.clock(self.now_us);
        let Some(replica) = server.replica.as_mut().filter(|_| server.boot == boot) else { return };
        let inputs = match (input, &mut server.frozen) {
            (Input::Thaw, frozen) => {
                server.syncing_since_us = server.syncing_since_us.map(|_| self.now_us);
                frozen.take().unwrap_or_default()
            }
            (input, Some(waiting)) => return waiting.push(input),
            (input, None) => vec![input],
        };
        replica.handle_time(now);
        inputs.into_iter().for_each(|input| self.feed(id, input));
        self.step(id);
    }

    fn feed(&mut self, id: ServerId, input: Input) {
        let server = &mut self.servers[id as usize];
        let replica = server.replica.as_mut().unwrap();
        match input {
            Input::Wake | Input::Thaw => {}
            Input::Packet { wire, side, packet } => self.handle_packet(wire, side, packet),
            Input::DialTimeout(wire) => self.handle_dial_timeout(wire),
            Input::Connect(pipe) => {
                let (clients, context) = replica.clients_mut();
                let connection = clients.handle_connect(([10, 0, 0, 1], 1).into(), context.now);
                self.pipes[pipe].connection = Some(connection);
                self.pipes[pipe].known_as = connection;
            }
            Input::Bytes(pipe, bytes) => {
                let (clients, context) = replica.clients_mut();
                let open = &mut self.pipes[pipe].connection;
                match *open {
                    Some(_) if bytes.is_empty() => {
                        clients.handle_disconnect(open.take().unwrap(), context)
                    }
                    Some(connection) => clients.handle_input(connection, &bytes, context),
                    None => {}
                }
            }
            Input::Synced { tasks } => {
                server.syncing_since_us = None;
                let had_output = has_link_output(replica);
                for done in server.disk.sync(tasks) {
                    match done {
                        Done::Synced(number) => replica.handle_synced(number),
                        Done::Saved(index) => replica.handle_snapshot_saved(index),
                        Done::VersionSaved(version) => replica.handle_version_saved(version),
                        Done::Read(index, entries) => replica.handle_log_read(index, entries),
                    }
                }
                if !had_output && has_link_output(replica) {
                    self.count("syncs announced before a step");
                }
                self.send_to_peers(id);
            }
            Input::Snapshot { from, term, snapshot } => {
                if replica.handle_snapshot(from, term, snapshot.load()).0 {
                    server.incoming = snapshot;
                    self.write_to_disk(id);
                    self.check_tree(id);
                    self.count("snapshots taken");
                }
            }
            Input::TransferEnded { to, delivered } => replica.handle_transfer_ended(to, delivered),
        }
    }

    fn step(&mut self, id: ServerId) {
        self.replica(id).step();
        self.check_replica(id);
        self.write_to_disk(id);
        self.send_to_peers(id);
        let output = std::mem::take(&mut self.replica(id).output);
        output.dials.into_iter().for_each(|peer| self.dial(id, peer));
        output.transfers.into_iter().for_each(|transfer| self.transfer(id, transfer));
        self.answer_clients(id);

        for notice in output.notices {
            match notice {
                Notice::Leader { leader: Some(leader), term } => {
                    self.checks.check_leader(term, leader)
                }
                Notice::Administered { result: Ok(()), ticket: 1 } => self.count("member changes"),
                Notice::Administered { result: Ok(()), ticket: 2 } => self.count("finalizes"),
                _ => {}
            }
        }
        for record in output.records {
            if let Record::SessionEnded(ended) = &*record
                && ended.reason == EndReason::Expired
            {
                self.count("expiries");
                self.check_expiry(ended.id);
            }
        }
        let is_old = self.servers[id as usize].settings.newest_version < self.checks.model.version;
        match self.replica(id).fault() {
            Some(Fault::Halted(Halt::Unreadable)) if is_old => self.after(0, Event::Upgrade(id)),
            Some(fault @ (Fault::Halted(_) | Fault::Disputed { .. })) => {
                panic!("server {id}: {fault:?}")
            }
            _ => {}
        }
        self.schedule_wake(id);
    }

    fn schedule_wake(&mut self, id: ServerId) {
        let server = &mut self.servers[id as usize];
        let replica = server.replica.as_ref().unwrap();
        let is_busy = replica.has_snapshot_part() || replica.clients().has_dirty();
        let due_us = if is_busy { 0 } else { replica.poll_timeout() - server.origin.steady_us };
        // The end of a session is drawn out, so that reads and faults fall inside it.
        let step_us = if replica.store().is_ending_session() { 3 * MILLISECOND_US } else { 50 };
        let due_us = due_us.max(self.now_us + step_us);
        if server.wake_us <= self.now_us || due_us < server.wake_us {
            server.wake_us = due_us;
            self.tell(id, due_us - self.now_us, Input::Wake);
        }
    }

    pub fn replica(&mut self, id: ServerId) -> &mut Replica {
        self.servers[id as usize].replica.as_mut().unwrap()
    }

    fn write_to_disk(&mut self, id: ServerId) {
        self.update_model(id);
        for task in std::mem::take(&mut self.replica(id).output.disk) {
            let task = match task {
                DiskTask::Append(write) => Task::Append(write),
                DiskTask::Install => {
                    Task::Install(std::mem::take(&mut self.servers[id as usize].incoming))
                }
                DiskTask::SetVersion(version) => {
                    self.checks.check_written_version(version);
                    Task::SetVersion(version)
                }
                DiskTask::Trim { through_index } => Task::Trim { through_index },
                DiskTask::Read { index, .. } => {
                    self.count("reads of the log");
                    Task::Read { index }
                }
            };
            self.servers[id as usize].disk.unsynced.push_back(task);
        }
        let server = &mut self.servers[id as usize];
        let unsynced = &mut server.disk.unsynced;
        match server.replica.as_mut().unwrap().poll_snapshot_part() {
            Some(SnapshotPart::Begin { index, version, block }) => {
                self.checks.check_written_version(version);
                server.saving = Snapshot { index, version, blocks: Rc::new(vec![block]) }
            }
            Some(SnapshotPart::Block(block)) => Rc::make_mut(&mut server.saving.blocks).push(block),
            Some(SnapshotPart::End) => {
                unsynced.push_back(Task::Save(std::mem::take(&mut server.saving)))
            }
            None => {}
        }
        if !unsynced.is_empty() && server.syncing_since_us.is_none() {
            server.syncing_since_us = Some(self.now_us);
            let tasks = unsynced.len();
            let hang_us = server.disk_hangs_until_us.saturating_sub(self.now_us);
            let delay_us = hang_us + self.rng.u64(100..server.sync_us);
            self.tell(id, delay_us, Input::Synced { tasks });
        }
    }

    fn transfer(&mut self, from: ServerId, Transfer { to, term }: Transfer) {
        let delay_us = self.rng.u64(..self.plan.longest_transfer_us) + 4 * self.network.delay_us;
        let delivered = self.servers[to as usize].replica.is_some() && self.can_talk(from, to);
        if delivered {
            let snapshot = self.servers[from as usize].disk.snapshot.clone();
            self.tell(to, delay_us, Input::Snapshot { from, term, snapshot });
        }
        self.tell(from, delay_us, Input::TransferEnded { to, delivered });
    }

    fn answer_clients(&mut self, id: ServerId) {
        let mut dirty = Vec::new();
        let mut replies = Vec::new();
        let (clients, context) = self.servers[id as usize].replica.as_mut().unwrap().clients_mut();
        clients.take_dirty(&mut dirty);
        for connection in dirty {
            let is_it = |pipe: &Pipe| pipe.server == id && pipe.connection == Some(connection);
            let pipe = self.pipes.iter().rposition(is_it).unwrap();
            let bytes = clients.output(connection).to_vec();
            if !bytes.is_empty() {
                clients.handle_sent(connection, bytes.len(), context);
                replies.push((pipe, bytes));
            }
            if clients.is_finished(connection) {
                clients.handle_disconnect(connection, context);
                self.pipes[pipe].connection = None;
                replies.push((pipe, Vec::new()));
            }
        }
        clients.activity.clear();
        replies.into_iter().for_each(|(pipe, bytes)| self.send_to_client(pipe, bytes));
    }
}

fn has_link_output(replica: &mut Replica) -> bool {
    let peers: Vec<_> = replica.links().peers().collect();
    peers.into_iter().any(|peer| !replica.link_output(peer).is_empty())
}
