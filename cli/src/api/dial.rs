//! Connections to a server's HTTP or client port, plain or with TLS.

use crate::options::Options;
use anyhow::{Result, ensure};
use paddock_client::{Endpoint, Resolver, Staggered};
use paddock_net::tls::{Credentials, HostCheck};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a server may be silent before the next one is asked as well.
const ATTEMPT_DELAY: Duration = Duration::from_secs(1);

/// A server could not be reached, or stayed silent. The advice is not in the text, so that it is
/// given once however many servers failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(pub(super) String);

impl NoAnswer {
    pub const ADVICE: &str =
        "Check the address and the port, that the server runs, and any firewall on the way.";

    pub(super) fn silent(server: &str) -> Self {
        Self(format!("{server} does not answer"))
    }
}

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub struct Tls {
    credentials: Credentials,
    /// `HOST:PORT`, whose host the certificate must be for.
    server: String,
}

impl Tls {
    pub fn new(options: &Options, server: &str) -> Result<Self> {
        let credentials = Credentials::load(&options.tls().unwrap_or_default())?;
        Ok(Self { credentials, server: server.to_owned() })
    }

    pub fn failure(&self, cause: io::Error) -> anyhow::Error {
        paddock_client::Error::Handshake { server: self.server.clone(), cause }.into()
    }
}

/// Every address of `servers`, each of which is `HOST:PORT`. It fails if there is none.
pub async fn resolve(servers: impl Iterator<Item = String>) -> Result<Vec<Endpoint>> {
    let servers: Vec<_> = servers.collect();
    let endpoints = Resolver::new(servers.iter().cloned()).resolve(CONNECT_TIMEOUT).await;
    ensure!(
        !endpoints.is_empty(),
        "no server answers at {}: no address was found for it; check the name and the port",
        servers.join(",")
    );
    Ok(endpoints)
}

/// Runs `attempt` for each endpoint in order, without waiting long for one that is silent.
pub fn try_each<F: Future>(
    endpoints: Vec<Endpoint>,
    attempt: impl Fn(Endpoint) -> F,
) -> Staggered<F> {
    Staggered::new(ATTEMPT_DELAY, endpoints.into_iter().map(attempt))
}

pub async fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = open_socket(address).await;
    stream.map_err(|cause| NoAnswer(format!("no server answers at {address}: {cause}")).into())
}

/// Like `connect`, for a caller that has better advice to give.
pub async fn open_socket(address: SocketAddr) -> io::Result<TcpStream> {
    with_timeout(TcpStream::connect(address)).await
}

pub async fn secure(stream: TcpStream, tls: Option<&Tls>) -> Result<Box<dyn Transport>> {
    let Some(tls) = tls else { return Ok(Box::new(stream)) };
    let config = tls.credentials.client_config(HostCheck::Verify);
    let secured = with_timeout(paddock_net::tls::connect(config, &tls.server, stream)).await;
    Ok(Box::new(secured.map_err(|cause| tls.failure(cause))?))
}

async fn with_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, step).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
