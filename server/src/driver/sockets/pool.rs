//! Client I/O on a pool of threads, as the driver sees it. The driver only copies bytes, so one
//! owner of the tree can serve more clients.
//!
//! Each socket has a key, which says which thread has it and under which index.
//!
//! Invariants:
//! - A key stays in use until its thread reports the socket closed. So a late report is never taken
//!   for a newer connection's.
//! - A socket has at most one send in flight, and the replica keeps those bytes until it is reported.

use super::channel::{Allowance, Batch, Command, Report};
use super::in_flight::{InFlight, PendingSend, Priority};
use super::send_queue::SendQueue;
use super::set::{INPUT_PER_ITERATION_BYTES, READ_BYTES};
use super::socket_io::{SocketIo, disconnect};
use super::worker::Worker;
use crate::driver::transport::Transport;
use mio::Waker;
use mio::event::Event;
use paddock_core::clients::{Clients, Context};
use paddock_core::ids::ConnectionId;
use slab::Slab;
use std::io;
use std::sync::Arc;

const MAX_SEND_BYTES: usize = 128 << 10;

struct Socket {
    /// `None` once the connection has ended, while its thread has yet to close the socket.
    id: Option<ConnectionId>,
    pending_send: Option<PendingSend>,
    is_full: bool,
    has_allowance: bool,
}

pub(super) struct Pool {
    /// Each thread, with the commands that this iteration has for it.
    workers: Vec<(Worker, Batch<Command>)>,
    sockets: Slab<Socket>,
    /// The key of the latest connection in each slot.
    key_by_slot: Vec<usize>,
    sends: SendQueue,
    in_flight: InFlight,
    /// Whether a thread had more input than this iteration took.
    was_input_left: bool,
    /// These two are empty between calls, and are kept for their allocations.
    reports: Batch<Report>,
    buffer: Box<[u8]>,
}

impl Pool {
    /// The threads wake the driver through `driver`.
    pub fn start(thread_count: usize, driver: Arc<Waker>) -> io::Result<Self> {
        let max_unread_bytes = (INPUT_PER_ITERATION_BYTES / thread_count).max(READ_BYTES);
        let start = |_| Ok((Worker::start(driver.clone(), max_unread_bytes)?, Batch::default()));
        Ok(Self {
            workers: (0..thread_count).map(start).collect::<io::Result<_>>()?,
            sockets: Slab::new(),
            key_by_slot: Vec::new(),
            sends: SendQueue::default(),
            in_flight: InFlight::new(thread_count),
            was_input_left: false,
            reports: Batch::default(),
            buffer: vec![0; READ_BYTES].into(),
        })
    }

    fn handle_report(
        &mut self,
        key: usize,
        (report, bytes): (Report, &[u8]),
        clients: &mut Clients,
        context: Context,
    ) {
        let socket = &mut self.sockets[key];
        if matches!(report, Report::Sent { .. } | Report::Closed(_))
            && let Some(send) = socket.pending_send.take()
        {
            self.in_flight.finish(send);
        }
        match (report, socket.id) {
            (Report::Closed(error), id) => {
                self.sockets.remove(key);
                if let Some(id) = id {
                    disconnect(id, &error, clients, context);
                }
            }
            (_, None) => {}
            (Report::Certificate(certificate), Some(id)) => {
                clients.handle_certificate(id, *certificate, context);
            }
            (Report::Input, Some(id)) => {
                socket.has_allowance = false;
                self.sends.note_input(id, bytes.len());
                clients.handle_input(id, bytes, context);
                // Its next read must not wait for its output, which may be postponed.
                self.allow_input(key, id, clients);
            }
            (Report::Sent { length, is_full }, Some(id)) => {
                socket.is_full = is_full;
                if length > 0 {
                    clients.handle_sent(id, length, context);
                    self.sends.note_sent(id, context.now.steady_us);
                }
                if !clients.output(id).is_empty() || clients.is_finished(id) {
                    self.sends.push(id, context.now.steady_us);
                }
            }
            (Report::HasRoom, Some(id)) => {
                socket.is_full = false;
                self.sends.postpone(id);
            }
        }
    }

