//! One connection's unanswered requests, oldest first. Replies must go out in this order.
//!
//! A request is queued only if it is a write, or if something is queued before it. The counts kept
//! here always match the queue's contents.

use crate::limits::{LARGE_BYTES, MAX_QUEUED_BYTES, MAX_QUEUED_REQUESTS, MAX_READS_AHEAD_OF_WRITE};
use crate::store::tree::Tree;
use crate::store::{Guess, Lookahead};
use crate::wire::Op;
use crate::wire::reply::Status;
use crate::wire::request::Request;
use smallvec::SmallVec;
use std::collections::VecDeque;

/// A queued read this short needs no allocation.
const INLINE_BODY_BYTES: usize = 64;
/// An emptied queue keeps room for this many requests.
const KEPT_CAPACITY: usize = 64;

pub(super) enum Pending {
    /// A write that is on its way through the log.
    Logged {
        xid: i32,
        op: Op,
    },
    /// A read that must see the writes before it, and not those after it.
    Read,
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

pub(super) struct QueuedRead {
    xid: i32,
    op: Op,
    body: SmallVec<[u8; INLINE_BODY_BYTES]>,
    pub(crate) guess: Option<Guess>,
}

impl QueuedRead {
    pub(crate) fn request(&self) -> Request<'_> {
        Request { xid: self.xid, op: self.op, body: &self.body }
    }
}

#[derive(Default)]
pub(super) struct RequestQueue {
    /// Each request with the time at which it arrived.
    requests: VecDeque<(Pending, u64)>,
    /// One for each `Pending::Read`. They are kept apart, so that a queue of writes is small.
    reads: VecDeque<QueuedRead>,
    write_count: usize,
    bytes: usize,
    /// The estimated replies to the large reads queued since the queue last held no read.
    large_read_bytes: usize,
}

impl RequestQueue {
    pub(crate) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.requests.len() >= MAX_QUEUED_REQUESTS || self.bytes >= MAX_QUEUED_BYTES
    }

    pub(crate) fn has_writes(&self) -> bool {
        self.write_count > 0
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.requests.capacity() * size_of::<(Pending, u64)>()
            + self.reads.capacity() * size_of::<QueuedRead>()
            + self.bytes
    }

    pub(crate) fn front(&self) -> Option<&Pending> {
        self.requests.front().map(|(pending, _)| pending)
    }

    pub(crate) fn first_read(&self) -> Option<&QueuedRead> {
        self.reads.front()
    }

    /// Looks up the nodes of the next reads together, even those behind other writes. Those writes
    /// are usually applied at once, while the nodes are still in the CPU's cache.
    #[inline]
    pub(crate) fn guess_next_reads(&mut self, tree: &Tree) {
        if self.reads.front().is_some_and(|read| read.guess.is_none()) {
            let mut lookahead = Lookahead::default();
            let guesses = lookahead.guess_first(tree, self.reads.iter().map(|read| &read.body[..]));
            for (read, &guess) in self.reads.iter_mut().zip(guesses) {
                read.guess = Some(guess);
            }
        }
    }

    pub(crate) fn push_write(&mut self, xid: i32, op: Op, arrived_us: u64) {
        self.write_count += 1;
        self.requests.push_back((Pending::Logged { xid, op }, arrived_us));
    }

    pub(crate) fn push_ready(&mut self, ready: Ready, arrived_us: u64) {
        self.bytes += ready.bytes();
        self.requests.push_back((Pending::Ready(Box::new(ready)), arrived_us));
    }

    #[inline]
    pub(crate) fn push_read(
        &mut self,
        request: &Request,
        estimated_reply_bytes: usize,
        arrived_us: u64,
    ) {
        if estimated_reply_bytes > LARGE_BYTES {
            self.large_read_bytes += estimated_reply_bytes;
        }
        let Request { xid, op, body } = *request;
        self.bytes += body.len();
        self.reads.push_back(QueuedRead { xid, op, body: SmallVec::from_slice(body), guess: None });
        self.requests.push_back((Pending::Read, arrived_us));
    }

    /// Takes the first request if it is a read.
    #[inline]
    pub(crate) fn pop_read(&mut self) -> Option<(QueuedRead, u64)> {
        let is_read = |(pending, _): &mut _| matches!(pending, Pending::Read);
        let (_, arrived_us) = self.requests.pop_front_if(is_read)?;
        let read = self.take_first_read()?;
        self.handle_popped();
        Some((read, arrived_us))
    }

    #[inline]
    fn take_first_read(&mut self) -> Option<QueuedRead> {
        self.reads.pop_front().inspect(|read| self.bytes -= read.body.len())
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(Pending, u64)> {
        let (pending, arrived_us) = self.requests.pop_front()?;
        match &pending {
            Pending::Logged { .. } => self.write_count -= 1,
            Pending::Read => drop(self.take_first_read()),
            Pending::Ready(ready) => self.bytes -= ready.bytes(),
        }
        self.handle_popped();
        Some((pending, arrived_us))
    }

    #[inline]
    fn handle_popped(&mut self) {
        if self.requests.len() == self.write_count {
            self.large_read_bytes = 0;
        }
        if self.requests.is_empty() {
            self.requests.shrink_to(KEPT_CAPACITY);
            self.reads.shrink_to(KEPT_CAPACITY);
        }
    }

    /// Whether another write may enter the log now.
    ///
    /// Once it has, the reads before it must be answered before it is applied, even if memory is
    /// short by then. So the write waits while those reads are many or large, or while they are
    /// themselves waiting for memory, which is why reads would be queued behind no write.
    pub(crate) fn has_room_for_write(&self, max_large_read_bytes: usize) -> bool {
        let read_count = self.requests.len() - self.write_count;
        read_count == 0
            || (self.has_writes()
                && read_count <= MAX_READS_AHEAD_OF_WRITE
                && self.large_read_bytes <= max_large_read_bytes)
    }
}
