//! Judges each write of a controller against the rules in docs/rollouts.md.
//!
//! It shares no logic with the controller. It sees neither the statuses nor the controller's
//! timers, only the true state of each simulated host when the controller made its decision.

use crate::host::Host;
use crate::scenario::HOST_TIMEOUT_MS;
use paddock_client::fleet::{Manifest, Phase, Rollout, State};
use paddock_fleet::{Commit, Ending, Plan};

/// The most that a host's view of time can lag the controller's, by the delays of the simulation.
const LAG_MS: u64 = 1_000;

/// The world at the moment of a controller's decision.
pub struct Truth {
    pub now_ms: u64,
    pub hosts: Vec<Host>,
    pub was_edited_by_hand: bool,
    pub was_disconnected: bool,
}

pub struct Checker {
    pub plan: Plan,
    pub budget_percent: usize,
    pub bake_ms: u64,
    /// What the tree must hold when the rollout is done, and when it ends in any other way. Both
    /// include the hand edits.
    pub new_tree: Manifest,
    pub old_tree: Manifest,
}

impl Checker {
    /// `before` is the phase that `commit` replaces.
    pub fn check_commit(&self, before: &Phase, commit: &Commit, truth: &Truth) {
        let after = &commit.head.phase;
        let ending = commit.outcome.as_ref().map(|outcome| outcome.result);
        assert_eq!(ending.is_some(), *after == Phase::Idle, "only the end is logged");
        if !matches!(before, Phase::Promoting(_)) {
            assert!(commit.batch.is_none(), "the tree was written before the waves had passed");
        }
        match (before, after, ending) {
            (Phase::Trial(old), Phase::Trial(new), _) if new.paused => {
                assert_eq!(new.admitted, old.admitted, "a pause admitted hosts");
                assert!(truth.was_disconnected, "only a controller that was cut off may pause");
            }
            (Phase::Trial(old), Phase::Trial(new), _) => {
                assert_eq!(new.admitted, old.admitted + 1, "waves are admitted one by one");
                self.check_wave_passed(old, truth);
            }
            (Phase::Trial(old), Phase::Promoting(_), _) => {
                assert_eq!(old.admitted, self.plan.waves(), "promoted before the last wave");
                self.check_wave_passed(old, truth);
            }
            (Phase::Trial(old), _, Some(Ending::RolledBack)) => self.check_wave_failed(old, truth),
            (Phase::Trial(_), _, Some(Ending::Cancelled)) => {
                assert!(truth.was_edited_by_hand, "cancelled with no hand edit");
            }
            (Phase::Promoting(old), Phase::Promoting(new), _) => {
                assert!(new.cursor > old.cursor, "the promotion did not move");
            }
            (Phase::Promoting(_), _, Some(Ending::Done)) => {}
            _ => panic!("no rule allows {before:?} -> {after:?} ({ending:?})"),
        }
    }

    pub fn check_end(&self, ending: Ending, tree: &Manifest) {
        let expected = if ending == Ending::Done { &self.new_tree } else { &self.old_tree };
        assert_eq!(tree, expected, "the tree after a rollout that was {}", ending.name());
    }

    fn check_wave_passed(&self, rollout: &Rollout, truth: &Truth) {
        assert!(!rollout.paused, "a paused rollout went on");
        assert!(!truth.was_edited_by_hand, "the rollout went on after a hand edit");
        let wave = rollout.admitted;
        if wave == 0 {
            return;
        }
        let admitted = self.hosts_in(1..=wave, truth);
        let has_revision = |host: &Host| {
            host.is_online
                && host.admitted_ms.is_some()
                && matches!(host.state, State::Ok | State::Stopped)
        };
        let bad = admitted.iter().filter(|h| !has_revision(h) && !h.was_offline_before_admission);
        let bad = bad.count();
        assert!(
            bad <= self.budget(wave, admitted.len()),
            "wave {wave} passed with {bad} bad hosts"
        );

        let latest = self.hosts_in(wave..=wave, truth);
        let is_running = latest.iter().any(|host| has_revision(host) && host.state == State::Ok);
        assert!(is_running, "wave {wave} passed with no running host");
        let since_ms = latest.iter().filter_map(|host| host.running_since_ms).min().unwrap();
        assert!(truth.now_ms >= since_ms + self.bake_ms, "wave {wave} passed without its bake");
    }

    fn check_wave_failed(&self, rollout: &Rollout, truth: &Truth) {
        let wave = rollout.admitted;
        let is_suspect = |host: &Host| {
            let is_slow = host.apply_ms + LAG_MS > HOST_TIMEOUT_MS;
            host.has_reported_failure() || host.was_ever_offline || is_slow
        };
        let admitted = self.hosts_in(1..=wave, truth);
        let counted = admitted.iter().filter(|host| !host.was_offline_before_admission).count();
        let budget = self.budget(wave, counted);
        let latest = self.hosts_in(wave..=wave, truth);
        if latest.iter().all(|host| is_suspect(host) || host.state == State::Stopped) {
            // No host of the wave can show that the revision works.
            if !truth.was_disconnected {
                return;
            }
            let is_only_lost = |host: &&Host| !host.is_online && host.admitted_ms.is_some();
            let has_reported = admitted.iter().any(|host| host.has_reported_failure());
            assert!(has_reported || !latest.iter().all(is_only_lost), "cut off, it must pause");
            return;
        }
        let suspects = admitted.iter().filter(|host| is_suspect(host)).count();
        assert!(suspects > budget, "wave {wave} was rolled back within its budget");
        if truth.was_disconnected {
            let reported = admitted.iter().filter(|host| host.has_reported_failure()).count();
            assert!(reported > budget, "cut off, it must pause for hosts that are only silent");
        }
    }

    fn budget(&self, wave: usize, admitted: usize) -> usize {
        if wave == 1 { 0 } else { admitted * self.budget_percent / 100 }
    }

    fn hosts_in<'a>(
        &self,
        waves: std::ops::RangeInclusive<usize>,
        truth: &'a Truth,
    ) -> Vec<&'a Host> {
        truth.hosts.iter().filter(|host| waves.contains(&self.plan.0[&host.name])).collect()
    }
}
