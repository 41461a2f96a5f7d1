//! Cuts one connection's bytes into requests and starts each: a read goes to the responder, and a
//! write goes to the outbox.
//!
//! A request that cannot start yet pauses the connection and stays in its input, unchanged, to be
//! tried again by `resume`. So does a `setWatches` that is partly done. The intake has no state of
//! its own: it borrows the parts that it changes.

use super::auth::{AuthFailed, Progress, Secrets};
use super::connection::{CloseReason, Connection, Pause, Phase};
use super::enforcement::Enforcement;
use super::gssapi::GssapiToken;
use super::outbox::Outbox;
use super::request_queue::ReadRun;
use super::responder::Responder;
use super::settings::ClientSettings;
use super::touches::Touches;
use super::{handshake, read_size};
use crate::ids::ConnectionId;
use crate::limits::{LARGE_BYTES, MAX_HANDSHAKE_BYTES, MAX_REPLY_BYTES_AHEAD_OF_WRITE};
use crate::store::command::{Command, Control, LoggedRequest};
use crate::store::{Guess, Lookahead, is_always_admitted};
use crate::wire::jute::Reader;
use crate::wire::request::{Frames, Request};
use crate::wire::{ErrorCode, Op};

/// Each frame starts with its length.
const LENGTH_BYTES: usize = 4;

pub(super) struct Intake<'a> {
    pub(crate) responder: Responder<'a>,
    pub(crate) settings: &'a ClientSettings,
    pub(crate) secrets: &'a mut Secrets,
    pub(crate) touches: &'a mut Touches,
    pub(crate) words: &'a mut Vec<(ConnectionId, [u8; 4])>,
    pub(crate) gssapi_tokens: &'a mut Vec<GssapiToken>,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) enforcement: &'a mut Enforcement,
}

