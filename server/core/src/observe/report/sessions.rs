//! Live and ended sessions.

use super::{Listing, Reporter, address_text};
use crate::ids::{MILLISECOND_US, SessionId, seconds_between};
use crate::observe::lock::Lock;
use crate::observe::record::{EndedSession, Record};
use crate::store::acl::Scheme;
use crate::store::session::Session;
use crate::view::{SessionDetail, SessionView};
use std::cmp::Reverse;
use std::collections::HashMap;

/// A healthy client is heard every third of its timeout, and the slowest every half.
pub fn is_near_expiry(session: &Session, silent_us: u64) -> bool {
    silent_us * 5 > timeout_us(session) * 3
}

fn timeout_us(session: &Session) -> u64 {
    u64::from(session.timeout_ms) * MILLISECOND_US
}

pub fn identities(session: &Session) -> Vec<String> {
    let proven = session.identities.iter().filter(|identity| identity.scheme != Scheme::Ip);
    proven
        .take(8)
        .map(|identity| crate::observe::record::clip(&identity.to_string()).into())
        .collect()
}

impl Reporter<'_> {
    pub(super) fn expires_in_seconds(&self, id: SessionId, session: &Session) -> Option<f64> {
        self.facts
            .silent_us
            .get(&id)
            .map(|&silent_us| seconds_between(silent_us, timeout_us(session)))
    }

    fn locks_held(&self) -> HashMap<SessionId, usize> {
        let mut held = HashMap::new();
        for holder in self.monitor.locks.iter().flat_map(Lock::holders) {
            *held.entry(holder.party.session).or_default() += 1;
        }
        held
    }

    /// Those nearest to expiry first, then the oldest.
    pub fn sessions(&self, listing: &Listing) -> Vec<SessionView> {
        let matches = |(id, session): &(SessionId, &Session)| {
            listing.filter.is_empty()
                || admits(listing, *id, &address_text(session.address), &identities(session))
        };
        let urgency = |&(id, session): &(SessionId, &Session)| {
            let silent_us = self.facts.silent_us.get(&id).copied().unwrap_or_default();
            let at_risk = is_near_expiry(session, silent_us) || session.disconnected_us.is_some();
            (
                if at_risk { timeout_us(session).saturating_sub(silent_us) } else { u64::MAX },
                session.opened_us,
                id,
            )
        };
        let held = self.locks_held();
        let first =
            listing.first(self.store.state.sessions.iter().filter(matches).collect(), urgency);
        let view =
            |(id, session)| self.live(id, session, held.get(&id).copied().unwrap_or_default());
        first.into_iter().map(view).collect()
    }

    fn live(&self, id: SessionId, session: &Session, locks_held: usize) -> SessionView {
        let silent_us = self.facts.silent_us.get(&id).copied();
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
            expires_in_seconds: self.expires_in_seconds(id, session),
            near_expiry: silent_us.is_some_and(|silent_us| is_near_expiry(session, silent_us)),
            reconnects: session.reconnects,
            ephemerals: self.store.tree.ephemeral_count_of(id),
            watches: self.facts.watches.get(&id).copied().unwrap_or_default(),
            locks_held,
            ended_ms: None,
            end_reason: None,
        }
    }

    fn history(&self) -> impl Iterator<Item = &EndedSession> {
        self.monitor.history.sessions().filter_map(|record| match record {
            Record::SessionEnded(ended) => Some(&**ended),
            _ => None,
        })
    }

    /// Newest first.
    pub fn ended_sessions(&self, listing: &Listing) -> Vec<SessionView> {
        let matches = |ended: &&EndedSession| {
            listing.admits(ended.reason.name())
                || admits(listing, ended.id, &address_text(ended.address), &ended.identities)
        };
        let first = listing
            .first(self.history().filter(matches).collect(), |ended| Reverse(ended.ended_us));
        first.into_iter().map(|ended| self.ended(ended)).collect()
    }

    fn ended(&self, ended: &EndedSession) -> SessionView {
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
            watches: self.facts.lost_watches.get(&ended.id).copied().unwrap_or_default(),
            locks_held: ended.lock_count,
            ended_ms: Some(ended.ended_us / MILLISECOND_US),
            end_reason: Some(ended.reason.name().to_owned()),
            ..SessionView::default()
        }
    }

    /// All but `watched`, which only the connection's server knows.
    pub fn session(&self, id: SessionId, listing: &Listing) -> Option<SessionDetail> {
        let Some(session) = self.store.state.sessions.get(id) else {
            let ended = self.history().find(|ended| ended.id == id)?;
            return Some(SessionDetail {
                session: self.ended(ended),
                ephemeral_paths: ended.ephemerals.iter().map(ToString::to_string).collect(),
                held_locks: ended.locks.iter().map(ToString::to_string).collect(),
                ..SessionDetail::default()
            });
        };
        let sorted = |mut paths: Vec<String>| {
            paths.sort_unstable();
            paths
        };
        let locks_where = |test: &dyn Fn(&Lock) -> bool| {
            let found = self.monitor.locks.iter().filter(|lock| test(lock));
            sorted(found.take(listing.limit).map(|lock| lock.path.to_string()).collect())
        };
        let tree = &self.store.tree;
        Some(SessionDetail {
            session: self.live(id, session, self.locks_held().remove(&id).unwrap_or_default()),
            ephemeral_paths: sorted(
                tree.ephemerals_of(id).take(listing.limit).map(|n| tree.path(n)).collect(),
            ),
            held_locks: locks_where(&|lock| {
                lock.holders().any(|holder| holder.party.session == id)
            }),
            awaited_locks: locks_where(&|lock| {
                lock.waiters().any(|(waiter, _)| waiter.session == id)
            }),
            watched: Vec::new(),
        })
    }
}

fn admits(listing: &Listing, id: SessionId, address: &str, identities: &[String]) -> bool {
    listing.admits(&id.to_string())
        || listing.admits(address)
        || identities.iter().any(|i| listing.admits(i))
}
