//! Flow control: decides whether a connection's next request may start, and queues the connections
//! that must wait. A paused connection is not read, or only a little, so TCP slows its client down.
//!
//! Each queue is first come, first served, except that a partly done `setWatches` goes first. A read
//! whose request and reply are small never waits for other connections' buffers.

use super::budget::Budget;
use super::connection::{Connection, Pause};
use super::connections::Connections;
use super::table::Table;
use super::{read_size, session_end};
use crate::ids::ConnectionId;
use crate::limits::{LARGE_BYTES, OUTPUT_HIGH_WATER_BYTES, READ_WORK_PER_ITERATION_BYTES};
use crate::store::Store;
use crate::wire::Op;
use crate::wire::request::Request;
use std::collections::VecDeque;

/// The most that is read from one socket at once.
const READ_BYTES: usize = 64 << 10;
/// While the budget is tight, this bounds one read from a socket, and a connection's unsent replies.
const TIGHT_READ_BYTES: usize = 2 << 10;
/// A throttled connection is read on up to this much, to find the pings behind its requests.
const READ_AHEAD_BYTES: usize = 2 << 20;
/// That stops once one part in this many of the budget is used, so that it harms no other client.
const READ_AHEAD_SHARE: usize = 4;

/// How many bytes the driver may read for this connection now.
pub(super) fn input_allowance(connection: &Connection, budget: &Budget) -> usize {
    if !connection.takes_input() {
        return 0;
    }
    if let Some(pause) = connection.pause {
        let has_memory = budget.used_bytes() < budget.limit_bytes() / READ_AHEAD_SHARE;
        let room_bytes = READ_AHEAD_BYTES.saturating_sub(connection.input.len());
        return if pause == Pause::Throttle && has_memory { room_bytes.min(READ_BYTES) } else { 0 };
    }
    match reserved_bytes(connection) {
        0 => unreserved_allowance(budget),
        bytes => bytes,
    }
}

/// What is left to read of a large frame. The budget has already been charged for all of it.
pub(super) fn reserved_bytes(Connection { input, pause, .. }: &Connection) -> usize {
    if pause.is_none() && input.capacity() > LARGE_BYTES {
        input.capacity() - input.len()
    } else {
        0
    }
}

/// How many bytes may be read from a socket if no memory is reserved for them.
pub(super) fn unreserved_allowance(budget: &Budget) -> usize {
    if budget.is_tight() { TIGHT_READ_BYTES } else { READ_BYTES }
}

/// A `setWatches` has a queue of its own.
fn takes_turns_as_a_read(op: Op) -> bool {
    !op.is_logged() && !matches!(op, Op::SetWatches | Op::SetWatches2)
}

#[derive(Default)]
pub(super) struct FlowControl {
    waiting_for_outbox: VecDeque<ConnectionId>,
    waiting_for_memory: VecDeque<ConnectionId>,
    waiting_for_turn: VecDeque<ConnectionId>,
    waiting_to_restore: VecDeque<ConnectionId>,
    /// These two queues alternate, so that no read waits for all the watches of a crowd.
    is_restore_next: bool,
    waiting_for_session_end: VecDeque<ConnectionId>,
    throttled: Vec<ConnectionId>,
    /// What this loop iteration has used of `READ_WORK_PER_ITERATION_BYTES`.
    work_bytes: usize,
    /// The work of the largest recent read, less what the iterations since then have allowed.
    largest_work_bytes: usize,
    /// Set while one waiter is let through although the budget is tight.
    pub(crate) is_budget_waived: bool,
}

impl FlowControl {
    /// What one read took beyond the limit counts against the next iterations, so that the requests
    /// that arrived meanwhile are answered before another begins. Nothing else is carried over, or
    /// a stream of small reads would keep the large ones waiting for ever.
    pub(crate) fn begin_iteration(&mut self) {
        self.largest_work_bytes =
            self.largest_work_bytes.saturating_sub(READ_WORK_PER_ITERATION_BYTES);
        self.work_bytes = self.largest_work_bytes;
    }

    pub(crate) fn note_work(&mut self, bytes: usize) {
        self.work_bytes += bytes;
        self.largest_work_bytes = self.largest_work_bytes.max(bytes);
    }

    /// Gives up the rest of this iteration's work, so that the connection's next large request
    /// goes to the end of the queue.
    pub(crate) fn end_turn(&mut self) {
        self.work_bytes = self.work_bytes.max(READ_WORK_PER_ITERATION_BYTES);
    }

    pub(crate) fn has_worked_enough(&self) -> bool {
        self.work_bytes >= READ_WORK_PER_ITERATION_BYTES
    }

    pub(crate) fn has_room_for_large_frame(&self, budget: &Budget) -> bool {
        !budget.is_tight() || self.is_budget_waived
    }

