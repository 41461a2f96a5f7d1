//! The connections between servers, without their sockets: when to dial, which connection to keep,
//! and what bytes go on it.
//!
//! Invariants:
//! - There is at most one link to a peer, and both ends choose the same one.
//! - A message is lost only with its link. Nothing needs to be sent twice on a live link.
//! - Bulk messages, which are appends and forwarded batches, keep their order. So do all other
//!   messages, but those may overtake bulk ones.

mod dialer;
mod message;
mod receiver;
mod sender;
mod window;

pub use message::PeerMessage;

use crate::format::ClusterVersion;
use crate::ids::ServerId;
use crate::timing::{LIVE_LINK_US, SILENT_LINK_US};
use crate::wire::jute::Malformed;
use dialer::Dialer;
use receiver::{Received, Receiver};
use sender::Sender;
use std::collections::BTreeMap;

/// About twice the largest cluster, because servers that have been removed may still connect.
const MAX_LINKS: usize = 512;

/// A connection whose handshake has succeeded.
#[derive(Clone, Copy, Debug)]
pub struct NewLink {
    pub peer: ServerId,
    pub dialled_by: ServerId,
    pub peer_newest_version: ClusterVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkFault {
    #[error("it has gone silent")]
    Silent,
    #[error("it does not keep up")]
    Overflowed,
    #[error("it sent something that is not a message")]
    Malformed,
    #[error("its program is too old for the cluster's version")]
    TooOld,
}

struct Link {
    is_dialled_by_higher_id: bool,
    peer_newest_version: ClusterVersion,
    heard_us: u64,
    sender: Sender,
    receiver: Receiver,
}

impl Link {
    /// Tells the peer how much of its fragments has arrived, if that is due.
    fn acknowledge(&mut self, is_tick: bool) {
        if let Some(arrived) = self.receiver.poll_acknowledgement(is_tick) {
            self.sender.acknowledge(arrived);
        }
    }
}

pub struct Links {
    me: ServerId,
    version: ClusterVersion,
    by_peer: BTreeMap<ServerId, Link>,
    dialer: Dialer,
}

impl Links {
    pub fn new(me: ServerId, version: ClusterVersion) -> Self {
        Self { me, version, by_peer: BTreeMap::new(), dialer: Dialer::default() }
    }

    pub(crate) fn set_version(&mut self, version: ClusterVersion) {
        self.version = self.version.max(version);
    }

    pub fn is_up(&self, peer: ServerId) -> bool {
        self.by_peer.contains_key(&peer)
    }

    pub fn peers(&self) -> impl Iterator<Item = ServerId> {
        self.by_peer.keys().copied()
    }

    pub(crate) fn live_peers(&self, now_us: u64) -> impl Iterator<Item = ServerId> {
        let live = self.by_peer.iter().filter(move |(_, l)| now_us < l.heard_us + LIVE_LINK_US);
        live.map(|(&peer, _)| peer)
    }

    pub fn newest_version_of(&self, peer: ServerId) -> Option<ClusterVersion> {
        self.by_peer.get(&peer).map(|link| link.peer_newest_version)
    }

    /// Returns whether much data for the peer is queued or in flight.
    pub(crate) fn is_backlogged(&self, peer: ServerId) -> bool {
        self.by_peer.get(&peer).is_some_and(|link| link.sender.is_backlogged())
    }

    /// Whether only a part of a message from the peer has arrived.
    pub(crate) fn is_receiving(&self, peer: ServerId) -> bool {
        self.by_peer.get(&peer).is_some_and(|link| link.receiver.is_mid_message())
    }

    /// Returns whether a new connection should become the link to its peer. When both servers dial
    /// at once, the connection that the higher id dialled wins. Otherwise the newer one wins,
    /// because a server dials again only when its own end is dead.
    pub(crate) fn would_keep(&self, new: &NewLink) -> bool {
        let is_preferred = self.is_dialled_by_higher_id(new);
        let has_room = match self.by_peer.get(&new.peer) {
            Some(present) => is_preferred || !present.is_dialled_by_higher_id,
            None => self.by_peer.len() < MAX_LINKS,
        };
        has_room && new.peer != self.me && new.peer_newest_version >= self.version
    }

