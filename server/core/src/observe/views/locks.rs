//! Lists current locks, for the HTTP API.
//!
//! Each lock is described within one step of the scan, so its holders and waiters are consistent
//! with each other. Different locks may be described at different moments.

use super::facts::{ClusterFacts, address_text};
use super::listing::{Contents, Listing, Page};
use super::scan::SmallestN;
use super::sessions::expires_in_seconds;
use super::walk::{LockWalk, PartyStatus, Visit};
use super::{Budget, MAX_LIST_BYTES, Scan, Source};
use crate::ids::seconds_between;
use crate::observe::lock::{Contender, Lock};
use crate::observe::recipes::ContenderRole;
use crate::observe::record::Party;
use crate::view::{ContenderView, LONG_HOLD_SECONDS, LockKind, LockView};
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::task::{Poll, ready};

/// The most holders, and the most waiters, that are listed for one lock.
pub(super) const MAX_LISTED_CONTENDERS: usize = 1000;
/// The approximate size of a contender's view, in addition to its node and its identifier.
const CONTENDER_BYTES: usize = 100;

/// The lock that the filter names comes first, then deadlocked locks, then those with most waiters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ranking {
    is_exact: Reverse<bool>,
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
    /// The one lock that was asked for. The listing is then about its waiters.
    only: Option<String>,
    /// How many of that lock's holders are skipped.
    holders_offset: usize,
    lists_contenders: bool,
    total: usize,
    skipped: usize,
    /// The locks that are already described. One that was released and taken again during the walk
    /// may have been chosen twice.
    described: BTreeSet<Arc<str>>,
    bytes: usize,
    views: Vec<LockView>,
}

impl Scan for LockScan {
    fn step(&mut self, source: Source, budget: &mut Budget) -> Poll<()> {
        if let Some(path) = self.only.take() {
            if let Some(lock) = source.monitor.locks.find(&path) {
                self.total = lock.waiter_count();
                let waiters = self.listing.offset..self.listing.end();
                let view = self.describe(&lock, self.holders_offset, waiters, source);
                self.views.push(view);
            }
            return Poll::Ready(());
        }
        ready!(self.choose(source, budget));
        while !self.is_truncated() {
            ready!(budget.take_item());
            let Some(Ranking { path, .. }) = self.chosen.pop_first() else { break };
            if self.skipped < self.listing.offset {
                self.skipped += 1;
                continue;
            }
            if let Some(lock) = source.monitor.locks.find(&path)
                && self.described.insert(path)
            {
                let bytes_before = self.bytes;
                let view = self.describe(&lock, 0, 0..MAX_LISTED_CONTENDERS, source);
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
            chosen: SmallestN::new(listing.end()),
            only: None,
            holders_offset: 0,
            lists_contenders: true,
            total: 0,
            skipped: 0,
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

    /// Lists only the lock at `path`, if there is one, with a page of its holders and of its waiters.
    pub fn only(self, path: Option<String>, holders_offset: usize) -> Self {
        Self { only: path, holders_offset, ..self }
    }

    /// Counts holders and waiters, and lists none.
    pub fn without_contenders(self) -> Self {
        Self { lists_contenders: false, ..self }
    }

    pub fn is_truncated(&self) -> bool {
        self.bytes >= MAX_LIST_BYTES
    }

    pub fn finish(self) -> Page<LockView> {
        Page { items: self.views, total: self.total }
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
            self.total += 1;
            let ranking = Ranking {
                is_exact: Reverse(listing.is_exactly(&lock.path)),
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

    /// `listed` are the places in the queue of the waiters to list.
    fn describe(
        &mut self,
        lock: &Lock,
        holders_offset: usize,
        listed: Range<usize>,
        source: Source,
    ) -> LockView {
        let mut view = outline(lock, self.deadlocked.contains(&lock.path), source);
        self.bytes += lock.path.len();
        if !self.lists_contenders {
            return view;
        }
        let mut sessions_ahead = foldhash::HashSet::default();
        let mut is_held_long = false;
        let listed_holders = holders_offset..holders_offset + MAX_LISTED_CONTENDERS;
        for (place, holder) in lock.holders().enumerate() {
            let since_us = holder.state.held_since_us().unwrap_or(holder.party.queued_us);
            is_held_long |= seconds_between(since_us, source.now_us) > LONG_HOLD_SECONDS;
            sessions_ahead.insert(holder.party.session);
            if listed_holders.contains(&place) {
                view.holders.extend(self.contender(&holder.party, Some(holder), source));
            }
        }
        let end = listed.end.min(listed.start + MAX_LISTED_CONTENDERS);
        for (place, (party, node)) in lock.waiters().take(end).enumerate() {
            let is_repeated = !sessions_ahead.insert(party.session);
            if place < listed.start {
                continue;
            }
            let Some(mut one) = self.contender(party, node, source) else { break };
            one.behind_itself = is_repeated && lock.kind != LockKind::Semaphore;
            view.waiters.push(one);
        }
        view.held_long = is_held_long && view.blocks_others();
        view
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
        let since_us = node.and_then(|node| node.state.held_since_us()).unwrap_or(party.queued_us);
        let view = ContenderView {
            identifier: self.contents.identifier(&party.identifier).to_owned(),
            node: node.map(|contender| String::from(&*contender.node)).unwrap_or_default(),
            shared: node.is_some_and(|contender| contender.role == ContenderRole::Reader),
            ..party_view(party, since_us, source, &self.facts)
        };
        self.bytes += CONTENDER_BYTES + view.node.len() + view.identifier.len();
        Some(view)
    }
}

/// Describes a lock without its holders and waiters.
pub(super) fn outline(lock: &Lock, deadlocked: bool, source: Source) -> LockView {
    let first_waiter = lock.waiters().next();
    LockView {
        path: lock.path.to_string(),
        kind: lock.kind,
        group: lock.group.to_string(),
        deadlocked,
        mixed_clients: lock.has_mixed_libraries(),
        holders: Vec::new(),
        waiters: Vec::new(),
        waiter_count: lock.waiter_count(),
        holder_count: lock.holders().count(),
        held_long: false,
        longest_wait_seconds: first_waiter
            .map(|(party, _)| seconds_between(party.queued_us, source.now_us)),
    }
}

/// Describes a contender without anything from its node.
pub(super) fn party_view(
    party: &Party,
    since_us: u64,
    source: Source,
    facts: &ClusterFacts,
) -> ContenderView {
    let session = source.store.state.sessions.get(party.session);
    ContenderView {
        session: party.session.to_string(),
        address: address_text(session.and_then(|session| session.address).or(party.address)),
        identifier: String::new(),
        seconds: seconds_between(since_us, source.now_us),
        token: party.token.0,
        node: String::new(),
        shared: false,
        connected: session
            .map_or(Some(false), |session| facts.is_connected(party.session, session)),
        expires_in_seconds: session
            .and_then(|session| expires_in_seconds(party.session, session, facts)),
        behind_itself: false,
    }
}
