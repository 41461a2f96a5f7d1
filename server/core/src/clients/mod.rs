//! This server's client connections: bytes in, bytes out. Reads are answered from the store;
//! writes go to the outbox and are answered when they come back through the log.
//!
//! `Clients` only routes each call to the parts below, which own the state. Together they keep two
//! of ZooKeeper's promises: a connection's replies are in the order of its requests, and a watch
//! event comes before any reply that shows its change.

// What every part is given.
mod auth;
mod context;
mod gssapi;
pub mod refusals;
mod sasl;
mod settings;

// One connection.
mod connection;
mod last_reply;
mod pending_events;
mod queued_reads;
mod request_queue;
mod send_buffer;
mod shared_events;

// State that the connections share.
pub mod activity;
mod budget;
mod connections;
mod enforcement;
mod flow;
mod outbox;
mod read_size;
mod session_end;
mod table;
mod touches;
mod watch_cleanup;
pub mod watches;

// The steps of a request, and of an event.
mod certificates;
mod handshake;
mod intake;
mod notifier;
mod reads;
mod rekeying;
mod responder;
mod socket_calls;
mod tallies;
mod watch_restore;

pub use auth::{AuthSettings, Certificate};
pub use certificates::CrlCheck;
pub use connection::{CloseReason, Connection};
pub use context::Context;
pub use gssapi::{GssapiToken, GssapiVerdict};
pub use last_reply::LastReply;
pub(crate) use outbox::Outbox;
pub use settings::ClientSettings;

use crate::ids::{ConnectionId, Now, SessionId};
use crate::limits::RESUMED_BYTES_PER_ITERATION;
use crate::load::Tracker;
use crate::store::Outcome;
use crate::store::command::{Control, LoggedRequest};
use crate::store::effects::Effects;
use crate::wire::Op;
use crate::wire::handshake::Grant;
use crate::wire::reply::Status;
use activity::Activity;
use auth::Secrets;
use certificates::CertificateChecks;
use connection::Pause;
use connections::Connections;
use enforcement::Enforcement;
use flow::FlowControl;
use intake::Intake;
use notifier::{AppliedChanges, Notifier};
use refusals::denied_write;
use responder::Responder;
use touches::Touches;
use watch_cleanup::WatchCleanup;
use watches::Watches;

pub struct Clients {
    settings: ClientSettings,
    secrets: Secrets,
    connections: Connections,
    flow: FlowControl,
    enforcement: Enforcement,
    certificates: CertificateChecks,
    touches: Touches,
    notifier: Notifier,
    watch_cleanup: WatchCleanup,
    /// The four-letter words that the driver has yet to answer.
    words: Vec<(ConnectionId, [u8; 4])>,
    /// The Kerberos tokens that the driver has yet to take.
    gssapi_tokens: Vec<GssapiToken>,
    pub watches: Watches,
    pub outbox: Outbox,
    pub activity: Activity,
    pub load: Tracker,
}

/// What the replica calls as it applies entries and as time passes.
impl Clients {
    pub(crate) fn new(settings: ClientSettings, secret: [u8; 32], records_spans: bool) -> Self {
        Self {
            connections: Connections::new(settings.budget_bytes),
            settings,
            secrets: Secrets::new(secret),
            flow: FlowControl::default(),
            enforcement: Enforcement::default(),
            certificates: CertificateChecks::default(),
            touches: Touches::default(),
            notifier: Notifier::default(),
            watch_cleanup: WatchCleanup::default(),
            words: Vec::new(),
            gssapi_tokens: Vec::new(),
            watches: Watches::default(),
            outbox: Outbox::default(),
            activity: Activity { records_spans, ..Activity::default() },
            load: Tracker::default(),
        }
    }

    /// Connections that are open keep their timeouts and identities.
    pub(crate) fn set_settings(&mut self, settings: ClientSettings, records_spans: bool) {
        self.connections.budget.set_limit(settings.budget_bytes);
        self.settings = settings;
        self.activity.records_spans = records_spans;
    }

    /// If not, `handle_changes` would do nothing.
    pub(crate) fn needs_changes(&self, effects: &Effects) -> bool {
        !self.watches.is_empty() || effects.traceparent.is_some() || effects.end_reason().is_some()
    }

