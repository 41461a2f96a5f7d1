//! Counts the memory that all connections' buffers hold, against one limit.
//!
//! Above three quarters of the limit the budget is *tight*: large requests and replies wait, while
//! small ones go on. Above the limit it is *spent*, and the largest holders are closed.

use crate::limits;

pub(super) struct Budget {
    limit_bytes: usize,
    used_bytes: usize,
    /// The part of `used_bytes` that is events shared between connections.
    shared_bytes: usize,
}

impl Budget {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, used_bytes: 0, shared_bytes: 0 }
    }

    pub(crate) fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub(crate) fn set_limit(&mut self, limit_bytes: usize) {
        self.limit_bytes = limit_bytes;
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// What the budget would be with this much more in use.
    pub(crate) fn with_more_used(&self, bytes: usize) -> Self {
        Self { used_bytes: self.used_bytes + bytes, ..*self }
    }

    pub(crate) fn is_tight(&self) -> bool {
        self.used_bytes > self.limit_bytes / 4 * 3
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.used_bytes > self.limit_bytes
    }

    /// Whether this much more would leave an eighth of the limit free. A reply counts as no more
    /// than the longest list, since a longer one is refused or else is one node's data.
    pub(crate) fn fits(&self, reply_bytes: usize) -> bool {
        let reply_bytes = reply_bytes.min(limits::max_list_bytes(self.limit_bytes));
        self.used_bytes + reply_bytes <= self.limit_bytes / 8 * 7
    }

    /// Whether waiting would free next to nothing, if those who wait hold this much themselves.
    pub(crate) fn is_held_by_waiters(&self, waiters_bytes: usize) -> bool {
        self.used_bytes - waiters_bytes <= self.limit_bytes / 8
    }

    /// Changes what one holder is charged from `*charged_bytes` to `bytes`.
    pub(crate) fn charge(&mut self, charged_bytes: &mut usize, bytes: usize) {
        self.used_bytes = self.used_bytes - std::mem::replace(charged_bytes, bytes) + bytes;
    }

    pub(crate) fn charge_shared(&mut self, bytes: usize) {
        self.used_bytes =
            self.used_bytes - std::mem::replace(&mut self.shared_bytes, bytes) + bytes;
    }
}
