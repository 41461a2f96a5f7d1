//! Lists live and recently ended sessions, for the HTTP API.
//!
//! A session's silence and its watches are not replicated, so the caller must first collect them
//! from the servers as `ClusterFacts`.

use super::facts::{ClusterFacts, address_text};
use super::listing::Listing;
use super::scan::SmallestN;
use super::walk::{LockWalk, PartyStatus, Visit};
use super::{Budget, EphemeralScan, Scan, Source};
use crate::ids::{MILLISECOND_US, SessionId, seconds_between};
use crate::observe::record::{EndedSession, Record};
use crate::store::acl::Scheme;
use crate::store::session::Session;
use crate::view::{SessionDetail, SessionView};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Poll, ready};

const MAX_LISTED_IDENTITIES: usize = 8;
const NEAR_EXPIRY_PERCENT: u64 = 60;

/// Returns whether the session has been silent for longer than a healthy client ever is. Most
/// clients ping after a third of their timeout, and the slowest after half.
pub fn is_near_expiry(session: &Session, silent_us: u64) -> bool {
    silent_us.saturating_mul(100) > timeout_us(session) * NEAR_EXPIRY_PERCENT
}

fn timeout_us(session: &Session) -> u64 {
    u64::from(session.timeout_ms) * MILLISECOND_US
}

/// The identities that the session has authenticated as, in a form that is safe to show.
pub fn identities(session: &Session) -> Vec<String> {
    let proven = session.identities.iter().filter(|identity| identity.scheme != Scheme::Ip);
    proven
        .take(MAX_LISTED_IDENTITIES)
        .map(|identity| crate::observe::record::clip(&identity.to_string()).into())
        .collect()
}

pub(super) fn expires_in_seconds(
    id: SessionId,
    session: &Session,
    facts: &ClusterFacts,
) -> Option<f64> {
    facts.silent_us.get(&id).map(|&silent_us| seconds_between(silent_us, timeout_us(session)))
}

/// Sessions nearest to expiry come first, then the oldest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ranking {
    /// `u64::MAX` for a session that is not at risk.
    left_us: u64,
    opened_us: u64,
    id: SessionId,
}

/// Chooses the live sessions to list, then describes each.
pub struct SessionScan {
    listing: Listing,
    facts: ClusterFacts,
    unread: Option<Vec<SessionId>>,
    chosen: SmallestN<Ranking>,
    is_truncated: bool,
    views: Vec<SessionView>,
}

impl Scan for SessionScan {
    fn step(&mut self, source: Source, budget: &mut Budget) -> Poll<()> {
        ready!(self.choose(source, budget));
        self.is_truncated |= self.chosen.is_truncated();
        loop {
            ready!(budget.take_item());
            let Some(Ranking { id, .. }) = self.chosen.pop_first() else { return Poll::Ready(()) };
            if let Some(session) = source.store.state.sessions.get(id) {
                self.views.push(live_view(id, session, source, &self.facts));
            }
        }
    }
}

impl SessionScan {
    pub fn new(listing: Listing, facts: ClusterFacts) -> Self {
        let chosen = SmallestN::new(listing.limit);
        Self { listing, facts, unread: None, chosen, is_truncated: false, views: Vec::new() }
    }

    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    pub fn finish(self) -> Vec<SessionView> {
        self.views
    }

    fn choose(&mut self, source: Source, budget: &mut Budget) -> Poll<()> {
        let sessions = &source.store.state.sessions;
        let unread = self.unread.get_or_insert_with(|| sessions.iter().map(|(id, _)| id).collect());
        while let Some(&id) = unread.last() {
            ready!(budget.take_item());
            unread.pop();
            let Some(session) = sessions.get(id) else { continue };
            let identities = identities(session);
            let bytes = identities.iter().map(String::len).sum();
            budget.spend_bytes(bytes);
            if !self.listing.filter.is_empty()
                && !matches(&self.listing, id, &address_text(session.address), &identities)
            {
                continue;
            }
            let silent_us = self.facts.silent_us.get(&id).copied().unwrap_or_default();
            let at_risk = is_near_expiry(session, silent_us) || session.disconnected_us.is_some();
            let left_us =
                if at_risk { timeout_us(session).saturating_sub(silent_us) } else { u64::MAX };
            self.chosen.offer(Ranking { left_us, opened_us: session.opened_us, id }, bytes);
        }
        Poll::Ready(())
    }
}

/// Describes one session. It leaves `SessionDetail::watched` empty, because only the server with
/// the session's connection knows that.
pub struct SessionDetailScan {
    id: SessionId,
    limit: usize,
    facts: ClusterFacts,
    detail: Option<SessionDetail>,
    ephemerals: Option<EphemeralScan>,
    walk: LockWalk,
    ephemeral_paths: SmallestN<String>,
    held: SmallestN<Arc<str>>,
    awaited: SmallestN<Arc<str>>,
}

