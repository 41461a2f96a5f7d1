//! The faults of a server's own disk or state, and what it stops doing because of them.

use super::Replica;
use crate::clients::CloseReason;
use crate::ids::ServerId;
use crate::timing::STUCK_TICKS;

/// Why a server has stopped serving, voting and writing until it is restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// Its state differs from that of the majority.
    Diverged,
    /// The leader lacks entries that this server knows to be committed.
    Forked,
    /// It cannot read an entry.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Halted(Halt),
    /// Its state differs from that server's, and no majority says which is right.
    Disputed {
        with: ServerId,
    },
    /// It has less of the log than it once synced, and is waiting to catch up.
    OldCopy,
    SyncStuck,
}

#[derive(Default)]
pub(super) struct Health {
    halt: Option<Halt>,
    pub disputes_leader: Option<ServerId>,
    pub is_old_copy: bool,
    /// It has halted, or has lost its lease in a dispute.
    is_data_in_doubt: bool,
    /// These two count ticks, so that time for which the process was frozen does not count.
    pub ticks_without_sync: u32,
    /// While entries are committed and none is on its way here, as when a snapshot is awaited.
    ticks_without_entries: u32,
    applied_index_at_tick: u64,
}

impl Replica {
    /// The gravest one.
    pub fn fault(&self) -> Option<Fault> {
        if let Some(halt) = self.health.halt {
            Some(Fault::Halted(halt))
        } else if let Some(with) = self.health.disputes_leader.or(self.agreement.disputed_by()) {
            Some(Fault::Disputed { with })
        } else if self.health.is_old_copy {
            Some(Fault::OldCopy)
        } else if self.is_sync_stuck() {
            Some(Fault::SyncStuck)
        } else {
            None
        }
    }

    pub fn has_diverged(&self) -> bool {
        matches!(self.health.halt, Some(Halt::Diverged | Halt::Forked))
            || self.health.disputes_leader.is_some()
    }

    pub(super) fn is_halted(&self) -> bool {
        self.health.halt.is_some()
    }

    pub(super) fn halt(&mut self, why: Halt) {
        self.health.halt.get_or_insert(why);
        self.consensus.step_down();
        self.watch_doubt();
    }

    /// Read-only mode gives data that is old. It must not give data that is wrong.
    pub(super) fn watch_doubt(&mut self) {
        let is_disputed = matches!(self.fault(), Some(Fault::Disputed { .. }));
        let is_in_doubt = self.is_halted() || (is_disputed && !self.is_serving());
        if std::mem::replace(&mut self.health.is_data_in_doubt, is_in_doubt) != is_in_doubt {
            if is_in_doubt {
                self.clients.close_all(CloseReason::NotServing);
            }
            self.update_client_settings();
        }
    }

    pub(super) fn halt_if_forked(&mut self) {
        if self.consensus.has_forked() {
            self.halt(Halt::Forked);
        }
    }

    pub(super) fn update_client_settings(&mut self) {
        let mut settings = self.settings.clients.clone();
        settings.read_only_mode &= !self.health.is_data_in_doubt;
        self.clients.set_settings(settings, self.settings.exports_spans);
    }

    pub(super) fn is_sync_stuck(&self) -> bool {
        self.health.ticks_without_sync >= STUCK_TICKS
    }

    /// An entry is applied only once it is synced. If every disk is stuck, nothing is committed and
    /// no read is stale, so dropping the clients would gain nothing.
    pub(super) fn is_left_behind(&self) -> bool {
        (self.is_sync_stuck() || self.health.ticks_without_entries >= STUCK_TICKS)
            && self.lag_entries() > 0
    }

    /// Called each tick.
    pub(super) fn watch_progress(&mut self) {
        let applied_index = self.applied_index();
        let has_applied = std::mem::replace(&mut self.health.applied_index_at_tick, applied_index)
            != applied_index;
        let is_on_its_way = self.consensus.is_syncing()
            || self.leader().is_some_and(|leader| self.links.is_receiving(leader));
        if has_applied || self.lag_entries() == 0 {
            self.health.ticks_without_entries = 0;
        } else if !is_on_its_way {
            self.health.ticks_without_entries = self.health.ticks_without_entries.saturating_add(1);
        }

        let ticks = &mut self.health.ticks_without_sync;
        *ticks = if self.consensus.is_syncing() { ticks.saturating_add(1) } else { 0 };
        if self.is_sync_stuck() && self.consensus.is_leader() {
            let voters = self.voters();
            let others = self.live_followers().filter(|id| voters.contains(id)).count();
            if others * 2 > voters.len() {
                self.hand_over(None);
            }
        }
    }
}
