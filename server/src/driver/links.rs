//! The sockets of the links between servers. The replica decides which links to keep and what to
//! send on them.
//!
//! Invariant: there is at most one socket for each peer, and after `send` only the links that the
//! replica considers up have one.

use super::Transport;
use super::tokens::FIRST_LINK;
use mio::Registry;
use paddock_core::ids::ServerId;
use paddock_core::links::NewLink;
use paddock_core::replica::Replica;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

const READ_BYTES: usize = 256 << 10;

struct Socket {
    transport: Transport,
    /// Events are edge-triggered, so this stays set until a read finds nothing more.
    may_have_input: bool,
    has_hung_up: bool,
    /// Set when the socket is full. Nothing more is sent until its next event.
    is_blocked: bool,
}

#[derive(Default)]
pub(super) struct LinkSockets {
    by_peer: BTreeMap<ServerId, Socket>,
    buffer: Vec<u8>,
}

impl LinkSockets {
    pub fn add(
        &mut self,
        link: NewLink,
        mut transport: Transport,
        registry: &Registry,
        replica: &mut Replica,
    ) {
        let peer = link.peer;
        if !replica.handle_new_link(link) {
            return;
        }
        self.by_peer.remove(&peer);
        if let Err(error) = transport.register(registry, FIRST_LINK + peer as usize) {
            return close(peer, error, replica);
        }
        let socket =
            Socket { transport, may_have_input: true, has_hung_up: false, is_blocked: false };
        self.by_peer.insert(peer, socket);
        self.buffer.resize(READ_BYTES, 0);
        tracing::info!(peer, "linked to server {peer}");
    }

    pub fn handle_event(&mut self, peer: ServerId, event: &mio::event::Event) {
        if let Some(socket) = self.by_peer.get_mut(&peer) {
            socket.has_hung_up |= event.is_read_closed() || event.is_error();
            socket.may_have_input |= event.is_readable() || socket.has_hung_up;
            socket.is_blocked = false;
        }
    }

    pub fn has_input(&self) -> bool {
        self.by_peer.values().any(|socket| socket.may_have_input)
    }

    pub fn receive(&mut self, replica: &mut Replica) {
        for (&peer, socket) in self.by_peer.iter_mut().filter(|(_, socket)| socket.may_have_input) {
            match socket.receive(&mut self.buffer) {
                Ok([]) => {}
                Ok(bytes) => replica.handle_link_input(peer, bytes),
                Err(error) => close(peer, error, replica),
            }
        }
    }

    /// Sends each link's output, and closes the sockets of links that the replica has dropped.
    pub fn send(&mut self, replica: &mut Replica) {
        for (&peer, socket) in self.by_peer.iter_mut().filter(|(_, socket)| !socket.is_blocked) {
            if let Err(error) = socket.send(peer, replica) {
                close(peer, error, replica);
            }
        }
        for (peer, fault) in replica.output.closed_links.drain(..) {
            log_loss(peer, fault);
        }
        self.by_peer.retain(|&peer, _| replica.links().is_up(peer));
    }
}

fn close(peer: ServerId, why: io::Error, replica: &mut Replica) {
    if replica.links().is_up(peer) {
        log_loss(peer, why);
        replica.handle_link_closed(peer);
    }
}

fn log_loss(peer: ServerId, why: impl Display) {
    tracing::warn!(peer, "lost the link to server {peer}: {why}");
}

impl Socket {
    fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let length = self.transport.receive(buffer)?.unwrap_or(0);
        // A short read has emptied a plain socket, which saves a system call. That does not hold
        // for TLS, which buffers input, or after a hang-up, whose end of stream is still to be
        // read.
        let must_read_until_empty = self.has_hung_up || !self.transport.is_plain();
        self.may_have_input = length == buffer.len() || (length > 0 && must_read_until_empty);
        Ok(&buffer[..length])
    }

    fn send(&mut self, peer: ServerId, replica: &mut Replica) -> io::Result<()> {
        loop {
            let output = replica.link_output(peer);
            // This is called even with no output, to flush the records that TLS has buffered.
            let sent = self.transport.send(output)?;
            self.is_blocked = sent < output.len();
            if sent > 0 {
                replica.handle_link_sent(peer, sent);
            }
            if sent == 0 || self.is_blocked {
                return Ok(());
            }
        }
    }
}
