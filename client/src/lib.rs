//! What the agent and the CLI share of ZooKeeper's client protocol. Only this crate depends on
//! `zookeeper-client`.

mod error;
mod nodes;
pub mod path;
mod session;

pub use error::{AtPath, Error};
pub use nodes::{make_parents, make_path};
pub use session::{DEFAULT_SERVER, Digest, Options, close, connect, ended, is_retryable, retry};
pub use zookeeper_client as zk;
pub use zookeeper_client::{Client, Stat};
