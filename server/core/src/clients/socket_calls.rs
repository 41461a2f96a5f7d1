//! What the driver calls as sockets open, deliver bytes, take bytes and close.

use super::connection::{CloseReason, Connection, Pause, Phase};
use super::context::Context;
use super::gssapi::{GssapiToken, GssapiVerdict};
use super::{Clients, flow, watch_cleanup};
use crate::ids::{ConnectionId, Now};
use crate::limits::OUTPUT_HIGH_WATER_BYTES;
use crate::store::command::Control;
use std::net::SocketAddr;

impl Clients {
    pub fn handle_connect(&mut self, address: SocketAddr, now: Now) -> ConnectionId {
        let slot = self.connections.table.insert(address, now.steady_us);
        let limit = self.settings.max_per_address;
        if limit != 0 && self.connections.table.count_from(address.ip()) > limit {
            self.connections.close(slot, CloseReason::TooMany);
        }
        self.connections.table.id_at(slot)
    }

    /// How many bytes the driver may read for this connection now.
    pub fn input_allowance(&self, id: ConnectionId) -> usize {
        let Some(connection) = self.connections.table.get(id) else { return 0 };
        flow::input_allowance(connection, &self.connections.budget)
    }

    /// Whether the memory for that allowance is set aside, so that no later shortage can reduce it.
    pub fn is_input_reserved(&self, id: ConnectionId) -> bool {
        self.connections.table.get(id).is_some_and(|one| flow::reserved_bytes(one) > 0)
    }

    /// A driver that reads some time after it got any other allowance must also keep to this.
    pub fn max_input_allowance(&self) -> usize {
        flow::unreserved_allowance(&self.connections.budget)
    }

    pub fn handle_input(&mut self, id: ConnectionId, bytes: &[u8], context: Context) {
        self.load.totals.received_bytes += bytes.len() as u64;
        if let Some(mut intake) = self.intake(id, context) {
            intake.handle_input(bytes);
        }
    }

    /// Says that sockets have had to wait for the driver, so clients only seem to be slow.
    pub fn handle_driver_behind(&mut self, now: Now) {
        self.connections.driver_behind_us = now.steady_us;
    }

    /// Returns a four-letter word that waits for `answer_word`.
    pub fn poll_word(&mut self) -> Option<(ConnectionId, [u8; 4])> {
        self.words.pop()
    }

    pub fn answer_word(&mut self, id: ConnectionId, text: &str, context: Context) {
        if let Some(slot) = self.connections.table.open_slot(id) {
            self.connections.table[slot].output.push(text.as_bytes());
            self.connections.buffers_changed(slot, context.now.steady_us);
        }
    }

    pub fn poll_gssapi_token(&mut self) -> Option<GssapiToken> {
        self.gssapi_tokens.pop()
    }

    pub fn handle_gssapi_verdict(
        &mut self,
        id: ConnectionId,
        verdict: GssapiVerdict,
        context: Context,
    ) {
        if let Some(mut intake) = self.intake(id, context) {
            intake.responder.connection().login.set_gssapi_verdict(verdict);
            intake.resume(Pause::Gssapi);
        }
    }

    /// While held, nothing is sent to the connection, and it stays open for its last answer.
    pub fn hold_output(&mut self, id: ConnectionId, is_held: bool) {
        if let Some(slot) = self.connections.table.open_slot(id) {
            self.connections.table[slot].is_held = is_held;
            self.connections.table.mark_dirty(slot);
        }
    }

    /// Moves the connections that need the driver's attention into `out`, which must be empty.
    pub fn take_dirty(&mut self, out: &mut Vec<ConnectionId>) {
        self.connections.table.take_dirty(out);
    }

    /// Whether sending to all that `take_dirty` would give takes only a moment.
    pub fn has_little_output(&self) -> bool {
        self.connections.table.has_little_output()
    }

    /// Whether the driver should run another iteration without waiting.
    pub fn has_dirty(&self) -> bool {
        self.connections.table.has_dirty() || self.flow.has_work(&self.connections)
    }

    /// The next bytes to send, which is not always all of them. If more follow, `handle_sent`
    /// makes the connection dirty again.
    pub fn output(&self, id: ConnectionId) -> &[u8] {
        match self.connections.table.get(id) {
            Some(connection) if connection.may_send() => {
                connection.output.next(&self.connections.shared_events)
            }
            _ => &[],
        }
    }

    /// Like `output`, but joins short pieces in `buffer`, so that they take one system call.
    pub fn gather_output<'a>(&'a self, id: ConnectionId, buffer: &'a mut [u8]) -> &'a [u8] {
        match self.connections.table.get(id) {
            Some(connection) if connection.may_send() => {
                connection.output.gather(&self.connections.shared_events, buffer)
            }
            _ => &[],
        }
    }

    pub fn handle_sent(&mut self, id: ConnectionId, bytes: usize, context: Context) {
        self.load.totals.sent_bytes += bytes as u64;
        let Some(slot) = self.connections.table.open_slot(id) else { return };
        self.connections.handle_sent(slot, bytes, context.now.steady_us);
        let connection = &mut self.connections.table[slot];
        if connection.pause == Some(Pause::Output) {
            // Its pings are stuck behind its requests, but a client that reads is alive.
            self.touches.touch(connection);
            if connection.output.unsent().len() < OUTPUT_HIGH_WATER_BYTES / 2 {
                self.resume(id, Pause::Output, context);
            }
        }
    }

    /// Drops what the connection holds. The driver then closes the socket.
    pub fn close(&mut self, id: ConnectionId, reason: CloseReason) {
        if let Some(slot) = self.connections.table.open_slot(id) {
            self.connections.close(slot, reason);
        }
    }

    /// Whether the driver should close the socket now.
    pub fn is_finished(&self, id: ConnectionId) -> bool {
        self.connections.table.get(id).is_none_or(Connection::is_finished)
    }

    /// Called when the socket is gone, whoever closed it.
    pub fn handle_disconnect(&mut self, id: ConnectionId, context: Context) {
        let Some(&Connection { session, address, .. }) = self.connections.table.get(id) else {
            return;
        };
        let slot = id.slot as usize;
        self.connections.close(slot, CloseReason::Client);
        self.connections.table.retire(slot);
        self.count_disconnect(slot, context.now);
        if let Phase::Closed(reason) = self.connections.table[slot].phase {
            self.activity.closed.push((reason, address));
        }
        if context.lease_age_us.is_some() && context.store.state.sessions.get(session).is_some() {
            self.outbox.control(Control::Detach { session, connection: id });
        }
        if context.lease_age_us.is_some()
            && context.store.state.version >= crate::format::ClusterVersion::V2
            && !self.outbox.is_full()
            && let Some(loss) = watch_cleanup::describe_loss(&self.watches, id.slot, session)
        {
            self.outbox.control(Control::WatchesLost(loss));
        }
        self.watch_cleanup.add(slot, session, self.watches.counts_of(id.slot).total());
        let table = &mut self.connections.table;
        self.watch_cleanup.remove_some(&mut self.watches, table, &mut self.activity, context.now);
    }
}
