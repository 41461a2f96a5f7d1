//! The order in which connections get their output.
//!
//! An iteration sends only so much. The rest is postponed to later iterations, where it does not hold
//! up the replies to newer requests. Among new output, that of clients in the middle of an exchange
//! goes first, since they pay for a delay at each of its steps.
//!
//! A *crowd* would fill the iteration, and push other clients' replies to the end of the queue. So
//! its output starts among the postponed. There are two kinds:
//! - Many clients that pipeline their requests, which shows as long input.
//! - Many watchers of one znode, which shows as output that nobody asked for. Each of them next
//!   reads what has changed, so it stays in the crowd for a while.
//!
//! Postponed short replies alternate with all other postponed output. So a watcher's read is answered
//! while the others' events are still going out. That reply is then cheaper too: the socket is still
//! in the CPU's cache, and TCP needs no packet of its own to acknowledge the read.

use super::set::MAX_SHORT_INPUT_BYTES;
use paddock_core::clients::Clients;
use paddock_core::ids::{ConnectionId, MILLISECOND_US, SECOND_US};
use std::collections::VecDeque;

/// A client is in the middle of an exchange if it was sent something this recently.
const RECENT_US: u64 = 50 * MILLISECOND_US;
/// In one iteration. Fewer connections leave room for the others.
const MIN_CROWD_SIZE: usize = 64;
/// Long enough for all watchers to get the event and to read.
const WATCHERS_CROWD_US: u64 = SECOND_US;
/// Up to this size, a reply takes about as long to send as an event. Longer ones would hold up the
/// events for much longer than they save.
const MAX_SHORT_REPLY_BYTES: usize = 2 << 10;

#[derive(Default)]
pub(super) struct SendQueue {
    /// Connections with new output, in this iteration.
    new: VecDeque<ConnectionId>,
    postponed: Postponed,
    slots: Slots,
    /// It is empty between calls, and is kept for its allocation.
    dirty: Vec<ConnectionId>,
}

#[derive(Default)]
struct Postponed {
    short_replies: VecDeque<ConnectionId>,
    others: VecDeque<ConnectionId>,
    prefers_reply: bool,
}

impl Postponed {
    fn pop(&mut self) -> Option<ConnectionId> {
        self.prefers_reply = !self.prefers_reply;
        if self.prefers_reply {
            self.short_replies.pop_front().or_else(|| self.others.pop_front())
        } else {
            self.others.pop_front().or_else(|| self.short_replies.pop_front())
        }
    }

    fn is_empty(&self) -> bool {
        self.short_replies.is_empty() && self.others.is_empty()
    }
}

/// A connection inherits this from the last one in its slot, which at worst changes its place in the
/// order for a moment.
#[derive(Clone, Default)]
struct Slot {
    /// The connection in this slot that is in `SendQueue::postponed`.
    postponed: Option<ConnectionId>,
    cause: Cause,
    has_short_reply: bool,
    recent_until_us: u64,
    in_crowd_until_us: u64,
}