    /// Gives the connection's thread what it needs next: output, an allowance, or the order to close.
    fn attend_to(
        &mut self,
        id: ConnectionId,
        priority: Priority,
        clients: &mut Clients,
        context: Context,
    ) {
        let Some(&key) = self.key_by_slot.get(id.slot as usize) else { return };
        // A queued connection may have closed since, and another may have taken its slot.
        let Some(socket) = self.sockets.get_mut(key).filter(|socket| socket.id == Some(id)) else {
            return;
        };
        let (commands, index) = commands_for(key, &mut self.workers);
        if clients.is_finished(id) {
            socket.id = None;
            commands.push(index, Command::Close, &[]);
            return clients.handle_disconnect(id, context);
        }
        if socket.pending_send.is_none() && !socket.is_full {
            let output = clients.gather_output(id, &mut self.buffer);
            let output = &output[..output.len().min(MAX_SEND_BYTES)];
            // Gathered, it can be far longer than the first piece, by which `send` judged it.
            if matches!(priority, Priority::New) && !self.in_flight.has_room_for_new(output.len()) {
                return self.sends.postpone(id);
            }
            if !output.is_empty() {
                socket.pending_send = Some(self.in_flight.begin(priority, output.len()));
                commands.push(index, Command::Send, output);
            }
        }
        self.allow_input(key, id, clients);
    }

    fn allow_input(&mut self, key: usize, id: ConnectionId, clients: &Clients) {
        let socket = &mut self.sockets[key];
        if !socket.has_allowance
            && let bytes @ 1.. = clients.input_allowance(id)
        {
            socket.has_allowance = true;
            let allowance = Allowance { bytes, is_reserved: clients.is_input_reserved(id) };
            let (commands, index) = commands_for(key, &mut self.workers);
            commands.push(index, Command::Allow(allowance), &[]);
        }
    }
}

/// The commands for the thread that has this key's socket, and the socket's index there.
fn commands_for(
    key: usize,
    workers: &mut [(Worker, Batch<Command>)],
) -> (&mut Batch<Command>, usize) {
    let thread_count = workers.len();
    (&mut workers[key % thread_count].1, key / thread_count)
}

impl SocketIo for Pool {
    fn socket_count(&self) -> usize {
        self.sockets.len()
    }

    fn add(&mut self, id: ConnectionId, transport: Transport) -> io::Result<()> {
        let socket =
            Socket { id: Some(id), pending_send: None, is_full: false, has_allowance: false };
        let key = self.sockets.insert(socket);
        let slot = id.slot as usize;
        if self.key_by_slot.len() <= slot {
            self.key_by_slot.resize(slot + 1, 0);
        }
        self.key_by_slot[slot] = key;
        let (commands, index) = commands_for(key, &mut self.workers);
        commands.push(index, Command::Add(Box::new(transport)), &[]);
        self.sends.push_accepted(id);
        Ok(())
    }

    /// The sockets are in the threads' own polls, so the driver's has no event for them.
    fn handle_event(&mut self, _slot: usize, _event: &Event) {}

    fn receive(&mut self, clients: &mut Clients, context: Context, takes_requests: bool) {
        let mut reports = std::mem::take(&mut self.reports);
        let thread_count = self.workers.len();
        self.was_input_left = false;
        for thread in 0..thread_count {
            self.was_input_left |= self.workers[thread].0.receive(&mut reports);
            reports.drain(|index, report, bytes| {
                if takes_requests || !matches!(report, Report::Input) {
                    let key = index * thread_count + thread;
                    self.handle_report(key, (report, bytes), clients, context);
                }
            });
        }
        self.reports = reports;
    }

    fn send(&mut self, clients: &mut Clients, context: Context) {
        self.sends.collect(clients, context.now.steady_us);
        while let Some(id) = self.sends.pop_new() {
            if self.in_flight.has_room_for_new(clients.output(id).len()) {
                self.attend_to(id, Priority::New, clients, context);
            } else {
                self.sends.postpone(id);
            }
        }
        while self.in_flight.has_room_for_postponed()
            && let Some(id) = self.sends.pop_postponed()
        {
            self.attend_to(id, Priority::Postponed, clients, context);
        }
        for (worker, commands) in &mut self.workers {
            worker.send(commands, clients.max_input_allowance());
        }
    }

    /// A thread that has input wakes the driver.
    fn has_input(&self) -> bool {
        false
    }

    /// `send` leaves output postponed only behind sends in flight, and their reports wake the driver.
    fn has_output(&self) -> bool {
        false
    }

    fn is_behind(&self) -> bool {
        self.was_input_left || self.sends.has_postponed()
    }

    fn is_drained(&self) -> bool {
        self.in_flight.is_empty() && !self.sends.has_postponed()
    }
}
