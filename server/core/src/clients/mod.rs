//! This server's client connections: bytes in, bytes out. Reads are answered from the store;
//! writes go to the outbox and are answered when they come back through the log.

pub mod activity;
pub mod auth;
mod backlog;
mod budget;
mod connection;
mod disconnect;
mod event_log;
mod events;
mod handshake;
mod input;
mod outbox;
mod output;
mod read_size;
mod reads;
mod replies;
mod waiting;
pub mod watches;

pub use connection::{CloseReason, Connection};
pub use outbox::Outbox;

use crate::ids::{ConnectionId, Now, ServerId, SessionId};
use crate::limits;
use crate::store::Store;
use crate::store::acl::Identity;
use activity::Activity;
use auth::{AuthSettings, Secrets};
use budget::Budget;
use connection::{Pause, Phase};
use event_log::EventLog;
use events::Fanout;
use foldhash::HashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use watches::{Watch, Watches};

#[derive(Clone, Debug)]
pub struct ClientSettings {
    pub min_timeout_ms: u32,
    pub max_timeout_ms: u32,
    pub max_request_bytes: usize,
    /// For the buffers of all connections together.
    pub budget_bytes: usize,
    /// 0 for no limit.
    pub max_per_address: u32,
    pub read_only_mode: bool,
    pub auth: AuthSettings,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            min_timeout_ms: 4_000,
            max_timeout_ms: 40_000,
            max_request_bytes: limits::DEFAULT_REQUEST_BYTES,
            budget_bytes: limits::DEFAULT_CLIENT_BUFFER_BYTES,
            max_per_address: 0,
            read_only_mode: false,
            auth: AuthSettings::default(),
        }
    }
}

/// What a connection needs to know of the rest of the server.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub store: &'a Store,
    pub now: Now,
    /// How long since a quorum was last known to hear this server. `None` while it may not serve.
    pub lease_age_us: Option<u64>,
    /// Raft's present voters, and the servers that answer, this one included.
    pub voters: &'a [ServerId],
    pub live_servers: &'a [ServerId],
}

pub struct Clients {
    settings: ClientSettings,
    records_spans: bool,
    secrets: Secrets,
    connections: Slab<Connection>,
    next_serial: u32,
    per_address: HashMap<IpAddr, u32>,
    budget: Budget,
    /// Connections paused for each of these three, longest waiting first.
    waiting_for_outbox: VecDeque<ConnectionId>,
    waiting_for_memory: VecDeque<ConnectionId>,
    waiting_to_list: VecDeque<ConnectionId>,
    /// How much of lists this loop iteration has gone through.
    listed_bytes: usize,
    /// Connections with output to send, input to take again, or a socket to close.
    dirty: Vec<ConnectionId>,
    /// Each with the time after which a tick uncorks it.
    corked: Vec<(ConnectionId, u64)>,
    /// The slots of connections that are gone but for their watches.
    disconnected: VecDeque<usize>,
    words: Vec<(ConnectionId, [u8; 4])>,
    touched: Vec<SessionId>,
    touch_round: u32,
    event_log: EventLog,
    fanout: Fanout,
    hits: Vec<Watch>,
    lost_watches: VecDeque<(SessionId, usize)>,
    pub watches: Watches,
    pub outbox: Outbox,
    pub activity: Activity,
}

impl Clients {
    pub fn new(settings: ClientSettings, secret: [u8; 32], records_spans: bool) -> Self {
        Self {
            budget: Budget::new(settings.budget_bytes),
            settings,
            records_spans,
            secrets: Secrets::new(secret),
            connections: Slab::new(),
            next_serial: 0,
            per_address: HashMap::default(),
            waiting_for_outbox: VecDeque::new(),
            waiting_for_memory: VecDeque::new(),
            waiting_to_list: VecDeque::new(),
            listed_bytes: 0,
            dirty: Vec::new(),
            corked: Vec::new(),
            disconnected: VecDeque::new(),
            words: Vec::new(),
            touched: Vec::new(),
            touch_round: 1,
            event_log: EventLog::default(),
            fanout: Fanout::default(),
            hits: Vec::new(),
            lost_watches: VecDeque::new(),
            watches: Watches::default(),
            outbox: Outbox::default(),
            activity: Activity::default(),
        }
    }

    pub fn settings(&self) -> &ClientSettings {
        &self.settings
    }

    /// Connections that are open keep their timeouts and identities.
    pub fn set_settings(&mut self, settings: ClientSettings, records_spans: bool) {
        self.budget.set_limit(settings.budget_bytes);
        self.settings = settings;
        self.records_spans = records_spans;
    }

    /// While held, nothing is sent to the connection, and it stays open for its last answer.
    pub fn hold_output(&mut self, id: ConnectionId, is_held: bool) {
        if let Some(slot) = self.open_slot(id) {
            self.connections[slot].is_held = is_held;
            self.mark_dirty(slot);
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, &Connection)> {
        self.connections.iter().map(|(slot, connection)| (slot as u32, connection))
    }

    pub fn at(&self, slot: u32) -> &Connection {
        &self.connections[slot as usize]
    }

    fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.connections.get(id.slot as usize).filter(|connection| connection.serial == id.serial)
    }

