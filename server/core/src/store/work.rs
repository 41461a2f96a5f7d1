//! Counts the store's work, so that tests can bound it without a clock. A unit is one byte that is
//! hashed, copied or parsed, or one node or ACL entry that is visited.
//!
//! Only builds with debug assertions count. Nothing but tests and fuzz targets reads the count.

use std::cell::Cell;

thread_local! {
    static DONE: Cell<usize> = const { Cell::new(0) };
}

#[inline]
pub(super) fn count(units: usize) {
    if cfg!(debug_assertions) {
        DONE.set(DONE.get().wrapping_add(units));
    }
}

/// Returns how much work `action` made the store do on this thread.
pub fn measure(action: impl FnOnce()) -> usize {
    let before = DONE.get();
    action();
    DONE.get().wrapping_sub(before)
}
