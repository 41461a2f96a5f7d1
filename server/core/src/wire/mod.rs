//! ZooKeeper's client protocol: bytes in, values out, and back.

mod error;
pub mod handshake;
pub mod jute;
mod op;
pub mod path;
pub mod reply;
pub mod request;

pub use error::ErrorCode;
pub use op::Op;
