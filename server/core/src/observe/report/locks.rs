//! Locks, hand-offs and deadlocks.

use super::{Listing, Reporter, address_text};
use crate::ids::{MILLISECOND_US, seconds_between};
use crate::observe::deadlock;
use crate::observe::lock::{Contender, Lock};
use crate::observe::recipes::Role;
use crate::observe::record::{Party, Record};
use crate::view::{ContenderView, DeadlockStep, DeadlockView, HandoffView, LockKind, LockView};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

const MAX_LISTED_CONTENDERS: usize = 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct GroupGauges {
    pub held: usize,
    pub waiters: usize,
    pub oldest_hold_seconds: f64,
    /// Elections count here alone: holding one for months is their purpose.
    pub leaders: usize,
}

impl Reporter<'_> {
    pub fn locks(&self, listing: &Listing) -> Vec<LockView> {
        let all = || self.monitor.locks.iter();
        let deadlocks = deadlock::find(all(), self.now_us);
        let stuck: HashSet<&str> =
            deadlocks.iter().flat_map(|d| &d.locks).map(|lock| &*lock.path).collect();
        let matches = |lock: &&Lock| {
            listing.admits(&lock.path)
                || lock.queue.values().any(|c| {
                    listing.admits(&c.party.identifier)
                        || listing.admits(&c.party.session.to_string())
                        || listing.admits(&address_text(c.party.address))
                })
        };
        let ranked =
            all().filter(matches).map(|lock| (stuck.contains(&*lock.path), lock)).collect();
        let first = listing
            .first(ranked, |&(stuck, lock)| (!stuck, Reverse(lock.waiter_count()), &lock.path));
        first.into_iter().map(|(deadlocked, lock)| self.lock(lock, deadlocked)).collect()
    }

    fn lock(&self, lock: &Lock, deadlocked: bool) -> LockView {
        let mut ahead: HashSet<_> = lock.holders().map(|holder| holder.party.session).collect();
        let holders = lock.holders().take(MAX_LISTED_CONTENDERS).map(|holder| {
            self.contender(&holder.party, Some(holder), holder.held_since_us().unwrap_or_default())
        });
        let waiters =
            lock.waiters().take(MAX_LISTED_CONTENDERS).map(|(party, node)| ContenderView {
                behind_itself: !ahead.insert(party.session) && lock.kind != LockKind::Semaphore,
                ..self.contender(party, node, party.queued_us)
            });
        let mut libraries = lock.queue.values().map(|contender| contender.library);
        let first_library = libraries.next();
        LockView {
            path: lock.path.to_string(),
            kind: lock.kind,
            group: lock.group.to_string(),
            deadlocked,
            mixed_clients: libraries.any(|library| Some(library) != first_library),
            holders: holders.collect(),
            waiters: waiters.collect(),
            waiter_count: lock.waiter_count(),
        }
    }

    fn contender(&self, party: &Party, node: Option<&Contender>, since_us: u64) -> ContenderView {
        let session = self.store.state.sessions.get(party.session);
        ContenderView {
            session: party.session.to_string(),
            address: address_text(session.and_then(|session| session.address).or(party.address)),
            identifier: party.identifier.to_string(),
            seconds: seconds_between(since_us, self.now_us),
            token: party.token.0,
            node: node.map(|contender| contender.node.to_string()).unwrap_or_default(),
            shared: node.is_some_and(|contender| contender.role == Role::Reader),
            connected: session.is_some_and(|session| session.disconnected_us.is_none()),
            expires_in_seconds: session
                .and_then(|session| self.expires_in_seconds(party.session, session)),
            behind_itself: false,
        }
    }

    pub fn handoffs(&self, listing: &Listing) -> Vec<HandoffView> {
        let views = self.monitor.history.holds().filter_map(|record| {
            let Record::HoldEnded { attempt, granted_us, ended_us, end } = record else {
                return None;
            };
            Some(HandoffView {
                path: attempt.lock.to_string(),
                kind: attempt.kind,
                session: attempt.party.session.to_string(),
                address: address_text(attempt.party.address),
                identifier: attempt.party.identifier.to_string(),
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
                .any(|t| listing.admits(t))
        };
        views.filter(matches).take(listing.limit).collect()
    }

    pub fn deadlocks(&self) -> Vec<DeadlockView> {
        let view = |found: deadlock::Deadlock| {
            let holders = found.cycle.iter().cycle().skip(1);
            let steps =
                found.cycle.iter().zip(holders).map(|((waiter, lock), (holder, _))| DeadlockStep {
                    session: waiter.session.to_string(),
                    address: address_text(waiter.address),
                    waits_for: lock.path.to_string(),
                    held_by: holder.session.to_string(),
                    seconds: seconds_between(waiter.queued_us, self.now_us),
                });
            DeadlockView { cycle: steps.collect() }
        };
        deadlock::find(self.monitor.locks.iter(), self.now_us).into_iter().map(view).collect()
    }

    pub fn lock_gauges(&self) -> BTreeMap<Arc<str>, GroupGauges> {
        let mut groups = BTreeMap::<_, GroupGauges>::new();
        for lock in self.monitor.locks.iter() {
            let gauges = groups.entry(lock.group.clone()).or_default();
            let oldest_us = lock.holders().filter_map(Contender::held_since_us).min();
            if lock.kind == LockKind::Election {
                gauges.leaders += usize::from(oldest_us.is_some());
                continue;
            }
            gauges.held += usize::from(oldest_us.is_some());
            gauges.waiters += lock.waiter_count();
            let seconds = seconds_between(oldest_us.unwrap_or(self.now_us), self.now_us);
            gauges.oldest_hold_seconds = gauges.oldest_hold_seconds.max(seconds);
        }
        groups
    }
}
