//! What the caller of a view asks for, and what it may see.

use crate::{convert_struct, format};

/// Which items a caller asks for: at most `limit` of those that contain the text `filter`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listing {
    pub filter: String,
    pub limit: usize,
}

impl Listing {
    /// The most items that anyone may ask for.
    pub const MAX_LIMIT: usize = 100_000;

    pub(super) fn matches(&self, text: &str) -> bool {
        self.filter.is_empty() || text.contains(&self.filter)
    }

    /// Returns the first `limit` items in this order, without sorting the rest.
    pub(super) fn first<T>(
        &self,
        mut items: Vec<T>,
        order: impl Fn(&T, &T) -> std::cmp::Ordering,
    ) -> Vec<T> {
        if items.len() > self.limit {
            items.select_nth_unstable_by(self.limit, &order);
            items.truncate(self.limit);
        }
        items.sort_unstable_by(order);
        items
    }
}

/// Whether the caller may see the data and the children of world-readable znodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Shown,
    Withheld,
}

impl Contents {
    /// Hides a lock's identifier if contents are withheld, because it is the start of a znode's
    /// data. Filters must match against this result too, or a search could reveal the identifier.
    pub(super) fn identifier(self, identifier: &str) -> &str {
        if self == Self::Shown { identifier } else { "" }
    }
}

convert_struct!(Listing as format::query::Listing { filter, limit });
