//! Chooses the server for each connection of a session.
//!
//! Invariants:
//! - The session's handshake goes to one server at a time. Two would take the session from each
//!   other.
//! - If there is a choice, it goes only to a server that has just answered. A frozen server's
//!   kernel still accepts connections, and the server would take the session when it woke.

use crate::error::Error;
use crate::servers::{Endpoint, Resolver, addresses};
use crate::staggered::Staggered;
use crate::tls::Tls;
use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long a slow name lookup may delay the servers whose addresses are known.
const LOOKUP_PATIENCE: Duration = Duration::from_millis(250);
/// How long a server may be silent before the next one is tried beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(100);
/// While a server is silent, how often those that refused are tried again.
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The four-letter word that ZooKeeper allows by default.
const PROBE: &[u8] = b"srvr";
const MAX_PROBE_ANSWER_BYTES: u64 = 4096;
const MAX_HANDSHAKE_BYTES: u32 = 1024;

pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

type Stream = Box<dyn Transport>;

pub(crate) struct Dialer {
    resolver: Resolver,
    tls: Option<Tls>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// The server that last got the handshake. A new connection means that it has failed.
    last_used: Option<SocketAddr>,
    tls_failure: Option<Error>,
}

impl Dialer {
    pub fn new(servers: &str, tls: Option<Tls>) -> Self {
        Self { resolver: Resolver::new(addresses(servers)), tls, history: Mutex::default() }
    }

    /// Returns a server's connection and its answer to `handshake`, or `None` if all refuse. While
    /// one is silent, it goes on until it is dropped.
    pub async fn dial(&self, handshake: &[u8]) -> Option<(Stream, Vec<u8>)> {
        let endpoints = self.endpoints().await;
        let has_choice = endpoints.len() > 1;
        let attempt = |endpoint: Endpoint| async move {
            let stream = self.open(&endpoint, has_choice).await;
            (endpoint, stream)
        };
        self.history().tls_failure = None;
        let mut attempts = Staggered::new(ATTEMPT_DELAY, endpoints.into_iter().map(attempt));
        let mut refused = Vec::new();
        loop {
            let Ok(ended) = timeout(RETRY_DELAY, attempts.next()).await else {
                attempts.extend(refused.drain(..).map(attempt));
                continue;
            };
            let (endpoint, stream) = ended?;
            if let Ok(mut stream) = stream
                && let Ok(answer) = self.shake_hands(&endpoint, &mut stream, handshake).await
            {
                return Some((stream, answer));
            }
            refused.push(endpoint);
        }
    }

    /// Why TLS failed in the last `dial`, if it did.
    pub fn take_tls_failure(&self) -> Option<Error> {
        self.history().tls_failure.take()
    }

    /// In random order, which spreads the clients over the servers.
    async fn endpoints(&self) -> Vec<Endpoint> {
        let mut endpoints = self.resolver.resolve(LOOKUP_PATIENCE).await;
        fastrand::shuffle(&mut endpoints);
        let last_used = self.history().last_used;
        endpoints.sort_by_key(|endpoint| Some(endpoint.address) == last_used);
        endpoints
    }

    async fn open(&self, endpoint: &Endpoint, has_choice: bool) -> io::Result<Stream> {
        // TLS needs no probe, since its own handshake shows that the server runs.
        if has_choice && self.tls.is_none() {
            probe(endpoint.address).await?;
        }
        let stream = TcpStream::connect(endpoint.address).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let secured = tls.connect(&endpoint.server, stream).await;
        secured
            .inspect_err(|cause| self.note_tls_failure(endpoint, cause))
            .map(|stream| Box::new(stream) as Stream)
    }

    async fn shake_hands(
        &self,
        endpoint: &Endpoint,
        stream: &mut Stream,
        handshake: &[u8],
    ) -> io::Result<Vec<u8>> {
        self.history().last_used = Some(endpoint.address);
        stream.write_all(handshake).await?;
        stream.flush().await?;
        read_handshake_frame(stream).await.inspect_err(|cause| {
            // In TLS 1.3 a refused client certificate shows only at the first read.
            if self.tls.is_some() && cause.kind() == io::ErrorKind::InvalidData {
                self.note_tls_failure(endpoint, cause);
            }
        })
    }

    fn note_tls_failure(&self, endpoint: &Endpoint, cause: &io::Error) {
        let cause = io::Error::new(cause.kind(), cause.to_string());
        self.history().tls_failure =
            Some(Error::Handshake { server: endpoint.server.clone(), cause });
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits for a sign that the server runs. Any answer will do, and so will a reset.
async fn probe(address: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(PROBE).await?;
    let _ = stream.take(MAX_PROBE_ANSWER_BYTES).read_to_end(&mut Vec::new()).await;
    Ok(())
}

/// Reads one of the short frames that open a connection. The result starts with its length.
pub(crate) async fn read_handshake_frame(stream: &mut impl Transport) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length > MAX_HANDSHAKE_BYTES {
        return Err(io::Error::other("this is not ZooKeeper's protocol"));
    }
    let mut body = vec![0; length as usize];
    stream.read_exact(&mut body).await?;
    Ok([&length.to_be_bytes(), body.as_slice()].concat())
}
