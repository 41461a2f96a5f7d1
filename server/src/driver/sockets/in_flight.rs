//! Limits the output that the I/O threads have been given and have not yet sent, so that a reply
//! does not wait behind much of it.
//!
//! Invariant: neither new nor postponed output can fill the room of the other, and long output
//! cannot fill the room of short replies.

/// Output is measured in shares, and one share is this much for each thread.
const SHARE_PER_THREAD_BYTES: usize = 1 << 20;
/// The fixed cost of one send, expressed as the bytes that take as long to copy and encrypt.
const SEND_COST_BYTES: usize = 4 << 10;

/// Which part of the `SendQueue` a send came from.
#[derive(Clone, Copy)]
pub(super) enum Priority {
    New,
    Postponed,
}

/// A send in flight. It must be given back to `InFlight::finish`.
pub(super) struct PendingSend {
    priority: Priority,
    cost_bytes: usize,
}

pub(super) struct InFlight {
    share_bytes: usize,
    new_bytes: usize,
    postponed_bytes: usize,
}

impl InFlight {
    pub fn new(thread_count: usize) -> Self {
        Self {
            share_bytes: SHARE_PER_THREAD_BYTES * thread_count,
            new_bytes: 0,
            postponed_bytes: 0,
        }
    }

    pub fn has_room_for_new(&self, length: usize) -> bool {
        let shares = if length <= SEND_COST_BYTES { 2 } else { 1 };
        self.new_bytes < shares * self.share_bytes
    }

    pub fn has_room_for_postponed(&self) -> bool {
        self.new_bytes + self.postponed_bytes < self.share_bytes
            || self.postponed_bytes < self.share_bytes / 2
    }

    pub fn begin(&mut self, priority: Priority, length: usize) -> PendingSend {
        let cost_bytes = SEND_COST_BYTES + length;
        *self.bytes_of(priority) += cost_bytes;
        PendingSend { priority, cost_bytes }
    }

    pub fn finish(&mut self, send: PendingSend) {
        *self.bytes_of(send.priority) -= send.cost_bytes;
    }

    pub fn is_empty(&self) -> bool {
        self.new_bytes + self.postponed_bytes == 0
    }

    fn bytes_of(&mut self, priority: Priority) -> &mut usize {
        match priority {
            Priority::New => &mut self.new_bytes,
            Priority::Postponed => &mut self.postponed_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{New, Postponed};
    use super::*;

    #[test]
    fn a_crowd_with_long_output_leaves_room_for_a_short_reply_and_both_queues_advance() {
        for (length, order) in [(10_000, [New, Postponed]), (128 << 10, [Postponed, New])] {
            let mut in_flight = InFlight::new(1);
            let mut sends = Vec::new();
            for priority in order {
                let has_room = |in_flight: &InFlight| match priority {
                    New => in_flight.has_room_for_new(length),
                    Postponed => in_flight.has_room_for_postponed(),
                };
                assert!(has_room(&in_flight));
                while has_room(&in_flight) {
                    sends.push(in_flight.begin(priority, length));
                    assert!(sends.len() * length <= 3 * SHARE_PER_THREAD_BYTES);
                }
            }
            assert!(in_flight.has_room_for_new(100));
            sends.into_iter().for_each(|send| in_flight.finish(send));
            assert!(in_flight.is_empty());
        }
    }
}
