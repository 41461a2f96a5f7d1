//! Cuts a connection's bytes into requests and starts each, or pauses the connection until it can.

use super::connection::{CloseReason, Connection, Pause, Pending, Phase};
use super::{Clients, Context, read_size};
use crate::ids::{ConnectionId, Now};
use crate::limits::{
    LARGE_BYTES, MAX_HANDSHAKE_BYTES, MAX_QUEUED_BYTES, MAX_QUEUED_REQUESTS,
    MAX_READS_AHEAD_OF_WRITE, MAX_REPLY_BYTES_AHEAD_OF_WRITE,
};
use crate::store::WARMED;
use crate::store::command::{Command, LoggedRequest};
use crate::wire::jute::Reader;
use crate::wire::request::Request;
use crate::wire::{ErrorCode, Op};
use smallvec::SmallVec;

/// The bodies of the reads among the next few requests.
fn reads_in(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut frames = Reader(bytes);
    let requests = std::iter::from_fn(move || Request::parse(frames.bytes().ok()?).ok());
    let reads = requests.take(WARMED).filter(|read| matches!(read.op, Op::GetData | Op::Exists));
    reads.map(|read| read.body)
}

impl Clients {
    pub fn handle_input(&mut self, id: ConnectionId, bytes: &[u8], context: Context) {
        let Some(slot) = self.open_slot(id) else { return };
        let connection = &mut self.connections[slot];
        // This process may have been frozen since the last sweep.
        if connection.phase == Phase::Serving && !context.lease_covers(connection.timeout_ms) {
            return self.close_slot(slot, CloseReason::NotServing);
        }
        connection.note_progress(bytes.len(), context.now);
        if connection.input.is_empty() {
            let used = self.start_requests(slot, bytes, context);
            self.keep(slot, bytes[used..].to_vec());
        } else {
            connection.input.extend_from_slice(bytes);
            self.start_buffered(slot, context);
        }
        self.settle(slot, context.now);
    }

    pub(super) fn cork(&mut self, slot: usize, until_us: u64) {
        self.connections[slot].is_corked = true;
        self.corked.push((self.id_at(slot), until_us));
    }

    /// Called each tick, so that a write that takes long does not hold up the replies before it.
    pub fn uncork(&mut self, now: Now) {
        for (id, until_us) in std::mem::take(&mut self.corked) {
            if until_us > now.steady_us {
                self.corked.push((id, until_us));
            } else if let Some(slot) = self.open_slot(id)
                && std::mem::take(&mut self.connections[slot].is_corked)
            {
                self.mark_dirty(slot);
            }
        }
    }

    pub(super) fn start_buffered(&mut self, slot: usize, context: Context) {
        let mut input = std::mem::take(&mut self.connections[slot].input);
        let used = self.start_requests(slot, &input, context);
        if used > 0 {
            input = input[used..].to_vec();
        }
        self.keep(slot, input);
    }

    /// Keeps unused input. A large frame takes all its memory at once, or waits until it may.
    fn keep(&mut self, slot: usize, mut input: Vec<u8>) {
        let connection = &self.connections[slot];
        if !connection.takes_input() {
            return;
        }
        let needed =
            input.first_chunk().map_or(0, |&length| u32::from_be_bytes(length) as usize + 4);
        if connection.pause.is_none() && needed > input.capacity().max(LARGE_BYTES) {
            if self.budget.is_tight() && !self.budget.is_waived {
                self.pause(slot, Pause::Memory);
            } else {
                input.reserve_exact(needed - input.len());
            }
        }
        self.connections[slot].input = input;
    }

    /// Returns how many bytes it used.
    fn start_requests(&mut self, slot: usize, bytes: &[u8], context: Context) -> usize {
        let mut rest = bytes;
        let mut started = 0;
        while self.connections[slot].takes_input() && self.connections[slot].pause.is_none() {
            let Some(frame) = self.next_frame(slot, rest) else { break };
            if started % WARMED == 0 && rest.len() > 4 * frame.len() {
                context.store.tree.warm(reads_in(rest));
            }
            started += 1;
            self.touch(slot);
            if let Err(pause) = self.start(slot, frame, context) {
                self.pause(slot, pause);
                break;
            }
            self.connections[slot].received += 1;
            self.connections[slot].progressed_us = context.now.steady_us;
            rest = &rest[4 + frame.len()..];
        }
        bytes.len() - rest.len()
    }

