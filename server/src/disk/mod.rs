//! A server's files: a snapshot, and the log of what came after it.

pub mod layout;
mod log;
mod recover;
pub mod segment;
pub mod snapshot;
mod writer;

pub use layout::Layout;
pub use log::Log;
pub use recover::{Stored, recover};
pub use writer::{DiskEvent, Job, Writer};