    /// Whether the request may be answered now, or else what it must wait for.
    #[inline(always)]
    pub(crate) fn room_to_reply(
        &self,
        request: &Request,
        connection: &Connection,
        budget: &Budget,
        store: &Store,
    ) -> Result<(), Pause> {
        let unsent = connection.output.unsent().len();
        // A connection is charged once for a run of replies, but large ones must count at once.
        let uncharged_bytes = if unsent > LARGE_BYTES { connection.uncharged_bytes() } else { 0 };
        let budget = budget.with_more_used(uncharged_bytes);
        if unsent >= OUTPUT_HIGH_WATER_BYTES || (budget.is_tight() && unsent >= TIGHT_READ_BYTES) {
            return Err(Pause::Output);
        }
        if store.is_half_changed() && session_end::must_wait(request, connection, store) {
            return Err(Pause::SessionEnd);
        }
        let is_turn_over = self.has_worked_enough() && takes_turns_as_a_read(request.op);
        // Usually a reply of any size would do, and the lookup for its estimate is saved.
        if (budget.fits(usize::MAX) && !is_turn_over) || self.is_budget_waived {
            return Ok(());
        }
        // Many small replies add up, and the estimate for a long multi is itself much work.
        let is_long_multi = request.op == Op::MultiRead && request.body.len() > LARGE_BYTES;
        if is_turn_over && (unsent > LARGE_BYTES || is_long_multi) {
            return Err(Pause::Turn);
        }
        if is_long_multi && budget.is_tight() {
            return Err(Pause::Memory);
        }
        let bytes = read_size::estimate(request, connection, store);
        if bytes <= LARGE_BYTES {
            Ok(())
        } else if budget.is_tight() || !budget.fits(bytes) {
            Err(Pause::Memory)
        } else if is_turn_over {
            Err(Pause::Turn)
        } else {
            Ok(())
        }
    }

    pub(crate) fn pause(&mut self, table: &mut Table, slot: usize, pause: Pause) {
        if table[slot].pause.replace(pause) == Some(pause) {
            return;
        }
        match pause {
            Pause::Outbox => self.waiting_for_outbox.push_back(table.id_at(slot)),
            Pause::Memory => self.waiting_for_memory.push_back(table.id_at(slot)),
            Pause::Turn => self.waiting_for_turn.push_back(table.id_at(slot)),
            // If all requests advanced together, every client would wait until the last was done.
            Pause::RestoreTurn if table[slot].unrestored_watches.is_some() => {
                self.waiting_to_restore.push_front(table.id_at(slot));
            }
            Pause::RestoreTurn => self.waiting_to_restore.push_back(table.id_at(slot)),
            Pause::SessionEnd => self.waiting_for_session_end.push_back(table.id_at(slot)),
            Pause::Throttle => self.throttled.push(table.id_at(slot)),
            // These end through the connection's own progress, so they need no queue.
            Pause::Output | Pause::Queue | Pause::Gssapi => {}
        }
    }

    pub(crate) fn take_throttled(&mut self) -> Vec<ConnectionId> {
        std::mem::take(&mut self.throttled)
    }

    pub(crate) fn next_for_outbox(&mut self) -> Option<ConnectionId> {
        self.waiting_for_outbox.pop_front()
    }

    /// Also returns which of the two pauses has ended.
    pub(crate) fn next_for_turn(&mut self) -> Option<(ConnectionId, Pause)> {
        if self.has_worked_enough() {
            return None;
        }
        let restores = self.is_restore_next || self.waiting_for_turn.is_empty();
        if restores && let Some(id) = self.waiting_to_restore.pop_front() {
            self.is_restore_next = false;
            return Some((id, Pause::RestoreTurn));
        }
        self.is_restore_next = true;
        Some((self.waiting_for_turn.pop_front()?, Pause::Turn))
    }

    pub(crate) fn next_after_session_end(&mut self) -> Option<ConnectionId> {
        self.waiting_for_session_end.pop_front()
    }

    pub(crate) fn next_for_memory(&mut self) -> Option<ConnectionId> {
        self.waiting_for_memory.pop_front()
    }

    pub(crate) fn last_for_memory(&self) -> Option<ConnectionId> {
        self.waiting_for_memory.back().copied()
    }

    /// Whether a waiter can go on in the next loop iteration, even if nothing else happens.
    pub(crate) fn has_work(&self, connections: &Connections) -> bool {
        !self.waiting_for_turn.is_empty()
            || !self.waiting_to_restore.is_empty()
            || !self.waiting_for_session_end.is_empty()
            || self.is_memory_held_by_waiters(connections)
    }

    /// The waiters' own requests are freed only by serving them. If those are what fills the
    /// budget, one waiter has to go ahead, or all would wait for ever.
    pub(crate) fn is_memory_held_by_waiters(&self, connections: &Connections) -> bool {
        if self.waiting_for_memory.is_empty() {
            return false;
        }
        let waiters = self.waiting_for_memory.iter().filter_map(|&id| connections.table.get(id));
        connections.budget.is_held_by_waiters(waiters.map(|waiter| waiter.charged_bytes).sum())
    }

    pub(crate) fn forget_closed(&mut self, table: &Table) {
        self.waiting_for_outbox.retain(|&id| table.open_slot(id).is_some());
        self.waiting_for_session_end.retain(|&id| table.open_slot(id).is_some());
        self.waiting_for_memory.retain(|&id| table.open_slot(id).is_some());
    }
}
