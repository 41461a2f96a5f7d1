//! Lists current locks and recently ended holds, for the HTTP API.
//!
//! Each lock is described within one step of the scan, so its holders and waiters are consistent
//! with each other. Different locks may be described at different moments.

use super::facts::{ClusterFacts, address_text};
use super::listing::{Contents, Listing};
use super::scan::SmallestN;
use super::sessions::expires_in_seconds;
use super::walk::{LockWalk, PartyStatus, Visit};
use super::{Budget, MAX_LIST_BYTES, Scan, Source};
use crate::ids::{MILLISECOND_US, seconds_between};
use crate::observe::lock::{Contender, Lock};
use crate::observe::recipes::ContenderRole;
use crate::observe::record::{Party, Record};
use crate::view::{ContenderView, HandoffView, LockKind, LockView};
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Poll, ready};

/// The most holders, and the most waiters, that are listed for one lock.
const MAX_LISTED_CONTENDERS: usize = 1000;
/// The approximate size of a contender's view, in addition to its node and its identifier.
const CONTENDER_BYTES: usize = 100;

/// Deadlocked locks come first, then those with most waiters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ranking {
    is_deadlocked: Reverse<bool>,
    waiters: Reverse<usize>,
    path: Arc<str>,
}

/// Chooses the locks to list, then describes each as it is at one moment.
pub struct LockScan {
    listing: Listing,
    contents: Contents,
    facts: ClusterFacts,
    deadlocked: HashSet<Arc<str>>,
    walk: LockWalk,
    chosen: SmallestN<Ranking>,
    /// The locks that are already described. One that was released and taken again during the walk
    /// may have been chosen twice.
    described: BTreeSet<Arc<str>>,
    bytes: usize,
    views: Vec<LockView>,
}

impl Scan for LockScan {
    fn step(&mut self, source: Source, budget: &mut Budget) -> Poll<()> {
        ready!(self.choose(source, budget));
        while !self.is_truncated() {
            ready!(budget.take_item());
            let Some(Ranking { is_deadlocked, path, .. }) = self.chosen.pop_first() else { break };
            if let Some(lock) = source.monitor.locks.find(&path)
                && self.described.insert(path)
            {
                let bytes_before = self.bytes;
                let view = self.describe(lock, is_deadlocked.0, source);
                budget.spend_items(view.holders.len() + view.waiters.len());
                budget.spend_bytes(self.bytes - bytes_before);
                self.views.push(view);
            }
        }
        Poll::Ready(())
    }
}

impl LockScan {
    pub fn new(
        listing: Listing,
        contents: Contents,
        facts: ClusterFacts,
        deadlocked: HashSet<Arc<str>>,
    ) -> Self {
        Self {
            chosen: SmallestN::new(listing.limit),
            listing,
            contents,
            facts,
            deadlocked,
            walk: LockWalk::default(),
            described: BTreeSet::new(),
            bytes: 0,
            views: Vec::new(),
        }
    }

    pub fn is_truncated(&self) -> bool {
        self.bytes >= MAX_LIST_BYTES
    }

    pub fn finish(self) -> Vec<LockView> {
        self.views
    }

    fn choose(&mut self, source: Source, budget: &mut Budget) -> Poll<()> {
        let listing = &self.listing;
        self.walk.step(&source.monitor.locks, budget, |lock, visit, budget| {
            let matches = match visit {
                Visit::Lock => {
                    budget.spend_bytes(lock.path.len());
                    listing.matches(&lock.path)
                }
                Visit::Party(_, PartyStatus::WaitsWithoutNode) => return ControlFlow::Break(()),
                Visit::Party(party, _) => {
                    listing.matches(self.contents.identifier(&party.identifier))
                        || listing.matches(&party.session.to_string())
                        || listing.matches(&address_text(party.address))
                }
            };
            if !matches {
                return ControlFlow::Continue(());
            }
            let ranking = Ranking {
                is_deadlocked: Reverse(self.deadlocked.contains(&lock.path)),
                waiters: Reverse(lock.waiter_count()),
                path: lock.path.clone(),
            };
            // The path is shared with the lock, so it takes no bytes yet. `describe` counts it when
            // it copies it.
            self.chosen.offer(ranking, 0);
            ControlFlow::Break(())
        })
    }