    fn id_at(&self, slot: usize) -> ConnectionId {
        ConnectionId { slot: slot as u32, serial: self.connections[slot].serial }
    }

    fn new_serial(&mut self) -> u32 {
        self.next_serial = self.next_serial.wrapping_add(1);
        self.next_serial
    }

    /// The slot of a connection that is still worth answering.
    fn open_slot(&self, id: ConnectionId) -> Option<usize> {
        self.get(id).filter(|connection| !connection.is_closed()).map(|_| id.slot as usize)
    }

    pub fn handle_connect(&mut self, address: SocketAddr, now: Now) -> ConnectionId {
        let identities = vec![Identity::ip(address.ip())];
        let connection = Connection::new(self.new_serial(), address, identities, now.steady_us);
        let slot = self.connections.insert(connection);
        let from_there = self.per_address.entry(address.ip()).or_default();
        *from_there += 1;
        if (1..*from_there).contains(&self.settings.max_per_address) {
            self.close_slot(slot, CloseReason::TooMany);
        }
        self.id_at(slot)
    }

    /// Drops what the connection holds. The driver then closes the socket.
    pub fn close(&mut self, id: ConnectionId, reason: CloseReason) {
        if let Some(slot) = self.open_slot(id) {
            self.close_slot(slot, reason);
        }
    }

    pub fn close_all(&mut self, reason: CloseReason) {
        self.close_where(|_| Some(reason));
    }

    fn close_where(&mut self, reason: impl Fn(&Connection) -> Option<CloseReason>) {
        let closing = self.connections.iter().filter_map(|(slot, c)| Some((slot, reason(c)?)));
        for (slot, reason) in closing.collect::<Vec<_>>() {
            self.close_slot(slot, reason);
        }
    }

    fn close_slot(&mut self, slot: usize, reason: CloseReason) {
        let connection = &mut self.connections[slot];
        connection.phase = match connection.phase {
            Phase::Closed(_) => return,
            Phase::Finishing(first) if reason == CloseReason::Client => Phase::Closed(first),
            _ => Phase::Closed(reason),
        };
        (connection.input, connection.output, connection.queue) = Default::default();
        connection.output_sent = 0;
        connection.queued_writes = 0;
        connection.queued_bytes = 0;
        connection.pause = None;
        if let Some(backlog) = connection.backlog.take() {
            backlog.discard(&mut self.event_log);
            self.budget.charge_shared(self.event_log.held_bytes());
        }
        self.budget.charge(connection, 0);
        self.mark_dirty(slot);
    }

    fn mark_dirty(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.connections[slot].is_listed_dirty, true) {
            self.dirty.push(self.id_at(slot));
        }
    }

    /// Moves the connections that need the driver's attention into `out`, which is empty.
    pub fn take_dirty(&mut self, out: &mut Vec<ConnectionId>) {
        std::mem::swap(&mut self.dirty, out);
        out.retain(|&id| self.get(id).is_some());
        for id in out {
            self.connections[id.slot as usize].is_listed_dirty = false;
        }
    }

    /// Whether the driver should run another iteration without waiting.
    pub fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
            || !self.waiting_to_list.is_empty()
            || self.is_memory_held_by_waiters()
    }

    pub fn is_finished(&self, id: ConnectionId) -> bool {
        self.get(id).is_none_or(|connection| match connection.phase {
            Phase::Closed(_) => true,
            Phase::Finishing(_) if connection.is_held => false,
            Phase::Finishing(_) => connection.queue.is_empty() && !connection.has_output(),
            _ => false,
        })
    }

    /// The sessions heard from since the last call.
    pub fn take_touched(&mut self) -> Vec<SessionId> {
        self.touch_round = self.touch_round.wrapping_add(1);
        std::mem::take(&mut self.touched)
    }

    fn touch(&mut self, slot: usize) {
        let connection = &mut self.connections[slot];
        if connection.phase == Phase::Serving && connection.touched_round != self.touch_round {
            connection.touched_round = self.touch_round;
            self.touched.push(connection.session);
        }
    }

    /// Closes connections that are stalled or that the lease no longer covers.
    pub fn sweep(&mut self, context: Context) {
        self.close_where(|connection| handshake::reason_to_close(connection, context));
        // A client that this server is holding back has not gone silent.
        let held_back = |c: &Connection| c.pause.is_some_and(|pause| pause != Pause::Output);
        let slots: Vec<_> =
            self.connections.iter().filter(|(_, c)| held_back(c)).map(|(s, _)| s).collect();
        for slot in slots {
            self.touch(slot);
        }
        self.forget_closed_waiters();
        self.shed_stalled(context.now);
    }
}
