//! A server's files: a snapshot, and the log of what came after it.

mod dropped;
pub mod layout;
mod log;
mod recover;
pub mod segment;
pub mod snapshot;
mod tail;
mod writer;

pub use layout::Layout;
pub use log::Log;
pub use recover::{Stored, recover, salvage};
pub use writer::{DiskEvent, Job, Writer};
