//! Finds out why no server granted a session, so that the error can say what to check.

use crate::error::Error;
use crate::servers::{Resolver, addresses};
use futures_util::future::join_all;
use std::io::{self, ErrorKind};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// The user has already waited for the session, and a refusal takes only one round trip.
const TIMEOUT: Duration = Duration::from_millis(500);

const NO_SESSION: &str = "check the address, whether that port needs TLS (--tls-ca and \
    --tls-cert, or `tls` in the agent's config), that a quorum of servers is running, and that \
    `paddock restrictions` lists no ban on this client";
const NO_ADDRESS: &str = "no address was found for it; check the name";
const REFUSED: &str = "the connection was refused; check the port, and that the server is running";

pub(crate) async fn no_server(servers: String) -> Error {
    let advice = timeout(TIMEOUT, diagnose(&servers)).await.unwrap_or(NO_SESSION);
    Error::NoServer { servers, advice }
}

async fn diagnose(servers: &str) -> &'static str {
    let endpoints = Resolver::new(addresses(servers)).resolve(TIMEOUT).await;
    let attempts = join_all(endpoints.iter().map(|one| TcpStream::connect(one.address))).await;
    let is_refused = |attempt: &io::Result<_>| {
        attempt.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    if attempts.is_empty() {
        NO_ADDRESS
    } else if attempts.iter().all(is_refused) {
        REFUSED
    } else {
        NO_SESSION
    }
}
