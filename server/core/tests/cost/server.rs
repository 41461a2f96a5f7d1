//! One whole replica with its clients, whose disk syncs at once and whose clock stands still.

use crate::requests::Request;
use paddock_core::consensus::Recovered;
use paddock_core::format::ClusterVersion;
use paddock_core::history::{self, Block, Mark, Sink};
use paddock_core::ids::{ConnectionId, Now, SECOND_US};
use paddock_core::observe::record::Record;
use paddock_core::replica::{DiskTask, Image, Replica, ReplicaSettings};
use paddock_core::store::purges::Purge;
use paddock_core::timing::TICK_US;
use paddock_core::wire::jute::{Put, Reader};
use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

pub const EVENT_XID: i32 = -1;

/// A reply or an event.
#[derive(Debug, PartialEq)]
pub struct Message {
    pub xid: i32,
    pub zxid: i64,
    pub error: i32,
    pub body: Vec<u8>,
}

pub struct Server {
    pub replica: Replica,
    pub records: Vec<Arc<Record>>,
    pub history: mpsc::Receiver<Block>,
    /// The most records and ephemerals that one step has added and removed.
    pub largest_step: usize,
    received: BTreeMap<u32, Vec<u8>>,
    now: Now,
}

struct History(mpsc::Sender<Block>);

impl Sink for History {
    fn settings(&self) -> history::Settings {
        history::Settings::default()
    }

    fn stored_index(&self) -> u64 {
        0
    }

    fn write(&mut self, _: u64, blocks: Vec<Block>, _: Option<Mark>) {
        blocks.into_iter().for_each(|block| self.0.send(block).unwrap());
    }

    fn purge(&mut self, _: &[Purge]) {}
}

impl Server {
    pub fn new(slice_work: usize) -> Self {
        let settings = ReplicaSettings {
            id: 1,
            members: Vec::new(),
            client_address: "0.0.0.0:2181".into(),
            newest_version: ClusterVersion::NEWEST,
            clients: Default::default(),
            shared: Default::default(),
            sweep_interval_us: SECOND_US,
            exports_spans: true,
            audits: false,
            audits_bookkeeping: false,
            snapshot_after_bytes: 1 << 30,
            retained_log_bytes: 0,
            slice_work,
        };
        let image = Image::default().bootstrap(&settings.completed_members());
        let now = Now { steady_us: SECOND_US, unix_us: 1 << 50 };
        let (blocks, history) = mpsc::channel();
        let sink: Box<dyn Sink> = Box::new(History(blocks));
        let log = Recovered::default();
        let replica =
            Replica::with_history(settings, image, log, [1; 32], now, Some(sink)).unwrap();
        let (records, received) = Default::default();
        let mut server = Self { replica, records, history, largest_step: 0, received, now };
        server.settle();
        server.pass_seconds(1);
        server
    }

    /// Returns whether there is more to do.
    pub fn step(&mut self) -> bool {
        let ephemerals_before = self.replica.store().tree.ephemeral_count();
        self.replica.step();
        let output = std::mem::take(&mut self.replica.output);
        let deleted = ephemerals_before.saturating_sub(self.replica.store().tree.ephemeral_count());
        self.largest_step = self.largest_step.max(deleted + output.records.len());
        self.records.extend(output.records);
        for task in output.disk {
            match task {
                DiskTask::Append(write) => self.replica.handle_synced(write.number),
                DiskTask::SetVersion(version) => self.replica.handle_version_saved(version),
                _ => {}
            }
        }
        let mut dirty = Vec::new();
        let (clients, context) = self.replica.clients_mut();
        clients.take_dirty(&mut dirty);
        for connection in dirty {
            let bytes = clients.output(connection).to_vec();
            clients.handle_sent(connection, bytes.len(), context);
            self.received.entry(connection.slot).or_default().extend(bytes);
        }
        clients.activity.clear();
        self.replica.clients().has_dirty() || self.replica.poll_timeout() <= self.now.steady_us
    }

    pub fn settle(&mut self) {
        while self.step() {}
    }

    pub fn advance_clock_one_tick(&mut self) {
        self.now.steady_us += TICK_US;
        self.now.unix_us += TICK_US;
        self.replica.handle_time(self.now);
    }

    pub fn pass_seconds(&mut self, seconds: u64) {
        for _ in 0..seconds * SECOND_US / TICK_US {
            self.advance_clock_one_tick();
            self.settle();
        }
    }

    pub fn open_session(&mut self, timeout_ms: i32) -> ConnectionId {
        let (clients, context) = self.replica.clients_mut();
        let address = ([10, 0, 0, clients.iter().len() as u8], 1).into();
        let connection = clients.handle_connect(address, context.now);
        self.send_frame(connection, |out| {
            out.put_int(0);
            out.put_long(0);
            out.put_int(timeout_ms);
            out.put_long(0);
            out.put_bytes(&[0; 16]);
        });
        self.settle();
        assert!(self.received.remove(&connection.slot).is_some_and(|grant| !grant.is_empty()));
        connection
    }

    pub fn open_sessions(&mut self, count: usize, timeout_ms: i32) -> Vec<ConnectionId> {
        (0..count).map(|_| self.open_session(timeout_ms)).collect()
    }

    fn send_frame(&mut self, connection: ConnectionId, payload: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        bytes.put_framed(payload);
        let (clients, context) = self.replica.clients_mut();
        clients.handle_input(connection, &bytes, context);
    }

    pub fn send(&mut self, connection: ConnectionId, request: &Request) {
        self.send_frame(connection, |out| {
            out.put_int(1);
            out.put_int(request.op.code());
            out.extend(&request.body);
        });
    }

    /// Takes what the connection has been sent.
    pub fn messages(&mut self, connection: ConnectionId) -> Vec<Message> {
        let bytes = self.received.remove(&connection.slot).unwrap_or_default();
        let mut frames = Reader(&bytes);
        let frames = std::iter::from_fn(|| frames.bytes().ok()).map(Reader);
        let parse = |mut frame: Reader| Message {
            xid: frame.int().unwrap(),
            zxid: frame.long().unwrap(),
            error: frame.int().unwrap(),
            body: frame.0.to_vec(),
        };
        frames.map(parse).collect()
    }

    /// Returns the error of each request.
    pub fn call(
        &mut self,
        connection: ConnectionId,
        requests: impl IntoIterator<Item = Request>,
    ) -> Vec<i32> {
        for (number, request) in requests.into_iter().enumerate() {
            self.send(connection, &request);
            if number % 500 == 0 {
                self.settle();
            }
        }
        self.settle();
        self.messages(connection).iter().map(|reply| reply.error).collect()
    }

    #[track_caller]
    pub fn ok(&mut self, connection: ConnectionId, requests: impl IntoIterator<Item = Request>) {
        let errors = self.call(connection, requests);
        assert!(!errors.is_empty() && errors.iter().all(|&error| error == 0), "{errors:?}");
    }
}
