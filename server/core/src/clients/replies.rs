//! Sends replies in the order of their requests.

use super::activity::Served;
use super::connection::{CloseReason, Pause, Pending, Phase};
use super::{Clients, Context};
use crate::ids::{ConnectionId, MILLISECOND_US, Zxid};
use crate::store::Outcome;
use crate::wire::reply::{Status, put_reply};
use crate::wire::request::Request;
use crate::wire::{ErrorCode, Op};

/// kazoo reports a refusal as a timeout if it comes before its `start` has returned.
const SASL_REFUSAL_DELAY_US: u64 = 50 * MILLISECOND_US;

impl Clients {
    /// One of this server's own commands has been applied.
    pub fn handle_outcome(
        &mut self,
        id: ConnectionId,
        outcome: &Outcome,
        body: &[u8],
        context: Context,
    ) {
        match *outcome {
            Outcome::Reply(status) => self.finish_write(id, status, body, context),
            Outcome::Granted(grant) => self.finish_handshake(id, Some(grant), context),
            Outcome::Denied => self.finish_handshake(id, None, context),
            Outcome::Disconnect => self.close(id, CloseReason::Refused),
            Outcome::Nothing | Outcome::Administered { .. } => {}
        }
    }

    fn finish_write(&mut self, id: ConnectionId, status: Status, body: &[u8], context: Context) {
        let Some(slot) = self.open_slot(id) else { return };
        let Some((Pending::Logged { xid, op }, arrived_us)) = self.connections[slot].dequeue()
        else {
            return;
        };
        self.connections[slot].is_corked = false;
        self.send(slot, (xid, op, arrived_us), status, body, context);
        if op == Op::CloseSession {
            let connection = &mut self.connections[slot];
            while connection.dequeue().is_some() {}
            connection.phase = Phase::Finishing(CloseReason::SessionEnded);
        }
        self.answer_queued(slot, context);
        self.resume(slot, Pause::Queue, context);
    }

    /// Answers what stands before the next write. If there is one, this cannot wait: the reads must
    /// not see it.
    pub(super) fn answer_queued(&mut self, slot: usize, context: Context) {
        loop {
            let connection = &self.connections[slot];
            let room = match connection.queue.front() {
                None | Some((Pending::Logged { .. }, _)) => return,
                Some((Pending::Read { frame }, _)) if connection.queued_writes == 0 => {
                    Request::parse(frame)
                        .map_or(Ok(()), |read| self.room_to_answer(slot, &read, context))
                }
                Some(_) => Ok(()),
            };
            if let Err(pause) = room {
                return self.pause(slot, pause);
            }
            match self.connections[slot].dequeue() {
                Some((Pending::Read { frame }, arrived_us)) => {
                    if let Ok(request) = Request::parse(&frame) {
                        self.read(slot, &request, arrived_us, context);
                    }
                }
                Some((Pending::Ready { xid, op, status, body }, arrived_us)) => {
                    self.send(slot, (xid, op, arrived_us), status, &body, context);
                }
                _ => {}
            }
            self.settle(slot, context.now);
        }
    }

    /// Answers a request whose result is known already.
    pub(super) fn decide(
        &mut self,
        slot: usize,
        request: &Request,
        status: Status,
        body: &[u8],
        context: Context,
    ) {
        let (Request { xid, op, .. }, now_us) = (*request, context.now.steady_us);
        if self.connections[slot].queue.is_empty() {
            self.send(slot, (xid, op, now_us), status, body, context);
        } else {
            self.connections[slot]
                .enqueue(Pending::Ready { xid, op, status, body: body.into() }, now_us);
        }
    }

    /// Answers with an error, then closes.
    pub(super) fn reject(
        &mut self,
        slot: usize,
        request: &Request,
        error: ErrorCode,
        reason: CloseReason,
        context: Context,
    ) {
        self.decide(slot, request, Err(error), &[], context);
        self.connections[slot].phase = Phase::Finishing(reason);
        if request.op == Op::Sasl {
            self.cork(slot, context.now.steady_us + SASL_REFUSAL_DELAY_US);
        }
    }

    fn send(
        &mut self,
        slot: usize,
        request: (i32, Op, u64),
        status: Status,
        body: &[u8],
        context: Context,
    ) {
        let (xid, op, arrived_us) = request;
        let zxid = match op {
            Op::Auth | Op::Sasl => Zxid(0),
            Op::Unknown => Zxid::NONE,
            _ => context.store.state.last_zxid,
        };
        let output = self.budget.output(&mut self.connections[slot]);
        let _ = put_reply(output, xid, zxid, |out| status.map(|()| out.extend_from_slice(body)));
        self.note_served(slot, op, status, arrived_us);
    }

    pub(super) fn note_served(&mut self, slot: usize, op: Op, status: Status, arrived_us: u64) {
        let connection = &mut self.connections[slot];
        connection.replied += 1;
        self.activity.served.push(Served { op, status, session: connection.session, arrived_us });
    }
}
