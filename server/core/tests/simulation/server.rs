//! What the real driver does for a replica, in simulated time.

use crate::disk::{Disk, Done, Snapshot, Task};
use crate::world::{SERVERS, World};
use fastrand::Rng;
use paddock_core::ids::{MILLISECOND_US, Now, SECOND_US, ServerId};
use paddock_core::observe::record::Record;
use paddock_core::replica::{DiskTask, Image, Notice, PeerMessage, Replica, ReplicaSettings};
use paddock_core::replica::{SnapshotPart, Transfer};
use paddock_core::store::members::Member;
use paddock_core::store::session::EndReason;

pub enum Input {
    Wake,
    Thaw,
    Message(ServerId, PeerMessage),
    LinkUp(ServerId),
    LinkDown(ServerId),
    Connect(usize),
    Bytes(usize, Vec<u8>),
    Synced { tasks: usize },
    Snapshot { from: ServerId, term: u64, snapshot: Snapshot },
    TransferEnded { to: ServerId, delivered: bool },
}

pub struct Server {
    pub replica: Option<Replica>,
    pub boot: u32,
    pub disk: Disk,
    pub sync_us: u64,
    /// What has arrived since it was frozen.
    pub frozen: Option<Vec<Input>>,
    /// What its clocks read at time 0.
    pub origin: Now,
    settings: ReplicaSettings,
    wake_us: u64,
    is_syncing: bool,
    saving: Snapshot,
    incoming: Snapshot,
}

pub fn member(id: ServerId, observer: bool) -> Member {
    Member { id, observer, peer: format!("peer:{}", id + 1), ..Member::default() }
}

impl Server {
    pub fn new(id: ServerId, founders: u64, dice: &mut Rng) -> Self {
        let members: Vec<_> = (0..SERVERS).map(|id| member(id, false)).collect();
        let mut disk = Disk::default();
        match id < founders {
            true => {
                disk.snapshot =
                    Snapshot::of(Image::default().bootstrap(&members[..founders as usize]))
            }
            false => disk.hard_state.joining = true,
        }
        let settings = ReplicaSettings {
            id,
            members,
            client_address: String::new(),
            newest_version: paddock_core::format::ClusterVersion::NEWEST,
            clients: Default::default(),
            shared: Default::default(),
            sweep_interval_us: SECOND_US,
            exports_spans: dice.bool(),
            audits: false,
            snapshot_after_bytes: dice.u64(2_000..40_000),
            retained_log_bytes: dice.usize(5_000..400_000),
        };
        let origin = Now { steady_us: dice.u64(1 << 30..1 << 40), unix_us: 1 << 50 };
        let (replica, boot, frozen, wake_us, is_syncing, saving, incoming) = Default::default();
        Self {
            replica,
            boot,
            disk,
            sync_us: 2000,
            frozen,
            origin,
            settings,
            wake_us,
            is_syncing,
            saving,
            incoming,
        }
    }

    fn clock(&self, now_us: u64) -> Now {
        Now { steady_us: self.origin.steady_us + now_us, unix_us: self.origin.unix_us + now_us }
    }
}

impl World {
    pub fn start(&mut self, id: ServerId) {
        let server = &mut self.servers[id as usize];
        if server.replica.is_some() {
            return;
        }
        let ((image, log), now) = (server.disk.recover(), server.clock(self.now_us));
        let secret = std::array::from_fn(|_| self.dice.u8(..));
        server.replica =
            Some(Replica::new(server.settings.clone(), image, log, secret, now).unwrap());
        (server.boot, server.wake_us, server.is_syncing) = (server.boot + 1, 0, false);
        for peer in (0..SERVERS).filter(|&peer| peer != id) {
            self.tell(peer, MILLISECOND_US, Input::LinkUp(id));
            self.tell(id, MILLISECOND_US, Input::LinkUp(peer));
        }
    }

    /// A process that is killed closes its sockets; a machine that loses power says nothing.
    pub fn crash(&mut self, id: ServerId, closes_sockets: bool) {
        let server = &mut self.servers[id as usize];
        server.disk.sync(self.dice.usize(..=server.disk.unsynced.len()) / 2);
        server.disk.unsynced.clear();
        (server.replica, server.frozen, server.boot) = (None, None, server.boot + 1);
        for pipe in 0..self.pipes.len() {
            if self.pipes[pipe].server == id
                && self.pipes[pipe].connection.take().is_some()
                && closes_sockets
            {
                self.send_to_client(pipe, Vec::new());
            }
        }
        for peer in (0..SERVERS).filter(|_| closes_sockets) {
            self.tell(peer, 400, Input::LinkDown(id));
        }
    }

    pub fn handle_input(&mut self, id: ServerId, boot: u32, input: Input) {
        let server = &mut self.servers[id as usize];
        let now = server.clock(self.now_us);
        let Some(replica) = server.replica.as_mut().filter(|_| server.boot == boot) else { return };
        let inputs = match (input, &mut server.frozen) {
            (Input::Thaw, frozen) => frozen.take().unwrap_or_default(),
            (input, Some(waiting)) => return waiting.push(input),
            (input, None) => vec![input],
        };
        replica.handle_time(now);
        inputs.into_iter().for_each(|input| self.feed(id, input));
        self.turn(id);
    }

