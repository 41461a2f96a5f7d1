//! A server's files: a snapshot, and the Raft log of the entries after it.
//!
//! `layout` names the files, and `segment`, `snapshot` and `tail` each read and write one kind.
//! `recover` reads a directory at the start, `log` changes it, and `writer` queues those changes
//! for the driver.
//!
//! Invariant: a write is reported as synced only once it is on the disk. A failed write to the log
//! is never retried; it ends the server.

mod appender;
mod dropped;
pub(crate) mod history;
pub mod layout;
mod log;
mod recover;
pub mod segment;
pub mod snapshot;
mod tail;
mod writer;

pub use layout::Layout;
pub use log::Log;
pub use recover::{RecoveredData, is_of_a_cluster, recover, salvage};
pub use writer::{DiskEvent, DiskJob, Writer};
