//! Builds the views of the HTTP API from one replica's state: sessions, locks, deadlocks, watches
//! and znodes.
//!
//! Invariant: anything that grows with the number of locks, znodes or watches is read by a `Scan`,
//! a few hundred items at a time, so that the replica can serve clients in between. Sessions and
//! connections are in tables that cannot be read in parts, so a scan copies just a few words for
//! each of them in one pass.

mod data;
mod deadlocks;
mod facts;
mod listing;
mod locks;
mod nodes;
mod scan;
mod sessions;
mod walk;
mod watches;

pub use data::{Copies, DataScan, Reader, Target, ZnodeCopy};
pub use deadlocks::{Deadlocks, WaitScan};
pub use facts::{ClusterFacts, SessionFacts, address_text};
pub use listing::{Contents, Listing};
pub use locks::{LockScan, handoffs};
pub use nodes::{EphemeralScan, NodeScan, busiest_sequences};
pub use scan::{Budget, MAX_LIST_BYTES, Scan, Source};
pub use sessions::{SessionDetailScan, SessionScan, ended_sessions, identities, is_near_expiry};
pub use watches::{WatchScan, WatchedByScan, are_paths_truncated, merge_watches};
