//! This server's commands on their way through the log. A batch is kept until this server has
//! applied it and is sent again when the leader changes, so clients stay connected through an
//! election and their writes still apply once.

use crate::limits::MAX_OUTBOX_BYTES;
use crate::store::command::{Batch, BatchId, Command, Control};
use bytes::Bytes;
use std::collections::VecDeque;

const BATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Outbox {
    /// The id of the batch in `filling`.
    next: BatchId,
    filling: Vec<u8>,
    /// The size of the last batch, which the next is likely to have too.
    last_batch_bytes: usize,
    unapplied: VecDeque<Bytes>,
    unapplied_bytes: usize,
    /// How many of `unapplied` have been sent to the present leader.
    sent: usize,
}

impl Outbox {
    /// `first` has sequence 0.
    pub(crate) fn opening(first: BatchId, open: Control) -> Self {
        let mut outbox = Self { next: first, ..Self::default() };
        outbox.control(open);
        outbox.close_batch();
        outbox
    }

    pub(crate) fn boot(&self) -> u64 {
        self.next.boot
    }

    pub(crate) fn is_full(&self) -> bool {
        self.unapplied_bytes + self.filling.len() >= MAX_OUTBOX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.unapplied.is_empty() && self.filling.is_empty()
    }

    pub(crate) fn control(&mut self, control: Control) {
        self.push(&Command::Control(control));
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, command: &Command) {
        if self.filling.is_empty() {
            self.filling.reserve(self.last_batch_bytes.min(BATCH_BYTES) / 4 * 5);
            Batch::put_header(&mut self.filling, self.next);
        }
        command.put(&mut self.filling);
        if self.filling.len() >= BATCH_BYTES {
            self.close_batch();
        }
    }

    fn close_batch(&mut self) {
        if !self.filling.is_empty() {
            self.unapplied_bytes += self.filling.len();
            self.last_batch_bytes = self.filling.len();
            // Batches count against their limits by length, so they keep no spare capacity.
            self.unapplied.push_back(std::mem::take(&mut self.filling).into_boxed_slice().into());
            self.next.sequence += 1;
        }
    }

    pub(crate) fn first_unapplied(&self) -> u64 {
        self.next.sequence - self.unapplied.len() as u64
    }

    pub(crate) fn has_unsent(&self) -> bool {
        self.sent < self.unapplied.len() || !self.filling.is_empty()
    }

    pub(crate) fn poll_batch(&mut self) -> Option<Bytes> {
        self.close_batch();
        self.unapplied.get(self.sent).cloned().inspect(|_| self.sent += 1)
    }

    pub(crate) fn resend(&mut self) {
        self.sent = 0;
    }

    /// The oldest batch has been applied.
    pub(crate) fn handle_applied(&mut self) {
        if let Some(batch) = self.unapplied.pop_front() {
            self.unapplied_bytes -= batch.len();
            self.sent = self.sent.saturating_sub(1);
        }
    }
}
