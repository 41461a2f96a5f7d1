//! The table of connections: gives each a slot, and lists those that need the driver's attention.
//!
//! Slots are reused, so anything that outlives one call keeps a `ConnectionId`, which also holds a
//! serial number. A stale id finds nothing. A connection is in the dirty list at most once.

use super::connection::Connection;
use crate::ids::ConnectionId;
use crate::limits::LARGE_BYTES;
use foldhash::HashMap;
use slab::Slab;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};

/// This many short sends take less time than a sync.
pub(super) const FEW_CONNECTIONS: usize = 8;

#[derive(Default)]
pub(super) struct Table {
    slots: Slab<Connection>,
    last_serial: u32,
    count_by_address: HashMap<IpAddr, u32>,
    /// Connections with output to send, input to take again, or a socket to close.
    dirty: Vec<ConnectionId>,
    /// Corked connections, each with the time after which a tick uncorks it.
    corked: Vec<(ConnectionId, u64)>,
}

impl Index<usize> for Table {
    type Output = Connection;

    fn index(&self, slot: usize) -> &Connection {
        &self.slots[slot]
    }
}

impl IndexMut<usize> for Table {
    fn index_mut(&mut self, slot: usize) -> &mut Connection {
        &mut self.slots[slot]
    }
}

impl Table {
    /// Returns the new connection's slot.
    pub(crate) fn insert(&mut self, address: SocketAddr, now_us: u64) -> usize {
        *self.count_by_address.entry(address.ip()).or_default() += 1;
        let serial = self.new_serial();
        self.slots.insert(Connection::new(serial, address, now_us))
    }

    /// Makes the connection's id stale. Its slot stays taken until `remove`.
    pub(crate) fn retire(&mut self, slot: usize) {
        self.slots[slot].serial = self.new_serial();
        let ip = self.slots[slot].address.ip();
        self.count_by_address.entry(ip).and_modify(|count| *count -= 1);
        if self.count_from(ip) == 0 {
            self.count_by_address.remove(&ip);
        }
    }

    pub(crate) fn remove(&mut self, slot: usize) {
        self.slots.remove(slot);
    }

    fn new_serial(&mut self) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.last_serial
    }

    pub(crate) fn count_from(&self, ip: IpAddr) -> u32 {
        self.count_by_address.get(&ip).copied().unwrap_or(0)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (usize, &Connection)> {
        self.slots.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.slots.iter_mut().map(|(_, connection)| connection)
    }

    pub(crate) fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.slots.get(id.slot as usize).filter(|connection| connection.serial == id.serial)
    }

    pub(crate) fn id_at(&self, slot: usize) -> ConnectionId {
        ConnectionId { slot: slot as u32, serial: self.slots[slot].serial }
    }

    /// The slot of a connection that is still worth answering.
    pub(crate) fn open_slot(&self, id: ConnectionId) -> Option<usize> {
        if self.get(id)?.is_closed() { None } else { Some(id.slot as usize) }
    }

    pub(crate) fn mark_dirty(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.slots[slot].is_listed_dirty, true) {
            self.dirty.push(self.id_at(slot));
        }
    }

    pub(crate) fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Whether the dirty connections are few, and each needs at most one short send.
    pub(crate) fn has_little_output(&self) -> bool {
        let is_short = |Connection { output, .. }: &Connection| {
            output.unsent().len() <= LARGE_BYTES && output.pending_events().is_none()
        };
        self.dirty.len() <= FEW_CONNECTIONS
            && self.dirty.iter().filter_map(|&id| self.get(id)).all(is_short)
    }

    /// Moves the dirty list into `out`, which must be empty.
    pub(crate) fn take_dirty(&mut self, out: &mut Vec<ConnectionId>) {
        std::mem::swap(&mut self.dirty, out);
        out.retain(|&id| self.get(id).is_some());
        for id in out {
            self.slots[id.slot as usize].is_listed_dirty = false;
        }
    }

    /// Holds back the connection's output, as TCP_CORK does, until the first tick after `until_us`.
    pub(crate) fn cork(&mut self, slot: usize, until_us: u64) {
        self.slots[slot].is_corked = true;
        self.corked.push((self.id_at(slot), until_us));
    }

    pub(crate) fn uncork_due(&mut self, now_us: u64) {
        for (id, until_us) in std::mem::take(&mut self.corked) {
            if until_us > now_us {
                self.corked.push((id, until_us));
            } else if let Some(slot) = self.open_slot(id)
                && std::mem::take(&mut self.slots[slot].is_corked)
            {
                self.mark_dirty(slot);
            }
        }
    }
}
