//! What one connection has yet to send: its own bytes, and its shared events in their places among
//! them. Bytes go out in exactly the order in which they were added.
//!
//! An idle connection holds no buffer. Emptied buffers go to a small pool that all share.

use super::pending_events::PendingEvents;
use super::shared_events::{EventMask, SharedEvents};

const MAX_SPARE_BUFFERS: usize = 64;
const MAX_SPARE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct SpareBuffers(Vec<Vec<u8>>);

impl SpareBuffers {
    fn put(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < MAX_SPARE_BUFFERS && buffer.capacity() <= MAX_SPARE_BYTES {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

#[derive(Default)]
pub(super) struct SendBuffer {
    own: Vec<u8>,
    /// How much of `own` has gone.
    sent_bytes: usize,
    /// The events that it shares with other connections, while any is unsent.
    pending_events: Option<Box<PendingEvents>>,
}

impl SendBuffer {
    /// The unsent bytes, without the shared events.
    pub(crate) fn unsent(&self) -> &[u8] {
        &self.own[self.sent_bytes..]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.unsent().is_empty() && self.pending_events.is_none()
    }

    pub(crate) fn pending_events(&self) -> Option<&PendingEvents> {
        self.pending_events.as_deref()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.own.capacity()
    }

    pub(crate) fn unused_bytes(&self) -> usize {
        self.own.capacity() - self.own.len()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.own.capacity() + self.pending_events().map_or(0, PendingEvents::held_bytes)
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.own.extend_from_slice(bytes);
    }

    /// The buffer to encode a reply into. The caller may only add to its end.
    pub(crate) fn writer(&mut self, spare: &mut SpareBuffers) -> &mut Vec<u8> {
        if self.own.capacity() == 0 {
            self.own = spare.0.pop().unwrap_or_default();
        }
        &mut self.own
    }

    /// Adds events of the open block without copying them.
    pub(crate) fn share(&mut self, events: EventMask, shared: &mut SharedEvents, now_us: u64) {
        let unsent_bytes = self.unsent().len();
        let pending_events =
            self.pending_events.get_or_insert_with(|| Box::new(PendingEvents::new(now_us)));
        pending_events.push(events, unsent_bytes, shared);
    }

    /// The next bytes to send, which is not always all of them.
    pub(crate) fn next<'a>(&'a self, shared: &'a SharedEvents) -> &'a [u8] {
        let Some(pending_events) = &self.pending_events else { return self.unsent() };
        pending_events.slices(self.unsent(), shared).next().unwrap_or_default()
    }

    /// Like `next`, but joins short pieces in `buffer`, so that they take one system call.
    pub(crate) fn gather<'a>(&'a self, shared: &'a SharedEvents, buffer: &'a mut [u8]) -> &'a [u8] {
        let Some(pending_events) = &self.pending_events else { return self.unsent() };
        let mut filled = 0;
        for slice in pending_events.slices(self.unsent(), shared) {
            if filled == 0 && slice.len() >= buffer.len() {
                return slice;
            }
            let length = slice.len().min(buffer.len() - filled);
            buffer[filled..filled + length].copy_from_slice(&slice[..length]);
            filled += length;
            if filled == buffer.len() {
                break;
            }
        }
        &buffer[..filled]
    }

    /// Drops the first `bytes`, which the socket has taken.
    pub(crate) fn advance(
        &mut self,
        bytes: usize,
        shared: &mut SharedEvents,
        spare: &mut SpareBuffers,
        now_us: u64,
    ) {
        if let Some(pending_events) = &mut self.pending_events {
            pending_events.progressed_us = now_us;
            self.sent_bytes += pending_events.advance(bytes, shared);
            self.pending_events.take_if(|pending_events| pending_events.is_empty());
        } else {
            self.sent_bytes += bytes;
        }
        if self.unsent().is_empty() {
            spare.put(std::mem::take(&mut self.own));
            self.sent_bytes = 0;
        } else if self.sent_bytes > self.unsent().len() {
            // Copying only once half has gone keeps the total work linear.
            self.own = self.unsent().to_vec();
            self.sent_bytes = 0;
        }
    }

    pub(crate) fn discard(&mut self, shared: &mut SharedEvents) {
        if let Some(pending_events) = std::mem::take(self).pending_events {
            pending_events.discard(shared);
        }
    }
}