    fn describe(&mut self, lock: &Lock, deadlocked: bool, source: Source) -> LockView {
        let mut sessions_ahead = foldhash::HashSet::default();
        let mut holders = Vec::new();
        for holder in lock.holders().take(MAX_LISTED_CONTENDERS) {
            let Some(view) = self.contender(&holder.party, Some(holder), source) else { break };
            sessions_ahead.insert(holder.party.session);
            holders.push(view);
        }
        let mut waiters = Vec::new();
        for (party, node) in lock.waiters().take(MAX_LISTED_CONTENDERS) {
            let Some(mut view) = self.contender(party, node, source) else { break };
            view.behind_itself =
                !sessions_ahead.insert(party.session) && lock.kind != LockKind::Semaphore;
            waiters.push(view);
        }
        self.bytes += lock.path.len();
        LockView {
            path: lock.path.to_string(),
            kind: lock.kind,
            group: lock.group.to_string(),
            deadlocked,
            mixed_clients: lock.has_mixed_libraries(),
            holders,
            waiters,
            waiter_count: lock.waiter_count(),
        }
    }

    /// Describes one contender. Returns `None` once the list has reached its size limit.
    fn contender(
        &mut self,
        party: &Party,
        node: Option<&Contender>,
        source: Source,
    ) -> Option<ContenderView> {
        if self.is_truncated() {
            return None;
        }
        let session = source.store.state.sessions.get(party.session);
        let since_us = node.and_then(|node| node.state.held_since_us()).unwrap_or(party.queued_us);
        let view = ContenderView {
            session: party.session.to_string(),
            address: address_text(session.and_then(|session| session.address).or(party.address)),
            identifier: self.contents.identifier(&party.identifier).to_owned(),
            seconds: seconds_between(since_us, source.now_us),
            token: party.token.0,
            node: node.map(|contender| String::from(&*contender.node)).unwrap_or_default(),
            shared: node.is_some_and(|contender| contender.role == ContenderRole::Reader),
            connected: session.is_some_and(|session| session.disconnected_us.is_none()),
            expires_in_seconds: session
                .and_then(|session| expires_in_seconds(party.session, session, &self.facts)),
            behind_itself: false,
        };
        self.bytes += CONTENDER_BYTES + view.node.len() + view.identifier.len();
        Some(view)
    }
}

/// Lists the ended holds that match `listing`. `holds` is a copy of `History::holds`.
pub fn handoffs(holds: &[Arc<Record>], listing: &Listing, contents: Contents) -> Vec<HandoffView> {
    let views = holds.iter().filter_map(|record| {
        let Record::HoldEnded { attempt, granted_us, ended_us, end } = &**record else {
            return None;
        };
        Some(HandoffView {
            path: attempt.lock.to_string(),
            kind: attempt.kind,
            session: attempt.party.session.to_string(),
            address: address_text(attempt.party.address),
            identifier: contents.identifier(&attempt.party.identifier).to_owned(),
            token: attempt.party.token.0,
            granted_ms: granted_us / MILLISECOND_US,
            ended_ms: ended_us / MILLISECOND_US,
            wait_seconds: seconds_between(attempt.party.queued_us, *granted_us),
            hold_seconds: seconds_between(*granted_us, *ended_us),
            end_reason: end.name().to_owned(),
        })
    });
    let matches = |view: &HandoffView| {
        [&view.path, &view.session, &view.address, &view.identifier]
            .iter()
            .any(|text| listing.matches(text))
    };
    views.filter(matches).take(listing.limit).collect()
}
