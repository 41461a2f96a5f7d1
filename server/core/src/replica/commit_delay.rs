//! Decides when the leader holds a lone batch back for a moment, so that the next one shares its
//! sync and its messages. This is the commit delay of group commit, and it tunes itself.
//!
//! A lock shows why it pays. Its last holder joins the queue again just before the next holder
//! releases it. Without a delay, that release waits for the other write's sync and then for its own.
//!
//! Invariants:
//! - A batch is held only while the log is idle, and for at most half of a usual commit.
//! - It is held only after lone batches have been followed closely several times, and holding ends
//!   when more than one wait in five is in vain. So a single writer is never delayed.

use crate::credit::Credit;

/// Beyond this, a commit is slow because of distance, and batches overlap on their way anyway.
const MAX_DELAY_US: u64 = 500;
/// Each commit makes up one part in this many of the moving average.
const AVERAGED_COMMITS: u64 = 8;

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    Holding {
        until_us: u64,
    },
    /// What was proposed to an idle log is on its way.
    Committing {
        since_us: u64,
        index: u64,
        /// Whether it went alone and at once, and no other batch has come since.
        is_alone: bool,
    },
}

#[derive(Default)]
pub(super) struct CommitDelay {
    phase: Phase,
    /// How long an entry takes from its proposal to being applied, when the log was idle.
    commit_us: u64,
    credit: Credit,
}

/// Where the leader's log stands.
#[derive(Clone, Copy)]
pub(super) struct LogPosition {
    pub(crate) last_index: u64,
    pub(crate) applied_index: u64,
}

impl CommitDelay {
    /// Whether the `waiting_count` batches, which must be at least one, may be proposed now.
    pub(crate) fn may_propose(
        &mut self,
        waiting_count: usize,
        log: LogPosition,
        now_us: u64,
    ) -> bool {
        let is_lone = waiting_count == 1;
        let index = log.last_index + waiting_count as u64;
        let committing = |is_alone| Phase::Committing { since_us: now_us, index, is_alone };
        match self.phase {
            Phase::Idle if log.applied_index < log.last_index => {}
            Phase::Idle if is_lone && self.credit.allows_wait() => {
                let until_us = now_us + (self.commit_us / 2).min(MAX_DELAY_US);
                self.phase = Phase::Holding { until_us };
                return false;
            }
            Phase::Idle => self.phase = committing(is_lone),
            Phase::Holding { until_us } if is_lone && now_us < until_us => return false,
            Phase::Holding { .. } => {
                self.credit.note_wait(!is_lone);
                self.phase = committing(false);
            }
            Phase::Committing { ref mut is_alone, .. } => {
                if std::mem::take(is_alone) {
                    self.credit.earn();
                }
            }
        }
        true
    }

    pub(crate) fn handle_applied(&mut self, applied_index: u64, now_us: u64) {
        if let Phase::Committing { since_us, index, is_alone } = self.phase
            && applied_index >= index
        {
            let took_us = now_us.saturating_sub(since_us).min(2 * MAX_DELAY_US);
            self.commit_us = (self.commit_us * (AVERAGED_COMMITS - 1) + took_us) / AVERAGED_COMMITS;
            if is_alone {
                self.credit.lose();
            }
            self.phase = Phase::Idle;
        }
    }

    /// When the batch that is being held must be proposed.
    pub(crate) fn held_until_us(&self) -> Option<u64> {
        match self.phase {
            Phase::Holding { until_us } => Some(until_us),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMIT_US: u64 = 200;

    /// Plays rounds in which a write comes to an idle log, and another follows after `gap_us`, if
    /// that is given. Returns how long the first write of each round was held.
    fn play(delay: &mut CommitDelay, rounds: usize, gap_us: Option<u64>) -> Vec<u64> {
        let idle = LogPosition { last_index: 0, applied_index: 0 };
        let play_round = |_| {
            let mut held_us = 0;
            let waiting_count =
                |now_us| if gap_us.is_some_and(|gap| gap <= now_us) { 2 } else { 1 };
            while !delay.may_propose(waiting_count(held_us), idle, held_us) {
                held_us += 1;
            }
            if let Some(gap_us) = gap_us.filter(|&gap_us| gap_us > held_us) {
                assert!(delay.may_propose(1, LogPosition { last_index: 1, ..idle }, gap_us));
            }
            delay.handle_applied(2, held_us + COMMIT_US);
            held_us
        };
        (0..rounds).map(play_round).collect()
    }

    #[test]
    fn a_single_writer_is_never_held() {
        assert_eq!(play(&mut CommitDelay::default(), 100, None), [0; 100]);
    }

    #[test]
    fn a_write_that_is_always_followed_closely_waits_for_the_other() {
        let held_us = play(&mut CommitDelay::default(), 100, Some(30));
        assert_eq!(held_us[..4], [0; 4]);
        assert_eq!(held_us[10..], [30; 90]);
    }

    #[test]
    fn holding_ends_soon_after_the_second_writer_has_gone() {
        let mut delay = CommitDelay::default();
        play(&mut delay, 100, Some(30));
        let held_us = play(&mut delay, 100, None);
        assert!((1..=COMMIT_US / 2).contains(&held_us[0]));
        assert_eq!(held_us[8..], [0; 92]);
    }

    #[test]
    fn a_second_write_that_comes_too_late_is_seldom_waited_for() {
        let held_us = play(&mut CommitDelay::default(), 10_000, Some(COMMIT_US - 10));
        let held_count = held_us.iter().filter(|&&held_us| held_us > 0).count();
        assert!((1..30).contains(&held_count), "{held_count}");
    }
}
