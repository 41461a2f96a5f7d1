//! TLS for the server, the agent and the CLI. A rustls config is made once and asks its
//! `Credentials` at each handshake, so new files take effect without a restart.

mod certificate;
mod config;
mod credentials;
mod pem;
mod trust;

pub use certificate::{is_for_host, subject};
pub use config::{ClientAuth, HostCheck, connect};
pub use credentials::{Credentials, Files};
pub use pem::{Error, Pem};
pub use rustls;
pub use tokio_rustls::TlsAcceptor;
