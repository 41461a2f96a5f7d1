//! Opens and closes sessions, and repeats requests that a lost connection cut off.
//!
//! A digest secret never appears in an error or in debug output.

use crate::dial::Dialer;
use crate::error::Error;
use crate::relay::{self, Relay};
use crate::sasl::SaslUser;
use crate::servers::{addresses, chroot, is_valid};
use crate::tls::Tls;
use crate::{Client, TlsFiles, diagnosis, zk};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

pub const DEFAULT_SERVER: &str = "127.0.0.1:2181";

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
    /// The user and password for SASL DIGEST-MD5.
    pub sasl: Option<Digest>,
    pub tls: Option<TlsFiles>,
}

impl Options {
    pub fn new(servers: impl Into<String>) -> Self {
        Self {
            servers: servers.into(),
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            digest: None,
            sasl: None,
            tls: None,
        }
    }

    /// Finds a mistyped address or an unusable certificate without connecting.
    pub fn check(&self) -> Result<(), Error> {
        self.tls.as_ref().map(Tls::load).transpose()?;
        if is_valid(&self.servers) { Ok(()) } else { Err(Error::BadServers(self.servers.clone())) }
    }
}

/// `USER:PASSWORD` for the digest scheme or for SASL. It is never printed.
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

    pub fn secret(&self) -> &str {
        &self.0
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
    if !is_valid(&servers) {
        return Err(Error::BadServers(servers));
    }
    let relay = start_relay(&servers, options).await?;
    let mut connector =
        Client::connector().with_session_timeout(options.session_timeout).with_fail_eagerly();
    let mut target = servers.clone();
    if let Some(relay) = &relay {
        connector = connector.with_auth(relay::AUTH_SCHEME, relay.secret());
        target = format!("{}{}", relay.address, chroot(&servers));
    }
    if let Some(Digest(digest)) = &options.digest {
        connector = connector.with_auth("digest", digest.as_bytes());
    }
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    loop {
        match connector.clone().connect(&target).await {
            Ok(client) => {
                let session_ended = ended(&client);
                tokio::spawn(async {
                    session_ended.await;
                    drop(relay);
                });
                return Ok(client);
            }
            Err(zk::Error::BadArguments(_)) => return Err(Error::BadServers(servers)),
            Err(zk::Error::AuthFailed) => return Err(refusal(servers, options, relay.as_ref())),
            Err(_) if Instant::now() >= deadline => break,
            Err(_) => sleep(CONNECT_RETRY_DELAY).await,
        }
    }
    match relay.and_then(|relay| relay.dialer().take_tls_failure()) {
        Some(tls_failure) => Err(tls_failure),
        None => Err(diagnosis::no_server(servers).await),
    }
}

fn refusal(servers: String, options: &Options, relay: Option<&Relay>) -> Error {
    match relay.and_then(Relay::sasl_refusal) {
        Some(reason) => Error::SaslFailed { servers, reason },
        None if options.digest.is_none() && options.sasl.is_none() => Error::LoginRequired(servers),
        None => Error::AuthFailed(servers),
    }
}

/// `None` for a plain connection to one IP address without SASL, where it has nothing to do.
async fn start_relay(servers: &str, options: &Options) -> Result<Option<Relay>, Error> {
    let tls = options.tls.as_ref().map(Tls::load).transpose()?;
    let sasl = options.sasl.as_ref().map(|Digest(secret)| SaslUser::new(secret));
    let listed: Vec<_> = addresses(servers).collect();
    let is_one_address = matches!(&listed[..], [only] if only.parse::<SocketAddr>().is_ok());
    if tls.is_none() && sasl.is_none() && is_one_address {
        return Ok(None);
    }
    Relay::start(Dialer::new(servers, tls), sasl).await.map(Some).map_err(Error::Relay)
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
    fn a_secret_saved_on_windows_reads_the_same() {
        let read = |text| Digest::parse(text, "agent.secret");
        assert_eq!(read("\u{feff}web:s3cret \r\n\r\n").unwrap(), read("web:s3cret").unwrap());
        assert!(!read("s3cret").unwrap_err().to_string().contains("s3cret"));
    }
}
