//! The clients' sockets. Those with input take turns, one read each, so none can crowd out another.

use super::{LISTENER, Stream};
use crate::clock::Throttle;
use crate::instance::Instance;
use mio::event::Event;
use mio::net::TcpListener;
use mio::{Interest, Registry};
use nix::sys::resource::{Resource, getrlimit};
use paddock_core::clients::{Clients, CloseReason, Context};
use paddock_core::ids::ConnectionId;
use paddock_core::replica::Replica;
use paddock_net::tls::rustls::{ServerConfig, ServerConnection};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

const READ_BYTES: usize = 64 << 10;
const INPUT_PER_ITERATION_BYTES: usize = 512 << 10;
/// What a read and a step of a TLS handshake cost, as bytes of requests that take as long.
const READ_COST_BYTES: usize = 512;
const HANDSHAKE_COST_BYTES: usize = 32 << 10;
const ACCEPTS_PER_ITERATION: usize = 256;
/// Most sockets written in one loop iteration, so that a watch firing for every client does not
/// delay other requests. New and postponed sends are counted separately.
const SENDS_PER_ITERATION: usize = 512;
/// Left for the log, the peers and HTTP, so that a crowd of clients cannot stop the server.
const RESERVED_FILES: u64 = 400;
/// The first clients wait this long for the first election, instead of being turned away.
const STARTING: Duration = Duration::from_millis(300);

/// The plain port and the TLS one.
pub type Listeners = [Option<std::net::TcpListener>; 2];

struct Socket {
    stream: Stream,
    id: ConnectionId,
    /// Events come only on a change, so this stays set until a read finds nothing more.
    may_have_input: bool,
    is_queued: bool,
    has_hung_up: bool,
    is_shaking_hands: bool,
    has_unsent: bool,
    is_postponed: bool,
}

pub(super) struct Sockets {
    listeners: Vec<(TcpListener, Option<Arc<ServerConfig>>)>,
    may_have_pending: bool,
    /// Accepting failed, as for want of files, and is tried again only in the next iteration.
    is_refusing: bool,
    started: Instant,
    max_count: usize,
    complaints: Throttle,
    by_slot: Vec<Option<Socket>>,
    readable: VecDeque<usize>,
    writable: VecDeque<ConnectionId>,
    dirty: Vec<ConnectionId>,
    buffer: Box<[u8]>,
}

impl Sockets {
    pub fn new(instance: &Instance, ports: Listeners, registry: &Registry) -> io::Result<Self> {
        let configs = [None, instance.client_tls.as_ref().map(|tls| tls.accepting.clone())];
        let mut listeners = Vec::new();
        for (port, tls) in ports.into_iter().zip(configs) {
            if let Some(mut listener) = port.map(TcpListener::from_std) {
                registry.register(&mut listener, LISTENER, Interest::READABLE)?;
                listeners.push((listener, tls));
            }
        }
        let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        Ok(Self {
            listeners,
            may_have_pending: true,
            is_refusing: false,
            started: Instant::now(),
            max_count: (files - RESERVED_FILES.min(files / 2)) as usize,
            complaints: Throttle::default(),
            by_slot: Vec::new(),
            readable: VecDeque::new(),
            writable: VecDeque::new(),
            dirty: Vec::new(),
            buffer: vec![0; READ_BYTES].into(),
        })
    }

    pub fn handle_listener_ready(&mut self) {
        self.may_have_pending = true;
    }

    pub fn handle_event(&mut self, slot: usize, event: &Event) {
        let Some(Some(socket)) = self.by_slot.get_mut(slot) else { return };
        socket.has_hung_up |= event.is_read_closed() || event.is_error();
        socket.may_have_input |= event.is_readable() || socket.has_hung_up;
        socket.queue(&mut self.readable);
        if socket.has_unsent || !socket.stream.is_plain() {
            socket.postpone(&mut self.writable);
        }
    }

    pub fn has_input(&self, replica: &Replica) -> bool {
        !self.readable.is_empty()
            || (self.may_have_pending && !self.is_refusing && replica.is_serving())
    }

    pub fn has_output(&self) -> bool {
        !self.writable.is_empty()
    }

    pub fn accept(&mut self, replica: &mut Replica, registry: &Registry) {
        if !self.may_have_pending || (!replica.is_serving() && self.started.elapsed() < STARTING) {
            return;
        }
        self.may_have_pending = false;
        self.is_refusing = false;
        for port in 0..self.listeners.len() {
            let mut accepted =
                (0..ACCEPTS_PER_ITERATION).map(|_| self.admit(port, replica, registry));
            let failure = accepted.find_map(Result::err);
            let is_empty = failure.as_ref().is_some_and(|e| e.kind() == ErrorKind::WouldBlock);
            self.may_have_pending |= !is_empty;
            self.is_refusing |= !is_empty && failure.is_some();
        }
    }

