//! What the agent and the CLI share of ZooKeeper's client protocol. Only this crate depends on
//! `zookeeper-client`.

mod error;
mod nodes;
pub mod path;
mod session;
mod tls;

pub use error::{AtPath, Error};
pub use nodes::{make_parents, make_path};
pub use paddock_tls::Files as TlsFiles;
pub use session::{
    DEFAULT_SERVER, Digest, Options, addresses, close, connect, ended, is_retryable, retry,
};
pub use zookeeper_client as zk;
pub use zookeeper_client::{Client, Stat};
