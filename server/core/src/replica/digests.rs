//! This replica's digest after each recent entry, for comparing with others.

use std::collections::VecDeque;

const REMEMBERED: usize = 4096;

pub(super) struct Digests {
    /// Each an index and a digest, in the order of the indexes. Never empty.
    recent: VecDeque<(u64, u64)>,
}

impl Digests {
    pub fn new(index: u64, digest: u64) -> Self {
        Self { recent: VecDeque::from([(index, digest)]) }
    }

    pub fn push(&mut self, index: u64, digest: u64) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back((index, digest));
    }

    pub fn latest(&self) -> (u64, u64) {
        self.recent.back().copied().unwrap_or_default()
    }

    /// Entries without commands leave the digest as it was, and are not listed.
    pub fn at(&self, index: u64) -> Option<u64> {
        let later = self.recent.partition_point(|&(listed, _)| listed <= index);
        let (listed, digest) = *self.recent.get(later.checked_sub(1)?)?;
        // Past the last one listed, an entry may have commands that are not yet applied here.
        (listed == index || later < self.recent.len()).then_some(digest)
    }
}
