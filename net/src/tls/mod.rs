//! TLS for the server, the agent and the CLI.
//!
//! A rustls config is built once, and reads its `Credentials` at each handshake, so new
//! certificates take effect without a restart. The files are read again only when the caller runs
//! `Credentials::follow`, `changed` or `reload`.

mod certificate;
mod config;
mod credentials;
mod pem;
mod trust;

pub use certificate::{is_for_host, subject};
pub use config::{ClientAuth, HostCheck, connect};
pub use credentials::Credentials;
pub use pem::{Error, Files, Pem};
pub use rustls;
pub use tokio_rustls::TlsAcceptor;
