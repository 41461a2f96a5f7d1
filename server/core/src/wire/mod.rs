//! Parses and encodes ZooKeeper's client protocol.
//!
//! Nothing here keeps state. Input comes from clients, so a parser must return `Malformed` and
//! never panic. Apply parses logged requests with this code too, so a change to what it accepts
//! needs a new cluster version.

mod error;
pub mod handshake;
pub mod jute;
mod op;
pub mod path;
pub mod reply;
pub mod request;
pub(crate) mod set_watches;

pub use error::ErrorCode;
pub use op::Op;
