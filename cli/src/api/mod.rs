//! A client of a server's HTTP API.

mod dial;
mod locate;
mod paged;

pub use dial::NoAnswer;
pub use locate::word;
pub use paged::Extent;

use crate::options::Options;
use anyhow::{Context, Result, anyhow, bail, ensure};
use dial::{CONNECT_TIMEOUT, Tls, connect, open_socket, resolve, secure, try_each};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use paddock_client::{Endpoint, addresses};
use paddock_core::store::acl::Identity;
use serde::de::DeserializeOwned;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;
use tokio::time::timeout;

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_REASON_CHARACTERS: usize = 500;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

/// An answer with an error status.
#[derive(Debug, thiserror::Error)]
pub struct Refused {
    pub address: String,
    pub status: StatusCode,
    reason: String,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { address, status, reason } = self;
        // A fault of the request is the same on every server. A page of HTML is from a proxy.
        let is_explained = !reason.is_empty() && !reason.starts_with('<');
        if status.is_client_error() && is_explained && reason != paged::NO_SUCH_ROUTE {
            write!(f, "{reason}")
        } else {
            write!(f, "{address} answered {status}: {reason}")
        }
    }
}

pub struct Api {
    /// `HOST:PORT`
    address: String,
    /// The one of its addresses that every request goes to.
    socket: SocketAddr,
    /// What a reverse proxy puts before each route.
    prefix: String,
    token: Option<HeaderValue>,
    tls: Option<Tls>,
}

impl Api {
    /// The server that `--http` names, or else the first of `--server` that is serving.
    pub async fn find(options: &Options) -> Result<Self> {
        let api = match &options.http {
            Some(url) => Self::at(url, options).await?,
            None => {
                let endpoints = resolve(addresses(&options.server)).await?;
                first_serving(endpoints, |endpoint| reach(endpoint, options)).await?
            }
        };
        // Reading needs no token, but under `auth.require` one shows more. So a token file that
        // this user cannot read is no error here.
        let token = options.token_file.as_ref().and_then(|file| read_token(file).ok());
        Ok(Self { token, ..api })
    }

    /// Like `find`, with the admin token.
    pub async fn find_as_admin(options: &Options) -> Result<Self> {
        let api = Self::find(options).await?;
        let file = match &options.token_file {
            Some(file) => file.clone(),
            None if options.http.is_some() && api.is_shadow().await => bail!(
                "{} is a shadow, which only reads ZooKeeper's files. To read its whole history, \
                 give --token-file with the admin-token in its --state-dir",
                api.address
            ),
            None => locate::local_token_file(options, api.socket).await.context(
                "this needs the admin token: give --token-file, or run it on a server's host with \
                 --server 127.0.0.1:PORT (the token is admin-token in the data directory)",
            )?,
        };
        Ok(Self { token: Some(read_token(&file)?), ..api })
    }

    async fn is_shadow(&self) -> bool {
        let cluster = self.get::<paddock_core::view::ClusterView>("/api/cluster").await;
        cluster.is_ok_and(|cluster| cluster.shadow.is_some())
    }

    /// Sends the token of `--token-file` from now on, or else, if `tries_local` is set, that of this
    /// server on this host. Returns whether there is one.
    pub async fn add_token(&mut self, options: &Options, tries_local: bool) -> bool {
        let mut file = options.token_file.clone();
        if file.is_none() && tries_local {
            file = locate::local_token_file(options, self.socket).await;
        }
        self.token = file.and_then(|file| read_token(&file).ok());
        self.token.is_some()
    }

    /// The address from which this host reaches the server.
    pub async fn own_ip(&self) -> Option<IpAddr> {
        Some(connect(self.socket).await.ok()?.local_addr().ok()?.ip().to_canonical())
    }

    /// A password that only a holder of the token can work out, and that does not reveal the token.
    pub fn secret_for(&self, purpose: &str) -> String {
        let token = self.token.as_ref().map(HeaderValue::as_bytes).unwrap_or_default();
        hex::encode(&*Identity::digest(&[purpose.as_bytes(), b":", token].concat()).id)
    }

    async fn at(url: &str, options: &Options) -> Result<Self> {
        let bad = || format!("{url:?} is not an HTTP address; write http://HOST:PORT");
        let whole = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = whole.trim().parse().ok().with_context(bad)?;
        let https = uri.scheme_str() == Some("https");
        ensure!(https || uri.scheme_str() == Some("http"), bad());
        let port = uri.port_u16().unwrap_or(if https { HTTPS_PORT } else { HTTP_PORT });
        let address = format!("{}:{port}", uri.host().with_context(bad)?);
        let prefix = uri.path().trim_end_matches('/');
        let api_at = |Endpoint { server, address }| {
            let tls = if https { Some(Tls::new(options, &server)?) } else { None };
            let prefix = prefix.to_owned();
            Ok(Self { address: server, socket: address, prefix, token: None, tls })
        };
        let endpoints = resolve(std::iter::once(address)).await?;
        if let [only] = &endpoints[..] {
            return api_at(only.clone());
        }
        first_serving(endpoints, |endpoint| async {
            connect(endpoint.address).await?;
            api_at(endpoint)
        })
        .await
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.parse(&self.call(Method::GET, route, String::new()).await?)
    }

