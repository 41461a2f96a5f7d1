//! Finds a server's HTTP port and admin token by asking its client port.

use super::{Api, CONNECT_TIMEOUT, connect};
use anyhow::{Context, Result, bail, ensure};
use hyper::Method;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

const MOST_ANSWER_BYTES: u64 = 16 * 1024;

/// The answer to the four-letter word `padk`.
#[derive(serde::Deserialize)]
struct Answer {
    http: Option<SocketAddr>,
    token_file: Option<PathBuf>,
}

struct Located {
    http: SocketAddr,
    server_ip: IpAddr,
    token_file: Option<PathBuf>,
}

/// Falls back on a server with no quorum, which can still say what is wrong.
pub async fn first_serving(servers: &str) -> Result<Api> {
    let mut fallback = None;
    let mut failures = Vec::new();
    for server in addresses(servers) {
        match reach(&server).await {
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

/// The token file of the server whose HTTP address is `http`. A server chooses this path, so it is
/// followed only to a file of the usual name, and only where the token stays on this host.
pub async fn local_token_file(servers: &str, http: &str) -> Option<PathBuf> {
    let targets: Vec<_> = tokio::net::lookup_host(http).await.ok()?.collect();
    for server in addresses(servers) {
        let Ok(found) = ask(&server).await else { continue };
        let on_loopback = found.server_ip.is_loopback() && found.http.ip().is_loopback();
        if on_loopback && targets.contains(&found.http) {
            return found.token_file.filter(|file| file.ends_with("admin-token"));
        }
    }
    None
}

fn addresses(servers: &str) -> impl Iterator<Item = String> {
    let without_chroot = servers.split('/').next().unwrap_or_default();
    without_chroot.split(',').map(str::trim).map(|server| match server.rsplit_once(':') {
        Some((_, port)) if !port.ends_with(']') => server.to_owned(),
        _ => format!("{server}:2181"),
    })
}

async fn reach(server: &str) -> Result<Api> {
    let http = ask(server).await?.http.to_string();
    connect(&http).await.with_context(|| {
        format!("cannot reach the HTTP port of {server}; check admin.serverAddress, or give --http")
    })?;
    Api::at(&http)
}

async fn ask(server: &str) -> Result<Located> {
    let mut stream = connect(server).await?;
    let (own_ip, server_ip) = (stream.local_addr()?.ip(), stream.peer_addr()?.ip());
    let mut text = Vec::new();
    let exchange = async {
        stream.write_all(b"padk").await?;
        stream.take(MOST_ANSWER_BYTES).read_to_end(&mut text).await
    };
    ensure!(timeout(CONNECT_TIMEOUT, exchange).await.is_ok(), "{server} does not answer");
    let Ok(answer) = serde_json::from_slice::<Answer>(&text) else {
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
    Ok(Located { http, server_ip, token_file: answer.token_file })
}

#[test]
fn each_server_of_a_connection_string_gets_a_port() {
    let found: Vec<_> = addresses("zk1:2182, zk2,[::1],[::1]:9/apps").collect();
    assert_eq!(found, ["zk1:2182", "zk2:2181", "[::1]:2181", "[::1]:9"]);
}
