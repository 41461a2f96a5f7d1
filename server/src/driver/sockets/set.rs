//! The client sockets of one thread, and the order in which they are read.
//!
//! Invariants:
//! - Sockets with input are read round-robin, once each in a call of `receive`, so that no client
//!   can crowd out another.
//! - Long inputs have a limit of their own. Those beyond it wait in a backlog, so that a short input
//!   does not wait until a crowd's pipelined requests have all been served.
//! - TLS handshakes have a queue and a limit of their own, so that an established session does not
//!   wait behind thousands of them.

use crate::driver::transport::Transport;
use mio::Registry;
use mio::event::Event;
use paddock_core::clients::Certificate;
use std::collections::VecDeque;
use std::io;

pub(super) const READ_BYTES: usize = 64 << 10;
/// In one loop iteration the driver takes this much of short inputs, and as much of long ones.
pub(super) const INPUT_PER_ITERATION_BYTES: usize = 256 << 10;
/// A ping, a read or a small write, with room for a long path and for TLS.
pub(super) const MAX_SHORT_INPUT_BYTES: usize = 512;
/// What each read counts as, beside its bytes. It is less than a read costs: if reading fell behind a
/// crowd of clients, another client's request would wait behind all of theirs.
pub(super) const READ_COST_BYTES: usize = 128;
/// A step of a handshake takes about as long as fifty reads.
const HANDSHAKE_STEPS_AT_ONCE: usize = 8;
/// The client's hello, its certificate, and its first request. A client that needs more steps gets
/// no priority for them.
const USUAL_HANDSHAKE_STEPS: u8 = 3;

/// Takes what the sockets deliver. Each socket is known by its index in the set.
pub(super) trait Receiver {
    /// How many bytes may be read now. After an answer of 0, the socket waits for `resume_reading`.
    fn allowance(&self, index: usize) -> usize;
    /// Comes before any input.
    fn handle_certificate(&mut self, index: usize, certificate: Certificate);
    fn handle_input(&mut self, index: usize, bytes: &[u8]);
    /// The socket has ended, and has left the set.
    fn handle_closed(&mut self, index: usize, error: io::Error);
}

struct Socket {
    transport: Transport,
    /// Whether the socket is in one of the queues.
    is_queued: bool,
    /// How many steps its handshake has taken, until TLS has delivered the first input.
    handshake_steps: Option<u8>,
    /// Whether the last send left output behind because the socket was full.
    is_full: bool,
}

pub(super) struct SocketSet {
    registry: Registry,
    by_index: Vec<Option<Socket>>,
    count: usize,
    readable: VecDeque<usize>,
    /// Sockets from `readable` whose input is long.
    backlog: VecDeque<usize>,
    handshaking: VecDeque<usize>,
    buffer: Box<[u8]>,
}

impl SocketSet {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            by_index: Vec::new(),
            count: 0,
            readable: VecDeque::new(),
            backlog: VecDeque::new(),
            handshaking: VecDeque::new(),
            buffer: vec![0; READ_BYTES].into(),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// `index` must be free. It is also the token of the socket's events.
    pub fn insert(&mut self, index: usize, mut transport: Transport) -> io::Result<()> {
        transport.register(&self.registry, index)?;
        if self.by_index.len() <= index {
            self.by_index.resize_with(index + 1, || None);
        }
        let handshake_steps = if transport.is_plain() { None } else { Some(0) };
        self.by_index[index] =
            Some(Socket { transport, is_queued: false, handshake_steps, is_full: false });
        self.count += 1;
        Ok(())
    }

    /// Closes the socket, and returns whether there was one.
    pub fn remove(&mut self, index: usize) -> bool {
        let was_open = self.by_index.get_mut(index).and_then(Option::take).is_some();
        self.count -= usize::from(was_open);
        was_open
    }

    fn get_mut(&mut self, index: usize) -> Option<&mut Socket> {
        self.by_index.get_mut(index)?.as_mut()
    }

    /// Returns whether the socket was full, and so is worth another send.
    pub fn handle_event(&mut self, index: usize, event: &Event) -> bool {
        let Some(socket) = self.get_mut(index) else { return false };
        socket.transport.handle_event(event);
        let was_full = socket.is_full;
        self.resume_reading(index);
        was_full
    }

