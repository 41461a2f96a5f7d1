//! Totals over all locks. They are updated as the locks change, so that a metrics scrape need not
//! visit any lock.
//!
//! Invariant: everything here is derived from the locks. It is not in snapshots and affects no
//! record.

use crate::ids::{SessionId, seconds_between};
use crate::view::LockKind;
use foldhash::HashMap;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A lock's index in the table of locks. It is stable while the lock has a contender or a waiter,
/// and may be reused afterwards.
pub(super) type LockKey = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GroupGauges {
    pub held: usize,
    pub waiters: usize,
    pub oldest_hold_seconds: f64,
    /// The number of elections that have a leader. Elections count in no other gauge, because
    /// holding one for months is normal.
    pub leaders: usize,
}

/// What one lock adds to its group's totals.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LockCounts {
    pub(crate) locks: usize,
    pub(crate) held: usize,
    pub(crate) waiters: usize,
    pub(crate) leaders: usize,
}

pub(super) struct Hold<'a> {
    pub(crate) group: &'a Arc<str>,
    pub(crate) kind: LockKind,
    pub(crate) session: SessionId,
    pub(crate) since_us: u64,
}

#[derive(Default)]
struct Group {
    total: LockCounts,
    /// How many of the present holds began at each time.
    hold_starts_us: BTreeMap<u64, usize>,
}

#[derive(Default)]
pub(super) struct Tally {
    groups: HashMap<Arc<str>, Group>,
    holds_by_session: HashMap<SessionId, usize>,
    /// The locks that have a waiter, except elections. Only these can be part of a deadlock.
    contended: BTreeSet<LockKey>,
}

impl Tally {
    pub(crate) fn gauges(&self, now_us: u64) -> impl Iterator<Item = (&Arc<str>, GroupGauges)> {
        let in_use = self.groups.iter().filter(|(_, group)| group.total.locks > 0);
        in_use.map(move |(name, group)| {
            let LockCounts { held, waiters, leaders, .. } = group.total;
            let oldest_us = group.hold_starts_us.keys().next().copied().unwrap_or(now_us);
            let oldest_hold_seconds = seconds_between(oldest_us, now_us);
            (name, GroupGauges { held, waiters, oldest_hold_seconds, leaders })
        })
    }

    pub(crate) fn holds_of(&self, session: SessionId) -> usize {
        self.holds_by_session.get(&session).copied().unwrap_or_default()
    }

    pub(crate) fn first_contended_from(&self, key: LockKey) -> Option<LockKey> {
        self.contended.range(key..).next().copied()
    }

    /// Must be called before a new lock of this group gets its first contender.
    pub(crate) fn add_group(&mut self, name: &Arc<str>) {
        if !self.groups.contains_key(name) {
            // Empty groups are removed only when a new group is added, so that taking and releasing
            // one lock over and over allocates nothing.
            self.groups.retain(|_, group| group.total.locks > 0);
            self.groups.insert(name.clone(), Group::default());
        }
    }

    pub(crate) fn replace_share(
        &mut self,
        key: LockKey,
        group: &str,
        before: LockCounts,
        after: LockCounts,
    ) {
        if before == after {
            return;
        }
        if let Some(Group { total, .. }) = self.groups.get_mut(group) {
            total.locks = total.locks + after.locks - before.locks;
            total.held = total.held + after.held - before.held;
            total.waiters = total.waiters + after.waiters - before.waiters;
            total.leaders = total.leaders + after.leaders - before.leaders;
        }
        if after.waiters == 0 && before.waiters > 0 {
            self.contended.remove(&key);
        } else if after.waiters > 0 && before.waiters == 0 {
            self.contended.insert(key);
        }
    }

    pub(crate) fn begin_hold(&mut self, hold: Hold) {
        *self.holds_by_session.entry(hold.session).or_default() += 1;
        if let Some(starts_us) = self.hold_starts_us(&hold) {
            *starts_us.entry(hold.since_us).or_default() += 1;
        }
    }

    pub(crate) fn end_hold(&mut self, hold: Hold) {
        match self.holds_by_session.get_mut(&hold.session) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.holds_by_session.remove(&hold.session)),
        }
        if let Some(starts_us) = self.hold_starts_us(&hold)
            && let Entry::Occupied(mut count) = starts_us.entry(hold.since_us)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    fn hold_starts_us(&mut self, hold: &Hold) -> Option<&mut BTreeMap<u64, usize>> {
        if hold.kind == LockKind::Election {
            return None;
        }
        self.groups.get_mut(hold.group).map(|group| &mut group.hold_starts_us)
    }
}
