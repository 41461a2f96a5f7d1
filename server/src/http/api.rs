//! The read-only routes: parses a request into a `View`, and queues it with others of similar cost.
//!
//! Invariant: a request for the metrics, the cluster or the findings never waits behind a list, and
//! a short list never waits behind a long one.

use super::Routes;
use super::document::Document;
use super::fleet::EditCache;
use super::parameters::Parameters;
use super::reply::{HttpError, Reply, parameter};
use super::views::{LanesQuery, LoadView, TimelineQuery, View, Views};
use crate::status::{COMMANDS, Coalescer};
use paddock_core::ids::SessionId;
use paddock_core::observe::views::{EndedQuery, Listing};
use paddock_core::view::{EventKind, HitKind};
use paddock_net::http::Request;

const DEFAULT_LIMIT: usize = 1000;
const DEFAULT_HITS: usize = 20;
const DEFAULT_EVENTS: usize = 100;
const MAX_EVENTS: usize = 10_000;
const DEFAULT_LANES: usize = 12;
/// A lane or a hit costs more than an item of a list.
const MAX_LANES: usize = 200;
const MAX_HITS: usize = 1000;
const MAX_CONCURRENT_FINDINGS: usize = 2;
const MAX_CONCURRENT_TIMELINES: usize = 2;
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
    findings: Coalescer<View, Result<Document, HttpError>>,
    timelines: Coalescer<View, Result<Document, HttpError>>,
    lists: Coalescer<View, Result<Document, HttpError>>,
    long_lists: Coalescer<View, Result<Document, HttpError>>,
}

impl ViewQueues {
    pub fn new(routes: &Routes) -> Self {
        Self {
            views: Views {
                handle: routes.handle.clone(),
                peers: routes.peers.clone(),
                history: routes.history.clone(),
                instance: routes.instance.clone(),
                edits: EditCache::default(),
            },
            summaries: Coalescer::new(MAX_CONCURRENT_SUMMARIES),
            findings: Coalescer::new(MAX_CONCURRENT_FINDINGS),
            timelines: Coalescer::new(MAX_CONCURRENT_TIMELINES),
            lists: Coalescer::new(MAX_CONCURRENT_LISTS),
            long_lists: Coalescer::new(MAX_CONCURRENT_LONG_LISTS),
        }
    }

    pub async fn read(&self, view: View) -> Reply {
        let queue = match &view {
            View::Metrics | View::Command(_) | View::Cluster => &self.summaries,
            View::Findings { .. } => &self.findings,
            // These may read the history for seconds.
            View::Lanes { .. } | View::Timeline { .. } => &self.timelines,
            View::Locks { listing, .. }
            | View::Handoffs { query: EndedQuery { listing, .. }, .. }
            | View::EndedSessions(EndedQuery { listing, .. })
            | View::Watchers(_, listing)
            | View::Tree { listing, .. }
            | View::Sessions(listing)
            | View::Session(_, listing)
            | View::Watches(listing)
                if listing.end() > MAX_SHORT_LIMIT =>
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
    let given = Parameters(request);
    let listing = || given.listing(DEFAULT_LIMIT);
    Ok(match *route {
        ["cluster"] => View::Cluster,
        ["findings"] => {
            let with_fleet = given.flag("fleet").unwrap_or(true);
            View::Findings { listing: listing()?, with_fleet, has_token }
        }
        ["locks"] => View::Locks {
            listing: listing()?,
            path: given.path(),
            holders_offset: given.offset("holders_offset")?,
            has_token,
        },
        ["handoffs"] => View::Handoffs { query: given.ended(DEFAULT_LIMIT)?, has_token },
        ["lanes"] => View::Lanes { query: lanes(given)?, has_token },
        ["deadlocks"] => View::Deadlocks {
            listing: given.listing(Listing::MAX_LIMIT)?,
            lock: given.path(),
            session: given.session()?,
        },
        ["sessions"] if given.flag("ended") == Some(true) => {
            View::EndedSessions(given.ended(DEFAULT_LIMIT)?)
        }
        ["sessions"] => View::Sessions(listing()?),
        ["sessions", id] => View::Session(session_id(id)?, listing()?),
        ["watches"] => View::Watches(listing()?),
        ["watchers"] => {
            let path = given.path().filter(|path| path.starts_with('/'));
            let path =
                path.ok_or_else(|| HttpError::bad("give a path, as in ?path=/config/app"))?;
            View::Watchers(path, listing()?)
        }
        ["tree"] => View::Tree {
            path: parameter(request, "path").unwrap_or_else(|| "/".into()),
            listing: given.page(DEFAULT_LIMIT)?,
            cursor: given.text("cursor"),
            wants_bytes: given.flag("bytes") == Some(true),
            has_token,
        },
        ["search"] => {
            let page = given.listing(DEFAULT_HITS)?;
            let filter = parameter(request, "q").unwrap_or_default();
            let listing = Listing { filter, limit: page.limit.min(MAX_HITS), ..page };
            let kinds = given.kinds("type", HitKind::ALL)?;
            View::Search { listing, kinds, has_token }
        }
        ["timeline"] => View::Timeline { query: timeline(given)?, has_token },
        ["fleet"] => View::Fleet { listing: listing()?, has_token },
        ["fleet", "set"] => {
            let path = parameter(request, "path");
            let path =
                path.ok_or_else(|| HttpError::bad("give a path, as in ?path=/config/app"))?;
            View::Set { path, has_token }
        }
        [name @ ("clients" | "paths" | "du" | "quotas")] => {
            View::Load { view: LoadView::parse(name, request, listing()?)?, has_token }
        }
        _ => return Err(HttpError::missing("there is no such route")),
    })
}

fn timeline(given: Parameters) -> Result<TimelineQuery, HttpError> {
    let mut listing = given.page(DEFAULT_EVENTS)?;
    listing.limit = listing.limit.min(MAX_EVENTS);
    let kinds = given.kinds("kind", EventKind::ALL)?;
    Ok(TimelineQuery { listing, cursor: given.cursor()?, kinds, range: given.range()? })
}

fn lanes(given: Parameters) -> Result<LanesQuery, HttpError> {
    let is_by_session = match given.text("by").as_deref() {
        None | Some("lock") => false,
        Some("session") => true,
        Some(_) => return Err(HttpError::bad("by must be lock or session")),
    };
    let mut listing = given.listing(DEFAULT_LANES)?;
    listing.limit = listing.limit.min(MAX_LANES);
    Ok(LanesQuery { listing, lock: given.path(), is_by_session, range: given.range()? })
}

pub(super) fn session_id(text: &str) -> Result<SessionId, HttpError> {
    SessionId::parse(text)
        .ok_or_else(|| HttpError::bad("a session's id is 0x and hex digits, or decimal"))
}
