//! The order in which connections get their output.
//!
//! A watch may fire for every client at once. Most of those sends are postponed to later loop
//! iterations, where they do not hold up the replies to newer requests. Among new output, that of
//! clients in the middle of an exchange goes first, since they pay for a delay at each of its steps.

use paddock_core::clients::Clients;
use paddock_core::ids::{ConnectionId, MILLISECOND_US};
use std::collections::VecDeque;

/// A client is in the middle of an exchange if it was sent something this recently.
const RECENT_US: u64 = 50 * MILLISECOND_US;

#[derive(Default)]
pub(super) struct SendQueue {
    /// Connections with new output, in this iteration.
    new: VecDeque<ConnectionId>,
    postponed: VecDeque<ConnectionId>,
    /// For each slot, the connection in it that is in `postponed`.
    postponed_by_slot: Vec<Option<ConnectionId>>,
    /// For each slot, until when it counts as recently served.
    recent_until_us: Vec<u64>,
    /// It is empty between calls, and is kept for its allocation.
    dirty: Vec<ConnectionId>,
}

impl SendQueue {
    /// Takes the connections that need attention. They may have closed by the time of their turn.
    pub fn collect(&mut self, clients: &mut Clients, now_us: u64) {
        clients.take_dirty(&mut self.dirty);
        self.queue_dirty(now_us);
    }

    fn queue_dirty(&mut self, now_us: u64) {
        let is_recent = |id: &mut ConnectionId| {
            self.recent_until_us.get(id.slot as usize).is_some_and(|&until_us| now_us < until_us)
        };
        self.new.extend(self.dirty.extract_if(.., is_recent));
        self.new.extend(self.dirty.drain(..));
    }

    pub fn note_sent(&mut self, id: ConnectionId, now_us: u64) {
        let slot = id.slot as usize;
        if self.recent_until_us.len() <= slot {
            self.recent_until_us.resize(slot + 1, 0);
        }
        self.recent_until_us[slot] = now_us + RECENT_US;
    }

    pub fn push_new(&mut self, id: ConnectionId) {
        self.new.push_back(id);
    }

    pub fn pop_new(&mut self) -> Option<ConnectionId> {
        self.new.pop_front()
    }

    /// Postpones the connections that `pop_new` has not returned.
    pub fn postpone_new(&mut self) {
        while let Some(id) = self.new.pop_front() {
            self.postpone(id);
        }
    }

    pub fn postpone(&mut self, id: ConnectionId) {
        let slot = id.slot as usize;
        if self.postponed_by_slot.len() <= slot {
            self.postponed_by_slot.resize(slot + 1, None);
        }
        if self.postponed_by_slot[slot].replace(id) != Some(id) {
            self.postponed.push_back(id);
        }
    }

    pub fn pop_postponed(&mut self) -> Option<ConnectionId> {
        let id = self.postponed.pop_front()?;
        self.postponed_by_slot[id.slot as usize].take_if(|postponed| *postponed == id);
        Some(id)
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_was_just_served_goes_before_a_crowd() {
        let id = |slot| ConnectionId { slot, serial: 1 };
        let mut queue = SendQueue::default();
        queue.note_sent(id(1), 0);
        queue.note_sent(id(2), RECENT_US);
        queue.dirty.extend([0, 1, 2, 3].map(id));
        queue.queue_dirty(RECENT_US + 1);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop_new())), [2, 0, 1, 3].map(id));
    }
}
