//! Applies a committed entry to the store, and hands the effects of each command to `observe` and
//! to the clients.
//!
//! Every server applies every command, but only a command's origin, the server that took it, replies to it,
//! counts it and audits it. A server that cannot read an entry halts, because skipping the entry
//! would make its state differ from the others'.
//!
//! Each step applies only a slice, so that reads are answered in between. A slice can end between two
//! commands, inside the end of a session, or while locks are recognised again. Where slices end
//! changes no state, reply or event.

use super::{Audit, Halt, Notice, Replica};
use crate::clients::{CloseReason, Context};
use crate::consensus::Entry;
use crate::ids::ConnectionId;
use crate::observe::views;
use crate::store::command::{Batch, Command, Control, LoggedRequest};
use crate::store::effects::{ChangeKind, SessionChange};
use crate::store::session::Attachment;
use crate::store::{Lookahead, Outcome, Stamp};
use crate::wire::Op;
use crate::wire::jute::Malformed;
use crate::wire::reply::Status;
use std::sync::Arc;

/// The work of a record or a control, where a request, a set and a fired watch are 1 each.
pub(super) const HEAVY_WORK: usize = 8;
/// A command that can be applied in parts takes at most this many parts to fill a slice.
const PARTS_PER_SLICE: usize = 4;
/// A slice is long if one command, such as a large multi, makes it this many times its size.
const LONG_SLICE_FACTOR: usize = 4;

/// A create or a delete also changes the parent, the indexes and maybe a lock.
fn work_of(change: ChangeKind) -> usize {
    match change {
        ChangeKind::Created { .. } | ChangeKind::Deleted => HEAVY_WORK,
        ChangeKind::DataChanged | ChangeKind::AclChanged => 1,
    }
}

impl Replica {
    /// Whether an entry is partly applied. The store is then at no position of the log, and may be
    /// in the middle of a transaction.
    pub fn is_mid_entry(&self) -> bool {
        self.unapplied_bytes.is_some()
    }

    /// Whether further steps will finish such an entry. A halted server never does.
    pub fn is_finishing_entry(&self) -> bool {
        self.is_mid_entry() && !self.is_halted()
    }

    pub(super) fn apply_slice(&mut self) {
        let mut work = 0;
        let skips_slice = std::mem::take(&mut self.was_slice_long);
        while !skips_slice
            && !self.is_halted()
            && !self.snapshots.holds_up_apply()
            && let Some(entry) = self.consensus.next_committed()
        {
            let was_begun = self.is_mid_entry();
            let applied = self.apply_batch(&entry, &mut work);
            if self.is_mid_entry() {
                break;
            }
            self.consensus.handle_applied();
            self.snapshots.note_log_bytes(entry.data.len());
            if applied.is_err() {
                self.output.notices.push(Notice::Unreadable { index: entry.index });
                self.halt(Halt::Unreadable);
            }
            self.digests.push(entry.index, self.store.digest());
            self.propagate_version();
            // Snapshots, the history and the HTTP API wait for a step that ends between entries.
            if was_begun || work >= self.settings.slice_work {
                break;
            }
        }
        self.was_slice_long = work >= LONG_SLICE_FACTOR.saturating_mul(self.settings.slice_work);
        self.consensus.release_applied();
        self.record_applied();
    }

