//! What can be wrong with locks, sessions and watches.

use super::finding::{Finding, problem, warning};
use crate::inspect::snapshot::Snapshot;
use crate::output::{count, seconds};
use paddock_core::view::{DeadlockView, LockKind, LockView, SessionView};

const STUCK_HOLD_SECONDS: f64 = 300.0;
const LONG_HOLD_SECONDS: f64 = 60.0;
const RECENT_MS: u64 = 5 * 60 * 1000;
/// Expiries have a common cause if there are more than this many, and more than one for every
/// `SESSIONS_PER_MASS_EXPIRY` live sessions.
const MASS_EXPIRY_COUNT: usize = 5;
const SESSIONS_PER_MASS_EXPIRY: usize = 20;
const SELF_WAIT_SECONDS: f64 = 1.0;
const MANY_WATCHES: usize = 10_000;

pub fn examine(snapshot: &Snapshot, now_ms: u64) -> Vec<Finding> {
    let mut findings: Vec<_> = snapshot.deadlocks.iter().filter_map(deadlock).collect();
    findings.extend(snapshot.locks.iter().flat_map(lock));
    findings.extend(near_expiry(&snapshot.sessions));
    findings.extend(expiries(snapshot, now_ms));
    let watchers = snapshot.watches.top_sessions.iter();
    findings.extend(watchers.filter(|one| one.total >= MANY_WATCHES).map(|one| {
        warning(
            format!(
                "Session {} ({}) has {} watches, which may be a leak.",
                one.session, one.address, one.total
            ),
            format!("`paddock session show {}` lists their paths.", one.session),
        )
    }));
    findings
}

fn deadlock(deadlock: &DeadlockView) -> Option<Finding> {
    let steps = deadlock
        .cycle
        .iter()
        .map(|step| format!("waits for {}, held by {}", step.waits_for, step.held_by));
    let first = &deadlock.cycle.first()?.session;
    Some(problem(
        format!("Suspected deadlock: {first} {}.", steps.collect::<Vec<_>>().join(", which ")),
        format!(
            "If it lasts, `paddock session evict {first}`; then have clients take these locks in one order."
        ),
    ))
}

fn lock(lock: &LockView) -> Vec<Finding> {
    let path = &lock.path;
    let mut findings = Vec::new();
    for holder in &lock.holders {
        let session = &holder.session;
        let who = format!("{session} ({})", holder.address);
        let blocks_others =
            lock.waiter_count > 0 && lock.kind != LockKind::Election && !lock.deadlocked;
        if !holder.connected {
            let left = holder.expires_in_seconds.map_or("its timeout".to_owned(), seconds);
            findings.push(warning(
                format!("{path} is held by {who}, which is disconnected and expires in {left}."),
                format!("Wait, or if it is certainly dead, `paddock session evict {session}`."),
            ));
        } else if blocks_others && holder.seconds > LONG_HOLD_SECONDS {
            let finding = if holder.seconds > STUCK_HOLD_SECONDS { problem } else { warning };
            let time = seconds(holder.seconds);
            let waiting = count(lock.waiter_count, "waiter");
            findings.push(finding(
                format!("{path} has been held for {time} by {who}, with {waiting}."),
                format!("If the holder is stuck, `paddock session evict {session}` frees the lock safely."),
            ));
        }
    }
    // Threads that share a session often wait for each other briefly, so only a long wait counts.
    if let Some(waiter) = lock
        .waiters
        .iter()
        .find(|waiter| waiter.behind_itself && waiter.seconds > SELF_WAIT_SECONDS)
    {
        findings.push(warning(
            format!("Session {} is queued behind itself for {path}.", waiter.session),
            "Unless threads share the session, it lost the reply to a create and waits for ever: evict it.",
        ));
    }
    if lock.mixed_clients {
        findings.push(warning(
            format!("{path} is used by client libraries that do not exclude each other."),
            "Use one library for it, or give kazoo's Lock extra_lock_patterns=[\"-lock-\"].",
        ));
    }
    findings
}

fn near_expiry(sessions: &[SessionView]) -> Option<Finding> {
    let near: Vec<_> = sessions.iter().filter(|session| session.near_expiry).collect();
    let first = near.first()?;
    Some(warning(
        format!(
            "{} near expiry, first {} ({}).",
            count(near.len(), "session"),
            first.id,
            first.address
        ),
        "Its host is paused, overloaded or cut off. `paddock sessions` lists them first.",
    ))
}

fn expiries(snapshot: &Snapshot, now_ms: u64) -> Option<Finding> {
    let is_recent_expiry = |session: &&SessionView| {
        session.end_reason.as_deref() == Some("expired")
            && session.ended_ms.is_some_and(|ended_ms| ended_ms + RECENT_MS > now_ms)
    };
    let expired: Vec<_> = snapshot.ended.iter().filter(is_recent_expiry).collect();
    let last = expired.first()?;
    let is_mass_expiry =
        expired.len() > MASS_EXPIRY_COUNT.max(snapshot.cluster.sessions / SESSIONS_PER_MASS_EXPIRY);
    let (finding, cause): (fn(_, String) -> _, _) = if is_mass_expiry {
        (problem, "So many point at the network, or at hosts that restarted together.")
    } else {
        (warning, "A client died, paused or was cut off.")
    };
    Some(finding(
        format!(
            "{} expired in the last five minutes, last {} ({}).",
            count(expired.len(), "session"),
            last.id,
            last.address
        ),
        format!("{cause} `paddock sessions --ended` says what each lost."),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::doctor::finding::Severity;
    use serde_json::json;

    fn severities(kind: &str, held_seconds: f64, waiter_count: usize) -> Vec<Severity> {
        let holder = json!({
            "session": "0x1", "address": "", "identifier": "", "seconds": held_seconds, "token": 1,
            "node": "", "shared": false, "connected": true, "behind_itself": false,
        });
        let view = json!({
            "path": "/lock", "kind": kind, "group": "", "deadlocked": false, "mixed_clients": false,
            "holders": [holder], "waiters": [], "waiter_count": waiter_count,
        });
        lock(&serde_json::from_value(view).unwrap()).iter().map(|one| one.severity).collect()
    }

    #[test]
    fn a_long_hold_matters_only_if_it_blocks_others_and_is_no_election() {
        assert_eq!(severities("mutex", 900.0, 2), [Severity::Problem]);
        assert_eq!(severities("mutex", 90.0, 2), [Severity::Warning]);
        assert_eq!(severities("mutex", 9.0, 2), []);
        assert_eq!(severities("mutex", 900.0, 0), []);
        assert_eq!(severities("election", 900.0, 2), []);
    }
}
