//! The leader's timeout for each session.
//!
//! These timers are not replicated. A new leader starts them all from zero, so an election never
//! makes a session expire early. `poll_expired` returns each session once, unless its timer is
//! started again.

use crate::ids::{MILLISECOND_US, SessionId};
use foldhash::HashMap;

struct Timer {
    heard_us: u64,
    timeout_us: u64,
    /// Whether `poll_expired` has returned this session, so that its `Expire` is already proposed.
    is_expiring: bool,
}

#[derive(Default)]
pub(crate) struct Expiry {
    timers: HashMap<SessionId, Timer>,
    /// No session is due before this.
    earliest_us: u64,
}

impl Expiry {
    pub(crate) fn start(&mut self, session: SessionId, timeout_ms: u32, now_us: u64) {
        let timeout_us = u64::from(timeout_ms) * MILLISECOND_US;
        self.timers.insert(session, Timer { heard_us: now_us, timeout_us, is_expiring: false });
        self.earliest_us = self.earliest_us.min(now_us + timeout_us);
    }

    pub(crate) fn stop(&mut self, session: SessionId) {
        self.timers.remove(&session);
    }

    pub(crate) fn touch(&mut self, session: SessionId, now_us: u64) {
        if let Some(timer) = self.timers.get_mut(&session) {
            timer.heard_us = now_us;
        }
    }

    /// Extends every timer by a time for which this server was paused, and so could not hear from
    /// any client.
    pub(crate) fn extend_all(&mut self, paused_us: u64, now_us: u64) {
        for timer in self.timers.values_mut() {
            timer.heard_us = now_us.min(timer.heard_us + paused_us);
        }
    }

    pub(crate) fn silences(&self, now_us: u64) -> impl Iterator<Item = (SessionId, u64)> {
        self.timers.iter().map(move |(&id, timer)| (id, now_us.saturating_sub(timer.heard_us)))
    }

    /// The sessions that have just timed out, sorted by id, each with how long it was silent.
    pub(crate) fn poll_expired(&mut self, now_us: u64) -> Vec<(SessionId, u64)> {
        let mut expired = Vec::new();
        if now_us < self.earliest_us {
            return expired;
        }
        self.earliest_us = u64::MAX;
        for (&session, timer) in self.timers.iter_mut().filter(|(_, timer)| !timer.is_expiring) {
            let due_us = timer.heard_us + timer.timeout_us;
            timer.is_expiring = due_us <= now_us;
            if timer.is_expiring {
                expired.push((session, now_us - timer.heard_us));
            } else {
                self.earliest_us = self.earliest_us.min(due_us);
            }
        }
        expired.sort_unstable();
        expired
    }
}
