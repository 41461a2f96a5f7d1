//! Helpers for requests that many callers make: pipelining, optional znodes and creating parents.

use crate::error::{AtPath, Error};
use crate::zk::{self, Acls, CreateMode};
use crate::{Client, path};

/// How many small requests are sent before their replies are awaited.
pub const IN_FLIGHT: usize = 256;

/// Turns "no such znode" into `None`.
pub fn optional<T>(result: Result<T, zk::Error>) -> Result<Option<T>, zk::Error> {
    match result {
        Err(zk::Error::NoNode) => Ok(None),
        result => result.map(Some),
    }
}

/// Makes one request for each item, many at a time, and returns the replies in order. This works
/// because the client sends a request when its future is created, not when it is awaited.
pub async fn pipelined<'a, T, F: Future>(
    items: &'a [T],
    request: impl Fn(&'a T) -> F,
) -> Vec<F::Output> {
    let mut replies = Vec::with_capacity(items.len());
    for batch in items.chunks(IN_FLIGHT) {
        let sent: Vec<F> = batch.iter().map(&request).collect();
        for reply in sent {
            replies.push(reply.await);
        }
    }
    replies
}

/// Like `AtPath::at`, for the reply to a request for children. A server refuses a list that is too
/// long with a bare error code, so this asks for the number of children and names it.
pub async fn listed<T>(
    client: &Client,
    path: &str,
    reply: Result<T, zk::Error>,
) -> Result<T, Error> {
    if matches!(reply, Err(zk::Error::MarshallingError))
        && let Ok(Some(stat)) = client.check_stat(path).await
    {
        return Err(Error::TooManyChildren { path: path.to_owned(), count: stat.num_children });
    }
    reply.at(path)
}

/// Creates `path` and whatever is missing above it, empty and with `acls`.
pub async fn make_path(client: &Client, path: &str, acls: Acls<'_>) -> Result<(), Error> {
    // Looking first means that no right to create is needed where the nodes exist.
    let mut missing = Vec::new();
    for node in std::iter::successors(Some(path), |node| path::parent(node)) {
        if node == "/" || exists(client, node).await? {
            break;
        }
        missing.push(node);
    }
    for node in missing.into_iter().rev() {
        match client.create(node, b"", &CreateMode::Persistent.with_acls(acls)).await {
            Err(zk::Error::NodeExists) => {}
            created => drop(created.at(node)?),
        }
    }
    Ok(())
}

/// Creates whatever is missing above `path`, open to anyone.
pub async fn make_parents(client: &Client, path: &str) -> Result<(), Error> {
    make_path(client, path::parent(path).unwrap_or("/"), Acls::anyone_all()).await
}

async fn exists(client: &Client, path: &str) -> Result<bool, Error> {
    match client.check_stat(path).await {
        Err(zk::Error::NoAuth) => Ok(true),
        stat => Ok(stat.at(path)?.is_some()),
    }
}
