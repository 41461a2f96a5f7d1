//! How a connection begins, with a handshake or a four-letter word, and how long it may last on a
//! server that has lost touch with its cluster.

use super::connection::{CloseReason, Connection, Pause, Phase};
use super::{Clients, Context};
use crate::ids::{ConnectionId, MILLISECOND_US, SECOND_US, SessionId};
use crate::store::command::{Attach, Control};
use crate::timing::MAX_LEASE_AGE_US;
use crate::wire::handshake::{Grant, Handshake};

const HANDSHAKE_TIMEOUT_US: u64 = 10 * SECOND_US;

impl Context<'_> {
    pub fn is_serving(&self) -> bool {
        self.lease_age_us.is_some_and(|age_us| age_us < MAX_LEASE_AGE_US)
    }

    /// A client pings every third of its timeout, so its session outlives the lease by two thirds.
    /// It must hear of the trouble before then.
    pub(super) fn lease_covers(&self, timeout_ms: u32) -> bool {
        let limit_us = u64::from(timeout_ms) * MILLISECOND_US * 3 / 5;
        self.is_serving() && self.lease_age_us < Some(limit_us)
    }
}

pub(super) fn reason_to_close(connection: &Connection, context: Context) -> Option<CloseReason> {
    let age_us = context.now.steady_us.saturating_sub(connection.opened_us);
    let idle_us = context.now.steady_us.saturating_sub(connection.progressed_us);
    match connection.phase {
        Phase::Handshake => {
            (age_us > HANDSHAKE_TIMEOUT_US).then_some(CloseReason::HandshakeTimeout)
        }
        Phase::Attaching { .. } => (!context.is_serving()).then_some(CloseReason::NotServing),
        Phase::Serving => {
            (!context.lease_covers(connection.timeout_ms)).then_some(CloseReason::NotServing)
        }
        // With a quorum back, the client should come again for a real session.
        Phase::ReadOnly => {
            let silent = idle_us > u64::from(connection.timeout_ms) * MILLISECOND_US;
            (context.is_serving() || silent).then_some(CloseReason::SessionEnded)
        }
        Phase::Finishing(reason) => (idle_us > HANDSHAKE_TIMEOUT_US).then_some(reason),
        Phase::Closed(_) => None,
    }
}

impl Clients {
    pub fn is_read_only(&self, context: Context) -> bool {
        self.settings.read_only_mode && !context.is_serving()
    }

    pub(super) fn start_handshake(&mut self, slot: usize, frame: &[u8], context: Context) {
        let Ok(handshake) = Handshake::parse(frame) else {
            return self.close_slot(slot, CloseReason::Malformed);
        };
        let requested_ms = handshake.timeout_ms.max(0) as u32;
        let timeout_ms =
            requested_ms.min(self.settings.max_timeout_ms).max(self.settings.min_timeout_ms);
        if !context.is_serving() {
            return self.handshake_without_quorum(slot, &handshake, timeout_ms, context);
        }
        // A password of the wrong length is just another wrong password.
        let offered = handshake.password.try_into().ok();
        let password = offered.filter(|_| handshake.session != SessionId::NONE);
        let attach = Attach {
            connection: self.id_at(slot),
            session: handshake.session,
            password: password.unwrap_or_else(|| self.secrets.next()),
            timeout_ms,
            last_zxid_seen: handshake.last_zxid_seen,
            address: self.connections[slot].address,
            identities: self.connections[slot].identities.clone(),
        };
        self.outbox.control(Control::Attach(attach));
        let accepts_read_only = handshake.accepts_read_only;
        self.connections[slot].phase = Phase::Attaching { accepts_read_only };
    }

    fn handshake_without_quorum(
        &mut self,
        slot: usize,
        handshake: &Handshake,
        timeout_ms: u32,
        context: Context,
    ) {
        let state = &context.store.state;
        let welcome = self.settings.read_only_mode
            && state.cluster_id != 0
            && handshake.accepts_read_only == Some(true)
            && handshake.last_zxid_seen <= state.last_zxid
            // Only a quorum can say whether a real session is still alive.
            && state.sessions.get(handshake.session).is_none();
        if !welcome {
            return self.close_slot(slot, CloseReason::NotServing);
        }
        let password = self.secrets.next();
        let session = SessionId(u128::from_be_bytes(self.secrets.next()) as i64 | 1);
        let connection = &mut self.connections[slot];
        connection.session = session;
        connection.timeout_ms = timeout_ms;
        connection.phase = Phase::ReadOnly;
        Grant { session, password, timeout_ms }.put(&mut connection.output, Some(true));
    }

    pub(super) fn finish_handshake(
        &mut self,
        id: ConnectionId,
        grant: Option<Grant>,
        context: Context,
    ) {
        let Some(slot) = self.open_slot(id) else {
            if let Some(Grant { session, .. }) = grant {
                self.outbox.control(Control::Detach { session, connection: id });
            }
            return;
        };
        let connection = &mut self.connections[slot];
        let Phase::Attaching { accepts_read_only } = connection.phase else { return };
        connection.phase = grant.map_or(Phase::Finishing(CloseReason::Refused), |_| Phase::Serving);
        let grant = grant.unwrap_or_default();
        connection.session = grant.session;
        connection.timeout_ms = grant.timeout_ms;
        grant.put(&mut connection.output, accepts_read_only.map(|_| false));
        self.resume(slot, Pause::Queue, context);
    }

    /// A four-letter word that waits for `answer_word`.
    pub fn poll_word(&mut self) -> Option<(ConnectionId, [u8; 4])> {
        self.words.pop()
    }

    pub fn answer_word(&mut self, id: ConnectionId, text: &str, context: Context) {
        if let Some(slot) = self.open_slot(id) {
            self.connections[slot].output.extend_from_slice(text.as_bytes());
            self.settle(slot, context.now);
        }
    }
}
