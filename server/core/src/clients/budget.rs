//! One memory budget for the buffers of all connections. When it is tight, large requests and
//! replies wait while small ones go on, and connections that sit on memory are closed. When it is
//! spent, the largest holders are.

use super::connection::{CloseReason, Connection, Pause};
use super::{Clients, Context};
use crate::ids::{ConnectionId, MILLISECOND_US, Now};
use crate::wire::request::Request;

pub(super) const LARGE_BYTES: usize = 16 << 10;
/// With this much unsent, a connection's next request waits.
const OUTPUT_HIGH_WATER_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 64 << 10;
const TIGHT_READ_BYTES: usize = 2 << 10;
/// A connection is stalled if it moves less than `READ_BYTES` in this long.
const STALL_US: u64 = 500 * MILLISECOND_US;
const MAX_SPARE_BUFFERS: usize = 64;
const MAX_SPARE_BYTES: usize = 32 << 10;

pub(super) struct Budget {
    limit: usize,
    used: usize,
    /// Emptied output buffers. An idle connection holds none.
    spare: Vec<Vec<u8>>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, spare: Vec::new() }
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    pub fn is_tight(&self) -> bool {
        self.used > self.limit / 4 * 3
    }

    pub fn max_reply_bytes(&self) -> usize {
        self.limit / 4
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

    fn recycle(&mut self, mut buffer: Vec<u8>) {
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
            (self.moved_bytes, self.progressed_us) = (0, now.steady_us);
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

    pub fn handle_sent(&mut self, id: ConnectionId, bytes: usize, context: Context) {
        let Some(slot) = self.open_slot(id) else { return };
        let connection = &mut self.connections[slot];
        connection.output_sent += bytes;
        connection.note_progress(bytes, context.now);
        if connection.unsent().is_empty() {
            self.budget.recycle(std::mem::take(&mut connection.output));
            connection.output_sent = 0;
        } else if connection.output_sent > connection.unsent().len() {
            (connection.output, connection.output_sent) = (connection.unsent().to_vec(), 0);
        }
        self.budget.charge(connection, connection.held_bytes());
        if connection.pause == Some(Pause::Output) {
            // Its pings are stuck behind its requests, but a client that reads is alive.
            self.touch(slot);
            if self.connections[slot].unsent().len() < OUTPUT_HIGH_WATER_BYTES / 2 {
                self.resume(slot, Pause::Output, context);
            }
        }
    }

    pub(super) fn room_to_answer(
        &self,
        slot: usize,
        request: &Request,
        context: Context,
    ) -> Result<(), Pause> {
        let unsent = self.connections[slot].unsent().len();
        if unsent >= OUTPUT_HIGH_WATER_BYTES {
            Err(Pause::Output)
        } else if !self.budget.is_tight() {
            Ok(())
        } else if unsent >= TIGHT_READ_BYTES {
            Err(Pause::Output)
        } else if super::reads::may_be_large(request, context.store) {
            Err(Pause::Memory)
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
        let mut holders: Vec<_> =
            self.connections.iter().map(|(s, c)| (c.charged_bytes, s)).collect();
        holders.sort_unstable();
        while let Some((_, slot)) = holders.pop_if(|_| self.budget.used > self.budget.limit / 8 * 7)
        {
            self.close_slot(slot, CloseReason::Memory);
        }
    }

    pub(super) fn shed_stalled(&mut self, now: Now) {
        if self.budget.is_tight() {
            self.close_where(|connection| {
                let waits_for_client =
                    connection.pause.is_none() || !connection.unsent().is_empty();
                let stalled = now.steady_us.saturating_sub(connection.progressed_us) > STALL_US;
                let buffers = connection.input.capacity() + connection.output.capacity();
                (buffers > LARGE_BYTES && waits_for_client && stalled)
                    .then_some(CloseReason::Memory)
            });
        }
    }
}
