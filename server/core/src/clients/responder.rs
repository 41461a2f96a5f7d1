//! Answers one connection's requests, in the order in which they arrived.
//!
//! A reply is written at once if nothing is queued, and otherwise waits in the connection's queue.
//! The responder has no state of its own: it borrows the parts that a reply changes.

use super::activity::{Activity, Served, WatchEnd};
use super::connection::{CloseReason, Connection, Pause, Phase};
use super::connections::Connections;
use super::context::Context;
use super::flow::FlowControl;
use super::read_size::multi_read_ops;
use super::reads::{LocalRead, node_of_plain_read, put_data};
use super::refusals::first_path;
use super::request_queue::{Pending, ReadRun, Ready, RequestQueue};
use super::send_buffer::SpareBuffers;
use super::watches::Watches;
use crate::ids::{MILLISECOND_US, Zxid};
use crate::load::{Answered, Tracker};
use crate::store::command::LoggedRequest;
use crate::store::{Guess, Store};
use crate::wire::jute::Reader;
use crate::wire::reply::{Status, put_reply};
use crate::wire::request::{Frames, Request};
use crate::wire::{ErrorCode, Op};

/// kazoo reports a refusal as a timeout if it comes before its `start` has returned.
const SASL_REFUSAL_DELAY_US: u64 = 50 * MILLISECOND_US;

pub(super) struct Responder<'a> {
    pub(crate) slot: usize,
    pub(crate) connections: &'a mut Connections,
    pub(crate) flow: &'a mut FlowControl,
    pub(crate) watches: &'a mut Watches,
    pub(crate) activity: &'a mut Activity,
    pub(crate) load: &'a mut Tracker,
    pub(crate) context: Context<'a>,
}

