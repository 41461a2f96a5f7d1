//! Hands the connections' tallies to the load tracker, at the times at which it needs them.

use super::Clients;
use super::connection::{CloseReason, Phase};
use super::context::Context;
use super::refusals::Sender;
use crate::ids::{Now, SessionId};
use crate::load::{Answered, Scope, WindowCopy};
use crate::store::command::LoggedRequest;
use crate::view::load::Counts;
use crate::wire::Op;
use crate::wire::reply::Status;

impl Clients {
    /// Counts a write whose client did not wait for the reply.
    #[cold]
    pub(super) fn count_unanswered_write(
        &mut self,
        write: &LoggedRequest,
        status: Status,
        reply: &[u8],
        context: Context,
    ) {
        let LoggedRequest { session, op, body, .. } = *write;
        if let Some(address) = context.store.state.sessions.get(session).and_then(|s| s.address) {
            let mut tally = Counts::default();
            let write = Answered { session, address: &address, op, body, status };
            self.load.count(&mut tally, &write, reply);
            self.load.collect(&mut tally, session, address);
        }
    }

    #[cold]
    pub(super) fn note_denied_write(
        &mut self,
        write: &LoggedRequest,
        op: Op,
        path: &str,
        context: Context,
    ) {
        let refusals = &mut self.activity.refusals;
        if let Some(slot) = self.connections.table.open_slot(write.connection) {
            self.connections.table[slot].note_denial(op, path, context.store, refusals);
        } else if let Some(session) = context.store.state.sessions.get(write.session)
            && let Some(address) = session.address
        {
            let identities = &session.identities;
            refusals.note_denial(op, path, Sender { session: write.session, address, identities });
        }
    }

    pub fn copy_load(&mut self, scope: Scope, now: Now) -> WindowCopy {
        self.collect_tallies();
        self.load.copy_window(scope, now.steady_us)
    }

    /// Called on each tick.
    pub(crate) fn advance_load(&mut self, now: Now) {
        if self.load.is_bucket_over(now.steady_us) {
            self.collect_tallies();
        }
        self.load.handle_tick(now.steady_us);
    }

    /// Takes the last tally of a connection that has ended.
    pub(super) fn count_disconnect(&mut self, slot: usize, now: Now) {
        let ended = &mut self.connections.table[slot];
        if ended.session != SessionId::NONE || ended.phase == Phase::Closed(CloseReason::Refused) {
            self.load.count_departure(ended.address, ended.opened_us, now.steady_us);
        }
        self.load.collect(&mut ended.tally, ended.session, ended.address);
    }

    fn collect_tallies(&mut self) {
        // One that has no session yet keeps its tally, so that its connect counts for its session.
        for one in self.connections.table.iter_mut().filter(|one| one.session != SessionId::NONE) {
            self.load.collect(&mut one.tally, one.session, one.address);
        }
    }
}
