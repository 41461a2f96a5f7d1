//! A cluster of replicas with a perfect network and an instant disk.

use crate::jute;
use paddock_core::consensus::{LogWrite, Recovered, TICK_US};
use paddock_core::ids::{ConnectionId, Now};
use paddock_core::replica::{DiskTask, Image, PeerMessage, Replica};
use paddock_core::store::members::Member;

/// Enough for any honest exchange. Forged messages can make servers argue for ever.
const MOST_ROUNDS: usize = 12;

pub struct Bench {
    /// Each one's id is its place.
    pub replicas: Vec<Replica>,
    /// Every message delivered, with its sender and receiver.
    pub heard: Vec<(u64, u64, PeerMessage)>,
    /// Every write to the first server's log.
    pub logged: Vec<LogWrite>,
    now: Now,
}

impl Bench {
    pub fn serving(size: u64) -> Self {
        let member = |id| Member { id, peer: format!("peer:{id}"), ..Member::default() };
        let members: Vec<_> = (0..size).map(member).collect();
        let start = |id| Self::replica(id, &members, Image::default().bootstrap(&members), None);
        let mut bench = Self::new((0..size).flat_map(start).collect());
        while !bench.replicas.iter().all(Replica::is_serving) {
            bench.pass(1);
        }
        bench
    }

    pub fn new(replicas: Vec<Replica>) -> Self {
        Self { replicas, heard: Vec::new(), logged: Vec::new(), now: Self::START }
    }

    const START: Now = Now { steady_us: 1 << 30, unix_us: 1 << 50 };

    /// With every feature on.
    pub fn replica(
        id: u64,
        members: &[Member],
        image: Image,
        log: Option<Recovered>,
    ) -> Option<Replica> {
        let mut settings = paddock_server::Config::default().replica;
        (settings.id, settings.members) = (id, members.to_vec());
        (settings.audits, settings.exports_spans, settings.sweep_interval_us) = (true, true, 0);
        (settings.shared.reconfig, settings.shared.enforce_quota) = (true, true);
        settings.clients.auth.sasl_passwords.insert("bob".into(), "secret".into());
        Replica::new(settings, image, log.unwrap_or_default(), [id as u8; 32], Self::START).ok()
    }

    pub fn pass(&mut self, ticks: u64) {
        self.now.steady_us += ticks * TICK_US;
        self.now.unix_us += ticks * TICK_US;
        self.replicas.iter_mut().for_each(|replica| replica.handle_time(self.now));
        self.settle();
    }

    pub fn settle(&mut self) {
        for _ in 0..MOST_ROUNDS {
            let busy = (0..self.replicas.len()).filter(|&id| self.turn(id)).count();
            if busy == 0 {
                return;
            }
        }
    }

    fn turn(&mut self, id: usize) -> bool {
        self.replicas[id].step();
        let output = std::mem::take(&mut self.replicas[id].output);
        let busy = !output.disk.is_empty() || !output.messages.is_empty();
        for task in output.disk {
            if let DiskTask::Append(write) = task {
                self.replicas[id].handle_synced(write.number);
                self.logged.extend((id == 0).then_some(write));
            }
        }
        for (to, message) in output.messages {
            if let Some(receiver) = self.replicas.get_mut(to as usize) {
                receiver.handle_message(id as u64, message.clone());
                self.heard.push((id as u64, to, message));
            }
        }
        busy
    }

    /// To the first server.
    pub fn connect(&mut self) -> ConnectionId {
        let (clients, context) = self.replicas[0].clients_mut();
        clients.handle_connect(([127, 0, 0, 1], 1).into(), context.now)
    }

    pub fn open_session(&mut self) -> ConnectionId {
        let connection = self.connect();
        self.send_frame(connection, &handshake());
        self.settle();
        connection
    }

    pub fn send(&mut self, connection: ConnectionId, bytes: &[u8]) {
        let (clients, context) = self.replicas[0].clients_mut();
        clients.handle_input(connection, bytes, context);
    }

    pub fn send_frame(&mut self, connection: ConnectionId, payload: &[u8]) {
        self.send(connection, &jute!(payload.len() as i32, payload));
    }
}

pub fn handshake() -> Vec<u8> {
    jute!(0, 0i64, 4000, 0i64, "0123456789abcdef", false)
}
