//! Opens and closes sessions, and repeats requests that a lost connection cut off.
//!
//! A digest secret never appears in an error or in debug output.

use crate::error::Error;
use crate::tls::Tls;
use crate::{Client, TlsFiles, zk};
use std::path::Path;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

pub const DEFAULT_SERVER: &str = "127.0.0.1:2181";

const DEFAULT_PORT: u16 = 2181;
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough to ride out an election, short enough for someone who mistyped a port.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_RETRY_DELAY: Duration = Duration::from_millis(20);
const CONNECT_RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// `HOST:PORT[,HOST:PORT...][/CHROOT]`
    pub servers: String,
    pub session_timeout: Duration,
    pub digest: Option<Digest>,
    pub tls: Option<TlsFiles>,
}

impl Options {
    pub fn new(servers: impl Into<String>) -> Self {
        Self {
            servers: servers.into(),
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            digest: None,
            tls: None,
        }
    }

    /// Finds a mistyped address or an unusable certificate without connecting.
    pub fn check(&self) -> Result<(), Error> {
        self.tls.as_ref().map(Tls::load).transpose()?;
        let valid = addresses(&self.servers).all(|address| {
            let (host, port) = address.rsplit_once(':').unwrap_or_default();
            !host.is_empty() && port.parse::<std::num::NonZeroU16>().is_ok()
        });
        if valid { Ok(()) } else { Err(Error::BadServers(self.servers.clone())) }
    }
}

/// `USER:PASSWORD` for the digest scheme. It is never printed.
#[derive(Clone, PartialEq)]
pub struct Digest(String);

impl Digest {
    /// `origin` names the flag or file in the error, which must not show the text itself.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        let line = text.trim_start_matches('\u{feff}').trim();
        let valid = line.contains(':') && !line.contains('\n');
        if valid { Ok(Self(line.to_owned())) } else { Err(Error::BadDigest(origin.to_owned())) }
    }

    pub fn read(file: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(file)
            .map_err(|cause| Error::DigestFile { file: file.to_owned(), cause })?;
        Self::parse(&text, &file.display().to_string())
    }
}

impl std::fmt::Debug for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Digest(..)")
    }
}

/// Opens a session. The client reconnects by itself until the session expires, which is final.
///
/// It does not send persistent watches again after a reconnect: the caller must set them anew.
pub async fn connect(options: &Options) -> Result<Client, Error> {
    let servers: String = options.servers.split_whitespace().collect();
    let mut connector =
        Client::connector().with_session_timeout(options.session_timeout).with_fail_eagerly();
    if let Some(Digest(digest)) = &options.digest {
        connector = connector.with_auth("digest", digest.as_bytes());
    }
    let tls = options.tls.as_ref().map(Tls::load).transpose()?;
    if let Some(tls) = &tls {
        connector = connector.with_tls(tls.options());
    }
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    loop {
        let connected = match tls {
            Some(_) => connector.clone().secure_connect(&servers).await,
            None => connector.clone().connect(&servers).await,
        };
        match connected {
            Ok(client) => {
                if let Some(tls) = tls {
                    tls.reload_until(ended(&client));
                }
                return Ok(client);
            }
            Err(zk::Error::BadArguments(_)) => return Err(Error::BadServers(servers)),
            Err(zk::Error::AuthFailed) => return Err(Error::AuthFailed(servers)),
            Err(_) if Instant::now() >= deadline => break,
            Err(_) => sleep(CONNECT_RETRY_DELAY).await,
        }
    }
    if let Some(tls) = tls
        && let Some(error) = tls.diagnose(addresses(&servers)).await
    {
        return Err(error);
    }
    Err(Error::NoServer(servers))
}

/// Each `HOST:PORT` of a connection string.
pub fn addresses(servers: &str) -> impl Iterator<Item = String> {
    let without_chroot = servers.split('/').next().unwrap_or_default();
    without_chroot.split(',').map(str::trim).map(|server| match server.rsplit_once(':') {
        Some((_, port)) if !port.ends_with(']') => server.to_owned(),
        _ => format!("{server}:{DEFAULT_PORT}"),
    })
}

/// Ends the session now, so that its ephemerals go at once and it does not count as expired.
/// Every other clone of `client` must have been dropped.
pub async fn close(client: Client) {
    let closed = ended(&client);
    drop(client);
    let _ = timeout(CLOSE_TIMEOUT, closed).await;
}

/// Waits until the session is over for good.
pub fn ended(client: &Client) -> impl Future<Output = ()> + use<> {
    let mut states = client.state_watcher();
    async move {
        while !states.state().is_terminated() {
            states.changed().await;
        }
    }
}

/// Whether only the connection was lost, so that the session may yet answer.
pub fn is_retryable(error: &zk::Error) -> bool {
    matches!(error, zk::Error::ConnectionLoss | zk::Error::Custom(_))
}

/// Repeats a request that is safe to repeat, until it is answered or the session is over.
pub async fn retry<T, F>(request: impl Fn() -> F) -> Result<T, zk::Error>
where
    F: Future<Output = Result<T, zk::Error>>,
{
    loop {
        match request().await {
            Err(error) if is_retryable(&error) => sleep(REQUEST_RETRY_DELAY).await,
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_server_of_a_connection_string_gets_a_port() {
        let found: Vec<_> = addresses("zk1:2182, zk2,[::1],[::1]:9/apps").collect();
        assert_eq!(found, ["zk1:2182", "zk2:2181", "[::1]:2181", "[::1]:9"]);
    }

    #[test]
    fn a_secret_saved_on_windows_reads_the_same() {
        let read = |text| Digest::parse(text, "agent.secret");
        assert_eq!(read("\u{feff}web:s3cret \r\n\r\n").unwrap(), read("web:s3cret").unwrap());
        assert!(!read("s3cret").unwrap_err().to_string().contains("s3cret"));
    }
}
