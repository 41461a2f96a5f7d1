//! What the agent and the CLI share of ZooKeeper's client protocol. Only this crate depends on
//! `zookeeper-client`.

mod diagnosis;
mod dial;
mod error;
pub mod fleet;
mod login;
pub mod lookups;
mod nodes;
pub mod path;
mod relay;
mod sasl;
mod servers;
mod session;
mod staggered;
mod tls;
mod watches;
pub mod writer;

pub use error::{AtPath, Error};
pub use nodes::{IN_FLIGHT, listed, make_parents, make_path, optional, pipelined};
pub use paddock_net::tls::{Files as TlsFiles, Password as TlsPassword};
pub use servers::{Endpoint, Resolver, addresses, chroot};
pub use session::{DEFAULT_SERVER, Digest, Options, close, connect, ended, is_retryable, retry};
pub use staggered::Staggered;
pub use watches::{Hints, Watches};
pub use zookeeper_client as zk;
pub use zookeeper_client::{Client, Stat};
