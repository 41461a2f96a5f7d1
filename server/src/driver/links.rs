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
use paddock_net::tls::{Credentials, Holder};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

const READ_BYTES: usize = 256 << 10;

struct Socket {
    transport: Transport,
    holder: Option<Holder>,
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
        holder: Option<Holder>,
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
        self.by_peer.insert(peer, Socket { transport, holder, is_blocked: false });
        self.buffer.resize(READ_BYTES, 0);
        tracing::info!(peer, "linked to server {peer}");
    }

    pub fn is_empty(&self) -> bool {
        self.by_peer.is_empty()
    }

    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.by_peer.values().filter_map(|socket| socket.holder.as_ref())
    }

    pub fn close_revoked(&self, credentials: &Credentials, replica: &mut Replica) {
        for (&peer, socket) in &self.by_peer {
            if socket.holder.as_ref().is_some_and(|holder| credentials.is_revoked(holder)) {
                close(peer, io::Error::other("its certificate has been revoked"), replica);
            }
        }
    }

    pub fn handle_event(&mut self, peer: ServerId, event: &mio::event::Event) {
        if let Some(socket) = self.by_peer.get_mut(&peer) {
            socket.transport.handle_event(event);
            socket.is_blocked = false;
        }
    }

    pub fn has_input(&self) -> bool {
        self.by_peer.values().any(|socket| socket.transport.may_have_input())
    }

    pub fn receive(&mut self, replica: &mut Replica) {
        for (&peer, Socket { transport, .. }) in &mut self.by_peer {
            if !transport.may_have_input() {
                continue;
            }
            match transport.receive(&mut self.buffer) {
                Ok(0) => {}
                Ok(length) => replica.handle_link_input(peer, &self.buffer[..length]),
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
    fn send(&mut self, peer: ServerId, replica: &mut Replica) -> io::Result<()> {
        loop {
            let output = replica.link_output(peer);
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