    /// Fires the watches for a transaction that has just been applied. `is_origin` says whether
    /// one of this server's clients made it. Returns how much work that took, as
    /// `ReplicaSettings::slice_work` counts it.
    pub(crate) fn handle_changes(
        &mut self,
        effects: &Effects,
        stamped_us: u64,
        is_origin: bool,
        context: Context,
    ) -> usize {
        let Self { notifier, watches, connections, activity, .. } = self;
        let applied = AppliedChanges::new(effects, stamped_us, is_origin, context);
        notifier.notify(applied, watches, connections, activity)
    }

    /// Answers a write of one of this server's clients. `status` is `None` if the session has moved
    /// to another connection.
    #[inline(always)]
    pub(crate) fn handle_applied_write(
        &mut self,
        write: &LoggedRequest,
        status: Option<Status>,
        reply: &[u8],
        context: Context,
    ) {
        let Some(status) = status else {
            return self.close(write.connection, CloseReason::Refused);
        };
        if (status.is_err() || write.op == Op::Multi)
            && let Some((op, path)) = denied_write(write.op, write.body, status, reply)
        {
            self.note_denied_write(write, op, &path, context);
        }
        match self.intake(write.connection, context) {
            Some(mut intake) => {
                intake.responder.answer_write(write, status, reply);
                intake.resume(Pause::Queue);
            }
            None => self.count_unanswered_write(write, status, reply, context),
        }
    }

    /// Answers the handshake of one of this server's clients.
    pub(crate) fn handle_applied_attach(
        &mut self,
        id: ConnectionId,
        outcome: &Outcome,
        context: Context,
    ) {
        match *outcome {
            Outcome::Granted(grant) => self.finish_handshake(id, Some(grant), context),
            Outcome::Denied => self.finish_handshake(id, None, context),
            _ => self.close(id, CloseReason::Refused),
        }
    }

    /// Called when the bans, the throttles, the revocations or the cluster version may have changed.
    pub(crate) fn update_restrictions(&mut self, context: Context) {
        self.enforcement.update(&mut self.connections, context);
        self.update_certificates(context);
    }

    /// Lets throttled connections go on, as far as their rates allow. Called on each tick.
    pub(crate) fn resume_throttled(&mut self, context: Context) {
        for id in enforcement::in_turn(self.flow.take_throttled(), &self.connections) {
            self.resume(id, Pause::Throttle, context);
            if let Some(mut intake) = self.intake(id, context) {
                intake.answer_waiting_pings();
            }
        }
    }

    fn finish_handshake(&mut self, id: ConnectionId, grant: Option<Grant>, context: Context) {
        if let Some(mut intake) = self.intake(id, context) {
            let connection = intake.responder.connection();
            handshake::finish(connection, grant);
            let zxid = context.store.state.last_zxid;
            let now_us = context.now.steady_us;
            connection.last_reply.note(None, 0, zxid, connection.opened_us, now_us, 1);
            intake.enforcement.assign_throttle(intake.responder.connection());
            intake.resume(Pause::Queue);
        } else if let Some(Grant { session, .. }) = grant {
            // The client left before it learnt its session.
            self.outbox.control(Control::Detach { session, connection: id });
        }
    }

    pub fn close_all(&mut self, reason: CloseReason) {
        self.connections.close_where(|_, _| Some(reason));
        self.flow.forget_closed(&self.connections.table);
    }

    /// Lets paused connections go on, as far as there is room. Called once in each loop iteration.
    pub(crate) fn resume_waiting(&mut self, context: Context) {
        self.flow.begin_iteration();
        while !self.outbox.is_full()
            && let Some(id) = self.flow.next_for_outbox()
        {
            self.resume(id, Pause::Outbox, context);
        }
        if !context.store.is_half_changed() {
            self.resume_after_session_end(context);
        }
        while let Some((id, ended)) = self.flow.next_for_turn() {
            self.resume(id, ended, context);
            // Its reply was sized, which takes work, and did not fit.
            if self.flow.last_for_memory() == Some(id) && !self.connections.budget.is_tight() {
                break;
            }
        }
        while !self.connections.budget.is_tight()
            && let Some(id) = self.flow.next_for_memory()
        {
            self.resume(id, Pause::Memory, context);
            // One that still does not fit has joined the queue again. That ends the pass, since
            // sizing a reply takes work.
            if self.flow.last_for_memory() == Some(id) {
                break;
            }
        }
        if self.flow.is_memory_held_by_waiters(&self.connections)
            && let Some(id) = self.flow.next_for_memory()
        {
            self.flow.is_budget_waived = true;
            self.resume(id, Pause::Memory, context);
            self.flow.is_budget_waived = false;
        }
    }

