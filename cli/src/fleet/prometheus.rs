//! Asks Prometheus for the present values of a query. Time and size are bounded, and a redirect is
//! not followed.

use anyhow::{Context, Result, anyhow, bail};
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use paddock_net::tls::{self, Credentials, Files, HostCheck};
use serde::Deserialize;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
enum Answer {
    Success { data: Data },
    Error { error: String },
}

/// A time, and a value as text.
type Point = (f64, String);

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "snake_case")]
enum Data {
    Scalar(Point),
    Vector(Vec<Sample>),
}

#[derive(Deserialize)]
struct Sample {
    value: Point,
}

pub struct Prometheus {
    credentials: Credentials,
}

impl Prometheus {
    pub fn new(ca: Option<PathBuf>) -> Result<Self> {
        Ok(Self { credentials: Credentials::load(&Files { ca, ..Files::default() })? })
    }

    pub async fn query(&self, url: &str, query: &str, token: Option<&str>) -> Result<Vec<f64>> {
        let asked = tokio::time::timeout(QUERY_TIMEOUT, self.post(url, query, token)).await;
        let response = asked.map_err(|_| anyhow!("it does not answer"))??;
        let points = match serde_json::from_slice(response.body()) {
            Ok(Answer::Success { data: Data::Scalar(point) }) => vec![point],
            Ok(Answer::Success { data: Data::Vector(all) }) => {
                all.into_iter().map(|s| s.value).collect()
            }
            Ok(Answer::Error { error }) => bail!(error),
            Err(_) if response.status().is_success() => {
                bail!("the answer is no instant vector or scalar; check the URL and the query")
            }
            Err(_) => bail!("it answered {}", response.status()),
        };
        Ok(points.iter().map(|(_, value)| value.parse().unwrap_or(f64::NAN)).collect())
    }

    async fn post(&self, url: &str, query: &str, token: Option<&str>) -> Result<Response<Vec<u8>>> {
        let uri: Uri = format!("{url}/api/v1/query").parse()?;
        let is_https = uri.scheme_str() == Some("https");
        let port = uri.port_u16().unwrap_or(if is_https { HTTPS_PORT } else { HTTP_PORT });
        let authority = uri.authority().context("the URL has no host")?;
        let address = format!("{}:{port}", authority.host());
        // A form has room for the names of thousands of hosts, and a URL does not.
        let form =
            form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        let mut request = Request::post(uri.path())
            .header(HOST, authority.as_str())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(form)?;
        let stream = TcpStream::connect(&address).await?;
        if !is_https {
            return exchange(stream, request).await;
        }
        let config = self.credentials.client_config(HostCheck::Verify);
        exchange(tls::connect(config, &address, stream).await?, request).await
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<String>,
) -> Result<Response<Vec<u8>>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body =
        Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    Ok(Response::from_parts(head, body.to_bytes().into()))
}
