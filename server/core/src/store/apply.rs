//! Applies one committed command to the store.
//!
//! The result depends only on the store, the command and its `Stamp`. What changed is written to
//! `Effects`, which the caller must read before it applies the next command. Only the end of a
//! session can take several calls; see `session_end`.

use super::command::{Attach, BatchId, Command, Control, Finalize, LoggedRequest};
use super::effects::{Effects, SessionChange};
use super::ending::{Ending, SessionEnd};
use super::members::{Member, Members};
use super::name_binding::may_resume;
use super::node::{Lifetime, Node};
use super::purges::Purge;
use super::session::{Attachment, EndReason, Session};
use super::state::Store;
use super::transaction::Transaction;
use crate::ids::{ConnectionId, MILLISECOND_US, SessionId, Zxid};
use crate::wire::handshake::Grant;
use crate::wire::jute::{Put, Reader};
use crate::wire::reply::Status;
use crate::wire::request::{SetData, Write};
use crate::wire::{ErrorCode, Op, path};

/// The batch, term and leader's time of a log entry, which all of its commands share.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub batch: BatchId,
    pub term: u64,
    pub time_us: u64,
}

impl Stamp {
    fn attachment(&self, connection: ConnectionId) -> Attachment {
        Attachment { server: self.batch.origin, boot: self.batch.boot, connection }
    }

    fn time_ms(&self) -> i64 {
        (self.time_us / MILLISECOND_US) as i64
    }
}

/// What a command's origin must do once the command is applied.
#[derive(Debug)]
pub enum Outcome {
    Nothing,
    /// Reply to the client. The body of the reply is in `Effects::reply`.
    Reply(Status),
    Granted(Grant),
    /// The client is told that its session has expired.
    Denied,
    /// Close the connection without a reply, so that the client tries another server.
    Disconnect,
    /// Report the result to the administrator whose request has this ticket.
    Administered {
        ticket: u64,
        result: Result<(), String>,
    },
}

impl Store {
    pub fn apply(&mut self, command: &Command, stamp: &Stamp, effects: &mut Effects) -> Outcome {
        match command {
            Command::Request(request) => self
                .apply_request(request, stamp, effects)
                .map_or(Outcome::Disconnect, Outcome::Reply),
            Command::Control(control) => self.apply_control(control, stamp, effects),
        }
    }

    /// Forgets the last command, and the ACLs that only its effects still referred to.
    #[inline(always)]
    fn begin_command(&mut self, effects: &mut Effects) {
        effects.clear();
        self.tree.acls.collect();
    }

    fn next_zxid(&mut self, stamp: &Stamp) -> Zxid {
        let is_new_term = std::mem::replace(&mut self.state.last_term, stamp.term) != stamp.term;
        let last = self.state.last_zxid;
        if is_new_term { last.next_epoch().next() } else { last.next() }
    }

    /// Starts a transaction with the next zxid. A write that fails uses up its zxid too.
    fn begin<'a>(&'a mut self, stamp: &Stamp, effects: &'a mut Effects) -> Transaction<'a> {
        let zxid = self.next_zxid(stamp);
        self.state.last_zxid = zxid;
        let session = effects.session;
        Transaction { store: self, effects, session, zxid, time_ms: stamp.time_ms(), undo: None }
    }

    /// Returns the status of the reply, or `None` if the session has moved to another connection.
    #[inline(always)]
    pub(crate) fn apply_request(
        &mut self,
        request: &LoggedRequest,
        stamp: &Stamp,
        effects: &mut Effects,
    ) -> Option<Status> {
        self.begin_command(effects);
        match self.state.sessions.get(request.session) {
            None => return Some(Err(ErrorCode::SessionExpired)),
            Some(session) if session.attachment != stamp.attachment(request.connection) => {
                return None;
            }
            Some(_) => effects.session = request.session,
        }
        if request.op != Op::SetData {
            return Some(self.apply_other_request(request, stamp, effects));
        }
        // Sets are most of all writes, and are spared the detour through `Write`.
        let mut transaction = self.begin(stamp, effects);
        let set = SetData::parse(&mut Reader(request.body)).map_err(ErrorCode::from);
        Some(set.and_then(|set| transaction.set_data(&set.path, set.data, set.version)))
    }

    #[inline(never)]
    fn apply_other_request(
        &mut self,
        request: &LoggedRequest,
        stamp: &Stamp,
        effects: &mut Effects,
    ) -> Status {
        let mut body = Reader(request.body);
        match request.op {
            Op::Sync => body
                .nullable_bytes()
                .map(|path| effects.reply.put_nullable_bytes(path))
                .map_err(ErrorCode::from),
            Op::CloseSession => {
                self.end_session(request.session, EndReason::Closed, None, stamp, effects);
                Ok(())
            }
            Op::Multi => self.begin(stamp, effects).multi(body),
            Op::Reconfig => self.begin(stamp, effects).reconfig(body),
            op => {
                let mut transaction = self.begin(stamp, effects);
                let write = Write::parse(op, &mut body).map_err(ErrorCode::from);
                write.and_then(|write| transaction.write(&write))
            }
        }
    }

