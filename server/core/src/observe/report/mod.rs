//! Builds the views of the HTTP API from one replica's state: sessions, locks, deadlocks, watches
//! and znodes.
//!
//! Invariant: anything that grows with the number of locks, znodes or watches is read by a `Scan`,
//! a few hundred items at a time, so that the replica can serve clients in between. Sessions and
//! connections are in tables that cannot be read in parts, so a scan copies just a few words for
//! each of them in one pass.

mod deadlocks;
mod locks;
mod nodes;
mod scan;
mod sessions;
mod walk;
mod watches;

pub use deadlocks::{Deadlocks, WaitScan};
pub use locks::{LockScan, handoffs};
pub use nodes::{EphemeralScan, NodeScan, busiest_sequences};
pub use scan::{Budget, MAX_LIST_BYTES, Scan, Source};
pub use sessions::{SessionDetailScan, SessionScan, ended_sessions, identities, is_near_expiry};
pub use watches::{WatchScan, WatchedByScan, are_paths_cut, merge_watches};

use crate::ids::SessionId;
use crate::{convert_struct, format};
use foldhash::HashMap;
use std::net::SocketAddr;

/// Which items a caller asks for: at most `limit` of those that contain the text `filter`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listing {
    pub filter: String,
    pub limit: usize,
}

impl Listing {
    /// The most items that anyone may ask for.
    pub const MAX_LIMIT: usize = 100_000;

    fn admits(&self, text: &str) -> bool {
        self.filter.is_empty() || text.contains(&self.filter)
    }

    /// Returns the first `limit` items in this order, without sorting the rest.
    fn first<T>(&self, mut items: Vec<T>, order: impl Fn(&T, &T) -> std::cmp::Ordering) -> Vec<T> {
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
    fn identifier(self, identifier: &str) -> &str {
        if self == Self::Shown { identifier } else { "" }
    }
}

/// What one server knows about sessions and does not replicate. Only the leader knows how long a
/// session has been silent, and only the server with its connection knows its watches.
#[derive(Clone, Debug, Default)]
pub struct SessionFacts {
    pub silent_us: Vec<(SessionId, u64)>,
    pub watches: Vec<(SessionId, usize)>,
    pub lost_watches: Vec<(SessionId, usize)>,
}

/// The `SessionFacts` of all servers.
#[derive(Default)]
pub struct ClusterFacts {
    silent_us: HashMap<SessionId, u64>,
    watches: HashMap<SessionId, usize>,
    lost_watches: HashMap<SessionId, usize>,
}

impl ClusterFacts {
    pub fn add(&mut self, facts: SessionFacts) {
        self.silent_us.extend(facts.silent_us);
        self.watches.extend(facts.watches);
        self.lost_watches.extend(facts.lost_watches);
    }
}

pub fn address_text(address: Option<SocketAddr>) -> String {
    address.map(|address| address.to_string()).unwrap_or_default()
}

convert_struct!(Listing as format::query::Listing { filter, limit });
convert_struct!(SessionFacts as format::query::SessionFacts { silent_us, watches, lost_watches });