    fn feed(&mut self, id: ServerId, input: Input) {
        let server = &mut self.servers[id as usize];
        let replica = server.replica.as_mut().unwrap();
        match input {
            Input::Wake | Input::Thaw => {}
            Input::Message(from, message) => replica.handle_message(from, message),
            Input::LinkUp(peer) => replica.handle_link_up(peer),
            Input::LinkDown(peer) => replica.handle_link_down(peer),
            Input::Connect(pipe) => {
                let (clients, context) = replica.clients_mut();
                let connection = clients.handle_connect(([10, 0, 0, 1], 1).into(), context.now);
                self.pipes[pipe].connection = Some(connection);
            }
            Input::Bytes(pipe, bytes) => {
                let ((clients, context), open) =
                    (replica.clients_mut(), &mut self.pipes[pipe].connection);
                match *open {
                    Some(_) if bytes.is_empty() => {
                        clients.handle_disconnect(open.take().unwrap(), context)
                    }
                    Some(connection) => clients.handle_input(connection, &bytes, context),
                    None => {}
                }
            }
            Input::Synced { tasks } => {
                server.is_syncing = false;
                for done in server.disk.sync(tasks) {
                    match done {
                        Done::Synced(number) => replica.handle_synced(number),
                        Done::Saved(index) => replica.handle_snapshot_saved(index),
                    }
                }
            }
            Input::Snapshot { from, term, snapshot } => {
                if replica.handle_snapshot(from, term, snapshot.load()).0 {
                    server.incoming = snapshot;
                    self.write_to_disk(id);
                    self.count("snapshots taken");
                }
            }
            Input::TransferEnded { to, delivered } => replica.handle_transfer_ended(to, delivered),
        }
    }

    fn turn(&mut self, id: ServerId) {
        self.replica(id).step();
        self.write_to_disk(id);
        let output = std::mem::take(&mut self.replica(id).output);
        output.messages.into_iter().for_each(|(to, message)| self.send_to_peer(id, to, message));
        output.transfers.into_iter().for_each(|transfer| self.transfer(id, transfer));
        self.answer_clients(id);

        self.checks.check_agreement(self.servers[id as usize].replica.as_ref().unwrap());
        for notice in output.notices {
            match notice {
                Notice::Leader { leader: Some(leader), term } => {
                    self.checks.check_leader(term, leader)
                }
                Notice::Administered { result: Ok(()), .. } => self.count("member changes"),
                Notice::Diverged { .. } | Notice::Unreadable { .. } => {
                    panic!("server {id}: {notice:?}")
                }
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

        let server = &mut self.servers[id as usize];
        let replica = server.replica.as_ref().unwrap();
        let is_busy = replica.has_snapshot_part() || replica.clients().has_dirty();
        let due_us = if is_busy { 0 } else { replica.poll_timeout() - server.origin.steady_us };
        let due_us = due_us.max(self.now_us + 50);
        if server.wake_us <= self.now_us || due_us < server.wake_us {
            server.wake_us = due_us;
            self.tell(id, due_us - self.now_us, Input::Wake);
        }
    }

    pub fn replica(&mut self, id: ServerId) -> &mut Replica {
        self.servers[id as usize].replica.as_mut().unwrap()
    }

    fn write_to_disk(&mut self, id: ServerId) {
        let server = &mut self.servers[id as usize];
        let (replica, unsynced) = (server.replica.as_mut().unwrap(), &mut server.disk.unsynced);
        unsynced.extend(replica.output.disk.drain(..).filter_map(|task| {
            Some(match task {
                DiskTask::Append(write) => Task::Append(write),
                DiskTask::Install => Task::Install(std::mem::take(&mut server.incoming)),
                _ => return None,
            })
        }));
        match replica.poll_snapshot_part() {
            Some(SnapshotPart::Begin { index, version, block }) => {
                server.saving = Snapshot { index, version, blocks: vec![block] }
            }
            Some(SnapshotPart::Block(block)) => server.saving.blocks.push(block),
            Some(SnapshotPart::End) => {
                unsynced.push_back(Task::Save(std::mem::take(&mut server.saving)))
            }
            None => {}
        }
        if !unsynced.is_empty() && !std::mem::replace(&mut server.is_syncing, true) {
            let (tasks, delay_us) = (unsynced.len(), self.dice.u64(100..server.sync_us));
            self.tell(id, delay_us, Input::Synced { tasks });
        }
    }

    fn transfer(&mut self, from: ServerId, Transfer { to, term }: Transfer) {
        let delay_us = self.dice.u64(..300 * MILLISECOND_US);
        let is_up = self.servers[to as usize].replica.is_some();
        let delivered = is_up && !self.network.blocked.contains(&(from, to));
        if delivered {
            let snapshot = self.servers[from as usize].disk.snapshot.clone();
            self.tell(to, delay_us, Input::Snapshot { from, term, snapshot });
        }
        self.tell(from, delay_us, Input::TransferEnded { to, delivered });
    }

    fn answer_clients(&mut self, id: ServerId) {
        let (mut dirty, mut replies) = (Vec::new(), Vec::new());
        let (clients, context) = self.servers[id as usize].replica.as_mut().unwrap().clients_mut();
        clients.take_dirty(&mut dirty);
        for connection in dirty {
            let is_it = |pipe: &crate::network::Pipe| {
                pipe.server == id && pipe.connection == Some(connection)
            };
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
