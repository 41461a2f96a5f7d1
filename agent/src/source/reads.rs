//! Decides whether the znodes that templates read look so wrong that nothing may change.
//!
//! These are a mirror's rules, applied to each znode or list on its own. Only a path that both the
//! good generation and the new one have read can cause a hold. It does no I/O.

use crate::disk::{Hold, Reads, SeenData, SeenList, Version};
use std::collections::BTreeMap;

/// Removals within this time add up, so that a slow recursive delete is caught too.
pub const LOSS_WINDOW_MS: u64 = 10 * 60 * 1000;
/// Removing fewer znodes than this is allowed, even if they are most of a few.
pub const MIN_LOSS: usize = 3;

#[derive(Debug, PartialEq)]
pub struct Suspicion {
    pub hold: Hold,
    /// The znode to name in `paddock accept`.
    pub path: String,
    /// When it got into this state.
    pub zxid: Option<i64>,
    pub reason: String,
}

/// Records in `new` what has gone since `old`, and what had gone shortly before.
pub fn note_losses(old: &Reads, new: &mut Reads, is_held: bool, now_ms: u64) {
    // During a hold, old removals keep counting, so that waiting does not end it.
    let is_recent = |at_ms: u64| is_held || now_ms.saturating_sub(at_ms) < LOSS_WINDOW_MS;
    for (path, seen) in new.data.iter_mut().filter(|(_, seen)| !exists(seen.version)) {
        seen.lost_ms = match old.data.get(path) {
            Some(before) if exists(before.version) => Some(now_ms),
            Some(before) => before.lost_ms.filter(|at_ms| is_recent(*at_ms)),
            None => None,
        };
    }
    for (path, seen) in &mut new.lists {
        let Some(before) = old.lists.get(path) else { continue };
        let earlier = before.before_loss.filter(|(_, at_ms)| is_recent(*at_ms));
        let most = earlier.unwrap_or((before.persistent, now_ms));
        seen.before_loss = Some(most).filter(|(count, _)| *count > seen.persistent);
    }
}

/// `hold` is the hold that is on already.
pub fn judge(old: &Reads, new: &Reads, hold: Option<Hold>) -> Option<Suspicion> {
    // Once zxids have gone backwards, they say nothing when they catch up.
    let was_rewound = hold == Some(Hold::ReadsRewound);
    let is_rewound = |old: Version, new: Version| {
        (exists(old) || exists(new)) && (fell(old.zxid, new.zxid) || (was_rewound && old != new))
    };
    let rewound = |path: &String, version: Version| Suspicion {
        hold: Hold::ReadsRewound,
        path: path.clone(),
        zxid: version.zxid,
        reason: format!("the zxids of {path} went backwards, as after a restore"),
    };
    for (path, old, new) in in_both(&old.lists, &new.lists) {
        let same_children = old.version == new.version;
        let data_is_rewound =
            fell(old.data_zxid, new.data_zxid) || (was_rewound && old.data_zxid != new.data_zxid);
        if is_rewound(old.version, new.version) || (same_children && data_is_rewound) {
            return Some(rewound(path, new.version));
        }
    }
    for (path, old, new) in in_both(&old.data, &new.data) {
        if is_rewound(old.version, new.version) {
            return Some(rewound(path, new.version));
        }
    }

    let loss = |path: &String, version: Version, reason| {
        Some(Suspicion { hold: Hold::Loss, path: path.clone(), zxid: version.zxid, reason })
    };
    for (path, old, new) in in_both(&old.lists, &new.lists) {
        if let Some(what) = list_loss(old, new) {
            return loss(path, new.version, format!("{path} {what}"));
        }
    }
    for (path, old, new) in in_both(&old.data, &new.data) {
        if went_with_its_top(old, new) {
            return loss(
                path,
                new.version,
                format!("{path} was lost with all the znodes above it"),
            );
        }
    }
    let lost: Vec<_> = new.data.iter().filter(|(_, seen)| seen.lost_ms.is_some()).collect();
    let before = lost.len() + new.data.values().filter(|seen| exists(seen.version)).count();
    // Only a new removal is held. Any earlier one was allowed or accepted.
    let is_new = |path: &String| old.data.get(path).is_some_and(|seen| exists(seen.version));
    let (path, last) = lost.iter().find(|(path, _)| is_new(path))?;
    if !is_most(lost.len(), before) {
        return None;
    }
    let reason = format!("{} of the {before} znodes read are gone, such as {path}", lost.len());
    loss(path, last.version, reason)
}

