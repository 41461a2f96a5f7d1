//! Finds a server's HTTP port and admin token by asking its client port.

use super::dial::{CONNECT_TIMEOUT, NoAnswer, Tls, connect, resolve, secure, try_each};
use crate::options::Options;
use anyhow::{Context, Result, bail, ensure};
use paddock_client::{Endpoint, addresses};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

const MAX_ANSWER_BYTES: u64 = 16 * 1024;
/// The first bytes of the alert with which a TLS port answers plain text.
const TLS_ALERT: &[u8] = &[0x15, 0x03];

/// The answer to the four-letter word `padk`.
#[derive(serde::Deserialize)]
struct Answer {
    http: Option<SocketAddr>,
    #[serde(default)]
    tls: bool,
    token_file: Option<PathBuf>,
}

pub struct Located {
    pub http: SocketAddr,
    pub tls: bool,
    server_ip: IpAddr,
    token_file: Option<PathBuf>,
}

/// The token file of the server whose HTTP address is `http`. A server chooses this path, so it is
/// followed only to a file of the usual name, and only where the token stays on this host.
pub async fn local_token_file(options: &Options, http: SocketAddr) -> Option<PathBuf> {
    let endpoints = resolve(addresses(&options.server)).await.ok()?;
    let mut answers = try_each(endpoints, |endpoint| async move { ask(&endpoint, options).await });
    while let Some(answer) = answers.next().await {
        let Ok(found) = answer else { continue };
        let on_loopback = found.server_ip.is_loopback() && found.http.ip().is_loopback();
        if on_loopback && found.http == http {
            return found.token_file.filter(|file| file.ends_with("admin-token"));
        }
    }
    None
}

/// The answer of the client port `server` to a four-letter word.
pub async fn word(server: &str, word: &str, options: &Options) -> Result<Vec<u8>> {
    let endpoints = resolve(addresses(server)).await?;
    let tls = options.tls().map(|_| Tls::new(options, server)).transpose()?;
    let mut stream = secure(connect(endpoints[0].address).await?, tls.as_ref()).await?;
    let mut text = Vec::new();
    let exchange = async {
        stream.write_all(word.as_bytes()).await?;
        stream.take(MAX_ANSWER_BYTES).read_to_end(&mut text).await
    };
    let _ = timeout(CONNECT_TIMEOUT, exchange).await;
    ensure!(!text.is_empty() && !text.starts_with(TLS_ALERT), NoAnswer::silent(server));
    Ok(text)
}

pub async fn ask(Endpoint { server, address }: &Endpoint, options: &Options) -> Result<Located> {
    let stream = connect(*address).await?;
    let own_ip = stream.local_addr()?.ip();
    let server_ip = stream.peer_addr()?.ip();
    let tls = options.tls().map(|_| Tls::new(options, server)).transpose()?;
    let mut stream = secure(stream, tls.as_ref()).await?;
    let mut text = Vec::new();
    let exchange = async {
        stream.write_all(b"padk").await?;
        stream.take(MAX_ANSWER_BYTES).read_to_end(&mut text).await
    };
    let ended = timeout(CONNECT_TIMEOUT, exchange).await;
    let ended = ended.map_err(|_| NoAnswer::silent(server))?;
    let Ok(answer) = serde_json::from_slice::<Answer>(&text) else {
        if let (Some(tls), Err(error)) = (tls, ended) {
            return Err(tls.failure(error));
        }
        ensure!(!text.starts_with(TLS_ALERT), "{server} speaks TLS; give --tls-ca");
        bail!("{server} is not the client port of a paddock-server, which this command needs");
    };
    let listening = answer.http.with_context(|| {
        format!("{server} has HTTP turned off; set admin.enableServer=true, or `http` in TOML")
    })?;
    let same_host = server_ip.is_loopback() || server_ip == own_ip;
    let http = match listening.ip() {
        any if any.is_unspecified() => SocketAddr::new(server_ip, listening.port()),
        loopback if loopback.is_loopback() && !same_host => bail!(
            "{server} serves HTTP on loopback only; run this on that host, or set \
             admin.serverAddress (`http` in TOML) to an address that others can reach"
        ),
        _ => listening,
    };
    Ok(Located { http, tls: answer.tls, server_ip, token_file: answer.token_file })
}
