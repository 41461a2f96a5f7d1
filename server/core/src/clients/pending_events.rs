//! The shared events that one connection has yet to be sent, and their places among its replies.
//!
//! The connection's own bytes stay in its output buffer. What goes on the wire is, for each segment
//! in order, some own bytes and then the segment's events; and after them the remaining own bytes.

use super::shared_events::{BlockId, EventMask, SharedEvents};
use std::collections::VecDeque;

/// Holds its block in the `SharedEvents`.
struct Segment {
    own_bytes_before: usize,
    block: BlockId,
    events: EventMask,
}

pub(super) struct PendingEvents {
    segments: VecDeque<Segment>,
    /// The sum of `own_bytes_before`.
    own_bytes: usize,
    /// How much of the first segment's events has gone.
    sent_bytes: usize,
    /// When the socket last took anything.
    pub(crate) progressed_us: u64,
}

impl PendingEvents {
    pub(crate) fn new(now_us: u64) -> Self {
        let segments = VecDeque::with_capacity(1);
        Self { segments, own_bytes: 0, sent_bytes: 0, progressed_us: now_us }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.segments.capacity() * size_of::<Segment>()
    }

    /// The size of the blocks that cannot be freed because of this connection.
    pub(crate) fn pinned_bytes(&self, shared: &SharedEvents) -> usize {
        let mut previous = None;
        let blocks = self.segments.iter().map(|segment| segment.block);
        blocks.filter(|&id| previous.replace(id) != Some(id)).map(|id| shared.block_bytes(id)).sum()
    }

    /// Adds events of the open block, after all `unsent_own_bytes` of the output buffer.
    pub(crate) fn push(
        &mut self,
        events: EventMask,
        unsent_own_bytes: usize,
        shared: &mut SharedEvents,
    ) {
        let block = shared.open_block();
        let own_bytes_before = unsent_own_bytes - self.own_bytes;
        match self.segments.back_mut() {
            Some(last) if last.block == block && own_bytes_before == 0 => last.events |= events,
            _ => {
                shared.hold(block);
                self.own_bytes = unsent_own_bytes;
                self.segments.push_back(Segment { own_bytes_before, block, events });
            }
        }
    }

    /// Everything unsent, in order. `own` is the unsent part of the output buffer.
    pub(crate) fn slices<'a>(
        &'a self,
        own: &'a [u8],
        shared: &'a SharedEvents,
    ) -> impl Iterator<Item = &'a [u8]> {
        let (mut between, after) = own.split_at(self.own_bytes);
        let mut sent_bytes = self.sent_bytes;
        let segments = self.segments.iter().flat_map(move |segment| {
            let before = between.split_off(..segment.own_bytes_before).unwrap_or_default();
            let mut skipped = std::mem::take(&mut sent_bytes);
            let events = shared.runs(segment.block, segment.events).map(move |run| {
                let (gone, rest) = run.split_at(skipped.min(run.len()));
                skipped -= gone.len();
                rest
            });
            std::iter::once(before).chain(events)
        });
        segments.chain([after]).filter(|slice| !slice.is_empty())
    }

    /// Drops the first `bytes` of `slices`. Returns how many of them were the connection's own.
    pub(crate) fn advance(&mut self, mut bytes: usize, shared: &mut SharedEvents) -> usize {
        let mut own_sent = 0;
        while let Some(first) = self.segments.front_mut() {
            let own = bytes.min(first.own_bytes_before);
            first.own_bytes_before -= own;
            self.own_bytes -= own;
            own_sent += own;
            bytes -= own;

            let event_bytes: usize = shared.runs(first.block, first.events).map(<[u8]>::len).sum();
            let left = event_bytes - self.sent_bytes;
            if bytes < left {
                self.sent_bytes += bytes;
                return own_sent;
            }
            bytes -= left;
            self.sent_bytes = 0;
            shared.release(first.block);
            self.segments.pop_front();
        }
        own_sent + bytes
    }

    pub(crate) fn discard(self, shared: &mut SharedEvents) {
        for segment in self.segments {
            shared.release(segment.block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Zxid;
    use crate::wire::reply::Event;

    #[test]
    fn any_mix_of_replies_events_and_short_sends_goes_out_in_order() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut shared = SharedEvents::default();
            let mut pending_events = PendingEvents::new(0);
            let mut own = Vec::new();
            let mut expected = Vec::new();
            for step in 0..2000 {
                match random.u8(..40) {
                    0 => {
                        let reply = vec![step as u8; random.usize(1..50)];
                        own.extend(&reply);
                        expected.extend(reply);
                    }
                    1 => {
                        let unsent =
                            pending_events.slices(&own, &shared).collect::<Vec<_>>().concat();
                        assert_eq!(unsent, expected, "seed {seed}");
                        let sent = random.usize(..=expected.len());
                        own.drain(..pending_events.advance(sent, &mut shared));
                        expected.drain(..sent);
                    }
                    _ => {
                        let path = "/x".repeat(random.usize(1..9));
                        let bit = shared.push(Event::Created, Zxid(step), &path);
                        if random.u64(..50) >= seed {
                            pending_events.push(bit, own.len(), &mut shared);
                            Event::Created.put(&mut expected, Zxid(step), &path);
                        }
                        shared.make_room();
                    }
                }
            }
            assert_eq!(pending_events.advance(expected.len(), &mut shared), own.len());
            assert!(pending_events.is_empty());
            assert_eq!(shared.held_bytes(), 0);
        }
    }
}
