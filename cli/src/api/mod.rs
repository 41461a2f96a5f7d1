//! A client of a server's HTTP API.

mod dial;
mod locate;

use crate::options::Options;
use anyhow::{Context, Result, bail, ensure};
use dial::{CONNECT_TIMEOUT, Tls, connect, secure};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use paddock_client::addresses;
use serde::de::DeserializeOwned;
use std::path::Path;
use std::time::Duration;
use tokio::time::timeout;

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_REASON_CHARACTERS: usize = 500;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

pub struct Api {
    /// `HOST:PORT`
    address: String,
    /// What a reverse proxy puts before each route.
    prefix: String,
    token: Option<HeaderValue>,
    tls: Option<Tls>,
}

impl Api {
    /// The server that `--http` names, or else the first of `--server` that is serving.
    pub async fn find(options: &Options) -> Result<Self> {
        let api = match &options.http {
            Some(url) => Self::at(url, options)?,
            None => first_serving(options).await?,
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
            None => locate::local_token_file(options, &api.address).await.context(
                "this needs the admin token: give --token-file, or run it on a server's host with \
                 --server 127.0.0.1:PORT (the token is admin-token in the data directory)",
            )?,
        };
        Ok(Self { token: Some(read_token(&file)?), ..api })
    }

    fn at(url: &str, options: &Options) -> Result<Self> {
        let bad = || format!("{url:?} is not an HTTP address; write http://HOST:PORT");
        let whole = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = whole.trim().parse().ok().with_context(bad)?;
        let https = uri.scheme_str() == Some("https");
        ensure!(https || uri.scheme_str() == Some("http"), bad());
        let port = uri.port_u16().unwrap_or(if https { HTTPS_PORT } else { HTTP_PORT });
        let address = format!("{}:{port}", uri.host().with_context(bad)?);
        let tls = if https { Some(Tls::new(options, &address)?) } else { None };
        Ok(Self { address, prefix: uri.path().trim_end_matches('/').to_owned(), token: None, tls })
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        let body = self.call(Method::GET, route, String::new()).await?;
        serde_json::from_slice(&body).with_context(|| {
            format!("{} does not answer as this version of Paddock does", self.address)
        })
    }

    pub async fn call(&self, method: Method, route: &str, json: String) -> Result<Bytes> {
        self.read(self.open(method, route, json).await?).await
    }

    /// The body of a successful answer, not yet read.
    pub async fn open(&self, method: Method, route: &str, json: String) -> Result<Incoming> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{route}", self.prefix))
            .header(HOST, &self.address)
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, token);
        }
        let stream = secure(connect(&self.address).await?, self.tls.as_ref()).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response = timeout(ANSWER_TIMEOUT, sender.send_request(request.body(json)?))
            .await
            .with_context(|| format!("{} does not answer", self.address))?
            .with_context(|| format!("{} is not an HTTP port; check --http", self.address))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let body = self.read(response.into_body()).await?;
        let reason =
            crate::output::shorten(String::from_utf8_lossy(&body).trim(), MAX_REASON_CHARACTERS);
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(
                "{} refused the admin token; give --token-file with that server's ({reason})",
                self.address
            ),
            _ => bail!("{} answered {status}: {reason}", self.address),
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
async fn first_serving(options: &Options) -> Result<Api> {
    let mut fallback = None;
    let mut failures = Vec::new();
    for server in addresses(&options.server) {
        match reach(&server, options).await {
            Ok(api) if is_serving(&api).await => return Ok(api),
            Ok(api) => fallback = fallback.or(Some(api)),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    fallback.with_context(|| failures.join("; "))
}

async fn is_serving(api: &Api) -> bool {
    let ready = api.call(Method::GET, "/readyz", String::new());
    matches!(timeout(CONNECT_TIMEOUT, ready).await, Ok(Ok(_)))
}

async fn reach(server: &str, options: &Options) -> Result<Api> {
    let found = locate::ask(server, options).await?;
    let http = found.http.to_string();
    connect(&http).await.with_context(|| {
        format!("cannot reach the HTTP port of {server}; check admin.serverAddress, or give --http")
    })?;
    // The certificate must be for the host that the user named, not for what the answer says.
    let tls = if found.tls { Some(Tls::new(options, server)?) } else { None };
    Ok(Api { tls, ..Api::at(&http, options)? })
}

fn read_token(file: &Path) -> Result<HeaderValue> {
    let text = std::fs::read_to_string(file).with_context(|| {
        format!("cannot read the admin token in {}; use sudo, or --token-file", file.display())
    })?;
    HeaderValue::try_from(format!("Bearer {}", text.trim_start_matches('\u{feff}').trim()))
        .with_context(|| format!("{} must hold the admin token alone, on one line", file.display()))
}
