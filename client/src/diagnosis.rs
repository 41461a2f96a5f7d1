//! Finds out why no server granted a session, so that the error can say what to check.

use crate::error::Error;
use crate::servers::{Resolver, addresses};
use futures_util::future::join_all;
use itertools::Itertools;
use std::io::ErrorKind;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// The user has already waited for the session, and a refusal takes only one round trip.
const TIMEOUT: Duration = Duration::from_millis(500);

/// For a server that accepts connections, or of which nothing is known.
pub(crate) const GENERAL_ADVICE: &str = "check the address, whether that port needs TLS (--tls-ca \
    and --tls-cert, or `tls` in the agent's config), that a quorum of servers is running (`paddock doctor` \
    tells), and that `paddock restrictions` lists no ban on this client";

pub(crate) async fn no_server(servers: String) -> Error {
    let diagnose = async |server| timeout(TIMEOUT, diagnose(server)).await.ok().flatten();
    let findings = join_all(addresses(&servers).map(diagnose)).await;
    let all_advice = findings.iter().map(|finding| finding.as_deref().unwrap_or(GENERAL_ADVICE));
    Error::NoServer { advice: all_advice.unique().join("; "), servers }
}

async fn diagnose(server: String) -> Option<String> {
    let endpoints = Resolver::new([server.clone()].into_iter()).resolve(TIMEOUT).await;
    if endpoints.is_empty() {
        return Some(format!("no address was found for {server}, so check the name and DNS"));
    }
    let attempts = join_all(endpoints.iter().map(|one| TcpStream::connect(one.address))).await;
    // A name's other address may fail in another way, as an IPv6 one does on a host without IPv6.
    let errors: Vec<_> = attempts.into_iter().map(Result::err).collect::<Option<_>>()?;
    let is_refused = errors.iter().any(|error| error.kind() == ErrorKind::ConnectionRefused);
    is_refused.then(|| {
        format!("{server} refused the connection, so check the port, and that the server runs")
    })
}
