//! Who is alive: sessions, as the leader times them, and this server, as a quorum vouches for it.
//! None of this is in the log.

mod expiry;
mod lease;

pub use expiry::Expiry;
pub use lease::{Beat, Lease, Receipt, Report};
