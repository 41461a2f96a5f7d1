//! One connection's unanswered requests, oldest first. Replies must go out in this order.
//!
//! A request is queued only if it is a write, or if something is queued before it. The counts kept
//! here always match the queue's contents.

use super::queued_reads::QueuedReads;
use crate::limits::{LARGE_BYTES, MAX_QUEUED_BYTES, MAX_QUEUED_REQUESTS, MAX_READS_AHEAD_OF_WRITE};
use crate::wire::Op;
use crate::wire::reply::Status;
use std::collections::VecDeque;

/// An emptied queue keeps room for this many entries.
const KEPT_CAPACITY: usize = 64;

pub(super) enum Pending {
    /// A write that is on its way through the log.
    Logged {
        xid: i32,
    },
    /// Reads that arrived together. They must see the writes before them, and not those after them.
    Reads {
        count: usize,
    },
    Ready(Box<Ready>),
}

/// A request whose result was known on arrival.
pub(super) struct Ready {
    pub(crate) xid: i32,
    pub(crate) op: Op,
    pub(crate) status: Status,
    pub(crate) body: Box<[u8]>,
}

impl Ready {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }
}

/// The size of some consecutive reads.
#[derive(Clone, Copy, Default)]
pub(super) struct ReadRun {
    pub(crate) count: usize,
    pub(crate) frame_bytes: usize,
    /// The estimated replies to the large ones, while they wait in the queue.
    large_reply_bytes: usize,
}

impl ReadRun {
    #[inline]
    pub(crate) fn add(&mut self, frame_bytes: usize, estimated_reply_bytes: usize) {
        self.count += 1;
        self.frame_bytes += frame_bytes;
        if estimated_reply_bytes > LARGE_BYTES {
            self.large_reply_bytes += estimated_reply_bytes;
        }
    }
}

#[derive(Default)]
pub(super) struct RequestQueue {
    /// Each entry with the time at which it arrived.
    entries: VecDeque<(Pending, u64)>,
    /// The requests of all `Pending::Reads`. Most connections never queue a read.
    reads: Option<Box<QueuedReads>>,
    request_count: usize,
    write_count: usize,
    read_bytes: usize,
    ready_bytes: usize,
    /// The estimated replies to the large reads queued since the queue last held no read.
    large_read_bytes: usize,
}

impl RequestQueue {
    pub(crate) fn len(&self) -> usize {
        self.request_count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.request_count == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.is_full_with(ReadRun::default())
    }

    #[inline]
    pub(crate) fn is_full_with(&self, run: ReadRun) -> bool {
        self.request_count + run.count >= MAX_QUEUED_REQUESTS
            || self.read_bytes + self.ready_bytes + run.frame_bytes >= MAX_QUEUED_BYTES
    }

    pub(crate) fn has_writes(&self) -> bool {
        self.write_count > 0
    }

    pub(crate) fn ends_with_read(&self) -> bool {
        matches!(self.entries.back(), Some((Pending::Reads { .. }, _)))
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<(Pending, u64)>()
            + self.reads.as_deref().map_or(0, QueuedReads::held_bytes)
            + self.ready_bytes
    }

    pub(crate) fn front(&self) -> Option<&(Pending, u64)> {
        self.entries.front()
    }

    #[inline]
    pub(crate) fn push_write(&mut self, xid: i32, arrived_us: u64) {
        self.request_count += 1;
        self.write_count += 1;
        self.entries.push_back((Pending::Logged { xid }, arrived_us));
    }

    pub(crate) fn push_ready(&mut self, ready: Ready, arrived_us: u64) {
        self.request_count += 1;
        self.ready_bytes += ready.bytes();
        self.entries.push_back((Pending::Ready(Box::new(ready)), arrived_us));
    }

    /// `input` must start with the frames of `run`, which must not be empty.
    #[inline]
    pub(crate) fn push_reads(&mut self, input: &[u8], run: ReadRun, arrived_us: u64) {
        self.reads.get_or_insert_default().push(&input[..run.frame_bytes]);
        self.request_count += run.count;
        self.read_bytes += run.frame_bytes;
        self.large_read_bytes += run.large_reply_bytes;
        match self.entries.back_mut() {
            Some((Pending::Reads { count }, last_us)) if *last_us == arrived_us => {
                *count += run.count;
            }
            _ => self.entries.push_back((Pending::Reads { count: run.count }, arrived_us)),
        }
    }

    /// Takes the first request if it is a write. Returns its xid and when it arrived.
    #[inline(always)]
    pub(crate) fn pop_write(&mut self) -> Option<(i32, u64)> {
        let &(Pending::Logged { xid }, arrived_us) = self.entries.front()? else { return None };
        self.entries.pop_front();
        self.write_count -= 1;
        self.handle_popped(1);
        Some((xid, arrived_us))
    }

    /// Takes the first request if its result is known.
    pub(crate) fn pop_ready(&mut self) -> Option<Box<Ready>> {
        let is_ready = |(pending, _): &mut _| matches!(pending, Pending::Ready(_));
        let (Pending::Ready(ready), _) = self.entries.pop_front_if(is_ready)? else { return None };
        self.ready_bytes -= ready.bytes();
        self.handle_popped(1);
        Some(ready)
    }

    /// Lends the reads out, so that the connection can be changed while they are answered. They
    /// must come back through `pop_reads` before the queue is used again.
    pub(crate) fn lend_reads(&mut self) -> Box<QueuedReads> {
        self.reads.take().unwrap_or_default()
    }

    /// Drops the reads that were `answered`, which must all be of the first entry.
    #[inline]
    pub(crate) fn pop_reads(&mut self, mut reads: Box<QueuedReads>, answered: ReadRun) {
        reads.drop_first(answered.count, answered.frame_bytes);
        self.reads = Some(reads);
        self.read_bytes -= answered.frame_bytes;
        if let Some((Pending::Reads { count }, _)) = self.entries.front_mut() {
            *count -= answered.count;
            if *count == 0 {
                self.entries.pop_front();
            }
        }
        self.handle_popped(answered.count);
    }

    #[inline]
    fn handle_popped(&mut self, count: usize) {
        self.request_count -= count;
        if self.request_count == self.write_count {
            self.large_read_bytes = 0;
        }
        if self.is_empty() {
            self.entries.shrink_to(KEPT_CAPACITY);
        }
    }

    /// Whether another write may enter the log now.
    ///
    /// Once it has, the reads before it must be answered before it is applied, even if memory is
    /// short by then. So the write waits while those reads are many or large, or while they are
    /// themselves waiting for memory, which is why reads would be queued behind no write.
    pub(crate) fn has_room_for_write(&self, max_large_read_bytes: usize) -> bool {
        let read_count = self.request_count - self.write_count;
        read_count == 0
            || (self.has_writes()
                && read_count <= MAX_READS_AHEAD_OF_WRITE
                && self.large_read_bytes <= max_large_read_bytes)
    }
}
