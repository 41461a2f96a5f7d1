//! The state of one client connection: its phase, its login, and the three places where it holds
//! memory (input, unanswered requests and output).

use super::auth::Login;
use super::last_reply::LastReply;
use super::refusals::{self, Refusals, Sender};
use super::request_queue::RequestQueue;
use super::send_buffer::SendBuffer;
use crate::ids::{SessionId, Zxid};
use crate::store::Store;
use crate::view::load::Counts;
use crate::wire::Op;
use crate::wire::reply::Status;
use crate::wire::set_watches::WatchCursor;
use std::net::SocketAddr;
use strum::VariantNames;

/// A connection has made progress each time that it has sent or received this much.
const PROGRESS_BYTES: usize = 64 << 10;

/// Its name in snake case is a label of `paddock_connections_closed_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum CloseReason {
    Client,
    /// A four-letter word has been answered.
    Word,
    SessionEnded,
    SessionMoved,
    Refused,
    NotServing,
    TooMany,
    Malformed,
    Oversized,
    HandshakeTimeout,
    AuthFailed,
    Memory,
    Banned,
    /// Its session needs another password, because of `paddock migrate prepare`, or the roles that
    /// come with `paddock cluster finalize`.
    Migration,
    Revoked,
}

impl CloseReason {
    pub const NAMES: &[&str] = Self::VARIANTS;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Handshake,
    /// Its `Attach` command is on its way through the log. The flag is from the handshake.
    Attaching {
        accepts_read_only: Option<bool>,
    },
    Serving,
    /// On a server without a quorum, with a session that only this connection knows.
    ReadOnly,
    /// It reads nothing more, and closes once its queue and output are empty.
    Finishing(CloseReason),
    Closed(CloseReason),
}

/// Why a connection's input is not being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    /// The client has replies to read first.
    Output,
    /// Its earlier requests must finish first.
    Queue,
    /// Too many of this server's writes are not yet applied.
    Outbox,
    /// Its next request or reply is large, and the memory budget is tight.
    Memory,
    /// Its reads are much work, and this loop iteration has done enough of that.
    Turn,
    /// The same for its `setWatches`, which may be partly done.
    RestoreTurn,
    /// It would read what the end of a session is changing.
    SessionEnd,
    /// An administrator has throttled its client, which has used up its rate.
    Throttle,
    /// The driver is checking its Kerberos token.
    Gssapi,
}

pub struct Connection {
    /// Tells it apart from earlier connections in the same slot.
    pub(super) serial: u32,
    pub address: SocketAddr,
    /// `NONE` until attached.
    pub session: SessionId,
    pub timeout_ms: u32,
    pub opened_us: u64,
    pub received: u64,
    pub replied: u64,
    pub last_reply: LastReply,
    /// What it has done since the load tracker last collected this.
    pub(super) tally: Counts,
    pub(super) phase: Phase,
    pub(super) login: Login,
    /// Whether a wrong digest password has been reported for it, which is done only once.
    pub(super) has_wrong_password: bool,

    /// Bytes that have arrived and are not yet acted on.
    pub(super) input: Vec<u8>,
    pub(super) queue: RequestQueue,
    pub(super) output: SendBuffer,
    pub(super) pause: Option<Pause>,
    /// The index of the throttle that it is under, in `Enforcement`.
    pub(super) throttle: Option<u16>,
    /// Since when its next request has waited for that throttle.
    pub(super) throttled_since_us: Option<u64>,
    /// This much of `input` is whole requests, and has been searched for pings.
    pub(super) searched_bytes: usize,
    /// Set while `input` starts with a `setWatches` that is partly done, with its status so far.
    pub(super) unrestored_watches: Option<Box<(WatchCursor, Status)>>,
    /// `output` waits for the reply to a write, or else for a tick.
    pub(super) is_corked: bool,
    /// `output` waits until the driver or the replica releases it.
    pub(super) is_held: bool,

    /// What the budget counts for this connection.
    pub(super) charged_bytes: usize,
    /// What it has sent and received since its last `PROGRESS_BYTES`.
    moved_bytes: usize,
    pub(super) progressed_us: u64,
    pub(super) is_listed_dirty: bool,
    /// The last round of `Touches` in which it was heard.
    pub(super) touched_round: u32,
    /// The latest transaction that fired any of its watches, and how many it fired.
    pub(super) fired: (Zxid, u32),
    /// The latest transaction of which it was sent an event.
    pub(super) notified_zxid: Zxid,
}

impl Connection {
    pub(super) fn new(serial: u32, address: SocketAddr, now_us: u64) -> Self {
        Self {
            serial,
            address,
            session: SessionId::NONE,
            timeout_ms: 0,
            opened_us: now_us,
            received: 0,
            replied: 0,
            last_reply: LastReply::new(now_us),
            tally: Counts::default(),
            phase: Phase::Handshake,
            login: Login::new(address.ip()),
            has_wrong_password: false,
            input: Vec::new(),
            queue: RequestQueue::default(),
            output: SendBuffer::default(),
            pause: None,
            throttle: None,
            throttled_since_us: None,
            searched_bytes: 0,
            unrestored_watches: None,
            is_corked: false,
            is_held: false,
            charged_bytes: 0,
            moved_bytes: 0,
            progressed_us: now_us,
            is_listed_dirty: false,
            touched_round: 0,
            fired: (Zxid::NONE, 0),
            notified_zxid: Zxid::NONE,
        }
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed(_))
    }

    /// Whether the driver should close the socket now.
    pub(super) fn is_finished(&self) -> bool {
        match self.phase {
            Phase::Closed(_) => true,
            Phase::Finishing(_) => !self.is_held && self.queue.is_empty() && self.output.is_empty(),
            _ => false,
        }
    }

    pub(super) fn takes_input(&self) -> bool {
        !matches!(self.phase, Phase::Finishing(_) | Phase::Closed(_))
    }

    pub(super) fn may_send(&self) -> bool {
        !self.is_corked && !self.is_held
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.input.capacity() + self.queue.held_bytes() + self.output.held_bytes()
    }

    /// How much its buffers have grown since it was last charged for them.
    pub(super) fn uncharged_bytes(&self) -> usize {
        self.held_bytes().saturating_sub(self.charged_bytes)
    }

    #[cold]
    pub(super) fn note_denial(&mut self, op: Op, path: &str, store: &Store, out: &mut Refusals) {
        let Self { session, address, .. } = *self;
        let identities = self.login.identities();
        out.note_denial(op, path, Sender { session, address, identities });
        if !self.has_wrong_password
            && let Some(identity) = refusals::wrong_password(store, op, path, identities)
        {
            out.note_wrong_password(identity, address);
            self.has_wrong_password = true;
        }
    }

    /// A trickle of bytes does not count as progress, or it could keep a large buffer for ever.
    pub(super) fn note_moved(&mut self, bytes: usize, now_us: u64) {
        self.moved_bytes += bytes;
        if self.moved_bytes >= PROGRESS_BYTES {
            self.moved_bytes = 0;
            self.progressed_us = now_us;
        }
    }
}