    pub(crate) fn apply_control(
        &mut self,
        control: &Control,
        stamp: &Stamp,
        effects: &mut Effects,
    ) -> Outcome {
        self.begin_command(effects);
        match *control {
            Control::Open { nonce, ref members } => self.apply_open(nonce, members, stamp, effects),
            Control::Attach(ref attach) => return self.attach(attach, stamp, effects),
            Control::Detach { session, connection } => {
                if let Some(session) = self.attached(session, stamp.attachment(connection)) {
                    session.disconnected_us = Some(stamp.time_us);
                }
            }
            Control::Authenticate { session, connection, ref identity } => {
                if let Some(session) = self.attached(session, stamp.attachment(connection)) {
                    session.identities.push(identity.clone());
                }
            }
            Control::Expire { session, term, reconnects, silent_us } => {
                let current = self.state.sessions.get(session).map(|s| (stamp.term, s.reconnects));
                if current == Some((term, reconnects)) {
                    self.end_session(session, EndReason::Expired, Some(silent_us), stamp, effects);
                }
            }
            Control::Evict { session, ticket } => {
                let ended = self.end_session(session, EndReason::Evicted, None, stamp, effects);
                let result = ended.ok_or_else(|| format!("no live session has the id {session}"));
                return Outcome::Administered { ticket, result };
            }
            Control::ChangeMembers { ref change, ticket } => {
                let result = (self.state.members.changed(change))
                    .map(|members| self.begin(stamp, effects).set_members(members))
                    .map_err(|error| error.to_string());
                return Outcome::Administered { ticket, result };
            }
            Control::Barrier { ticket } => return Outcome::Administered { ticket, result: Ok(()) },
            Control::Sweep { ref path } => {
                if let Some(id) = self.tree.find(path)
                    && self.tree[id].is_due(stamp.time_ms())
                {
                    self.begin(stamp, effects).remove(id, path);
                }
            }
            Control::Configure(ref settings) => {
                let old = std::mem::replace(&mut self.state.settings, settings.clone());
                effects.changes_lock_rules = old.lock_patterns != settings.lock_patterns
                    || old.lock_groups != settings.lock_groups;
            }
            Control::Finalize(ref finalize) => {
                let result = self.finalize(finalize, stamp, effects);
                return Outcome::Administered { ticket: finalize.ticket, result };
            }
            Control::ListClientAddresses { ref listed } => {
                let members = self.state.members.with_listed_clients(stamp.batch.origin, listed);
                self.update_addresses(members, stamp, effects);
            }
            Control::RecordSynced { ref indexes } => self.state.synced_indexes = indexes.clone(),
            Control::Restrict { ref restriction, ticket } => {
                let result = self.state.restrictions.impose(restriction, stamp.time_us);
                return Outcome::Administered { ticket, result };
            }
            Control::Lift { ref target, is_ban, ticket } => {
                let result = self.state.restrictions.lift(target, is_ban, stamp.time_us);
                return Outcome::Administered { ticket, result };
            }
            Control::Purge { ref path, ticket } => {
                let zxid = self.state.last_zxid;
                self.state.purges.add(Purge { path: path.clone(), zxid, time_us: stamp.time_us });
                return Outcome::Administered { ticket, result: Ok(()) };
            }
            Control::Revoke { ref subject, issued_until_ms, ref reason, ticket } => {
                let revocations = &mut self.state.revocations;
                let result = revocations.revoke(subject, issued_until_ms, reason, stamp.time_us);
                return Outcome::Administered { ticket, result };
            }
            Control::Reinstate { ref subject, ticket } => {
                let result = self.state.revocations.reinstate(subject);
                return Outcome::Administered { ticket, result };
            }
            Control::DerivePasswords { is_deriving, ticket } => {
                self.state.passwords.is_deriving = is_deriving;
                return Outcome::Administered { ticket, result: Ok(()) };
            }
            Control::ConfirmPassword { session } => self.state.passwords.confirm_own(session),
            Control::Watching { .. }
            | Control::WatchesLost(_)
            | Control::ForgetIdleWaiters
            | Control::Exported { .. } => {}
        }
        Outcome::Nothing
    }