    /// Applies what is left of the batch, or as much as fits in the slice.
    fn apply_batch(&mut self, entry: &Entry, work: &mut usize) -> Result<(), Malformed> {
        let mut batch = Batch::parse(&entry.data)?;
        if let Some(bytes) = self.unapplied_bytes.take() {
            batch.resume_at(&entry.data[entry.data.len() - bytes..]);
        } else if self.store.accept_batch(batch.id) {
            self.begin_entry(entry, batch.time_us);
        } else {
            return Ok(());
        }
        let stamp = Stamp { batch: batch.id, term: entry.term, time_us: batch.time_us };
        let is_origin = self.is_own(batch.id);
        let part_work = self.settings.slice_work.div_ceil(PARTS_PER_SLICE);
        let part_size = part_work.div_ceil(HEAVY_WORK);
        let was_ending_session = self.store.is_ending_session();
        self.effects.max_deletes = Some(part_size);
        let mut lookahead = Lookahead::default();
        loop {
            let (rest, work_before) = (batch.rest(), *work);
            if self.monitor.has_work() {
                self.monitor.resume(part_size, &self.store, &mut self.records);
                *work += part_work + self.publish_records(is_origin);
            } else if let Some(command) = batch.next_command()? {
                self.effects.guess = lookahead.next(&self.store.tree, Batch::request_bodies(rest));
                *work += match command {
                    Command::Request(request) => {
                        self.apply_request(&request, entry.index, &stamp, is_origin)
                    }
                    Command::Control(control) => {
                        self.apply_control(control, entry.index, &stamp, is_origin)?
                    }
                };
            }
            if self.store.is_ending_session() {
                batch.resume_at(rest);
                *work = (*work).max(work_before + part_work);
            }
            if batch.rest().is_empty() && !self.monitor.has_work() {
                break;
            }
            // The reads that have waited for one session's end must go before the next one begins.
            let has_ended_session = was_ending_session && !self.store.is_ending_session();
            if *work >= self.settings.slice_work || has_ended_session {
                self.unapplied_bytes = Some(batch.rest().len());
                return Ok(());
            }
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.end_entry(&self.store);
        }
        self.handle_batch_applied(batch.id);
        Ok(())
    }

    fn begin_entry(&mut self, entry: &Entry, time_us: u64) {
        self.record_term(entry.term, entry.index, time_us);
        if let Some(recorder) = &mut self.recorder {
            recorder.begin_entry(entry.index, time_us);
            self.effects.images.are_wanted = recorder.is_on();
            self.effects.images.flood.expire(time_us);
        }
    }

    /// Applies a request of the entry at `index`, or its next part. Returns how much work it was.
    #[inline(always)]
    fn apply_request(
        &mut self,
        request: &LoggedRequest,
        index: u64,
        stamp: &Stamp,
        is_origin: bool,
    ) -> usize {
        self.last_change_index = index;
        let status = self.store.apply_request(request, stamp, &mut self.effects);
        let work = 1 + self.spread_effects(None, stamp.time_us, is_origin);
        if self.store.is_ending_session() {
            return work;
        }
        if is_origin {
            self.answer_request(request, status);
        }
        if self.effects.session_change.is_some() {
            self.handle_session_change(is_origin.then_some(request.connection));
        }
        work
    }

    /// The same for a control.
    #[inline(never)]
    fn apply_control(
        &mut self,
        control: Control,
        index: u64,
        stamp: &Stamp,
        is_origin: bool,
    ) -> Result<usize, Malformed> {
        match control {
            // A test that plays an older release must fail on a newer control, as that release would.
            _ if control.since() > self.settings.newest_version => return Err(Malformed),
            Control::RecordSynced { .. } => {}
            Control::Open { nonce, .. } => {
                self.last_change_index = index;
                self.record_open(stamp.batch.origin, nonce);
            }
            _ => self.last_change_index = index,
        }
        let outcome = self.store.apply_control(&control, stamp, &mut self.effects);
        if let Some(recorder) = &mut self.recorder {
            recorder.handle_control(&control, &self.store);
        }
        let work = HEAVY_WORK + self.spread_effects(Some(&control), stamp.time_us, is_origin);
        self.note_abandoned(index, stamp.time_us);
        if self.effects.changes_lock_rules {
            self.timers.next_lock_to_search = Some(0);
        }
        if !self.store.is_ending_session() {
            self.finish_control(&control, outcome, is_origin);
        }
        Ok(work)
    }

    /// Hands a command's effects to the history, the monitor, the audit log and the watches. Returns
    /// how much work the changes and their results were.
    ///
    /// This must come before the reply. ZooKeeper guarantees that a client sees an event before any
    /// reply that reflects the change, even the reply to its own write.
    #[inline(always)]
    fn spread_effects(
        &mut self,
        control: Option<&Control>,
        time_us: u64,
        is_origin: bool,
    ) -> usize {
        if let Some(recorder) = &mut self.recorder {
            recorder.handle_changes(control.is_some(), &self.effects, &self.store);
            recorder.report_flood(&mut self.effects.images.flood);
        }
        if !self.effects.only_sets_data() {
            self.monitor.handle_effects(&self.effects, &self.store, time_us, &mut self.records);
        }
        if let Some(control) = control {
            self.monitor.handle_control(control, &self.store, time_us, &mut self.records);
        }
        if is_origin {
            if let Some(path) = self.effects.over_quota.take() {
                self.output.notices.push(Notice::OverQuota { path });
            }
            if self.settings.audits {
                self.audit();
            }
        }
        let records = if self.records.is_empty() { 0 } else { self.publish_records(is_origin) };
        let events = self.fire_watches(time_us, is_origin);
        self.effects.change_kinds().map(work_of).sum::<usize>() + records + events
    }

