//! Hands the driver what a connection has to send: its own bytes, and its shared events in their
//! places among them.

use super::connection::{Connection, Pause};
use super::{Clients, Context};
use crate::ids::ConnectionId;
use crate::limits::OUTPUT_HIGH_WATER_BYTES;

impl Clients {
    /// The next bytes to send, which is not always all of them. If more follow, `handle_sent`
    /// makes the connection dirty again.
    pub fn output(&self, id: ConnectionId) -> &[u8] {
        let Some(connection) = self.sending(id) else { return &[] };
        let Some(backlog) = &connection.backlog else { return connection.unsent() };
        backlog.slices(connection.unsent(), &self.event_log).next().unwrap_or_default()
    }

    /// Like `output`, but joins short pieces in `buffer`, so that they take one system call.
    pub fn gather_output<'a>(&'a self, id: ConnectionId, buffer: &'a mut [u8]) -> &'a [u8] {
        let Some(connection) = self.sending(id) else { return &[] };
        let Some(backlog) = &connection.backlog else { return connection.unsent() };
        let mut filled = 0;
        for slice in backlog.slices(connection.unsent(), &self.event_log) {
            if filled == 0 && slice.len() >= buffer.len() {
                return slice;
            }
            let length = slice.len().min(buffer.len() - filled);
            buffer[filled..filled + length].copy_from_slice(&slice[..length]);
            filled += length;
            if filled == buffer.len() {
                break;
            }
        }
        &buffer[..filled]
    }

    fn sending(&self, id: ConnectionId) -> Option<&Connection> {
        self.get(id).filter(|connection| !connection.is_corked && !connection.is_held)
    }

    pub fn handle_sent(&mut self, id: ConnectionId, bytes: usize, context: Context) {
        let Some(slot) = self.open_slot(id) else { return };
        let connection = &mut self.connections[slot];
        connection.note_progress(bytes, context.now);
        let had_backlog = connection.backlog.is_some();
        if let Some(backlog) = &mut connection.backlog {
            backlog.progressed_us = context.now.steady_us;
            connection.output_sent += backlog.advance(bytes, &mut self.event_log);
            connection.backlog.take_if(|backlog| backlog.is_empty());
            self.budget.charge_shared(self.event_log.held_bytes());
        } else {
            connection.output_sent += bytes;
        }
        if connection.unsent().is_empty() {
            self.budget.recycle(std::mem::take(&mut connection.output));
            connection.output_sent = 0;
        } else if connection.output_sent > connection.unsent().len() {
            connection.output = connection.unsent().to_vec();
            connection.output_sent = 0;
        }
        self.budget.charge(connection, connection.held_bytes());
        if had_backlog && connection.has_output() {
            self.mark_dirty(slot);
        }
        if self.connections[slot].pause == Some(Pause::Output) {
            // Its pings are stuck behind its requests, but a client that reads is alive.
            self.touch(slot);
            if self.connections[slot].unsent().len() < OUTPUT_HIGH_WATER_BYTES / 2 {
                self.resume(slot, Pause::Output, context);
            }
        }
    }
}
