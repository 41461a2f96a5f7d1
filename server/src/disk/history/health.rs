//! What has recently gone wrong with the history's files, in words for the operator.

use crate::clock;
use paddock_core::ids::SECOND_US;
use paddock_core::view::Problem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

/// A trouble is reported for this long after it last happened.
const REPORTED_US: u64 = 60 * SECOND_US;
/// The writer counts as stuck once a single job has taken this long.
const STUCK_US: u64 = 10 * SECOND_US;
/// Gaps are not filled until writing has gone well for this long.
const SETTLING_US: u64 = 2 * SECOND_US;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Unwritable,
    Damaged,
    Lagging,
    ShortOfSpace,
}

#[derive(Default)]
pub struct Health {
    /// Each trouble, when it last happened on the steady clock, and its details.
    recent: Mutex<Vec<(Trouble, u64, String)>>,
    /// When the writer began its job, or 0 while it is idle.
    pub(super) busy_since_us: AtomicU64,
    pub dropped_bytes: AtomicU64,
    /// Failed operations on files, and damaged segments.
    pub errors: AtomicU64,
}

impl Health {
    pub(super) fn note(&self, trouble: Trouble, details: String) {
        if matches!(trouble, Trouble::Unwritable | Trouble::Damaged) {
            self.errors.fetch_add(1, Relaxed);
        }
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|(other, ..)| *other != trouble);
        recent.push((trouble, clock::steady_us(), details));
    }

    /// Whether the files can take more work than recording gives them.
    pub fn is_settled(&self) -> bool {
        let now_us = clock::steady_us();
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        !recent.iter().any(|(trouble, at_us, _)| {
            matches!(trouble, Trouble::Unwritable | Trouble::Lagging)
                && now_us < at_us + SETTLING_US
        })
    }

    pub fn problems(&self, now_us: u64) -> Vec<(Trouble, Problem)> {
        let busy_since_us = self.busy_since_us.load(Relaxed);
        let is_stuck = busy_since_us != 0 && now_us > busy_since_us + STUCK_US;
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let mut problems: Vec<_> = (recent.iter())
            .filter(|(_, at_us, _)| now_us < at_us + REPORTED_US)
            .map(|(trouble, _, details)| (*trouble, describe(*trouble, details)))
            .collect();
        if is_stuck && problems.iter().all(|(trouble, _)| *trouble != Trouble::Lagging) {
            let problem = describe(Trouble::Lagging, "a write has not returned for seconds");
            problems.push((Trouble::Lagging, problem));
        }
        problems
    }
}

fn describe(trouble: Trouble, details: &str) -> Problem {
    let (what, fix) = match trouble {
        Trouble::Unwritable => (
            "it cannot write its history",
            "Check the space and the permissions there. Clients are not affected",
        ),
        Trouble::Damaged => (
            "a part of its history was damaged, and has been removed",
            "Check its disk. It copies that part from another server, if one has it",
        ),
        Trouble::Lagging => (
            "its disk does not keep up with its history",
            "Check the disk under its data directory. Clients are not affected",
        ),
        Trouble::ShortOfSpace => (
            "its disk is nearly full, so it deletes history early to leave room for the log",
            "Free some space, or lower `max_bytes` in [history]",
        ),
    };
    Problem { what: format!("{what}: {details}"), fix: fix.to_owned() }
}