fn list_loss(old: &SeenList, new: &SeenList) -> Option<String> {
    if !exists(old.version) {
        return None;
    }
    if !exists(new.version) {
        return Some("is missing".into());
    }
    let is_remade = old.version.created_ms != new.version.created_ms;
    if is_remade && 2 * new.children < old.children {
        return Some(format!("was made again, with {} of {} children", new.children, old.children));
    }
    let (before, _) = new.before_loss.filter(|_| new.persistent < old.persistent)?;
    let gone = before - new.persistent;
    is_most(gone, before).then(|| format!("has lost {gone} of {before} children"))
}

/// One znode may be deleted on purpose, to make `get` give its default. A whole tree is an accident.
fn went_with_its_top(old: &SeenData, new: &SeenData) -> bool {
    exists(old.version) && !exists(new.version) && old.top_created_ms != new.top_created_ms
}

fn is_most(gone: usize, before: usize) -> bool {
    gone >= MIN_LOSS && 2 * gone > before
}

fn exists(version: Version) -> bool {
    version.created_ms.is_some()
}

fn fell(old: Option<i64>, new: Option<i64>) -> bool {
    old.zip(new).is_some_and(|(old, new)| new < old)
}

fn in_both<'a, T>(
    old: &'a BTreeMap<String, T>,
    new: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a String, &'a T, &'a T)> {
    new.iter().filter_map(|(path, seen)| Some((path, old.get(path)?, seen)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: u64 = 60_000;

    /// A list with this zxid and this many persistent children.
    fn list(zxid: i64, children: usize) -> Reads {
        let version = Version { zxid: Some(zxid), created_ms: Some(1) };
        let seen = SeenList { version, children, persistent: children, ..SeenList::default() };
        Reads { lists: [("/list".into(), seen)].into(), ..Reads::default() }
    }

    /// Ten znodes, of which this many exist.
    fn data(zxid: i64, existing: usize) -> Reads {
        let seen = |n| {
            let version = Version { zxid: Some(zxid), created_ms: (n < existing).then_some(1) };
            (format!("/a/{n}"), SeenData { version, ..SeenData::default() })
        };
        Reads { data: (0..10).map(seen).collect(), ..Reads::default() }
    }

    fn allowed<const N: usize>(steps: [(Reads, u64); N]) -> [bool; N] {
        let mut good = Reads::default();
        let mut hold = None;
        steps.map(|(mut new, now_ms)| {
            note_losses(&good, &mut new, hold.is_some(), now_ms);
            hold = judge(&good, &new, hold).map(|suspicion| suspicion.hold);
            if hold.is_none() {
                good = new;
            }
            hold.is_none()
        })
    }

    #[test]
    fn removals_add_up_over_ten_minutes_and_a_hold_does_not_end_with_time() {
        for reads in [list, data] {
            let steps = |at_ms| {
                let counts = [(10, 0), (5, 0), (4, at_ms), (4, 99 * MINUTE), (6, 99 * MINUTE)];
                counts.map(|(count, now_ms)| (reads(1, count), now_ms))
            };
            assert_eq!(allowed(steps(9 * MINUTE)), [true, true, false, false, true]);
            assert_eq!(allowed(steps(11 * MINUTE)), [true; 5]);
        }
    }

    #[test]
    fn only_a_list_of_one_or_two_may_lose_every_child() {
        for children in 1..5 {
            assert_eq!(allowed([(list(1, children), 0), (list(2, 0), 0)]), [true, children < 3]);
        }
    }

    #[test]
    fn a_rewind_stays_held_when_the_zxids_catch_up_but_only_while_the_path_is_read() {
        let steps = [list(9, 1), list(2, 1), list(20, 1), data(1, 1)].map(|reads| (reads, 0));
        assert_eq!(allowed(steps), [true, false, false, true]);
    }
}
