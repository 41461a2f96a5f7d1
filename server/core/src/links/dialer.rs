//! Decides when to dial a member that has no link.
//!
//! At most one attempt to each member is in progress, so the caller must report the end of every
//! attempt, whether or not it succeeded.

use crate::ids::{MILLISECOND_US, SECOND_US, ServerId};
use std::collections::BTreeMap;

/// Of two servers, the one with the higher id dials at once. The other dials too after this long,
/// because the first may not yet know that it is a member.
const LOWER_ID_WAIT_US: u64 = SECOND_US;
const RETRY_US: u64 = 50 * MILLISECOND_US;
/// Paddock 0.1 keeps whichever link arrives last, so two calls that cross can close each other.
/// Retries vary by up to this much, so that they do not cross again and again.
const RETRY_SPREAD_US: u64 = 60 * MILLISECOND_US;

enum Call {
    Due { at_us: u64 },
    InProgress,
}

#[derive(Default)]
pub(super) struct Dialer {
    calls: BTreeMap<ServerId, Call>,
}

impl Dialer {
    pub(crate) fn poll(
        &mut self,
        me: ServerId,
        unlinked: &[ServerId],
        now_us: u64,
    ) -> Vec<ServerId> {
        self.calls.retain(|peer, call| matches!(call, Call::InProgress) || unlinked.contains(peer));
        let mut due = Vec::new();
        for &peer in unlinked {
            let wait_us = if peer < me { 0 } else { LOWER_ID_WAIT_US };
            let call = self.calls.entry(peer).or_insert(Call::Due { at_us: now_us + wait_us });
            if matches!(*call, Call::Due { at_us } if at_us <= now_us) {
                *call = Call::InProgress;
                due.push(peer);
            }
        }
        due
    }

    /// Schedules a retry. If the attempt succeeded, `handle_linked` must be called afterwards,
    /// which cancels the retry.
    pub(crate) fn handle_ended(&mut self, me: ServerId, peer: ServerId, now_us: u64) {
        let spread_us = xxhash_rust::xxh3::xxh3_64(&(now_us ^ me).to_le_bytes()) % RETRY_SPREAD_US;
        self.calls.insert(peer, Call::Due { at_us: now_us + RETRY_US + spread_us });
    }

    /// Cancels a scheduled attempt, so that the wait starts afresh if this link is lost.
    pub(crate) fn handle_linked(&mut self, peer: ServerId) {
        if matches!(self.calls.get(&peer), Some(Call::Due { .. })) {
            self.calls.remove(&peer);
        }
    }
}
