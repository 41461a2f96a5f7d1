//! Client I/O on the driver's own thread. Bytes go straight between a socket and the replica, and
//! no other thread has to be woken, so this uses the least CPU in total.

use super::send_queue::SendQueue;
use super::set::{INPUT_PER_ITERATION_BYTES, READ_BYTES, Receiver, SocketSet};
use super::socket_io::{SocketIo, disconnect};
use crate::driver::transport::Transport;
use mio::Registry;
use mio::event::Event;
use paddock_core::clients::{Certificate, Clients, Context};
use paddock_core::ids::ConnectionId;
use std::io;

/// The most sends in one loop iteration, and the most of those for new output. Each takes several
/// times as long as a read. These limits let the reads keep up with a crowd of clients, so that
/// another client's request does not wait behind theirs.
const CALLS_PER_ITERATION: usize = 192;
const NEW_CALLS_PER_ITERATION: usize = 128;
/// Closing a socket takes about as long as this many sends.
const CALLS_PER_CLOSE: usize = 4;
/// Sending this many bytes takes as long as one more call.
const BYTES_PER_CALL: usize = 64 << 10;

pub(super) struct Direct {
    /// A socket's index is its connection's slot.
    sockets: SocketSet,
    ids: Ids,
    sends: SendQueue,
    /// Where short pieces of output are joined.
    buffer: Box<[u8]>,
}

/// For each slot, the connection whose socket is in the set.
type Ids = Vec<Option<ConnectionId>>;

impl Direct {
    pub fn new(registry: Registry) -> Self {
        Self {
            sockets: SocketSet::new(registry),
            ids: Vec::new(),
            sends: SendQueue::default(),
            buffer: vec![0; READ_BYTES].into(),
        }
    }

    /// Returns how many system calls that counts as.
    fn send_to(&mut self, id: ConnectionId, clients: &mut Clients, context: Context) -> usize {
        let slot = id.slot as usize;
        // A queued connection may have closed since, and another may have taken its slot.
        if self.ids.get(slot) != Some(&Some(id)) {
            return 0;
        }
        // Gathering the output copies it, which is wasted on a socket that is probably still full.
        let output = if self.sockets.is_full(slot) {
            clients.output(id)
        } else {
            clients.gather_output(id, &mut self.buffer)
        };
        let mut calls = usize::from(!output.is_empty());
        let sent = self.sockets.send(slot, output);
        if let Ok(length @ 1..) = sent {
            calls += length / BYTES_PER_CALL;
            clients.handle_sent(id, length, context);
            self.sends.note_sent(id, context.now.steady_us);
        }
        if sent.is_err() || clients.is_finished(id) {
            clients.handle_disconnect(id, context);
            self.sockets.remove(slot);
            self.ids[slot] = None;
            calls += CALLS_PER_CLOSE;
        } else if self.sockets.is_waiting_to_read(slot) && clients.input_allowance(id) > 0 {
            self.sockets.resume_reading(slot);
        }
        calls
    }
}

impl SocketIo for Direct {
    fn socket_count(&self) -> usize {
        self.sockets.count()
    }

    fn add(&mut self, id: ConnectionId, transport: Transport) -> io::Result<()> {
        let slot = id.slot as usize;
        self.sockets.insert(slot, transport)?;
        if self.ids.len() <= slot {
            self.ids.resize(slot + 1, None);
        }
        self.ids[slot] = Some(id);
        Ok(())
    }

    fn handle_event(&mut self, slot: usize, event: &Event) {
        if self.sockets.handle_event(slot, event)
            && let Some(id) = self.ids[slot]
        {
            self.sends.postpone(id);
        }
    }

    fn receive(&mut self, clients: &mut Clients, context: Context, takes_requests: bool) {
        if takes_requests {
            let mut delivery =
                Delivery { ids: &mut self.ids, sends: &mut self.sends, clients, context };
            self.sockets.receive(INPUT_PER_ITERATION_BYTES, &mut delivery);
        }
    }

    fn send(&mut self, clients: &mut Clients, context: Context) {
        self.sends.collect(clients, context.now.steady_us);
        let mut calls = 0;
        while calls < NEW_CALLS_PER_ITERATION
            && let Some(id) = self.sends.pop_new()
        {
            calls += self.send_to(id, clients, context);
        }
        self.sends.postpone_new();
        // One long send must not use up the postponed output's share.
        calls = calls.min(NEW_CALLS_PER_ITERATION);
        while calls < CALLS_PER_ITERATION
            && let Some(id) = self.sends.pop_postponed()
        {
            calls += self.send_to(id, clients, context);
        }
    }

    fn has_input(&self) -> bool {
        self.sockets.has_input()
    }

    fn has_output(&self) -> bool {
        self.sends.has_postponed()
    }

    fn is_behind(&self) -> bool {
        self.sockets.has_backlog() || self.sends.has_postponed()
    }

    fn is_drained(&self) -> bool {
        !self.has_output()
    }
}

/// Hands the sockets' input to the replica as it is read.
struct Delivery<'a> {
    ids: &'a mut Ids,
    sends: &'a mut SendQueue,
    clients: &'a mut Clients,
    context: Context<'a>,
}

impl Receiver for Delivery<'_> {
    fn allowance(&self, slot: usize) -> usize {
        self.ids[slot].map_or(0, |id| self.clients.input_allowance(id))
    }

    fn handle_certificate(&mut self, slot: usize, certificate: Certificate) {
        if let Some(id) = self.ids[slot] {
            self.clients.handle_certificate(id, certificate, self.context);
        }
    }

    fn handle_input(&mut self, slot: usize, bytes: &[u8]) {
        if let Some(id) = self.ids[slot] {
            self.sends.note_input(id, bytes.len());
            self.clients.handle_input(id, bytes, self.context);
        }
    }

    fn handle_closed(&mut self, slot: usize, error: io::Error) {
        if let Some(id) = self.ids[slot].take() {
            disconnect(id, &error, self.clients, self.context);
        }
    }
}
