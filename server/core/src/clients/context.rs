//! What the client connections may see of the rest of the replica. They can change none of it.

use crate::ids::{MILLISECOND_US, Now, ServerId};
use crate::store::Store;
use crate::timing::MAX_LEASE_AGE_US;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) store: &'a Store,
    pub now: Now,
    /// How long since a quorum was last known to hear this server. `None` while it may not serve.
    pub(crate) lease_age_us: Option<u64>,
    /// Raft's present voters.
    pub(crate) voters: &'a [ServerId],
    /// The servers that answer, this one included.
    pub(crate) live_servers: &'a [ServerId],
}

impl Context<'_> {
    pub(crate) fn is_serving(&self) -> bool {
        self.lease_age_us.is_some_and(|age_us| age_us < MAX_LEASE_AGE_US)
    }

    /// Whether a session with this timeout may stay connected here.
    ///
    /// A client pings every third of its timeout, so the leader may expire its session two thirds
    /// of a timeout after this server's lease ended. The client must be disconnected before that.
    pub(super) fn lease_covers(&self, timeout_ms: u32) -> bool {
        let limit_us = u64::from(timeout_ms) * MILLISECOND_US * 3 / 5;
        self.is_serving() && self.lease_age_us < Some(limit_us)
    }
}
