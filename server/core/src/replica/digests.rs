//! This replica's digest after each recent entry. The leader uses it to check a follower's digest
//! at whichever index the follower has applied.
//!
//! Callers must push digests in the order of their indexes.

use std::collections::VecDeque;

const MAX_DIGESTS: usize = 4096;

pub(super) struct Digests {
    /// Pairs of log index and digest, in ascending order of index. There is always at least one.
    recent: VecDeque<(u64, u64)>,
}

impl Digests {
    pub(crate) fn new(index: u64, digest: u64) -> Self {
        Self { recent: VecDeque::from([(index, digest)]) }
    }

    pub(crate) fn push(&mut self, index: u64, digest: u64) {
        if self.recent.len() == MAX_DIGESTS {
            self.recent.pop_front();
        }
        self.recent.push_back((index, digest));
    }

    pub(crate) fn latest(&self) -> (u64, u64) {
        self.recent.back().copied().unwrap_or_default()
    }

    /// The digest after the entry at `index`, if it is known. Entries without commands are not
    /// listed, because they leave the digest unchanged.
    pub(crate) fn at(&self, index: u64) -> Option<u64> {
        let later = self.recent.partition_point(|&(listed, _)| listed <= index);
        let (listed, digest) = *self.recent.get(later.checked_sub(1)?)?;
        // An entry after the last listed one may have commands that are not yet applied here.
        if listed == index || later < self.recent.len() { Some(digest) } else { None }
    }
}
