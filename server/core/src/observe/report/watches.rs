//! Who watches what. Each server reports its own connections, and the reports are added up.

use super::Listing;
use crate::clients::Clients;
use crate::clients::watches::Counts;
use crate::ids::SessionId;
use crate::view::{WatchCounts, WatchedPath, WatchesView, WatchingSession};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

fn top_paths<'a>(
    paths: impl Iterator<Item = (&'a Arc<str>, Counts)>,
    listing: &Listing,
) -> Vec<WatchedPath> {
    let matching = paths.filter(|(path, _)| listing.admits(path)).collect();
    let first = listing.first(matching, |&(path, counts)| (Reverse(counts.total()), path));
    let view = |(path, counts): (&Arc<str>, Counts)| WatchedPath {
        path: path.to_string(),
        total: counts.total(),
        kinds: counts.into(),
    };
    first.into_iter().map(view).collect()
}

/// The counts of firings are left for the caller, who keeps the metrics.
pub fn local_watches(clients: &Clients, listing: &Listing) -> WatchesView {
    let watching =
        clients.iter().map(|(slot, connection)| (connection, clients.watches.counts_of(slot)));
    let sessions = watching.filter(|(_, counts)| counts.total() > 0).map(|(connection, counts)| {
        WatchingSession {
            session: connection.session.to_string(),
            address: connection.address.to_string(),
            total: counts.total(),
            kinds: counts.into(),
        }
    });
    let sessions =
        sessions.filter(|view| listing.admits(&view.session) || listing.admits(&view.address));
    WatchesView {
        total: clients.watches.counts().total(),
        kinds: clients.watches.counts().into(),
        top_sessions: listing.first(sessions.collect(), |view| Reverse(view.total)),
        top_paths: top_paths(clients.watches.paths(), listing),
        ..WatchesView::default()
    }
}

pub fn watched_by(clients: &Clients, session: SessionId, listing: &Listing) -> Vec<WatchedPath> {
    let own = clients.iter().filter(|(_, connection)| connection.session == session);
    top_paths(own.flat_map(|(slot, _)| clients.watches.paths_of(slot)), listing)
}

pub fn merge_watches(views: Vec<WatchesView>, listing: &Listing) -> WatchesView {
    let fired: u64 = views.iter().map(|view| view.fired).sum();
    let mut all = WatchesView { fired, ..WatchesView::default() };
    let mut paths = HashMap::<String, WatchedPath>::new();
    for view in views {
        let share = view.fired as f64 / fired.max(1) as f64;
        all.mean_fanout += view.mean_fanout * share;
        all.mean_delivery_seconds += view.mean_delivery_seconds * share;
        all.total += view.total;
        add(&mut all.kinds, view.kinds);
        all.top_sessions.extend(view.top_sessions);
        for WatchedPath { path, total, kinds } in view.top_paths {
            let none = WatchedPath { path: path.clone(), total: 0, kinds: WatchCounts::default() };
            let sum = paths.entry(path).or_insert(none);
            sum.total += total;
            add(&mut sum.kinds, kinds);
        }
    }
    all.top_sessions =
        listing.first(all.top_sessions, |view| (Reverse(view.total), view.session.clone()));
    all.top_paths = listing
        .first(paths.into_values().collect(), |view| (Reverse(view.total), view.path.clone()));
    all
}

fn add(sum: &mut WatchCounts, more: WatchCounts) {
    sum.data += more.data;
    sum.child += more.child;
    sum.persistent += more.persistent;
    sum.recursive += more.recursive;
}