    /// Returns how much work it was.
    #[inline(always)]
    fn fire_watches(&mut self, time_us: u64, is_origin: bool) -> usize {
        if !self.clients.needs_changes(&self.effects) {
            return 0;
        }
        let context = context!(self);
        self.clients.handle_changes(&self.effects, time_us, is_origin, context)
    }

    /// Hands the monitor's new records to those who keep them, and returns how much work that was.
    fn publish_records(&mut self, is_origin: bool) -> usize {
        let count = self.records.len();
        for record in self.records.drain(..).map(Arc::new) {
            if let Some(recorder) = &mut self.recorder {
                recorder.handle_record(&record);
            }
            let dropped = self.monitor.history.push(&record, self.settings.exports_spans);
            self.output.spans_dropped += u64::from(dropped && self.consensus.is_leader());
            if is_origin {
                self.output.records.push(record);
            }
        }
        count * HEAVY_WORK
    }

    /// `status` is `None` if the session has moved to another connection.
    #[inline(always)]
    fn answer_request(&mut self, request: &LoggedRequest, status: Option<Status>) {
        let context = context!(self);
        self.clients.handle_applied_write(request, status, &self.effects.reply, context);
        if request.op == Op::Reconfig && status == Some(Ok(())) {
            self.hold_reconfig_reply(request.connection);
        }
    }

    fn finish_control(&mut self, control: &Control, outcome: Outcome, is_origin: bool) {
        let context = context!(self);
        let mut answered = None;
        match control {
            Control::Restrict { .. }
            | Control::Lift { .. }
            | Control::Revoke { .. }
            | Control::Finalize(_) => self.clients.update_restrictions(context),
            Control::Attach(attach) if is_origin => {
                answered = Some(attach.connection);
                self.clients.handle_applied_attach(attach.connection, &outcome, context);
            }
            _ => {}
        }
        if is_origin && let Outcome::Administered { ticket, result } = outcome {
            self.output.notices.push(Notice::Administered { ticket, result });
        }
        self.handle_session_change(answered);
    }

    /// `answered` is the connection on this server, if any, whose command it was.
    fn handle_session_change(&mut self, answered: Option<ConnectionId>) {
        let Some(change) = &self.effects.session_change else { return };
        let id = self.effects.session;
        if self.consensus.is_leader()
            && let Some(session) = self.store.state.sessions.get(id)
        {
            self.expiry.start(id, session.timeout_ms, self.now.steady_us);
        } else {
            self.expiry.stop(id);
        }
        // If the session has moved or ended, and its old connection is on this server, close that
        // connection.
        let (Attachment { server, boot, connection }, reason) = match change {
            SessionChange::Opened => return,
            SessionChange::Resumed { left } => (*left, CloseReason::SessionMoved),
            SessionChange::Ended { session, .. } => (session.attachment, CloseReason::SessionEnded),
        };
        if (server, boot) == (self.settings.id, self.clients.outbox.boot())
            && answered != Some(connection)
        {
            self.clients.close(connection, reason);
        }
    }

    fn audit(&mut self) {
        let session = match &self.effects.session_change {
            Some(SessionChange::Ended { session, .. }) => Some(&**session),
            _ => self.store.state.sessions.get(self.effects.session),
        };
        let identities: Arc<[String]> = session.map(views::identities).unwrap_or_default().into();
        for change in self.effects.changes() {
            self.output.notices.push(Notice::Audit(Box::new(Audit {
                session: self.effects.session,
                address: session.and_then(|session| session.address),
                identities: identities.clone(),
                action: match change.kind {
                    ChangeKind::Created { .. } => "create",
                    ChangeKind::Deleted => "delete",
                    ChangeKind::DataChanged => "set_data",
                    ChangeKind::AclChanged => "set_acl",
                },
                path: change.path.to_owned(),
                zxid: self.store.current_zxid(),
            })));
        }
    }
}