    /// Queues the socket for `receive`, if it may have input.
    pub fn resume_reading(&mut self, index: usize) {
        let Some(socket) = self.get_mut(index) else { return };
        if !socket.transport.may_have_input() || std::mem::replace(&mut socket.is_queued, true) {
            return;
        }
        match socket.handshake_steps {
            None => self.readable.push_back(index),
            // Finishing a handshake comes before starting another. Otherwise, in a storm of them,
            // none would finish before all had started, and their clients might give up.
            Some(1..USUAL_HANDSHAKE_STEPS) => self.handshaking.push_front(index),
            Some(_) => self.handshaking.push_back(index),
        }
    }

    pub fn is_waiting_to_read(&self, index: usize) -> bool {
        let socket = self.by_index.get(index).and_then(Option::as_ref);
        socket.is_some_and(|socket| socket.transport.may_have_input() && !socket.is_queued)
    }

    pub fn has_input(&self) -> bool {
        !self.readable.is_empty() || self.has_backlog() || !self.handshaking.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Reads about `limit_bytes` of short inputs, and as much of long ones. Each read also counts as
    /// `READ_COST_BYTES`.
    pub fn receive(&mut self, limit_bytes: usize, receiver: &mut impl Receiver) {
        let (mut short_bytes, mut long_bytes) = (0, 0);
        for _ in 0..self.readable.len() {
            let Some(index) = self.readable.pop_front_if(|_| short_bytes < limit_bytes) else {
                break;
            };
            short_bytes += READ_COST_BYTES;
            // Asking for the length takes a system call, so it is done only when it matters.
            let must_long_wait = long_bytes >= limit_bytes || self.has_backlog();
            if must_long_wait && self.has_long_input(index) {
                self.backlog.push_back(index);
                continue;
            }
            match self.read(index, receiver) {
                length @ ..=MAX_SHORT_INPUT_BYTES => short_bytes += length,
                length => long_bytes += length,
            }
        }
        while let Some(index) = self.backlog.pop_front_if(|_| long_bytes < limit_bytes) {
            long_bytes += READ_COST_BYTES + self.read(index, receiver);
        }
        for _ in 0..HANDSHAKE_STEPS_AT_ONCE {
            let Some(index) = self.handshaking.pop_front() else { break };
            self.read(index, receiver);
        }
    }

    fn has_long_input(&self, index: usize) -> bool {
        let socket = self.by_index[index].as_ref();
        socket.is_some_and(|socket| socket.transport.can_fill(&mut [0; MAX_SHORT_INPUT_BYTES + 1]))
    }

    /// Returns the number of bytes read.
    fn read(&mut self, index: usize, receiver: &mut impl Receiver) -> usize {
        let Some(socket) = &mut self.by_index[index] else { return 0 };
        socket.is_queued = false;
        let room = receiver.allowance(index).min(READ_BYTES);
        if room == 0 {
            return 0;
        }
        let length = match socket.transport.receive(&mut self.buffer[..room]) {
            Ok(length) => length,
            Err(error) => {
                self.remove(index);
                receiver.handle_closed(index, error);
                return 0;
            }
        };
        if length == 0 {
            socket.handshake_steps = socket.handshake_steps.map(|steps| steps.saturating_add(1));
        } else {
            if socket.handshake_steps.take().is_some()
                && let Some(certificate) = socket.transport.certificate()
            {
                receiver.handle_certificate(index, certificate);
            }
            receiver.handle_input(index, &self.buffer[..length]);
        }
        self.resume_reading(index);
        length
    }

    pub fn is_full(&self, index: usize) -> bool {
        self.by_index.get(index).and_then(Option::as_ref).is_some_and(|socket| socket.is_full)
    }

    /// Returns how many bytes the socket took. After an error, the caller must `remove` it.
    pub fn send(&mut self, index: usize, bytes: &[u8]) -> io::Result<usize> {
        let socket = self.get_mut(index).ok_or(io::ErrorKind::NotConnected)?;
        let sent = socket.transport.send(bytes)?;
        socket.is_full = sent < bytes.len();
        Ok(sent)
    }
}
