//! One replica, with an instant disk and clients that read all that they are sent.

use crate::jute;
use paddock_core::consensus::{LogWrite, Recovered};
use paddock_core::format::ClusterVersion;
use paddock_core::ids::{ConnectionId, Now, ServerId};
use paddock_core::replica::{DiskTask, Image, Replica, ReplicaSettings, SnapshotPart};
use paddock_core::store::members::Member;
use paddock_core::timing::TICK_US;
use std::sync::LazyLock;

/// Enough for any honest input. A forged one can keep a replica busy for ever.
const MOST_STEPS: usize = 12;
const START: Now = Now { steady_us: 1 << 30, unix_us: 1 << 50 };

/// With every feature on.
static SETTINGS: LazyLock<ReplicaSettings> = LazyLock::new(|| {
    let mut settings = paddock_server::Config::default().replica;
    settings.audits = true;
    settings.exports_spans = true;
    settings.sweep_interval_us = 0;
    settings.shared.reconfig = true;
    settings.shared.enforce_quota = true;
    settings.shared.ttl_nodes = true;
    settings.clients.auth.sasl_passwords.insert("bob".into(), "secret".into());
    settings
});

pub struct Bench {
    pub replica: Replica,
    /// Every write to the log.
    pub logged: Vec<LogWrite>,
    /// The connections that have been sent something.
    pub answered: Vec<ConnectionId>,
    now: Now,
}

impl Bench {
    /// A first member of a new cluster, whose ids count from 0.
    pub fn first_member(id: ServerId, size: u64, version: ClusterVersion) -> Self {
        let member = |id| Member { id, peer: format!("peer:{id}"), ..Member::default() };
        let members: Vec<_> = (0..size).map(member).collect();
        let image = Image::default().bootstrap_with_version(&members, version);
        let settings = ReplicaSettings { id, members, newest_version: version, ..SETTINGS.clone() };
        Self::start(settings, image, Recovered::default()).expect("a new cluster starts")
    }

    /// A cluster of one, which serves.
    pub fn alone(version: ClusterVersion) -> Self {
        let mut bench = Self::first_member(0, 1, version);
        bench.settle();
        assert!(bench.replica.is_serving(), "a lone server serves at once");
        bench
    }

    /// The first voter that the data names.
    pub fn recovering(image: Image, log: Recovered) -> Option<Self> {
        let id = image.position.voters.first().copied().unwrap_or_default();
        let mut bench = Self::start(ReplicaSettings { id, ..SETTINGS.clone() }, image, log)?;
        bench.pass(1);
        Some(bench)
    }

    fn start(settings: ReplicaSettings, image: Image, log: Recovered) -> Option<Self> {
        let secret = [settings.id as u8; 32];
        let replica = Replica::new(settings, image, log, secret, START).ok()?;
        Some(Self { replica, logged: Vec::new(), answered: Vec::new(), now: START })
    }

    pub fn pass(&mut self, ticks: u64) {
        self.now.steady_us += ticks * TICK_US;
        self.now.unix_us += ticks * TICK_US;
        self.replica.handle_time(self.now);
        self.settle();
    }

    pub fn settle(&mut self) {
        for _ in 0..MOST_STEPS {
            self.replica.step();
            self.write_to_disk();
            self.answer_clients();
            if self.replica.poll_timeout() > self.now.steady_us {
                return;
            }
        }
    }

    fn write_to_disk(&mut self) {
        for task in std::mem::take(&mut self.replica.output).disk {
            match task {
                DiskTask::Append(write) => {
                    self.replica.handle_synced(write.number);
                    self.logged.push(write);
                }
                DiskTask::SetVersion(version) => self.replica.handle_version_saved(version),
                DiskTask::Read { index, .. } => self.replica.handle_log_read(index, Vec::new()),
                DiskTask::Install | DiskTask::Trim { .. } => {}
            }
        }
    }

    fn answer_clients(&mut self) {
        let mut dirty = Vec::new();
        let (clients, context) = self.replica.clients_mut();
        clients.take_dirty(&mut dirty);
        for connection in dirty {
            let bytes = clients.output(connection).len();
            if bytes > 0 {
                clients.handle_sent(connection, bytes, context);
                self.answered.push(connection);
            }
        }
    }

    pub fn snapshot(&mut self) -> Vec<Vec<u8>> {
        self.replica.want_snapshot();
        let blocks = std::iter::from_fn(|| match self.replica.poll_snapshot_part()? {
            SnapshotPart::Begin { block, .. } | SnapshotPart::Block(block) => Some(block),
            SnapshotPart::End => None,
        });
        blocks.collect()
    }

    pub fn connect(&mut self) -> ConnectionId {
        let (clients, context) = self.replica.clients_mut();
        clients.handle_connect(([127, 0, 0, 1], 1).into(), context.now)
    }

    pub fn open_session(&mut self) -> ConnectionId {
        let connection = self.connect();
        self.send_frame(connection, &handshake());
        self.settle();
        connection
    }

    pub fn send(&mut self, connection: ConnectionId, bytes: &[u8]) {
        let (clients, context) = self.replica.clients_mut();
        clients.handle_input(connection, bytes, context);
    }

    pub fn send_frame(&mut self, connection: ConnectionId, payload: &[u8]) {
        self.send(connection, &jute!(payload.len() as i32, payload));
    }

    /// Puts loaded data to use: a new session makes the requests, and then the timers run.
    /// Returns whether the replica served.
    pub fn serve(&mut self, requests: &[&[u8]]) -> bool {
        let is_serving = self.replica.is_serving();
        if !requests.is_empty() {
            let connection = self.open_session();
            requests.iter().for_each(|request| self.send_frame(connection, request));
            self.pass(1);
        }
        is_serving
    }
}

pub fn handshake() -> Vec<u8> {
    jute!(0, 0i64, 4000, 0i64, "0123456789abcdef", false)
}
