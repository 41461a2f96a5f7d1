//! `/api/watches` and `/api/watchers`.
//!
//! Invariant: a path's watches on all servers are added up before any path is dropped from the
//! ranking. If the servers have too many paths for one answer, they are asked for one share at a
//! time, so that memory stays bounded.

use super::{ViewResult, Views};
use crate::http::document::{Document, Omissions, Paging};
use crate::http::reply::HttpError;
use crate::peers::{Answer, Query};
use crate::status::offload;
use paddock_core::observe::views::{
    Listing, MAX_LIST_BYTES, PathRanking, are_paths_truncated, merge_watches,
};
use paddock_core::view::{ClusterWatches, WatchedPath, WatchesView};
use std::time::{Duration, Instant};

/// Shares differ in size, so they are planned this much below the limits of an answer.
const SHARE_HEADROOM: f64 = 1.25;
const MAX_SHARES: u64 = 128;
/// After this many shares, the exact ranking is given up if it would take longer than `TIME_LIMIT`.
const SHARES_ALWAYS_READ: u64 = 4;
const TIME_LIMIT: Duration = Duration::from_secs(7);

fn is_cut(paths: &[WatchedPath]) -> bool {
    paths.len() >= Listing::MAX_LIMIT || are_paths_truncated(paths)
}

/// The number of shares in which a server could list all of its paths, judged by those it listed.
fn shares_needed(view: &WatchesView) -> u64 {
    let listed = &view.top_paths;
    if !is_cut(listed) {
        return 1;
    }
    let listed_watches: usize = listed.iter().map(|path| path.total).sum();
    let most_paths = listed.len() + view.total.saturating_sub(listed_watches);
    let bytes: usize = listed.iter().map(|path| path.path.len()).sum();
    let fullness =
        (listed.len() as f64 / Listing::MAX_LIMIT as f64).max(bytes as f64 / MAX_LIST_BYTES as f64);
    let shares = most_paths as f64 / listed.len() as f64 * fullness * SHARE_HEADROOM;
    (shares.ceil() as u64).min(MAX_SHARES)
}

impl Views {
    pub(super) async fn watches(&self, listing: Listing) -> ViewResult {
        let mut omissions = Omissions::default();
        let end = listing.end();
        let view = self.rank_watches(listing, &mut omissions).await?;
        omissions.paging = Paging::by_offset(end, view.session_count.max(view.path_count));
        offload(move || Document::json(&view, omissions)).await?
    }

    pub(super) async fn rank_watches(
        &self,
        listing: Listing,
        omissions: &mut Omissions,
    ) -> Result<ClusterWatches, HttpError> {
        let all = Listing { filter: listing.filter.clone(), ..Listing::of(Listing::MAX_LIMIT) };
        let answers = self.ask_all(Query::Watches(all), omissions).await?;
        let mut views = Vec::new();
        for (_, answer) in answers {
            if let Answer::Watches(view) = answer {
                views.push(view);
            }
        }
        let shares = views.iter().map(shares_needed).max().unwrap_or(1);
        let exact = if shares > 1 {
            self.rank_in_shares(&listing, shares, views.len()).await?
        } else {
            None
        };
        let is_estimate = shares > 1 && exact.is_none();
        if is_estimate {
            omissions
                .notes
                .push("too many paths are watched to rank them exactly; give a filter".to_owned());
        }
        let missing_servers = omissions.unanswered.iter().copied().collect();
        Ok(offload(move || {
            let ranking = exact.unwrap_or_else(|| {
                let mut ranking = PathRanking::new(listing.clone());
                ranking.add_share(
                    views.iter_mut().map(|view| std::mem::take(&mut view.top_paths)).collect(),
                );
                ranking
            });
            let paths = ranking.finish();
            let mut watches = merge_watches(views);
            let sessions = listing.page(std::mem::take(&mut watches.top_sessions));
            watches.top_sessions = sessions.items;
            watches.top_paths = paths.items;
            ClusterWatches {
                watches,
                session_count: sessions.total,
                path_count: paths.total,
                missing_servers,
                is_estimate,
            }
        })
        .await?)
    }

    /// `None` if fewer than `servers` give a whole share, as when one runs Paddock 0.1, or if it
    /// takes too long.
    async fn rank_in_shares(
        &self,
        listing: &Listing,
        parts: u64,
        servers: usize,
    ) -> Result<Option<PathRanking>, HttpError> {
        let mut ranking = PathRanking::new(listing.clone());
        let began = Instant::now();
        for part in 0..parts {
            if part >= SHARES_ALWAYS_READ
                && began.elapsed() / part as u32 * parts as u32 > TIME_LIMIT
            {
                return Ok(None);
            }
            let query = Query::WatchedPaths { filter: listing.filter.clone(), part, parts };
            let whole = |(_, answer)| match answer {
                Answer::WatchedBy(paths) if !is_cut(&paths) => Some(paths),
                _ => None,
            };
            let lists: Vec<_> =
                self.peers.ask_all(query).await?.into_iter().filter_map(whole).collect();
            if lists.len() < servers {
                return Ok(None);
            }
            ranking = offload(move || {
                ranking.add_share(lists);
                ranking
            })
            .await?;
        }
        Ok(Some(ranking))
    }

    pub(super) async fn watchers(&self, path: String, listing: Listing) -> ViewResult {
        let mut omissions = Omissions::default();
        let answers = self.ask_all(Query::Watchers(path), &mut omissions).await?;
        offload(move || {
            let mut all = Vec::new();
            for (server, answer) in answers {
                if let Answer::Watchers(watchers) = answer {
                    if watchers.len() >= Listing::MAX_LIMIT {
                        let most = Listing::MAX_LIMIT;
                        omissions.notes.push(format!("server {server} lists only {most} watchers"));
                    }
                    all.extend(watchers);
                }
            }
            all.retain(|one| listing.matches(&one.session) || listing.matches(&one.address));
            // The path itself comes first, then its ancestors from the nearest.
            all.sort_unstable_by(|a, b| (&b.path, &a.session).cmp(&(&a.path, &b.session)));
            let page = listing.page(all);
            omissions.paging = Paging::by_offset(listing.end(), page.total);
            Document::json(&page.items, omissions)
        })
        .await?
    }
}