    fn next_frame<'a>(&mut self, slot: usize, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (head, rest) = bytes.split_first_chunk::<4>()?;
        let is_handshake = self.connections[slot].phase == Phase::Handshake;
        let limit =
            if is_handshake { MAX_HANDSHAKE_BYTES } else { self.settings.max_request_bytes };
        match usize::try_from(i32::from_be_bytes(*head)) {
            Ok(length) if length <= limit => return rest.get(..length),
            Ok(_) if is_handshake && head.iter().all(u8::is_ascii_lowercase) => {
                self.connections[slot].phase = Phase::Finishing(CloseReason::Word);
                self.words.push((self.id_at(slot), *head));
            }
            Ok(_) => self.connections[slot].phase = Phase::Finishing(CloseReason::Oversized),
            Err(_) => self.connections[slot].phase = Phase::Finishing(CloseReason::Malformed),
        }
        None
    }

    fn start(&mut self, slot: usize, frame: &[u8], context: Context) -> Result<(), Pause> {
        let connection = &self.connections[slot];
        match connection.phase {
            // A handshake is logged, and so is each new identity below.
            Phase::Handshake if self.outbox.is_full() && context.is_serving() => {
                return Err(Pause::Outbox);
            }
            Phase::Handshake => {
                self.start_handshake(slot, frame, context);
                return Ok(());
            }
            Phase::Attaching { .. } => return Err(Pause::Queue),
            _ => {}
        }
        if connection.queue.len() >= MAX_QUEUED_REQUESTS
            || connection.queued_bytes >= MAX_QUEUED_BYTES
        {
            return Err(Pause::Queue);
        }
        let Ok(request) = Request::parse(frame) else {
            self.connections[slot].phase = Phase::Finishing(CloseReason::Malformed);
            return Ok(());
        };
        if connection.queue.is_empty() {
            self.room_to_answer(slot, &request, context)?;
        }
        let read_only = connection.phase == Phase::ReadOnly;
        match request.op {
            Op::Auth | Op::Sasl if self.outbox.is_full() && !read_only => {
                return Err(Pause::Outbox);
            }
            Op::Auth | Op::Sasl => self.authenticate(slot, &request, context),
            op if op != Op::CloseSession && !self.settings.auth.admits(&connection.identities) => {
                self.reject(
                    slot,
                    &request,
                    ErrorCode::AuthRequired,
                    CloseReason::AuthFailed,
                    context,
                );
            }
            Op::Unknown | Op::Check => {
                self.reject(
                    slot,
                    &request,
                    ErrorCode::Unimplemented,
                    CloseReason::Malformed,
                    context,
                );
            }
            Op::CloseSession if read_only => {
                self.decide(slot, &request, Ok(()), &[], context);
                self.connections[slot].phase = Phase::Finishing(CloseReason::SessionEnded);
            }
            op if op.is_logged() && read_only => {
                self.decide(slot, &request, Err(ErrorCode::NotReadOnly), &[], context);
            }
            op if op.is_logged() => return self.start_write(slot, &request, context),
            _ if connection.queue.is_empty() => {
                self.read(slot, &request, context.now.steady_us, context)
            }
            _ => self.queue_read(slot, frame, &request, context),
        }
        Ok(())
    }

    fn queue_read(&mut self, slot: usize, frame: &[u8], request: &Request, context: Context) {
        let connection = &mut self.connections[slot];
        let bytes = read_size::estimate(request, connection, context.store);
        if bytes > LARGE_BYTES {
            connection.large_read_bytes += bytes;
        }
        let read = Pending::Read { frame: SmallVec::from_slice(frame) };
        connection.enqueue(read, context.now.steady_us);
    }

    /// Reads ahead of a logged write can no longer wait for room, so the write waits for them.
    fn room_to_write(&mut self, slot: usize) -> Result<(), Pause> {
        let connection = &mut self.connections[slot];
        let reads_ahead = connection.queue.len() - connection.queued_writes as usize;
        let most_bytes = if self.budget.is_tight() { 0 } else { MAX_REPLY_BYTES_AHEAD_OF_WRITE };
        if reads_ahead == 0 {
            connection.large_read_bytes = 0;
        } else if connection.queued_writes == 0
            || reads_ahead > MAX_READS_AHEAD_OF_WRITE
            || connection.large_read_bytes > most_bytes
        {
            return Err(Pause::Queue);
        }
        if self.outbox.is_full() { Err(Pause::Outbox) } else { Ok(()) }
    }

    fn start_write(
        &mut self,
        slot: usize,
        request: &Request,
        context: Context,
    ) -> Result<(), Pause> {
        self.room_to_write(slot)?;
        let Request { xid, op, body } = *request;
        let Connection { session, address, ref identities, .. } = self.connections[slot];
        if let Err(refused) = context.store.admit_write(session, identities, op, body) {
            self.activity.refused.push((refused.refusal, address));
            self.decide(slot, request, refused.status, &refused.body, context);
            return Ok(());
        }
        if request.op == Op::Reconfig {
            let admitted =
                context.store.admit_reconfig(request.body, context.voters, context.live_servers);
            if admitted.is_err() {
                self.decide(slot, request, admitted, &[], context);
                return Ok(());
            }
        }
        let id = self.id_at(slot);
        let connection = &mut self.connections[slot];
        let logged = LoggedRequest { session, connection: id, op, body };
        self.outbox.push(&Command::Request(logged));
        let follows_reads =
            connection.queue.is_empty() && (1..LARGE_BYTES).contains(&connection.unsent().len());
        connection.enqueue(Pending::Logged { xid, op }, context.now.steady_us);
        // Their replies can share a send with the write's.
        if follows_reads {
            self.cork(slot, context.now.steady_us);
        }
        Ok(())
    }
}
