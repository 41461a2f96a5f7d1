//! Gets this server's batches to the leader, and the leader's share of that: proposing each once.

use super::{PeerMessage, Replica};
use crate::clients::Outbox;
use crate::ids::{MILLISECOND_US, ServerId};
use crate::store::command::{Batch, BatchId, Control};
use std::collections::BTreeMap;

/// Messages are lost only with their link, so this is a last resort.
const RESEND_AFTER_US: u64 = 400 * MILLISECOND_US;

pub(super) struct Stream {
    nonce: u64,
    /// Its Open has been applied here. So has everything committed before this server started.
    pub is_open: bool,
    progressed_us: u64,
    /// On the leader: the (boot, sequence) to propose next for each origin. Apply would skip a
    /// duplicate anyway; this keeps it out of the log.
    expected: BTreeMap<ServerId, (u64, u64)>,
}

impl Stream {
    pub fn new(nonce: u64) -> Self {
        Self { nonce: nonce.max(1), is_open: false, progressed_us: 0, expected: BTreeMap::new() }
    }

    pub fn handle_new_leader(&mut self) {
        self.expected.clear();
    }
}

impl Replica {
    /// Asks for the boot after the last one that this replica knows of.
    pub(super) fn open_stream(&mut self) {
        let origin = self.settings.id;
        self.stream.nonce = self.stream.nonce.wrapping_add(1).max(1);
        self.stream.is_open = false;
        let open =
            Control::Open { nonce: self.stream.nonce, members: self.settings.completed_members() };
        let boot = self.store.origin(origin).boot + 1;
        self.clients.outbox = Outbox::opening(BatchId { origin, boot, sequence: 0 }, open);
    }

    pub(super) fn is_own(&self, batch: BatchId) -> bool {
        self.stream.is_open
            && (batch.origin, batch.boot) == (self.settings.id, self.clients.outbox.boot())
    }

    pub(super) fn handle_batch_applied(&mut self, batch: BatchId) {
        if batch.origin == self.settings.id && batch.sequence == 0 {
            if self.store.origin(batch.origin).nonce != self.stream.nonce {
                // An earlier start of this server had taken that boot.
                return self.restart_stream();
            }
            self.stream.is_open = true;
            self.consensus.finish_joining();
            self.configure();
        }
        if self.is_own(batch) {
            self.clients.outbox.handle_applied();
            self.stream.progressed_us = self.now.steady_us;
        }
    }

    /// The outcomes of whatever was in flight are unknown, which only a disconnect can tell a client.
    pub(super) fn restart_stream(&mut self) {
        self.clients.close_all(crate::clients::CloseReason::NotServing);
        self.open_stream();
    }

    pub(super) fn resend(&mut self) {
        self.clients.outbox.resend();
        self.stream.progressed_us = self.now.steady_us;
    }

    pub(super) fn resend_if_stuck(&mut self) {
        if self.clients.outbox.is_empty()
            || self.now.steady_us > self.stream.progressed_us + RESEND_AFTER_US
        {
            self.resend();
        }
    }

    pub(super) fn send_batches(&mut self) {
        let Some(leader) = self.consensus.leader() else { return };
        let first_unapplied = self.clients.outbox.first_unapplied();
        while let Some(batch) = self.clients.outbox.poll_batch() {
            if leader == self.settings.id {
                self.propose(&batch, first_unapplied);
            } else {
                self.output
                    .messages
                    .push((leader, PeerMessage::Forward { batch, first_unapplied }));
            }
        }
    }

    pub(super) fn propose(&mut self, batch: &[u8], first_unapplied: u64) {
        let Ok(Batch { id, .. }) = Batch::parse(batch) else { return };
        let expected =
            self.stream.expected.get(&id.origin).filter(|expected| expected.0 == id.boot);
        let next = expected.map_or(0, |expected| expected.1).max(first_unapplied);
        if id.sequence == next && self.consensus.propose(Batch::stamped(batch, self.now.unix_us)) {
            // Two starts of one server can ask for the same boot, so an Open is never a duplicate.
            if id.sequence > 0 {
                self.stream.expected.insert(id.origin, (id.boot, id.sequence.saturating_add(1)));
            }
        }
    }
}