impl Responder<'_> {
    pub(crate) fn connection(&mut self) -> &mut Connection {
        &mut self.connections.table[self.slot]
    }

    pub(crate) fn pause(&mut self, pause: Pause) {
        self.flow.pause(&mut self.connections.table, self.slot, pause);
    }

    pub(crate) fn buffers_changed(&mut self) {
        self.connections.buffers_changed(self.slot, self.context.now.steady_us);
    }

    #[inline(always)]
    pub(crate) fn room_to_reply(&self, request: &Request) -> Result<(), Pause> {
        let Connections { table, budget, .. } = &*self.connections;
        self.flow.room_to_reply(request, &table[self.slot], budget, self.context.store)
    }

    /// Answers the write at the front of the queue, which has been applied, and the reads behind it.
    #[inline(always)]
    pub(crate) fn answer_write(&mut self, write: &LoggedRequest, status: Status, reply: &[u8]) {
        let LoggedRequest { session, op, body, .. } = *write;
        let Connection { address, tally, queue, is_corked, .. } =
            &mut self.connections.table[self.slot];
        self.load.count(tally, &Answered { session, address, op, body, status }, reply);
        let Some((xid, arrived_us)) = queue.pop_write() else { return };
        *is_corked = false;
        self.send(xid, op, arrived_us, status, reply);
        if op == Op::CloseSession {
            let connection = self.connection();
            connection.queue = RequestQueue::default();
            connection.phase = Phase::Finishing(CloseReason::SessionEnded);
        }
        if !matches!(self.connection().queue.front(), None | Some((Pending::Logged { .. }, _))) {
            self.answer_queued();
        }
    }

    /// Answers the requests that are queued before the next write.
    pub(crate) fn answer_queued(&mut self) {
        loop {
            match self.connection().queue.front() {
                None | Some((Pending::Logged { .. }, _)) => return,
                Some(&(Pending::Reads { count }, arrived_us)) => {
                    if let Err(pause) = self.answer_queued_reads(count, arrived_us) {
                        return self.pause(pause);
                    }
                }
                Some(&(Pending::Ready(_), arrived_us)) => {
                    if let Some(ready) = self.connection().queue.pop_ready() {
                        self.send(ready.xid, ready.op, arrived_us, ready.status, &ready.body);
                    }
                }
            }
            self.buffers_changed();
        }
    }

    /// Answers one or more of the `count` reads at the front of the queue. If a write is queued
    /// behind them, they cannot wait for memory, because they must not see its effect.
    #[inline(never)]
    fn answer_queued_reads(&mut self, count: usize, arrived_us: u64) -> Result<(), Pause> {
        let may_wait = !self.connection().queue.has_writes();
        let mut reads = self.connection().queue.lend_reads();
        let (mut frames, guesses) = reads.first(&self.context.store.tree);
        let guesses = &guesses[..count.min(guesses.len())];
        let mut answered = self.answer_plain_reads(frames.clone(), guesses, arrived_us);
        let mut room = Ok(());
        if answered.count == 0
            && let Some((read, &guess)) = frames.next().zip(guesses.first())
        {
            if may_wait {
                room = self.room_to_reply(&read);
            }
            if room.is_ok() {
                self.answer_any_read(&read, guess, arrived_us);
                answered.add(read.frame_bytes(), 0);
            }
        }
        self.connection().queue.pop_reads(reads, answered);
        room
    }

    /// Answers a read from the tree as it is now. Nothing may be queued before it.
    #[inline(always)]
    pub(crate) fn answer_read(&mut self, request: &Request, guess: Guess, arrived_us: u64) {
        let Connections { table, spare, .. } = &mut *self.connections;
        let connection = &mut table[self.slot];
        if answer_if_plain(
            request,
            guess,
            self.context.store,
            connection,
            spare,
            self.load,
            self.flow,
        ) {
            self.note_served(request.xid, Op::GetData, Ok(()), arrived_us, 1);
        } else {
            self.answer_any_read(request, guess, arrived_us);
        }
    }

    /// Calls `answer_if_plain` for the first of `frames`, one for each guess, until it declines, and
    /// notes them as served together. Nothing may be queued before them.
    #[inline(never)]
    pub(crate) fn answer_plain_reads(
        &mut self,
        frames: Frames,
        guesses: &[Guess],
        arrived_us: u64,
    ) -> ReadRun {
        let store = self.context.store;
        let Connections { table, spare, budget, .. } = &mut *self.connections;
        let connection = &mut table[self.slot];
        let (mut answered, mut last_xid) = (ReadRun::default(), 0);
        for (&guess, request) in guesses.iter().zip(frames) {
            // A negative xid would hide the one before it from `LastReply`.
            if request.xid < 0
                || self.flow.room_to_reply(&request, connection, budget, store).is_err()
                || !answer_if_plain(&request, guess, store, connection, spare, self.load, self.flow)
            {
                break;
            }
            answered.add(request.frame_bytes(), 0);
            last_xid = request.xid;
        }
        if answered.count > 0 {
            self.note_served(last_xid, Op::GetData, Ok(()), arrived_us, answered.count as u32);
        }
        answered
    }

    #[inline(never)]
    fn answer_any_read(&mut self, request: &Request, guess: Guess, arrived_us: u64) {
        let connection = &mut self.connections.table[self.slot];
        let mut read = LocalRead {
            store: self.context.store,
            identities: connection.login.identities(),
            session: connection.session,
            slot: self.slot as u32,
            guess,
            watches: self.watches,
            now_us: self.context.now.unix_us,
            budget_bytes: self.connections.budget.limit_bytes(),
            removed_watches: Vec::new(),
            search_work_bytes: 0,
            refusal: None,
            denied_position: None,
        };
        let writer = connection.output.writer(&mut self.connections.spare);
        let start = writer.len();
        let status = read.reply(request, writer);
        let reply_bytes = writer.len() - start;
        let LocalRead { removed_watches, search_work_bytes, refusal, denied_position, .. } = read;
        self.flow.note_work(reply_bytes + search_work_bytes);
        if let Some(refusal) = refusal {
            self.activity.refused.push((refusal, connection.address));
        }
        if !removed_watches.is_empty() {
            let now = self.context.now;
            self.activity.note_watches_ended(removed_watches, connection, WatchEnd::Removed, now);
        }
        if status == Err(ErrorCode::NoAuth) || denied_position.is_some() {
            self.note_denial(request, denied_position);
        }
        count_load(request, status, reply_bytes, &mut self.connections.table[self.slot], self.load);
        self.note_served(request.xid, request.op, status, arrived_us, 1);
    }

    /// `position` is that of the denied operation in a multiRead.
    #[cold]
    fn note_denial(&mut self, request: &Request, position: Option<usize>) {
        let inner = position.and_then(|at| multi_read_ops(Reader(request.body)).nth(at)?.ok());
        let (op, path) = match inner {
            Some((op, path)) => (op, path.to_string()),
            None => (request.op, first_path(request.body)),
        };
        let connection = &mut self.connections.table[self.slot];
        connection.note_denial(op, &path, self.context.store, &mut self.activity.refusals);
    }

    /// Rejects a request from a client that has not logged in as the config requires.
    #[cold]
    pub(crate) fn reject_anonymous(&mut self, request: &Request) {
        self.note_denial(request, None);
        self.reject(request, ErrorCode::AuthRequired, CloseReason::AuthFailed);
    }

    /// Answers a request whose result is known already.
    pub(crate) fn answer_with(&mut self, request: &Request, status: Status, body: &[u8]) {
        let Request { xid, op, .. } = *request;
        let now_us = self.context.now.steady_us;
        let Connection { session, ref address, ref mut tally, ref mut queue, .. } =
            self.connections.table[self.slot];
        self.load.count(
            tally,
            &Answered { session, address, op, body: request.body, status },
            body,
        );
        if queue.is_empty() {
            self.send(xid, op, now_us, status, body);
        } else {
            queue.push_ready(Ready { xid, op, status, body: body.into() }, now_us);
        }
    }

    /// Answers with an error, and then closes the connection.
    pub(crate) fn reject(&mut self, request: &Request, error: ErrorCode, reason: CloseReason) {
        self.answer_with(request, Err(error), &[]);
        self.connection().phase = Phase::Finishing(reason);
        if request.op == Op::Sasl {
            let until_us = self.context.now.steady_us + SASL_REFUSAL_DELAY_US;
            self.connections.table.cork(self.slot, until_us);
        }
    }

    #[inline(always)]
    fn send(&mut self, xid: i32, op: Op, arrived_us: u64, status: Status, body: &[u8]) {
        // ZooKeeper puts these fixed values in the replies that it makes outside its pipeline.
        let zxid = match op {
            Op::Auth | Op::Sasl => Zxid(0),
            Op::Unknown => Zxid::NONE,
            _ => self.context.store.state.last_zxid,
        };
        let writer = self.connections.table[self.slot].output.writer(&mut self.connections.spare);
        let _ = put_reply(writer, xid, zxid, |out| status.map(|()| out.extend_from_slice(body)));
        self.note_served(xid, op, status, arrived_us, 1);
    }

    /// Notes `count` requests that are alike. `xid` is that of the last.
    // As a call, this costs a pipelined read 2% of its time.
    #[inline(always)]
    fn note_served(&mut self, xid: i32, op: Op, status: Status, arrived_us: u64, count: u32) {
        let zxid = self.context.store.state.last_zxid;
        let now_us = self.context.now.steady_us;
        let connection = self.connection();
        connection.replied += u64::from(count);
        // As in ZooKeeper, a login does not count as the last operation.
        if !matches!(op, Op::Auth | Op::Sasl) {
            connection.last_reply.note(Some(op), xid, zxid, arrived_us, now_us, count);
        }
        let session = connection.session;
        self.activity.served.push(Served { op, status, session, arrived_us, count });
    }
}

/// Answers a read that `node_of_plain_read` accepts, and returns false for any other.
#[inline(always)]
fn answer_if_plain(
    request: &Request,
    guess: Guess,
    store: &Store,
    connection: &mut Connection,
    spare: &mut SpareBuffers,
    load: &mut Tracker,
    flow: &mut FlowControl,
) -> bool {
    let Some(node) = node_of_plain_read(request, guess, store, connection.login.identities())
    else {
        return false;
    };
    let writer = connection.output.writer(spare);
    let start = writer.len();
    let status = put_reply(
        writer,
        request.xid,
        store.state.last_zxid,
        #[inline(always)]
        |out| put_data(node.data(), node.stat(), out),
    );
    let reply_bytes = writer.len() - start;
    flow.note_work(reply_bytes);
    count_load(&Request { op: Op::GetData, ..*request }, status, reply_bytes, connection, load);
    true
}

#[inline(always)]
fn count_load(
    &Request { op, body, .. }: &Request,
    status: Status,
    reply_bytes: usize,
    connection: &mut Connection,
    load: &mut Tracker,
) {
    let Connection { session, ref address, ref mut tally, .. } = *connection;
    load.count_sized(tally, &Answered { session, address, op, body, status }, reply_bytes);
}
