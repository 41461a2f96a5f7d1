//! The order in which connections get their output.
//!
//! An iteration sends only so much. The rest is postponed to later iterations, where it does not hold
//! up the replies to newer requests. Among new output, that of clients in the middle of an exchange
//! goes first, since they pay for a delay at each of its steps.
//!
//! A *crowd* is many connections that get output at once, other than the reply to a short request.
//! They are the watchers of one znode, or clients that pipeline their requests. Their output is
//! postponed for a while, even such a reply, because each watcher next reads what has changed.
//! Otherwise it would fill the iteration, and push other clients' replies to the end of the queue.

use super::set::MAX_SHORT_INPUT_BYTES;
use paddock_core::clients::Clients;
use paddock_core::ids::{ConnectionId, MILLISECOND_US, SECOND_US};
use std::collections::VecDeque;

/// A client is in the middle of an exchange if it was sent something this recently.
const RECENT_US: u64 = 50 * MILLISECOND_US;
/// Fewer leave room for others in the same iteration.
const MIN_CROWD_SIZE: usize = 64;
/// Long enough for all of a crowd to get the event and to read.
const CROWD_US: u64 = SECOND_US;

#[derive(Default)]
pub(super) struct SendQueue {
    /// Connections with new output, in this iteration.
    new: VecDeque<ConnectionId>,
    postponed: VecDeque<ConnectionId>,
    slots: Slots,
    /// It is empty between calls, and is kept for its allocation.
    dirty: Vec<ConnectionId>,
}

/// A connection inherits this from the last one in its slot, which at worst changes its place in the
/// order for a moment.
#[derive(Clone, Default)]
struct Slot {
    /// The connection in this slot that is in `SendQueue::postponed`.
    postponed: Option<ConnectionId>,
    /// Whether the last input was short, and nothing has been sent since.
    has_short_request: bool,
    recent_until_us: u64,
    in_crowd_until_us: u64,
}

#[derive(Default)]
struct Slots(Vec<Slot>);

impl Slots {
    fn of(&mut self, id: ConnectionId) -> &mut Slot {
        let slot = id.slot as usize;
        if self.0.len() <= slot {
            self.0.resize(slot + 1, Slot::default());
        }
        &mut self.0[slot]
    }
}

impl SendQueue {
    /// Takes the connections that need attention. They may have closed by the time of their turn.
    pub fn collect(&mut self, clients: &mut Clients, now_us: u64) {
        clients.take_dirty(&mut self.dirty);
        self.queue_dirty(now_us);
    }

    fn queue_dirty(&mut self, now_us: u64) {
        let mut dirty = std::mem::take(&mut self.dirty);
        let candidates = dirty.iter().filter(|&&id| !self.slots.of(id).has_short_request);
        let has_crowd = candidates.count() >= MIN_CROWD_SIZE;
        dirty.retain(|&id| {
            let slot = self.slots.of(id);
            if has_crowd && !slot.has_short_request {
                slot.in_crowd_until_us = now_us + CROWD_US;
            }
            if now_us < slot.in_crowd_until_us {
                self.postpone(id);
            } else if now_us < slot.recent_until_us {
                self.new.push_back(id);
            } else {
                return true;
            }
            false
        });
        self.new.extend(dirty.drain(..));
        self.dirty = dirty;
    }

    pub fn note_input(&mut self, id: ConnectionId, length: usize) {
        self.slots.of(id).has_short_request = length <= MAX_SHORT_INPUT_BYTES;
    }

    pub fn note_sent(&mut self, id: ConnectionId, now_us: u64) {
        let slot = self.slots.of(id);
        slot.has_short_request = false;
        slot.recent_until_us = now_us + RECENT_US;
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
        if self.slots.of(id).postponed.replace(id) != Some(id) {
            self.postponed.push_back(id);
        }
    }

    pub fn pop_postponed(&mut self) -> Option<ConnectionId> {
        let id = self.postponed.pop_front()?;
        self.slots.of(id).postponed.take_if(|postponed| *postponed == id);
        Some(id)
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::iter::from_fn;

    const CROWD: std::ops::Range<u32> = 10..10 + MIN_CROWD_SIZE as u32;

    fn id(slot: u32) -> ConnectionId {
        ConnectionId { slot, serial: 1 }
    }

    /// Sends everything. Returns the slots whose output was new, in order, and the postponed ones.
    fn iterate(
        queue: &mut SendQueue,
        now_us: u64,
        asking: impl IntoIterator<Item = u32>,
        others: impl IntoIterator<Item = u32>,
    ) -> (Vec<u32>, Vec<u32>) {
        for slot in asking {
            queue.note_input(id(slot), MAX_SHORT_INPUT_BYTES);
            queue.dirty.push(id(slot));
        }
        queue.dirty.extend(others.into_iter().map(id));
        queue.queue_dirty(now_us);
        let new = Vec::from_iter(from_fn(|| queue.pop_new()).map(|id| id.slot));
        let postponed = Vec::from_iter(from_fn(|| queue.pop_postponed()).map(|id| id.slot));
        new.iter().chain(&postponed).for_each(|&slot| queue.note_sent(id(slot), now_us));
        (new, postponed)
    }

    #[test]
    fn a_client_that_was_just_served_goes_first() {
        let mut queue = SendQueue::default();
        iterate(&mut queue, 0, [1], []);
        iterate(&mut queue, RECENT_US, [2], []);
        assert_eq!(iterate(&mut queue, RECENT_US + 1, 0..4, []), (vec![2, 0, 1, 3], vec![]));
    }

    #[test]
    fn a_crowds_events_and_its_next_replies_leave_the_new_output_to_others() {
        let mut queue = SendQueue::default();
        assert_eq!(iterate(&mut queue, 0, [1], CROWD), (vec![1], CROWD.collect()));
        // An idle client's read, and the event of a lock's waiter.
        assert_eq!(iterate(&mut queue, 1, CROWD.chain([2]), [3]), (vec![2, 3], CROWD.collect()));
        assert_eq!(iterate(&mut queue, CROWD_US, CROWD, []), (CROWD.collect(), vec![]));
    }

    #[test]
    fn many_clients_that_pipeline_are_a_crowd() {
        let mut queue = SendQueue::default();
        CROWD.for_each(|slot| queue.note_input(id(slot), MAX_SHORT_INPUT_BYTES + 1));
        assert_eq!(iterate(&mut queue, 0, [1], CROWD), (vec![1], CROWD.collect()));
    }

    #[test]
    fn a_few_watchers_are_no_crowd() {
        let few = || CROWD.skip(1);
        assert_eq!(iterate(&mut SendQueue::default(), 0, [], few()), (few().collect(), vec![]));
    }
}
