//! The clients' sockets: accepts connections, and moves bytes between them and the replica.
//!
//! On a small machine the driver reads and writes the sockets itself (`direct`). On a larger one,
//! I/O threads do that for it, with the TLS handshakes and the encryption (`pool`, `worker`).
//!
//! Invariant: accepting, reading and sending are each limited in one iteration. What is left over
//! stays queued, and `has_input` or `has_output` then says so.

mod channel;
mod direct;
mod in_flight;
mod listeners;
mod pool;
mod send_queue;
mod set;
mod socket_io;
mod worker;

pub use listeners::Listeners;

use crate::clock::Throttle;
use crate::instance::Instance;
use direct::Direct;
use listeners::Acceptor;
use mio::event::Event;
use mio::{Registry, Waker};
use nix::sys::resource::{Resource, getrlimit};
use paddock_core::clients::CloseReason;
use paddock_core::replica::Replica;
use pool::Pool;
use socket_io::SocketIo;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// File descriptors kept for the log, the peers and HTTP, so that clients cannot use them all up.
const RESERVED_FILES: u64 = 400;
const FILE_LIMIT_WARNING_PERIOD: Duration = Duration::from_secs(60);

pub(super) struct Sockets {
    acceptor: Acceptor,
    io: Box<dyn SocketIo>,
    max_clients: usize,
    file_limit_warnings: Throttle,
}

impl Sockets {
    /// `waker` must wake the poll that `registry` belongs to.
    pub fn new(
        instance: &Instance,
        ports: Listeners,
        registry: &Registry,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let io: Box<dyn SocketIo> = match instance.config.io_thread_count() {
            0 => Box::new(Direct::new(registry.try_clone()?)),
            count => Box::new(Pool::start(count, waker)?),
        };
        let (file_limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        Ok(Self {
            acceptor: Acceptor::new(instance, ports, registry)?,
            io,
            max_clients: (file_limit - RESERVED_FILES.min(file_limit / 2)) as usize,
            file_limit_warnings: Throttle::default(),
        })
    }

    pub fn handle_listener_ready(&mut self) {
        self.acceptor.handle_ready();
    }

    pub fn handle_event(&mut self, slot: usize, event: &Event) {
        self.io.handle_event(slot, event);
    }

    pub fn has_input(&self, replica: &Replica) -> bool {
        self.io.has_input() || (self.acceptor.has_pending() && replica.is_serving())
    }

    /// Whether `send` has work that no event would announce.
    pub fn has_output(&self) -> bool {
        self.io.has_output()
    }

    /// Whether every socket has been offered all of its output.
    pub fn is_drained(&self) -> bool {
        self.io.is_drained()
    }

    pub fn accept(&mut self, replica: &mut Replica) {
        let is_serving = replica.is_serving();
        let (clients, context) = replica.clients_mut();
        self.acceptor.accept(is_serving, |transport, address| {
            let id = clients.handle_connect(address, context.now);
            if self.io.socket_count() < self.max_clients && self.io.add(id, transport).is_ok() {
                return;
            }
            clients.close(id, CloseReason::TooMany);
            clients.handle_disconnect(id, context);
            if self.file_limit_warnings.allow(FILE_LIMIT_WARNING_PERIOD) {
                let max_clients = self.max_clients;
                tracing::warn!(
                    "the file limit allows {max_clients} clients and no more; raise LimitNOFILE"
                );
            }
        });
    }

    /// A server that is stopping takes no more requests, but still learns how its sends went.
    pub fn receive(&mut self, replica: &mut Replica, takes_requests: bool) {
        let (clients, context) = replica.clients_mut();
        self.io.receive(clients, context, takes_requests);
    }

    pub fn send(&mut self, replica: &mut Replica) {
        let (clients, context) = replica.clients_mut();
        self.io.send(clients, context);
        if self.io.is_behind() {
            clients.handle_driver_behind(context.now);
        }
    }
}
