//! One memory budget for the buffers of all connections. When it is tight, large requests and
//! replies wait while small ones go on, and connections that sit on memory are closed. When it is
//! spent, the largest holders are.

use super::connection::{CloseReason, Connection, Pause};
use super::{Clients, Context, read_size};
use crate::ids::{ConnectionId, MILLISECOND_US, Now, SECOND_US};
use crate::limits::{self, LARGE_BYTES, LISTED_BYTES_PER_ITERATION, OUTPUT_HIGH_WATER_BYTES};
use crate::wire::request::Request;

const READ_BYTES: usize = 64 << 10;
const TIGHT_READ_BYTES: usize = 2 << 10;
/// A connection is stalled if it moves less than `READ_BYTES` in this long.
const STALL_US: u64 = 500 * MILLISECOND_US;
/// One with shared events is stalled if it takes nothing in this long. Thousands of watchers take
/// turns, so each may wait a while through no fault of its own.
const BACKLOG_STALL_US: u64 = 2 * SECOND_US;
const MAX_SPARE_BUFFERS: usize = 64;
const MAX_SPARE_BYTES: usize = 32 << 10;

pub(super) struct Budget {
    limit: usize,
    used: usize,
    /// The part of `used` that is events shared between connections.
    shared: usize,
    /// Set while one waiter is let through although memory is tight.
    pub is_waived: bool,
    /// Emptied output buffers. An idle connection holds none.
    spare: Vec<Vec<u8>>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, shared: 0, is_waived: false, spare: Vec::new() }
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    pub fn is_tight(&self) -> bool {
        self.used > self.limit / 4 * 3
    }

    /// Whether waiting would free next to nothing, if those who wait hold this much themselves.
    pub fn is_held_by_waiters(&self, waiters_bytes: usize) -> bool {
        self.used - waiters_bytes <= self.limit / 8
    }

    /// What closing the largest holders brings the use down to.
    fn low_water_bytes(&self) -> usize {
        self.limit / 8 * 7
    }

    /// Whether even the longest list would fit.
    fn is_ample(&self) -> bool {
        self.fits(usize::MAX)
    }

    /// A reply that is longer than any list is refused, or else is one node's data.
    fn fits(&self, reply_bytes: usize) -> bool {
        self.used + reply_bytes.min(limits::max_list_bytes(self.limit)) <= self.low_water_bytes()
    }

    pub fn charge_shared(&mut self, bytes: usize) {
        self.used = self.used - std::mem::replace(&mut self.shared, bytes) + bytes;
    }

    pub fn charge(&mut self, connection: &mut Connection, bytes: usize) {
        self.used = self.used - std::mem::replace(&mut connection.charged_bytes, bytes) + bytes;
    }

    pub fn output<'a>(&mut self, connection: &'a mut Connection) -> &'a mut Vec<u8> {
        if connection.output.capacity() == 0 {
            connection.output = self.spare.pop().unwrap_or_default();
        }
        &mut connection.output
    }

    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() < MAX_SPARE_BUFFERS && buffer.capacity() <= MAX_SPARE_BYTES {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}

impl Connection {
    pub(super) fn note_progress(&mut self, bytes: usize, now: Now) {
        self.moved_bytes += bytes;
        if self.moved_bytes >= READ_BYTES {
            self.moved_bytes = 0;
            self.progressed_us = now.steady_us;
        }
    }
}

impl Clients {
    pub fn buffered_bytes(&self) -> usize {
        self.budget.used
    }

    /// How many bytes the driver may read for this connection now.
    pub fn input_allowance(&self, id: ConnectionId) -> usize {
        match self.get(id).filter(|connection| connection.takes_input()) {
            Some(Connection { pause: None, input, .. }) => {
                let reserved = input.capacity() - input.len();
                match reserved {
                    1.. if input.capacity() > LARGE_BYTES => reserved,
                    _ if self.budget.is_tight() => TIGHT_READ_BYTES,
                    _ => READ_BYTES,
                }
            }
            _ => 0,
        }
    }

    pub(super) fn room_to_answer(
        &self,
        slot: usize,
        request: &Request,
        context: Context,
    ) -> Result<(), Pause> {
        let connection = &self.connections[slot];
        let unsent = connection.unsent().len();
        let is_tight = self.budget.is_tight();
        if unsent >= OUTPUT_HIGH_WATER_BYTES || (is_tight && unsent >= TIGHT_READ_BYTES) {
            return Err(Pause::Output);
        }
        let has_listed_enough =
            self.listed_bytes >= LISTED_BYTES_PER_ITERATION && read_size::is_listing(request.op);
        if (self.budget.is_ample() && !has_listed_enough) || self.budget.is_waived {
            return Ok(());
        }
        let bytes = read_size::estimate(request, connection, context.store);
        if bytes <= LARGE_BYTES {
            Ok(())
        } else if is_tight || !self.budget.fits(bytes) {
            Err(Pause::Memory)
        } else if has_listed_enough {
            Err(Pause::Listing)
        } else {
            Ok(())
        }
    }

    /// Called after anything that may have changed a connection's buffers.
    pub(super) fn settle(&mut self, slot: usize, now: Now) {
        let connection = &mut self.connections[slot];
        if connection.charged_bytes <= LARGE_BYTES && connection.held_bytes() > LARGE_BYTES {
            connection.progressed_us = now.steady_us;
        }
        self.budget.charge(connection, connection.held_bytes());
        self.mark_dirty(slot);
        if self.budget.used > self.budget.limit {
            self.shed_largest();
        }
    }

    fn shed_largest(&mut self) {
        let held_bytes = |connection: &Connection| {
            let backlog = connection.backlog.as_ref();
            connection.charged_bytes + backlog.map_or(0, |b| b.pinned_bytes(&self.event_log))
        };
        let mut holders: Vec<_> =
            self.connections.iter().map(|(s, c)| (held_bytes(c), s)).collect();
        holders.sort_unstable();
        while self.budget.used > self.budget.low_water_bytes()
            && let Some((_, slot)) = holders.pop()
        {
            self.close_slot(slot, CloseReason::Memory);
        }
    }

    pub(super) fn shed_stalled(&mut self, now: Now) {
        if !self.budget.is_tight() && self.waiting_for_memory.is_empty() {
            return;
        }
        let stalled = self.connections.iter().filter(|(_, c)| self.is_stalled(c, now));
        for slot in stalled.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.close_slot(slot, CloseReason::Memory);
        }
    }

    /// Whether the connection holds much memory and its client does nothing to free it.
    fn is_stalled(&self, connection: &Connection, now: Now) -> bool {
        if let Some(backlog) = &connection.backlog
            && now.steady_us.saturating_sub(backlog.progressed_us) > BACKLOG_STALL_US
            && backlog.pinned_bytes(&self.event_log) > LARGE_BYTES
        {
            return true;
        }
        let waits_for_client = connection.pause.is_none() || !connection.unsent().is_empty();
        let is_slow = now.steady_us.saturating_sub(connection.progressed_us) > STALL_US;
        let buffer_bytes = connection.input.capacity() + connection.output.capacity();
        buffer_bytes > LARGE_BYTES && waits_for_client && is_slow
    }
}
