//! Scans read a large state a little at a time, while it goes on changing.
//!
//! A scan finds exactly once everything that exists from its first step to its last. It may or may
//! not find what is created or deleted in between.

use crate::clients::Clients;
use crate::observe::Monitor;
use crate::store::Store;
use std::collections::BTreeSet;
use std::task::Poll;

/// The size limit of a list's text. The item that reaches the limit is the last one listed.
pub const MAX_LIST_BYTES: usize = 32 << 20;

const ITEMS_PER_STEP: usize = 256;
/// Searching or copying this much text takes about as long as visiting an item.
const BYTES_PER_ITEM: usize = 256;

/// What a scan reads.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub store: &'a Store,
    pub monitor: &'a Monitor,
    pub clients: &'a Clients,
    pub now_us: u64,
}

pub trait Scan {
    /// Works until it is done or the budget is spent. Every step must be given the same
    /// `Generation` of the state, and none may follow the one that is `Ready`.
    fn step(&mut self, source: Source, budget: &mut Budget) -> Poll<()>;
}

/// The work that one step may still do, counted in items.
pub struct Budget(usize);

impl Budget {
    pub fn for_one_step() -> Self {
        Self(ITEMS_PER_STEP)
    }

    /// Spends one item, or returns `Pending` if the budget is used up.
    pub fn take_item(&mut self) -> Poll<()> {
        if self.0 == 0 {
            return Poll::Pending;
        }
        self.0 -= 1;
        Poll::Ready(())
    }

    /// Spends the equivalent of searching or copying this much text.
    pub fn spend_bytes(&mut self, bytes: usize) {
        self.spend_items(bytes / BYTES_PER_ITEM);
    }

    pub(crate) fn spend_items(&mut self, items: usize) {
        self.0 = self.0.saturating_sub(items);
    }
}

/// Keeps the smallest distinct items of those offered, up to a count and up to `MAX_LIST_BYTES` of
/// text.
pub(super) struct SmallestN<T> {
    /// Each item, with the size of its text in bytes.
    items: BTreeSet<(T, usize)>,
    limit: usize,
    bytes: usize,
}

impl<T: Ord> SmallestN<T> {
    pub(crate) fn new(limit: usize) -> Self {
        Self { items: BTreeSet::new(), limit, bytes: 0 }
    }

    pub(crate) fn offer(&mut self, item: T, bytes: usize) {
        let is_full = self.items.len() >= self.limit;
        if is_full && self.items.last().is_none_or(|(last, _)| *last <= item) {
            return;
        }
        if self.items.insert((item, bytes)) {
            self.bytes += bytes;
        }
        while let Some(&(_, last_bytes)) = self.items.last()
            && (self.items.len() > self.limit || self.bytes - last_bytes >= MAX_LIST_BYTES)
        {
            self.items.pop_last();
            self.bytes -= last_bytes;
        }
    }

    pub(crate) fn is_truncated(&self) -> bool {
        self.bytes >= MAX_LIST_BYTES
    }

    pub(crate) fn pop_first(&mut self) -> Option<T> {
        let (item, bytes) = self.items.pop_first()?;
        self.bytes -= bytes;
        Some(item)
    }

    pub(crate) fn into_sorted(self) -> impl Iterator<Item = T> {
        self.items.into_iter().map(|(item, _)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn least(limit: usize, items: &[(u8, usize)]) -> (bool, Vec<u8>) {
        let mut least = SmallestN::new(limit);
        for &(item, bytes) in items {
            least.offer(item, bytes);
        }
        (least.is_truncated(), least.into_sorted().collect())
    }

    #[test]
    fn the_least_items_are_kept_once_each() {
        assert_eq!(least(3, &[(9, 1), (2, 1), (2, 1), (7, 1), (1, 1)]), (false, vec![1, 2, 7]));
        assert_eq!(least(0, &[(1, 1)]), (false, vec![]));
    }

    #[test]
    fn a_list_of_too_much_text_is_cut_and_says_so() {
        let half = MAX_LIST_BYTES / 2;
        assert_eq!(least(9, &[(4, half), (3, half), (2, half), (5, 1)]), (true, vec![2, 3]));
    }
}
