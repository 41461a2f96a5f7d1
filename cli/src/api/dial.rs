//! Connections to a server's HTTP or client port, plain or with TLS.

use crate::options::Options;
use anyhow::{Context, Result};
use paddock_net::tls::{Credentials, HostCheck};
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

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

pub async fn connect(address: &str) -> Result<TcpStream> {
    let stream = with_timeout(TcpStream::connect(address)).await;
    stream.with_context(|| format!("no server answers at {address}"))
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
