//! The reads that wait in one connection's queue. They are kept as they came off the wire, so that
//! a run of them is queued with one copy, and answered by the same code as reads that never waited.

use crate::store::tree::Tree;
use crate::store::{Guess, Lookahead};
use crate::wire::request::Frames;

/// The buffer shrinks to this when its reads have been answered.
const KEPT_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct QueuedReads {
    frames: Vec<u8>,
    /// How much of `frames` has been answered.
    answered_bytes: usize,
    /// Has a guess for each of the first few reads that are left.
    lookahead: Lookahead,
}

impl QueuedReads {
    pub(crate) fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.frames.capacity()
    }

    pub(crate) fn push(&mut self, frames: &[u8]) {
        self.frames.extend_from_slice(frames);
    }

    /// Returns the reads, and guesses for the first few. Their nodes are looked up together, even
    /// those of reads behind other writes. Those writes are usually applied at once, while the nodes
    /// are still in the CPU's cache.
    #[inline]
    pub(crate) fn first(&mut self, tree: &Tree) -> (Frames<'_>, &[Guess]) {
        let frames = Frames::new(&self.frames[self.answered_bytes..], usize::MAX);
        if self.lookahead.unused().is_empty() {
            self.lookahead.guess_first(tree, frames.clone().map(|read| read.body));
        }
        (frames, self.lookahead.unused())
    }

    /// `count` must be at most the number of guesses that `first` returned.
    #[inline]
    pub(crate) fn drop_first(&mut self, count: usize, frame_bytes: usize) {
        self.lookahead.skip(count);
        self.answered_bytes += frame_bytes;
        // Copying only once half has gone keeps the total work linear.
        if self.answered_bytes > self.frames.len() / 2 {
            self.frames.drain(..std::mem::take(&mut self.answered_bytes));
            self.frames.shrink_to(KEPT_BYTES);
        }
    }
}
