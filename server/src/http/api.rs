//! The read-only routes: parses a request into a `View`, and queues it with others of similar cost.
//!
//! Invariant: a request for the metrics or the cluster never waits behind a list, and a short list
//! never waits behind a long one.

use super::Routes;
use super::document::Document;
use super::reply::{HttpError, Reply, parameter};
use super::views::{View, Views};
use crate::status::{COMMANDS, Coalescer};
use paddock_core::ids::SessionId;
use paddock_core::observe::views::Listing;
use paddock_net::http::Request;

const DEFAULT_LIMIT: usize = 1000;
const MAX_CONCURRENT_LISTS: usize = 4;
/// A list with a higher limit counts as long. Building one may take a hundred megabytes and a core.
const MAX_SHORT_LIMIT: usize = 10_000;
const MAX_CONCURRENT_LONG_LISTS: usize = 1;
/// One for each command, one for the metrics and one for the cluster, so that no summary waits for
/// another.
const MAX_CONCURRENT_SUMMARIES: usize = COMMANDS.len() + 2;

/// Serves views, through one queue for each class of cost.
#[derive(Clone)]
pub(super) struct ViewQueues {
    views: Views,
    summaries: Coalescer<View, Result<Document, HttpError>>,
    lists: Coalescer<View, Result<Document, HttpError>>,
    long_lists: Coalescer<View, Result<Document, HttpError>>,
}

impl ViewQueues {
    pub fn new(routes: &Routes) -> Self {
        Self {
            views: Views { handle: routes.handle.clone(), peers: routes.peers.clone() },
            summaries: Coalescer::new(MAX_CONCURRENT_SUMMARIES),
            lists: Coalescer::new(MAX_CONCURRENT_LISTS),
            long_lists: Coalescer::new(MAX_CONCURRENT_LONG_LISTS),
        }
    }

    pub async fn read(&self, view: View) -> Reply {
        let queue = match &view {
            View::Metrics | View::Command(_) | View::Cluster => &self.summaries,
            View::Locks { listing, .. }
            | View::Tree { listing, .. }
            | View::Sessions(listing)
            | View::Session(_, listing)
            | View::Watches(listing)
                if listing.limit > MAX_SHORT_LIMIT =>
            {
                &self.long_lists
            }
            // These read every host's status, whatever their limit.
            View::Fleet { .. } | View::Set { .. } => &self.long_lists,
            _ => &self.lists,
        };
        let views = self.views.clone();
        let document = queue.ask(view, move |view| views.clone().make(view)).await??;
        Ok(document.into_response())
    }
}

/// Parses a request. `route` is the segments of its path after `/api/`.
pub(super) fn view(route: &[&str], request: &Request, has_token: bool) -> Result<View, HttpError> {
    let listing = listing(request)?;
    let is_ended = parameter(request, "ended").is_some_and(|ended| ended != "false");
    Ok(match *route {
        ["cluster"] => View::Cluster,
        ["locks"] => View::Locks { listing, has_token },
        ["handoffs"] => View::Handoffs { listing, has_token },
        ["deadlocks"] => View::Deadlocks,
        ["sessions"] if is_ended => View::EndedSessions(listing),
        ["sessions"] => View::Sessions(listing),
        ["sessions", id] => View::Session(session_id(id)?, listing),
        ["watches"] => View::Watches(listing),
        ["tree"] => {
            let path = parameter(request, "path").unwrap_or_else(|| "/".into());
            View::Tree { path, listing, has_token }
        }
        ["fleet"] => View::Fleet { listing, has_token },
        ["fleet", "set"] => {
            let path = parameter(request, "path");
            let path =
                path.ok_or_else(|| HttpError::bad("give a path, as in ?path=/config/app"))?;
            View::Set { path, has_token }
        }
        _ => return Err(HttpError::missing("there is no such route")),
    })
}

fn listing(request: &Request) -> Result<Listing, HttpError> {
    let limit = parameter(request, "limit").map_or(Ok(DEFAULT_LIMIT), |limit| limit.parse());
    let limit = limit.map_err(|_| HttpError::bad("limit must be a whole number"))?;
    let filter = parameter(request, "filter").unwrap_or_default();
    Ok(Listing { filter, limit: limit.min(Listing::MAX_LIMIT) })
}

pub(super) fn session_id(text: &str) -> Result<SessionId, HttpError> {
    SessionId::parse(text).ok_or_else(|| HttpError::bad("a session's id is 0x and hex digits"))
}