    fn is_dialled_by_higher_id(&self, new: &NewLink) -> bool {
        new.dialled_by == self.me.max(new.peer)
    }

    pub fn insert(&mut self, new: NewLink, now_us: u64) {
        let link = Link {
            is_dialled_by_higher_id: self.is_dialled_by_higher_id(&new),
            peer_newest_version: new.peer_newest_version,
            heard_us: now_us,
            sender: Sender::new(now_us),
            receiver: Receiver::default(),
        };
        self.by_peer.insert(new.peer, link);
        self.dialer.handle_linked(new.peer);
    }

    /// Returns whether there was a link.
    pub(crate) fn remove(&mut self, peer: ServerId) -> bool {
        self.by_peer.remove(&peer).is_some()
    }

    /// Returns the `members` to dial now. Answer each with `handle_dial_ended`.
    pub(crate) fn poll_dials(&mut self, members: &[ServerId], now_us: u64) -> Vec<ServerId> {
        let is_unlinked = |id: &ServerId| *id != self.me && !self.by_peer.contains_key(id);
        let unlinked: Vec<_> = members.iter().copied().filter(is_unlinked).collect();
        self.dialer.poll(self.me, &unlinked, now_us)
    }

    pub(crate) fn handle_dial_ended(&mut self, peer: ServerId, now_us: u64) {
        self.dialer.handle_ended(self.me, peer, now_us);
    }

    /// Queues a message for the peer. It is dropped if there is no link.
    pub fn send(&mut self, peer: ServerId, message: PeerMessage) {
        debug_assert!(message.since() <= self.version, "a message is newer than the cluster");
        if let Some(link) = self.by_peer.get_mut(&peer) {
            link.acknowledge(false);
            link.sender.push(message);
        }
    }

    /// Takes bytes from the peer's socket, and appends the messages that they complete to
    /// `messages`.
    pub(crate) fn receive(
        &mut self,
        peer: ServerId,
        bytes: &[u8],
        now_us: u64,
        messages: &mut Vec<PeerMessage>,
    ) -> Result<(), Malformed> {
        let Some(link) = self.by_peer.get_mut(&peer) else { return Ok(()) };
        link.heard_us = now_us;
        link.receiver.receive(bytes, now_us, |received| match received {
            Received::Message(message) => messages.push(message),
            Received::Acknowledged(arrived) => link.sender.handle_acknowledged(arrived),
        })?;
        // Halfway through a message, the peer may be waiting for its window. A whole message gets
        // an answer anyway, which takes the acknowledgement along.
        if link.receiver.is_mid_message() {
            link.acknowledge(false);
        }
        Ok(())
    }

    /// The bytes to write to the peer's socket next. Call it again after `handle_sent`, because
    /// more may be queued.
    pub fn output(&mut self, peer: ServerId, now_us: u64) -> &[u8] {
        let may_fragment = self.version >= ClusterVersion::V2;
        self.by_peer.get_mut(&peer).map_or(&[], |link| link.sender.output(may_fragment, now_us))
    }

    pub(crate) fn handle_sent(&mut self, peer: ServerId, bytes: usize, now_us: u64) {
        if let Some(link) = self.by_peer.get_mut(&peer) {
            link.sender.handle_sent(bytes, now_us);
        }
    }

    /// Returns the links that should be closed.
    pub(crate) fn tick(&mut self, now_us: u64) -> Vec<(ServerId, LinkFault)> {
        let mut faults = Vec::new();
        for (&peer, link) in &mut self.by_peer {
            link.acknowledge(true);
            link.sender.tick(now_us);
            if link.peer_newest_version < self.version {
                faults.push((peer, LinkFault::TooOld));
            } else if now_us >= link.heard_us + SILENT_LINK_US {
                faults.push((peer, LinkFault::Silent));
            } else if link.sender.has_overflowed() {
                faults.push((peer, LinkFault::Overflowed));
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests;
