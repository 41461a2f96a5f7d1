//! What the two ways of doing the clients' I/O have in common.

use crate::driver::transport::Transport;
use mio::event::Event;
use paddock_core::clients::{Clients, Context};
use paddock_core::ids::ConnectionId;
use std::io;

pub(super) trait SocketIo: Send {
    /// How many file descriptors are in use for clients.
    fn socket_count(&self) -> usize;
    fn add(&mut self, id: ConnectionId, transport: Transport) -> io::Result<()>;
    /// Takes an event of the driver's own poll.
    fn handle_event(&mut self, slot: usize, event: &Event);
    fn receive(&mut self, clients: &mut Clients, context: Context, takes_requests: bool);
    fn send(&mut self, clients: &mut Clients, context: Context);
    /// Whether `receive` has work that no event would announce.
    fn has_input(&self) -> bool;
    /// The same for `send`.
    fn has_output(&self) -> bool;
    /// Whether this iteration has left sockets waiting that could have been read or written.
    fn is_behind(&self) -> bool;
    /// Whether every socket has been offered all of its output.
    fn is_drained(&self) -> bool;
}

/// Tells `clients` that a socket has ended with `error`, and is closed.
pub(super) fn disconnect(
    id: ConnectionId,
    error: &io::Error,
    clients: &mut Clients,
    context: Context,
) {
    // `Transport` gives TLS errors the kind `Other`.
    if error.kind() == io::ErrorKind::Other {
        clients.handle_tls_failure(id, &error.to_string());
    }
    clients.handle_disconnect(id, context);
}