impl Scan for SessionDetailScan {
    fn step(&mut self, source: Source, budget: &mut Budget) -> Poll<()> {
        let Some(session) = source.store.state.sessions.get(self.id) else {
            let mut history = source.monitor.history.sessions().filter_map(as_ended_session);
            self.detail = history.find(|ended| ended.id == self.id).map(|ended| SessionDetail {
                session: ended_view(ended, &self.facts),
                ephemeral_paths: ended.ephemerals.iter().map(ToString::to_string).collect(),
                held_locks: ended.locks.iter().map(ToString::to_string).collect(),
                ..SessionDetail::default()
            });
            return Poll::Ready(());
        };
        let tree = &source.store.tree;
        self.detail.get_or_insert_with(|| SessionDetail {
            session: live_view(self.id, session, source, &self.facts),
            ..SessionDetail::default()
        });
        let ephemerals =
            self.ephemerals.get_or_insert_with(|| EphemeralScan::new(tree, self.id, self.limit));
        while let Some(path) = ready!(ephemerals.next_path(tree, budget)) {
            let bytes = path.len();
            self.ephemeral_paths.offer(path, bytes);
        }
        self.walk.step(&source.monitor.locks, budget, |lock, visit, budget| {
            if let Visit::Party(party, status) = visit
                && party.session == self.id
            {
                let list = match status {
                    PartyStatus::Holds { .. } => &mut self.held,
                    PartyStatus::Waits | PartyStatus::WaitsWithoutNode => &mut self.awaited,
                    PartyStatus::Hidden => return ControlFlow::Continue(()),
                };
                budget.spend_bytes(lock.path.len());
                list.offer(lock.path.clone(), lock.path.len());
            }
            ControlFlow::Continue(())
        })
    }
}

impl SessionDetailScan {
    pub fn new(id: SessionId, limit: usize, facts: ClusterFacts) -> Self {
        Self {
            id,
            limit,
            facts,
            detail: None,
            ephemerals: None,
            walk: LockWalk::default(),
            ephemeral_paths: SmallestN::new(limit),
            held: SmallestN::new(limit),
            awaited: SmallestN::new(limit),
        }
    }

    pub fn is_truncated(&self) -> bool {
        self.ephemeral_paths.is_truncated()
            || self.held.is_truncated()
            || self.awaited.is_truncated()
    }

    /// `None` if the session is neither live nor recently ended.
    pub fn finish(self) -> Option<SessionDetail> {
        let mut detail = self.detail?;
        if detail.session.ended_ms.is_none() {
            detail.ephemeral_paths = self.ephemeral_paths.into_sorted().collect();
            detail.held_locks = self.held.into_sorted().map(|path| path.to_string()).collect();
            detail.awaited_locks =
                self.awaited.into_sorted().map(|path| path.to_string()).collect();
        }
        Some(detail)
    }
}

/// Lists the ended sessions that match `listing`, newest first. `history` is a copy of
/// `History::sessions`.
pub fn ended_sessions(
    history: &[Arc<Record>],
    listing: &Listing,
    facts: &ClusterFacts,
) -> Vec<SessionView> {
    let matches = |ended: &&EndedSession| {
        listing.matches(ended.reason.name())
            || matches(listing, ended.id, &address_text(ended.address), &ended.identities)
    };
    let matching = history.iter().filter_map(as_ended_session).filter(matches).collect();
    let first = listing.first(matching, |a, b| b.ended_us.cmp(&a.ended_us));
    first.into_iter().map(|ended| ended_view(ended, facts)).collect()
}

fn as_ended_session(record: &Arc<Record>) -> Option<&EndedSession> {
    match &**record {
        Record::SessionEnded(ended) => Some(ended),
        _ => None,
    }
}

fn live_view(
    id: SessionId,
    session: &Session,
    source: Source,
    facts: &ClusterFacts,
) -> SessionView {
    let silent_us = facts.silent_us.get(&id).copied();
    SessionView {
        id: id.to_string(),
        address: address_text(session.address),
        server: session.attachment.server,
        identities: identities(session),
        opened_ms: session.opened_us / MILLISECOND_US,
        timeout_seconds: seconds_between(0, timeout_us(session)),
        connected: session.disconnected_us.is_none(),
        disconnected_ms: session.disconnected_us.map(|time_us| time_us / MILLISECOND_US),
        silent_seconds: silent_us.map(|silent_us| seconds_between(0, silent_us)),
        expires_in_seconds: expires_in_seconds(id, session, facts),
        near_expiry: silent_us.is_some_and(|silent_us| is_near_expiry(session, silent_us)),
        reconnects: session.reconnects,
        ephemerals: source.store.tree.ephemeral_count_of(id),
        watches: facts.watches.get(&id).copied().unwrap_or_default(),
        locks_held: source.monitor.locks.tally().holds_of(id),
        ended_ms: None,
        end_reason: None,
    }
}

fn ended_view(ended: &EndedSession, facts: &ClusterFacts) -> SessionView {
    SessionView {
        id: ended.id.to_string(),
        address: address_text(ended.address),
        server: ended.server,
        identities: ended.identities.clone(),
        opened_ms: ended.opened_us / MILLISECOND_US,
        timeout_seconds: f64::from(ended.timeout_ms) / 1000.0,
        disconnected_ms: ended.disconnected_us.map(|time_us| time_us / MILLISECOND_US),
        silent_seconds: ended.silent_us.map(|silent_us| seconds_between(0, silent_us)),
        reconnects: ended.reconnects,
        ephemerals: ended.ephemeral_count,
        watches: facts.lost_watches.get(&ended.id).copied().unwrap_or_default(),
        locks_held: ended.lock_count,
        ended_ms: Some(ended.ended_us / MILLISECOND_US),
        end_reason: Some(ended.reason.name().to_owned()),
        ..SessionView::default()
    }
}

fn matches(listing: &Listing, id: SessionId, address: &str, identities: &[String]) -> bool {
    listing.matches(&id.to_string())
        || listing.matches(address)
        || identities.iter().any(|i| listing.matches(i))
}
