//! On the leader: sends snapshots to followers that need entries which have left the log.
//!
//! The saved snapshot is sent whenever the log still continues from it. That log is kept during the
//! transfer, so one transfer is enough. Each follower has at most one transfer at a time, and each
//! failure doubles the wait before the next.

use super::Replica;
use crate::ids::{MILLISECOND_US, SECOND_US, ServerId};
use std::collections::BTreeMap;

/// How long a follower that has been sent a snapshot gets to acknowledge it.
const ACKNOWLEDGE_WITHIN_US: u64 = 5 * SECOND_US;
const FIRST_RETRY_US: u64 = 500 * MILLISECOND_US;
const LONGEST_RETRY_US: u64 = 30 * SECOND_US;

/// Asks the driver to send the newest saved snapshot, and then to call `handle_transfer_ended`.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub to: ServerId,
    pub term: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    /// Raft has not asked for a snapshot since the last one failed.
    Idle,
    Wanted,
    Sending,
    Acknowledging {
        until_us: u64,
    },
}

struct Recipient {
    stage: Stage,
    not_before_us: u64,
    next_retry_us: u64,
}

#[derive(Default)]
pub(super) struct Transfers {
    recipients: BTreeMap<ServerId, Recipient>,
}

impl Transfers {
    pub(crate) fn want_for(&mut self, follower: ServerId) {
        let new = Recipient { stage: Stage::Idle, not_before_us: 0, next_retry_us: FIRST_RETRY_US };
        let recipient = self.recipients.entry(follower).or_insert(new);
        if !matches!(recipient.stage, Stage::Sending) {
            recipient.stage = Stage::Wanted;
        }
    }
}

impl Replica {
    pub fn handle_transfer_ended(&mut self, to: ServerId, is_delivered: bool) {
        if let Some(recipient) = self.transfers.recipients.get_mut(&to) {
            let wait_us = if is_delivered { ACKNOWLEDGE_WITHIN_US } else { 0 };
            recipient.stage = Stage::Acknowledging { until_us: self.now.steady_us + wait_us };
        }
    }

    pub(super) fn is_transfer_postponed(&self, follower: ServerId) -> bool {
        let recipient = self.transfers.recipients.get(&follower);
        recipient.is_some_and(|recipient| self.now.steady_us < recipient.not_before_us)
    }

    pub(super) fn advance_transfers(&mut self) {
        let mut recipients = std::mem::take(&mut self.transfers.recipients);
        recipients.retain(|&to, recipient| self.advance_transfer(to, recipient));
        self.transfers.recipients = recipients;
    }

    /// Moves one follower's transfer to its next stage. Returns false once the follower need not be
    /// tracked any more.
    fn advance_transfer(&mut self, to: ServerId, recipient: &mut Recipient) -> bool {
        let now_us = self.now.steady_us;
        let is_follower = self.consensus.is_leader() && self.consensus.applied().includes(to);
        match recipient.stage {
            Stage::Sending => {}
            _ if !is_follower || self.consensus.is_replicating_to(to) => return false,
            _ if !self.consensus.awaits_snapshot(to) => recipient.stage = Stage::Idle,
            Stage::Idle | Stage::Wanted => {
                // A leader whose own state is in doubt must not spread it.
                let may_send = self.links.is_up(to) && self.agreement.disputed_by().is_none();
                if may_send && now_us >= recipient.not_before_us && self.has_snapshot_for(to) {
                    self.output.transfers.push(Transfer { to, term: self.consensus.term() });
                    recipient.stage = Stage::Sending;
                }
            }
            Stage::Acknowledging { until_us } if until_us <= now_us => {
                self.consensus.give_up_snapshot(to);
                recipient.stage = Stage::Idle;
                recipient.not_before_us = now_us + recipient.next_retry_us;
                recipient.next_retry_us = (2 * recipient.next_retry_us).min(LONGEST_RETRY_US);
            }
            Stage::Acknowledging { .. } => {}
        }
        true
    }

    /// Returns whether the saved snapshot can be sent to this follower, and asks for a new one if
    /// not. Raft refuses a snapshot that does not list its receiver as a member.
    fn has_snapshot_for(&mut self, follower: ServerId) -> bool {
        let saved = self.snapshots.saved_position();
        let is_usable = saved.includes(follower) && saved.index >= self.consensus.log_start();
        if !is_usable && self.snapshots.is_idle() {
            self.want_snapshot();
        }
        is_usable
    }
}
