//! Who is alive: sessions, as the leader times them, and this server, as a quorum hears it.
//! None of this is in the log.

mod agreement;
mod expiry;
mod lease;

pub use agreement::{Agreement, Verdict};
pub use expiry::Expiry;
pub use lease::{Beat, Lease, Receipt, Report};
