//! `/api/locks` and `/api/deadlocks`.

use super::{ViewResult, Views};
use crate::http::document::{Document, Omissions, Paging};
use crate::http::reply::HttpError;
use crate::status::offload;
use paddock_core::ids::SessionId;
use paddock_core::observe::views::{Deadlocks, Listing, LockScan, WaitScan};
use paddock_core::view::{DeadlockView, LockKind, LockView};

const WAITERS_ARE_UNKNOWN: &str =
    "the waiters for a lock that is one znode are unknown, because ZooKeeper does not log watches";

/// Only a watch shows that a client waits for a lock or an election that is one znode.
fn has_unknown_waiters(lock: &LockView) -> bool {
    matches!(lock.kind, LockKind::Single | LockKind::Election) && lock.waiter_count == 0
}

impl Views {
    pub(super) async fn locks(
        &self,
        listing: Listing,
        path: Option<String>,
        holders_offset: usize,
        has_token: bool,
    ) -> ViewResult {
        let mut omissions = Omissions::default();
        let facts = self.facts(&mut omissions).await?;
        let deadlocked = self.deadlocks().await?.locks;
        let contents = self.contents(has_token, &mut omissions).await?;
        let is_one_lock = path.is_some();
        let scan = LockScan::new(listing.clone(), contents, facts, deadlocked);
        let scan = self.handle.scan(scan.only(path, holders_offset)).await?;
        omissions.is_truncated = scan.is_truncated();
        let is_shadow = self.is_shadow();
        offload(move || {
            let page = scan.finish();
            if is_shadow && page.items.iter().any(has_unknown_waiters) {
                omissions.notes.push(WAITERS_ARE_UNKNOWN.into());
            }
            let end = match page.items.first() {
                Some(lock) if is_one_lock => listing.offset + lock.waiters.len(),
                _ if omissions.is_truncated => listing.offset + page.items.len(),
                _ => listing.end(),
            };
            omissions.paging = Paging::by_offset(end, page.total);
            Document::json(&page.items, omissions)
        })
        .await?
    }

    pub(super) async fn list_deadlocks(
        &self,
        listing: Listing,
        lock: Option<String>,
        session: Option<SessionId>,
    ) -> ViewResult {
        let mut all = self.deadlocks().await?.views;
        offload(move || {
            let session = session.map(|id| id.to_string());
            all.retain(|DeadlockView { cycle, locks, sessions }| {
                let addresses = cycle.iter().map(|step| &step.address);
                lock.as_ref().is_none_or(|lock| locks.contains(lock))
                    && session.as_ref().is_none_or(|session| sessions.contains(session))
                    && locks.iter().chain(sessions).chain(addresses).any(|one| listing.matches(one))
            });
            let page = listing.page(all);
            let paging = Paging::by_offset(listing.end(), page.total);
            Document::json(&page.items, Omissions { paging, ..Omissions::default() })
        })
        .await?
    }

    pub(super) async fn deadlocks(&self) -> Result<Deadlocks, HttpError> {
        let waits = self.handle.scan(WaitScan::default()).await?;
        if waits.is_empty() {
            return Ok(Deadlocks::default());
        }
        Ok(offload(|| waits.find_deadlocks()).await?)
    }
}