    fn resume_after_session_end(&mut self, context: Context) {
        let mut resumed_bytes = 0;
        while resumed_bytes < RESUMED_BYTES_PER_ITERATION
            && let Some(id) = self.flow.next_after_session_end()
        {
            resumed_bytes += self.connections.table.get(id).map_or(0, Connection::held_bytes);
            self.resume(id, Pause::SessionEnd, context);
        }
    }

    fn resume(&mut self, id: ConnectionId, ended: Pause, context: Context) {
        if let Some(mut intake) = self.intake(id, context) {
            intake.resume(ended);
        }
    }

    pub(crate) fn has_watches_to_remove(&self) -> bool {
        self.watch_cleanup.has_work()
    }

    /// Called once in each loop iteration.
    pub(crate) fn remove_some_watches(&mut self, now: Now) {
        self.watch_cleanup.begin_iteration();
        let table = &mut self.connections.table;
        self.watch_cleanup.remove_some(&mut self.watches, table, &mut self.activity, now);
    }

    /// Called on each tick, so that a slow write does not hold up the replies before it.
    pub(crate) fn uncork(&mut self, now: Now) {
        self.connections.table.uncork_due(now.steady_us);
    }

    /// Closes the connections that have stalled, that the lease no longer covers, or whose sessions
    /// need another password.
    pub(crate) fn close_stale(&mut self, context: Context) {
        self.connections
            .close_where(|_, connection| handshake::reason_to_close(connection, context));
        for connection in self.connections.table.iter_mut() {
            // A client that this server is holding back has neither gone silent nor stalled.
            if connection.pause.is_some_and(|pause| pause != Pause::Output) {
                self.touches.touch(connection);
                if connection.output.is_empty() {
                    connection.progressed_us = context.now.steady_us;
                }
            }
        }
        if context.is_serving() {
            rekeying::advance(&mut self.connections, &mut self.outbox, context.store);
        }
        self.flow.forget_closed(&self.connections.table);
        if self.connections.budget.is_tight() || self.flow.last_for_memory().is_some() {
            self.connections.close_stalled(context.now.steady_us);
        }
    }

    /// Returns the sessions heard from since the last call.
    pub(crate) fn take_touched(&mut self) -> Vec<SessionId> {
        self.touches.take()
    }

    /// Builds an `Intake` for this connection, unless it has been closed.
    #[inline(always)]
    fn intake<'a>(&'a mut self, id: ConnectionId, context: Context<'a>) -> Option<Intake<'a>> {
        Some(Intake {
            responder: Responder {
                slot: self.connections.table.open_slot(id)?,
                connections: &mut self.connections,
                flow: &mut self.flow,
                watches: &mut self.watches,
                activity: &mut self.activity,
                load: &mut self.load,
                context,
            },
            settings: &self.settings,
            secrets: &mut self.secrets,
            touches: &mut self.touches,
            words: &mut self.words,
            gssapi_tokens: &mut self.gssapi_tokens,
            outbox: &mut self.outbox,
            enforcement: &mut self.enforcement,
        })
    }
}

/// What metrics and status pages read.
impl Clients {
    pub fn settings(&self) -> &ClientSettings {
        &self.settings
    }

    pub(crate) fn is_read_only(&self, context: Context) -> bool {
        self.settings.read_only_mode && !context.is_serving()
    }

    /// Every connection, with its slot.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, &Connection)> {
        self.connections.table.iter().map(|(slot, connection)| (slot as u32, connection))
    }

    pub fn at(&self, slot: u32) -> &Connection {
        &self.connections.table[slot as usize]
    }

    pub fn buffered_bytes(&self) -> usize {
        self.connections.budget.used_bytes()
    }

    /// How many watches recently closed connections had.
    pub(crate) fn lost_watches(&self) -> impl Iterator<Item = (SessionId, usize)> {
        self.watch_cleanup.losses()
    }
}

#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod tests;