    fn apply_open(
        &mut self,
        nonce: u64,
        configured: &[Member],
        stamp: &Stamp,
        effects: &mut Effects,
    ) {
        let origin = stamp.batch.origin;
        self.state.origins.entry(origin).or_default().nonce = nonce;
        self.state.sessions.disconnect_all_on(origin, stamp.time_us);
        if self.state.cluster_id == 0 {
            self.state.cluster_id = nonce;
            // Sessions that came with an import or a backup are attached to no server.
            self.state.sessions.disconnect_all_on(0, stamp.time_us);
        }
        let members = self.state.members.with_addresses(origin, configured);
        self.update_addresses(members, stamp, effects);
    }

    fn finalize(
        &mut self,
        finalize: &Finalize,
        stamp: &Stamp,
        effects: &mut Effects,
    ) -> Result<(), String> {
        if finalize.version <= self.state.version {
            return Ok(());
        }
        if let Some(added) = self.state.members.iter().find(|m| !finalize.checked.contains(&m.id)) {
            return Err(format!("server {} was added meanwhile; try again", added.id));
        }
        self.state.version = finalize.version;
        effects.changes_lock_rules = true;
        let members = self.state.members.with_listed_clients(stamp.batch.origin, &finalize.listed);
        self.update_addresses(members, stamp, effects);
        Ok(())
    }

    /// Stores the members' addresses. This uses a zxid only if the text of `/zookeeper/config`
    /// changes.
    fn update_addresses(&mut self, members: Members, stamp: &Stamp, effects: &mut Effects) {
        let shown = self.tree.get(path::CONFIG).and_then(|node| node.data());
        if shown == Some(members.text().as_bytes()) {
            self.state.members = members;
        } else {
            self.begin(stamp, effects).set_members(members);
        }
    }

    fn attached(&mut self, id: SessionId, attachment: Attachment) -> Option<&mut Session> {
        self.state.sessions.get_mut(id).filter(|session| session.attachment == attachment)
    }

    fn attach(&mut self, attach: &Attach, stamp: &Stamp, effects: &mut Effects) -> Outcome {
        // The client has seen a zxid that the cluster has not reached. Because the check runs at
        // apply, a server that merely lags does not turn the client away.
        if attach.last_zxid_seen > self.state.last_zxid {
            return Outcome::Disconnect;
        }
        let mut session = Session {
            password: attach.password,
            timeout_ms: attach.timeout_ms,
            opened_us: stamp.time_us,
            attachment: stamp.attachment(attach.connection),
            address: Some(attach.address),
            identities: attach.identities.clone(),
            reconnects: 0,
            disconnected_us: None,
        };
        if attach.session == SessionId::NONE {
            self.begin(stamp, effects);
            let time_ms = stamp.time_ms() as u64;
            effects.session = self.state.sessions.unused_id(stamp.batch.origin, time_ms);
            effects.session_change = Some(SessionChange::Opened);
        } else {
            let known = (self.state.sessions.get(attach.session))
                .filter(|old| may_resume(&old.identities, &attach.identities));
            let passwords = &self.state.passwords;
            let Some(old) =
                known.filter(|old| passwords.accepts(attach.session, old, &attach.password))
            else {
                return Outcome::Denied;
            };
            session.password = old.password;
            session.opened_us = old.opened_us;
            session.reconnects = old.reconnects.wrapping_add(1);
            effects.session = attach.session;
            effects.session_change = Some(SessionChange::Resumed { left: old.attachment });
        }
        let password = self.state.passwords.grant(effects.session, session.password);
        self.state.sessions.insert(effects.session, session);
        Outcome::Granted(Grant {
            session: effects.session,
            password,
            timeout_ms: attach.timeout_ms,
        })
    }

    /// Begins or continues the transaction that removes the session and its ephemerals. Returns
    /// `None` if there is no such session.
    fn end_session(
        &mut self,
        id: SessionId,
        reason: EndReason,
        silent_us: Option<u64>,
        stamp: &Stamp,
        effects: &mut Effects,
    ) -> Option<()> {
        self.state.sessions.get(id)?;
        if !self.is_ending_session() {
            let zxid = self.next_zxid(stamp);
            let time_ms = stamp.time_ms();
            let end = SessionEnd { session: id, reason, silent_us, zxid, time_ms };
            self.ending = Some(Ending::new(end, &self.tree));
        }
        self.continue_ending(effects);
        Some(())
    }
}

impl Node {
    /// Returns whether this is a container or a TTL node that `Control::Sweep` would delete at
    /// `time_ms`.
    pub(crate) fn is_due(&self, time_ms: i64) -> bool {
        let details = self.details();
        self.children().is_empty()
            && match details.lifetime {
                Lifetime::Container => details.children_created > 0,
                Lifetime::Ttl { ms } => time_ms.saturating_sub(self.mtime_ms()) > ms,
                Lifetime::Persistent | Lifetime::Ephemeral(_) => false,
            }
    }
}