    fn admit(&mut self, port: usize, replica: &mut Replica, registry: &Registry) -> io::Result<()> {
        let (listener, tls) = &self.listeners[port];
        let (tcp, address) = listener.accept()?;
        let tls = tls.clone().map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        let mut stream = Stream::new(tcp, tls.map(Into::into));
        let (clients, context) = replica.clients_mut();
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let id = clients.handle_connect(address, context.now);
        let slot = id.slot as usize;
        if clients.iter().len() > self.max_count || stream.register(registry, slot).is_err() {
            clients.close(id, CloseReason::TooMany);
            clients.handle_disconnect(id, context);
            if self.complaints.admits(Duration::from_secs(60)) {
                let most = self.max_count;
                tracing::warn!(
                    "the file limit allows {most} clients and no more; raise LimitNOFILE"
                );
            }
            return Ok(());
        }
        if self.by_slot.len() <= slot {
            self.by_slot.resize_with(slot + 1, || None);
        }
        self.by_slot[slot] = Some(Socket {
            is_shaking_hands: !stream.is_plain(),
            may_have_input: false,
            is_queued: false,
            has_hung_up: false,
            has_unsent: false,
            is_postponed: false,
            stream,
            id,
        });
        Ok(())
    }

    pub fn receive(&mut self, replica: &mut Replica) {
        let (clients, context) = replica.clients_mut();
        let mut spent = 0;
        for _ in 0..self.readable.len() {
            let Some(slot) = self.readable.pop_front_if(|_| spent < INPUT_PER_ITERATION_BYTES)
            else {
                return;
            };
            let Some(socket) = &mut self.by_slot[slot] else { continue };
            socket.is_queued = false;
            let room = clients.input_allowance(socket.id).min(READ_BYTES);
            if room == 0 {
                continue;
            }
            spent += if socket.is_shaking_hands { HANDSHAKE_COST_BYTES } else { READ_COST_BYTES };
            match socket.receive(&mut self.buffer[..room], clients, context) {
                Ok(length) => {
                    spent += length;
                    socket.queue(&mut self.readable);
                }
                Err(error) => {
                    if error.kind() == ErrorKind::Other {
                        tracing::debug!(%error, "a TLS connection failed");
                        clients.close(socket.id, CloseReason::AuthFailed);
                    }
                    clients.handle_disconnect(socket.id, context);
                    self.by_slot[slot] = None;
                }
            }
        }
    }

    pub fn send(&mut self, replica: &mut Replica) {
        let (clients, context) = replica.clients_mut();
        clients.take_dirty(&mut self.dirty);
        for id in self.dirty.drain(SENDS_PER_ITERATION.min(self.dirty.len())..) {
            self.by_slot[id.slot as usize].iter_mut().for_each(|s| s.postpone(&mut self.writable));
        }
        let postponed = self.writable.drain(..SENDS_PER_ITERATION.min(self.writable.len()));
        for (id, was_postponed) in
            self.dirty.drain(..).map(|id| (id, false)).chain(postponed.map(|id| (id, true)))
        {
            let place = &mut self.by_slot[id.slot as usize];
            let Some(socket) = place.as_mut().filter(|socket| socket.id == id) else { continue };
            socket.is_postponed &= !was_postponed;
            if socket.send(&mut self.buffer, clients, context).is_err() || clients.is_finished(id) {
                clients.handle_disconnect(id, context);
                *place = None;
            } else if socket.may_have_input && clients.input_allowance(id) > 0 {
                socket.queue(&mut self.readable);
            }
        }
    }
}

impl Socket {
    fn postpone(&mut self, writable: &mut VecDeque<ConnectionId>) {
        if !std::mem::replace(&mut self.is_postponed, true) {
            writable.push_back(self.id);
        }
    }

    fn queue(&mut self, readable: &mut VecDeque<usize>) {
        if self.may_have_input && !std::mem::replace(&mut self.is_queued, true) {
            readable.push_back(self.id.slot as usize);
        }
    }

    fn receive(
        &mut self,
        buffer: &mut [u8],
        clients: &mut Clients,
        context: Context,
    ) -> io::Result<usize> {
        let Some(length) = self.stream.receive(buffer)? else {
            self.may_have_input = false;
            return Ok(0);
        };
        // A short read has emptied the socket, which saves asking again.
        self.may_have_input = length == buffer.len() || self.has_hung_up || !self.stream.is_plain();
        if std::mem::take(&mut self.is_shaking_hands)
            && let Some(subject) = self.stream.certificate_subject()
        {
            clients.handle_certificate(self.id, subject);
        }
        clients.handle_input(self.id, &buffer[..length], context);
        Ok(length)
    }

    fn send(
        &mut self,
        buffer: &mut [u8],
        clients: &mut Clients,
        context: Context,
    ) -> io::Result<()> {
        // Gathering copies, which is wasted on a socket that is probably still full.
        let output = if self.has_unsent {
            clients.output(self.id)
        } else {
            clients.gather_output(self.id, buffer)
        };
        let sent = self.stream.send(output)?;
        self.has_unsent = sent < output.len();
        if sent > 0 {
            clients.handle_sent(self.id, sent, context);
        }
        Ok(())
    }
}
