//! All connections together with the memory that they hold. This module keeps that memory within
//! its budget, by closing connections if it must.
//!
//! Whoever changes a connection's buffers calls `buffers_changed` afterwards. Any connection may
//! be closed by that call, the changed one too. A closed connection holds no memory.

use super::budget::Budget;
use super::connection::{CloseReason, Connection, Phase};
use super::request_queue::RequestQueue;
use super::send_buffer::SpareBuffers;
use super::shared_events::{EventMask, SharedEvents};
use super::table::Table;
use crate::ids::{MILLISECOND_US, SECOND_US};
use crate::limits::LARGE_BYTES;

/// A connection with large buffers is stalled if it makes no progress in this long.
const STALL_US: u64 = 500 * MILLISECOND_US;
/// One with shared events is stalled if it takes nothing in this long. The driver writes to
/// thousands of watchers one after another, so each may wait a while through no fault of its own.
const EVENTS_STALL_US: u64 = 2 * SECOND_US;
/// Those times count from when the driver was last behind. This one does not, so that a stalled
/// client cannot hide behind a crowd.
const LONGEST_STALL_US: u64 = 5 * SECOND_US;

pub(super) struct Connections {
    pub(crate) table: Table,
    pub(crate) budget: Budget,
    pub(crate) shared_events: SharedEvents,
    pub(crate) spare: SpareBuffers,
    /// When sockets last had to wait for the driver.
    pub(crate) driver_behind_us: u64,
}

impl Connections {
    pub(crate) fn new(budget_bytes: usize) -> Self {
        Self {
            table: Table::default(),
            budget: Budget::new(budget_bytes),
            shared_events: SharedEvents::default(),
            spare: SpareBuffers::default(),
            driver_behind_us: 0,
        }
    }

    /// Drops what the connection holds. The driver then closes the socket.
    pub(crate) fn close(&mut self, slot: usize, reason: CloseReason) {
        let connection = &mut self.table[slot];
        connection.phase = match connection.phase {
            Phase::Closed(_) => return,
            // The client hung up because the server was ending the connection anyway.
            Phase::Finishing(first) if reason == CloseReason::Client => Phase::Closed(first),
            _ => Phase::Closed(reason),
        };
        connection.input = Vec::new();
        connection.queue = RequestQueue::default();
        connection.output.discard(&mut self.shared_events);
        connection.pause = None;
        self.budget.charge(&mut connection.charged_bytes, 0);
        self.budget.charge_shared(self.shared_events.held_bytes());
        self.table.mark_dirty(slot);
    }

    pub(crate) fn close_where(
        &mut self,
        reason: impl Fn(&Self, &Connection) -> Option<CloseReason>,
    ) {
        let reasons = self.table.iter().filter_map(|(slot, one)| Some((slot, reason(self, one)?)));
        for (slot, reason) in reasons.collect::<Vec<_>>() {
            self.close(slot, reason);
        }
    }

    /// Charges the budget for the connection, and asks the driver to look at it.
    pub(crate) fn buffers_changed(&mut self, slot: usize, now_us: u64) {
        let connection = &mut self.table[slot];
        let held_bytes = connection.held_bytes();
        // The time in which it must make progress starts when its buffers become large.
        if connection.charged_bytes <= LARGE_BYTES && held_bytes > LARGE_BYTES {
            connection.progressed_us = now_us;
        }
        self.budget.charge(&mut connection.charged_bytes, held_bytes);
        self.table.mark_dirty(slot);
        if self.budget.is_spent() {
            self.close_largest();
        }
    }

    pub(crate) fn handle_sent(&mut self, slot: usize, bytes: usize, now_us: u64) {
        let connection = &mut self.table[slot];
        connection.note_moved(bytes, now_us);
        let had_pending_events = connection.output.pending_events().is_some();
        connection.output.advance(bytes, &mut self.shared_events, &mut self.spare, now_us);
        let held_bytes = connection.held_bytes();
        self.budget.charge(&mut connection.charged_bytes, held_bytes);
        self.budget.charge_shared(self.shared_events.held_bytes());
        // The driver was given only the first piece, so it must come back for the others.
        if had_pending_events && !connection.output.is_empty() {
            self.table.mark_dirty(slot);
        }
    }

    /// Queues events of the open block. They are copied if at most `copy_up_to` bytes are unsent,
    /// and shared otherwise. `None` means that the events alone are too large to copy.
    pub(crate) fn queue_events(
        &mut self,
        slot: usize,
        events: EventMask,
        copy_up_to: Option<usize>,
        now_us: u64,
    ) {
        let connection = &mut self.table[slot];
        let output = &mut connection.output;
        let is_short = copy_up_to.is_some_and(|most| output.unsent().len() <= most);
        if is_short && output.pending_events().is_none() {
            let writer = output.writer(&mut self.spare);
            for run in self.shared_events.runs(self.shared_events.open_block(), events) {
                writer.extend_from_slice(run);
            }
        } else {
            output.share(events, &mut self.shared_events, now_us);
        }
        connection.replied += u64::from(events.count_ones());
        self.buffers_changed(slot, now_us);
    }

    /// Called once every event in the open block has been queued on all who get it.
    pub(crate) fn finish_events(&mut self) {
        self.shared_events.make_room();
        self.budget.charge_shared(self.shared_events.held_bytes());
    }

    fn close_largest(&mut self) {
        let mut holders = Vec::new();
        for (slot, connection) in self.table.iter() {
            // A short reply may be in a large buffer that another connection has left.
            let needed_bytes = connection.held_bytes() - connection.output.unused_bytes();
            holders.push((needed_bytes + self.pinned_bytes(connection), slot));
        }
        holders.sort_unstable();
        while !self.budget.fits(0)
            && let Some((_, slot)) = holders.pop()
        {
            self.close(slot, CloseReason::Memory);
        }
    }

    /// Closes the connections that hold much memory and whose clients do nothing to free it.
    pub(crate) fn close_stalled(&mut self, now_us: u64) {
        self.close_where(|all, one| all.is_stalled(one, now_us).then_some(CloseReason::Memory));
    }

    fn is_stalled(&self, connection: &Connection, now_us: u64) -> bool {
        let has_stood_still = |progressed_us: u64, limit_us| {
            now_us.saturating_sub(progressed_us.max(self.driver_behind_us)) > limit_us
                || now_us.saturating_sub(progressed_us) > LONGEST_STALL_US
        };
        let output = &connection.output;
        if let Some(pending_events) = output.pending_events()
            && has_stood_still(pending_events.progressed_us, EVENTS_STALL_US)
            && self.pinned_bytes(connection) > LARGE_BYTES
        {
            return true;
        }
        let waits_for_client = connection.pause.is_none() || !output.unsent().is_empty();
        let is_slow = has_stood_still(connection.progressed_us, STALL_US);
        let buffer_bytes = connection.input.capacity() + output.capacity();
        buffer_bytes > LARGE_BYTES && waits_for_client && is_slow
    }

    /// The shared events that cannot be freed because of this connection.
    fn pinned_bytes(&self, connection: &Connection) -> usize {
        connection
            .output
            .pending_events()
            .map_or(0, |pending_events| pending_events.pinned_bytes(&self.shared_events))
    }
}