/// Why a connection would have output now. It is a guess, which changes only the order of sends.
#[derive(Clone, Copy, Default, PartialEq)]
enum Cause {
    #[default]
    Event,
    /// Until the next send.
    ShortInput,
    /// Until the next input, since its replies may take many sends.
    LongInput,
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
        self.queue_dirty(now_us, |id| clients.output(id).len());
    }

    fn queue_dirty(&mut self, now_us: u64, output_bytes: impl Fn(ConnectionId) -> usize) {
        let mut dirty = std::mem::take(&mut self.dirty);
        let [has_many_events, has_many_long_inputs] =
            [Cause::Event, Cause::LongInput].map(|cause| {
                dirty.iter().filter(|&&id| self.slots.of(id).cause == cause).count()
                    >= MIN_CROWD_SIZE
            });
        dirty.retain(|&id| {
            let slot = self.slots.of(id);
            slot.has_short_reply = slot.cause == Cause::ShortInput
                && (1..=MAX_SHORT_REPLY_BYTES).contains(&output_bytes(id));
            if has_many_events && slot.cause == Cause::Event {
                slot.in_crowd_until_us = now_us + WATCHERS_CROWD_US;
            }
            if has_many_long_inputs && slot.cause == Cause::LongInput {
                self.postpone(id);
            } else if now_us < slot.recent_until_us {
                self.push(id, now_us);
            } else {
                return true;
            }
            false
        });
        dirty.drain(..).for_each(|id| self.push(id, now_us));
        self.dirty = dirty;
    }

    pub fn note_input(&mut self, id: ConnectionId, length: usize) {
        self.slots.of(id).cause =
            if length <= MAX_SHORT_INPUT_BYTES { Cause::ShortInput } else { Cause::LongInput };
    }

    pub fn note_sent(&mut self, id: ConnectionId, now_us: u64) {
        let slot = self.slots.of(id);
        if slot.cause == Cause::ShortInput {
            slot.cause = Cause::Event;
        }
        slot.has_short_reply = false;
        slot.recent_until_us = now_us + RECENT_US;
    }

    /// Queues the connection as new, unless it is in a crowd of watchers.
    pub fn push(&mut self, id: ConnectionId, now_us: u64) {
        if now_us < self.slots.of(id).in_crowd_until_us {
            self.postpone(id);
        } else {
            self.new.push_back(id);
        }
    }

    /// Queues a connection that has just been accepted.
    pub fn push_accepted(&mut self, id: ConnectionId) {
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
        let slot = self.slots.of(id);
        if slot.postponed.replace(id) == Some(id) {
            return;
        }
        if slot.has_short_reply {
            self.postponed.short_replies.push_back(id);
        } else {
            self.postponed.others.push_back(id);
        }
    }

    pub fn pop_postponed(&mut self) -> Option<ConnectionId> {
        let id = self.postponed.pop()?;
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
        queue.queue_dirty(now_us, |_| MAX_SHORT_REPLY_BYTES);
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
        iterate(&mut queue, 0, CROWD, []);
        assert_eq!(iterate(&mut queue, 0, [1], CROWD), (vec![1], CROWD.collect()));
        // An idle client's read, and the event of a lock's waiter.
        assert_eq!(iterate(&mut queue, 1, CROWD.chain([2]), [3]), (vec![2, 3], CROWD.collect()));
        assert_eq!(iterate(&mut queue, WATCHERS_CROWD_US, CROWD, []), (CROWD.collect(), vec![]));
    }

    #[test]
    fn many_clients_that_pipeline_are_a_crowd_that_no_watcher_joins() {
        let mut queue = SendQueue::default();
        CROWD.for_each(|slot| queue.note_input(id(slot), MAX_SHORT_INPUT_BYTES + 1));
        for _ in 0..2 {
            let others = CROWD.chain([2]);
            assert_eq!(iterate(&mut queue, 0, [1], others), (vec![1, 2], CROWD.collect()));
        }
        assert_eq!(iterate(&mut queue, 0, [CROWD.start], []), (vec![CROWD.start], vec![]));
    }

    /// The first four of a crowd get their events, and read. Returns the order of the sends that follow.
    fn order_with_replies_of(reply_bytes: usize) -> Vec<u32> {
        let mut queue = SendQueue::default();
        queue.dirty.extend(CROWD.map(id));
        queue.queue_dirty(0, |_| 1);
        for _ in 0..4 {
            let notified = queue.pop_postponed().unwrap();
            queue.note_input(notified, MAX_SHORT_INPUT_BYTES);
            queue.dirty.push(notified);
        }
        queue.queue_dirty(1, |_| reply_bytes);
        from_fn(|| queue.pop_postponed()).map(|id| id.slot).collect()
    }

    #[test]
    fn short_replies_to_watchers_alternate_with_the_events_that_are_left() {
        let expected = [10, 14, 11, 15, 12, 16, 13].into_iter().chain(17..CROWD.end);
        assert_eq!(order_with_replies_of(MAX_SHORT_REPLY_BYTES), Vec::from_iter(expected));
    }

    #[test]
    fn long_replies_to_watchers_wait_until_all_have_their_events() {
        let expected = (14..CROWD.end).chain(10..14);
        assert_eq!(order_with_replies_of(MAX_SHORT_REPLY_BYTES + 1), Vec::from_iter(expected));
    }

    #[test]
    fn a_few_watchers_are_no_crowd() {
        let few = || CROWD.skip(1);
        assert_eq!(iterate(&mut SendQueue::default(), 0, [], few()), (few().collect(), vec![]));
    }
}