impl Intake<'_> {
    fn connection(&mut self) -> &mut Connection {
        self.responder.connection()
    }

    fn id(&self) -> ConnectionId {
        self.responder.connections.table.id_at(self.responder.slot)
    }

    fn close(&mut self, reason: CloseReason) {
        self.responder.connections.close(self.responder.slot, reason);
    }

    pub(crate) fn handle_input(&mut self, bytes: &[u8]) {
        let context = self.responder.context;
        let connection = self.connection();
        // This process may have been frozen since the periodic check of the same condition.
        if connection.phase == Phase::Serving && !context.lease_covers(connection.timeout_ms) {
            return self.close(CloseReason::NotServing);
        }
        connection.note_moved(bytes.len(), context.now.steady_us);
        if connection.input.is_empty() {
            let used = self.start_requests(bytes);
            self.keep_unused(bytes[used..].to_vec());
        } else {
            connection.input.extend_from_slice(bytes);
            self.start_buffered();
        }
        self.responder.buffers_changed();
    }

    /// Carries on with the connection if `ended` is what it was paused for.
    #[inline(always)]
    pub(crate) fn resume(&mut self, ended: Pause) {
        if self.connection().pause.take_if(|pause| *pause == ended).is_some() {
            self.responder.answer_queued();
            self.start_buffered();
        }
        self.responder.buffers_changed();
    }

    /// Answers the pings that wait behind throttled requests, and takes them out of the input. kazoo
    /// reconnects if a ping is not answered, and every client accepts that answer out of order.
    pub(crate) fn answer_waiting_pings(&mut self) {
        if self.connection().pause != Some(Pause::Throttle) {
            return;
        }
        let mut input = std::mem::take(&mut self.connection().input);
        // This runs at every tick, on megabytes, so no request is looked at twice.
        let mut kept_bytes = self.connection().searched_bytes.min(input.len());
        let mut start = kept_bytes;
        while let Ok(frame) = Reader(&input[start..]).bytes() {
            let end = start + LENGTH_BYTES + frame.len();
            if let Some(ping) = Request::parse(frame).ok().filter(|one| one.op == Op::Ping) {
                if self.responder.room_to_reply(&ping).is_err() {
                    break;
                }
                self.connection().received += 1;
                let now_us = self.responder.context.now.steady_us;
                self.responder.answer_read(&ping, Guess::default(), now_us);
            } else {
                input.copy_within(start..end, kept_bytes);
                kept_bytes += end - start;
            }
            start = end;
        }
        input.drain(kept_bytes..start);
        self.connection().input = input;
        self.connection().searched_bytes = kept_bytes;
        self.responder.buffers_changed();
    }

    fn start_buffered(&mut self) {
        let mut input = std::mem::take(&mut self.connection().input);
        let used = self.start_requests(&input);
        if used > 0 {
            input = input[used..].to_vec();
            let connection = self.connection();
            connection.searched_bytes = connection.searched_bytes.saturating_sub(used);
        }
        self.keep_unused(input);
    }

    /// A large frame takes all its memory at once, or waits until it may. If it grew bit by bit,
    /// many half-read frames could fill the budget and none could finish.
    fn keep_unused(&mut self, mut input: Vec<u8>) {
        if !self.connection().takes_input() {
            return;
        }
        let frame_bytes = input
            .first_chunk()
            .map_or(0, |&length| LENGTH_BYTES + u32::from_be_bytes(length) as usize);
        if self.connection().pause.is_none() && frame_bytes > input.capacity().max(LARGE_BYTES) {
            if self.responder.flow.has_room_for_large_frame(&self.responder.connections.budget) {
                input.reserve_exact(frame_bytes - input.len());
            } else {
                self.responder.pause(Pause::Memory);
            }
        }
        self.connection().input = input;
    }

    /// Returns how many bytes it used.
    fn start_requests(&mut self, bytes: &[u8]) -> usize {
        let context = self.responder.context;
        let mut rest = bytes;
        let mut lookahead = Lookahead::default();
        while self.connection().takes_input() && self.connection().pause.is_none() {
            let Some(frame) = self.next_frame(rest) else { break };
            let frames = self.frames(rest);
            let guess = || lookahead.next(&context.store.tree, leading_reads(frames));
            self.touches.touch(self.responder.connection());
            if let Err(pause) = self.start(frame, rest, guess) {
                self.responder.pause(pause);
                break;
            }
            let connection = self.connection();
            connection.received += 1;
            connection.progressed_us = context.now.steady_us;
            rest = &rest[LENGTH_BYTES + frame.len()..];
            if !lookahead.unused().is_empty() || connection.queue.ends_with_read() {
                rest = &rest[self.start_following_reads(rest, &mut lookahead)..];
            }
        }
        bytes.len() - rest.len()
    }

    fn frames<'b>(&self, bytes: &'b [u8]) -> Frames<'b> {
        Frames::new(bytes, self.settings.max_request_bytes)
    }

    /// The last request must have been a read. If it was refused, as for want of a login, the
    /// connection takes no more input. Otherwise the next reads would pass the same checks, except
    /// for a throttle, so they are answered or queued together. Returns how many bytes it used.
    fn start_following_reads(&mut self, bytes: &[u8], ahead: &mut Lookahead) -> usize {
        let connection = self.connection();
        if !connection.takes_input() || connection.throttle.is_some() {
            return 0;
        }
        let run = if connection.queue.is_empty() {
            let now_us = self.responder.context.now.steady_us;
            let run = self.responder.answer_plain_reads(self.frames(bytes), ahead.unused(), now_us);
            ahead.skip(run.count);
            run
        } else {
            self.queue_leading_reads(bytes)
        };
        self.connection().received += run.count as u64;
        run.frame_bytes
    }

    /// Returns `None` if the frame is not complete yet, or if it ends the connection.
    fn next_frame<'b>(&mut self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        let (head, rest) = bytes.split_first_chunk::<LENGTH_BYTES>()?;
        let is_handshake = self.connection().phase == Phase::Handshake;
        let limit =
            if is_handshake { MAX_HANDSHAKE_BYTES } else { self.settings.max_request_bytes };
        let reason = match usize::try_from(i32::from_be_bytes(*head)) {
            Ok(length) if length <= limit => return rest.get(..length),
            Ok(_) if is_handshake && head.iter().all(u8::is_ascii_lowercase) => {
                self.words.push((self.id(), *head));
                CloseReason::Word
            }
            Ok(_) => CloseReason::Oversized,
            Err(_) => CloseReason::Malformed,
        };
        self.connection().phase = Phase::Finishing(reason);
        None
    }

    /// `input` starts with the length of `frame`. `guess` is called for a read that `is_guessed`, if
    /// nothing is queued before it.
    fn start(
        &mut self,
        frame: &[u8],
        input: &[u8],
        guess: impl FnOnce() -> Guess,
    ) -> Result<(), Pause> {
        let connection = self.connection();
        match connection.phase {
            Phase::Handshake => return self.start_handshake(frame),
            Phase::Attaching { .. } => return Err(Pause::Queue),
            _ if connection.queue.is_full() => return Err(Pause::Queue),
            _ => {}
        }
        let Ok(request) = Request::parse(frame) else {
            connection.phase = Phase::Finishing(CloseReason::Malformed);
            return Ok(());
        };
        let wants_guess = connection.queue.is_empty() && is_guessed(request.op);
        let guess = if wants_guess { guess() } else { Guess::default() };
        let is_throttled = connection.throttle.is_some();
        if is_throttled {
            self.wait_for_throttle(request.op)?;
        }
        self.start_request(request, input, guess)?;
        if is_throttled {
            let now_us = self.responder.context.now.steady_us;
            self.enforcement.note_started(self.responder.connection(), request.op, now_us);
        }
        Ok(())
    }

    #[cold]
    fn wait_for_throttle(&mut self, op: Op) -> Result<(), Pause> {
        let now_us = self.responder.context.now.steady_us;
        let connection = self.responder.connection();
        if self.enforcement.may_start(connection, op, now_us) {
            return Ok(());
        }
        connection.throttled_since_us.get_or_insert(now_us);
        Err(Pause::Throttle)
    }

    // As a call, this costs a pipelined read 2% of its time.
    #[inline(always)]
    fn start_request(&mut self, request: Request, input: &[u8], guess: Guess) -> Result<(), Pause> {
        let connection = self.connection();
        let is_first_in_line = connection.queue.is_empty();
        let is_read_only = connection.phase == Phase::ReadOnly;
        if is_first_in_line {
            self.responder.room_to_reply(&request)?;
        }
        let responder = &mut self.responder;
        let is_logged_in = self.settings.auth.admits(responder.connection().login.identities());
        match request.op {
            // A new identity goes through the log.
            Op::Auth | Op::Sasl if self.outbox.is_full() && !is_read_only => {
                return Err(Pause::Outbox);
            }
            Op::Auth | Op::Sasl => return self.authenticate(&request),
            op if op != Op::CloseSession && !is_logged_in => {
                responder.reject_anonymous(&request);
            }
            Op::Unknown | Op::Check => {
                responder.reject(&request, ErrorCode::Unimplemented, CloseReason::Malformed);
            }
            Op::CloseSession if is_read_only => {
                responder.answer_with(&request, Ok(()), &[]);
                responder.connection().phase = Phase::Finishing(CloseReason::SessionEnded);
            }
            op if op.is_logged() && is_read_only => {
                responder.answer_with(&request, Err(ErrorCode::NotReadOnly), &[]);
            }
            op if op.is_logged() => return self.start_write(&request),
            Op::SetWatches | Op::SetWatches2 => return responder.restore_watches(&request),
            _ if is_first_in_line => {
                responder.answer_read(&request, guess, responder.context.now.steady_us)
            }
            _ => self.queue_read(&request, input),
        }
        Ok(())
    }

    fn start_handshake(&mut self, frame: &[u8]) -> Result<(), Pause> {
        let context = self.responder.context;
        if self.outbox.is_full() && context.is_serving() {
            return Err(Pause::Outbox);
        }
        let id = self.id();
        let connection = self.responder.connection();
        if self.enforcement.is_banned(connection) {
            self.close(CloseReason::Banned);
            return Ok(());
        }
        self.enforcement.assign_throttle(connection);
        match handshake::start(frame, id, connection, self.settings, self.secrets, context) {
            Ok(Some(attach)) if self.enforcement.is_session_banned(attach.session, context) => {
                self.close(CloseReason::Banned);
            }
            Ok(Some(attach)) => {
                let connection = &mut self.responder.connections.table[self.responder.slot];
                self.responder.load.count_connect(&mut connection.tally, connection.address);
                self.outbox.control(Control::Attach(attach));
            }
            Ok(None) => {}
            Err(reason) => self.close(reason),
        }
        Ok(())
    }

    fn authenticate(&mut self, request: &Request) -> Result<(), Pause> {
        let id = self.id();
        let version = self.responder.context.store.state.version;
        let Connection { login, session, phase, .. } = self.responder.connection();
        let known_count = login.identities().len();
        let progress = login.authenticate(request, &self.settings.auth, self.secrets, version);
        let has_failed = matches!(progress, Err(AuthFailed) | Ok(Progress::Tolerated(_)));
        let result = match progress {
            Ok(Progress::Reply(body) | Progress::Tolerated(body)) => Ok(body),
            Ok(Progress::Check { is_first, token }) => {
                self.gssapi_tokens.push(GssapiToken { connection: id, is_first, bytes: token });
                return Err(Pause::Gssapi);
            }
            Ok(Progress::Wait) => return Err(Pause::Gssapi),
            Err(failure) => Err(failure),
        };
        // Every server checks this session's writes against ACLs, so all must learn its identities.
        if *phase == Phase::Serving {
            for identity in login.identities()[known_count..].iter().cloned() {
                let session = *session;
                self.outbox.control(Control::Authenticate { session, connection: id, identity });
            }
        }
        self.note_login(request, has_failed, known_count);
        self.enforcement.assign_throttle(self.responder.connection());
        match result {
            // Not `AuthFailed`, after which a client would not try again once the ban has ended.
            _ if self.enforcement.is_banned(self.responder.connection()) => {
                self.close(CloseReason::Banned);
            }
            Ok(reply) => self.responder.answer_with(request, Ok(()), &reply),
            Err(AuthFailed) => {
                self.responder.reject(request, ErrorCode::AuthFailed, CloseReason::AuthFailed);
            }
        }
        Ok(())
    }

    /// The connection had `known_count` identities before the request.
    fn note_login(&mut self, request: &Request, has_failed: bool, known_count: usize) {
        let auth = &self.settings.auth;
        let connection = &mut self.responder.connections.table[self.responder.slot];
        let refusals = &mut self.responder.activity.refusals;
        if has_failed {
            let (method, why) = auth.describe_failure(request);
            refusals.note_failed_login(method, connection.address, &why);
        }
        let mut gained = connection.login.identities()[known_count..].iter();
        if let Some(identity) = gained.find(|held| auth.is_wrong_super_password(held)) {
            refusals.note_wrong_password(identity, connection.address);
            connection.has_wrong_password = true;
        }
    }

    /// `input` starts with the request's frame.
    fn queue_read(&mut self, request: &Request, input: &[u8]) {
        let context = self.responder.context;
        let connection = self.connection();
        let mut run = ReadRun::default();
        run.add(request.frame_bytes(), read_size::estimate(request, connection, context.store));
        connection.queue.push_reads(input, run, context.now.steady_us);
    }

    /// Queues the reads that `input` starts with, as far as they fit.
    fn queue_leading_reads(&mut self, input: &[u8]) -> ReadRun {
        let context = self.responder.context;
        let frames = self.frames(input);
        let connection = self.connection();
        let mut run = ReadRun::default();
        for read in frames {
            if !is_guessed(read.op) || connection.queue.is_full_with(run) {
                break;
            }
            run.add(read.frame_bytes(), read_size::estimate(&read, connection, context.store));
        }
        if run.count > 0 {
            connection.queue.push_reads(input, run, context.now.steady_us);
        }
        run
    }

    #[inline(always)]
    fn start_write(&mut self, request: &Request) -> Result<(), Pause> {
        let is_tight = self.responder.connections.budget.is_tight();
        let max_large_read_bytes = if is_tight { 0 } else { MAX_REPLY_BYTES_AHEAD_OF_WRITE };
        if !self.connection().queue.has_room_for_write(max_large_read_bytes) {
            return Err(Pause::Queue);
        }
        if self.outbox.is_full() {
            return Err(Pause::Outbox);
        }
        if is_always_admitted(request.op, request.body) || !self.refuse_if_inadmissible(request) {
            self.send_to_log(request);
        }
        Ok(())
    }

    /// Answers a write that must not enter the log, and returns whether it did.
    #[inline(never)]
    fn refuse_if_inadmissible(&mut self, request: &Request) -> bool {
        let context = self.responder.context;
        let Request { op, body, .. } = *request;
        let Connection { session, address, ref login, .. } = *self.connection();
        if let Err(refused) = context.store.admit_write(session, login.identities(), op, body) {
            self.responder.activity.refused.push((refused.refusal, address));
            self.responder.answer_with(request, refused.status, &refused.body);
            return true;
        }
        if op == Op::Reconfig
            && let Err(error) =
                context.store.admit_reconfig(body, context.voters, context.live_servers)
        {
            self.responder.answer_with(request, Err(error), &[]);
            return true;
        }
        false
    }

    #[inline(always)]
    fn send_to_log(&mut self, request: &Request) {
        let Request { xid, op, body } = *request;
        let now_us = self.responder.context.now.steady_us;
        let id = self.id();
        let connection = self.responder.connection();
        let logged = LoggedRequest { session: connection.session, connection: id, op, body };
        self.outbox.push(&Command::Request(logged));
        let follows_small_replies = connection.queue.is_empty()
            && (1..LARGE_BYTES).contains(&connection.output.unsent().len());
        connection.queue.push_write(xid, now_us);
        // Those replies can share one system call with the reply to this write.
        if follows_small_replies {
            self.responder.connections.table.cork(self.responder.slot, now_us);
        }
    }
}

/// Whether this is one of the reads that clients pipeline, whose nodes are looked up together.
fn is_guessed(op: Op) -> bool {
    matches!(op, Op::GetData | Op::Exists | Op::GetChildren | Op::GetChildren2)
}

/// The bodies of such reads, up to the first other request.
fn leading_reads(frames: Frames<'_>) -> impl Iterator<Item = &[u8]> {
    frames.take_while(|request| is_guessed(request.op)).map(|read| read.body)
}