    /// The error for a request that has timed out.
    pub fn no_answer(&self) -> NoAnswer {
        NoAnswer::silent(&self.address)
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).with_context(|| {
            format!("{} does not answer as this version of Paddock does", self.address)
        })
    }

    pub async fn call(&self, method: Method, route: &str, json: String) -> Result<Bytes> {
        self.read(self.open(method, route, json).await?).await
    }

    /// The body of a successful answer, not yet read.
    pub async fn open(&self, method: Method, route: &str, json: String) -> Result<Incoming> {
        self.body_of(self.send(method, route, json).await?).await
    }

    async fn send(&self, method: Method, route: &str, json: String) -> Result<Response<Incoming>> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{route}", self.prefix))
            .header(HOST, &self.address)
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, token);
        }
        let stream = secure(connect(self.socket).await?, self.tls.as_ref()).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        timeout(ANSWER_TIMEOUT, sender.send_request(request.body(json)?))
            .await
            .map_err(|_| self.no_answer())?
            .with_context(|| format!("{} is not an HTTP port; check --http", self.address))
    }

    /// Turns an answer that is not a success into an error.
    async fn body_of(&self, response: Response<Incoming>) -> Result<Incoming> {
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let body = self.read(response.into_body()).await?;
        let reason =
            crate::output::shorten(String::from_utf8_lossy(&body).trim(), MAX_REASON_CHARACTERS);
        match status {
            StatusCode::FORBIDDEN if reason.contains("certificate") => bail!("{reason}"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(
                "{} refused the admin token ({reason}). Each server has its own: give --token-file \
                 with this server's, or --server with only the server that the token is from, or \
                 give all servers one token",
                self.address
            ),
            _ => Err(Refused { address: self.address.clone(), status, reason }.into()),
        }
    }

    async fn read(&self, body: Incoming) -> Result<Bytes> {
        match timeout(ANSWER_TIMEOUT, Limited::new(body, MAX_ANSWER_BYTES).collect()).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            _ => bail!("the answer from {} was cut short", self.address),
        }
    }
}

/// The first server that is serving, or else one with no quorum, which can still say what is wrong.
async fn first_serving<F>(endpoints: Vec<Endpoint>, reach: impl Fn(Endpoint) -> F) -> Result<Api>
where
    F: Future<Output = Result<Api>>,
{
    let mut attempts = try_each(endpoints, |endpoint| async {
        let api = reach(endpoint).await?;
        anyhow::Ok((readiness(&api).await, api))
    });
    let mut answered = Vec::new();
    let mut failures = Vec::new();
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok((Readiness::Serving, api)) => return Ok(api),
            Ok(other) => answered.push(other),
            Err(error) => failures.push(error),
        }
    }
    let best = answered.into_iter().min_by_key(|(readiness, _)| *readiness);
    best.map(|(_, api)| api).ok_or_else(|| all_failed(&failures))
}

/// One error for the failures of several servers.
pub fn all_failed(failures: &[anyhow::Error]) -> anyhow::Error {
    let reasons: Vec<_> = failures.iter().map(|error| format!("{error:#}")).collect();
    let reasons = reasons.join("; ");
    if failures.iter().any(anyhow::Error::is::<NoAnswer>) {
        NoAnswer(reasons).into()
    } else {
        anyhow!(reasons)
    }
}

/// From the most useful server to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Serving,
    NotServing,
    Silent,
}

async fn readiness(api: &Api) -> Readiness {
    match timeout(CONNECT_TIMEOUT, api.call(Method::GET, "/readyz", String::new())).await {
        Ok(Ok(_)) => Readiness::Serving,
        Ok(Err(_)) => Readiness::NotServing,
        Err(_) => Readiness::Silent,
    }
}

async fn reach(endpoint: Endpoint, options: &Options) -> Result<Api> {
    let found = locate::ask(&endpoint, options).await?;
    let server = &endpoint.server;
    let address = found.http.to_string();
    open_socket(found.http).await.map_err(|cause| {
        anyhow!(
            "cannot reach the HTTP port of {server} at {address}: {cause}; check \
             admin.serverAddress, or give --http"
        )
    })?;
    // The certificate must be for the host that the user named, not for what the answer says.
    let tls = if found.tls { Some(Tls::new(options, server)?) } else { None };
    Ok(Api { address, socket: found.http, prefix: String::new(), token: None, tls })
}

fn read_token(file: &Path) -> Result<HeaderValue> {
    let text = std::fs::read_to_string(file).with_context(|| {
        format!("cannot read the admin token in {}; use sudo, or --token-file", file.display())
    })?;
    HeaderValue::try_from(format!("Bearer {}", text.trim_start_matches('\u{feff}').trim()))
        .with_context(|| format!("{} must hold the admin token alone, on one line", file.display()))
}
