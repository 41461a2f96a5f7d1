//! Answers the on-call questions from one replica's state.

mod locks;
mod nodes;
mod sessions;
mod watches;

pub use locks::GroupGauges;
pub use sessions::{identities, is_near_expiry};
pub use watches::{local_watches, merge_watches, watched_by};

use super::Monitor;
use crate::ids::SessionId;
use crate::store::Store;
use crate::{convert_struct, format};
use std::collections::HashMap;
use std::net::SocketAddr;

#[derive(Clone, Debug)]
pub struct Listing {
    pub filter: String,
    pub limit: usize,
}

impl Listing {
    fn admits(&self, text: &str) -> bool {
        text.contains(&self.filter)
    }

    /// Sorts only as much as the limit needs.
    fn first<T, K: Ord>(&self, mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
        if items.len() > self.limit {
            items.select_nth_unstable_by_key(self.limit, &key);
            items.truncate(self.limit);
        }
        items.sort_unstable_by_key(key);
        items
    }
}

/// What is not replicated: only the leader knows silences, and only a connection's server knows
/// its watches.
#[derive(Clone, Debug, Default)]
pub struct SessionFacts {
    pub silent_us: HashMap<SessionId, u64>,
    pub watches: HashMap<SessionId, usize>,
    pub lost_watches: HashMap<SessionId, usize>,
}

impl SessionFacts {
    pub fn merge(&mut self, other: Self) {
        self.silent_us.extend(other.silent_us);
        self.watches.extend(other.watches);
        self.lost_watches.extend(other.lost_watches);
    }
}

pub struct Reporter<'a> {
    pub store: &'a Store,
    pub monitor: &'a Monitor,
    pub facts: &'a SessionFacts,
    pub now_us: u64,
}

pub fn address_text(address: Option<SocketAddr>) -> String {
    address.map(|address| address.to_string()).unwrap_or_default()
}

convert_struct!(Listing as format::query::Listing { filter, limit });
convert_struct!(SessionFacts as format::query::SessionFacts { silent_us, watches, lost_watches });
