//! One client connection: its buffers, and its requests in the order they came.

use super::auth::SaslChallenge;
use super::backlog::Backlog;
use crate::ids::{SessionId, Zxid};
use crate::store::acl::Identity;
use crate::wire::Op;
use crate::wire::reply::Status;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::net::SocketAddr;

/// A queued read this short needs no allocation.
const INLINE_FRAME_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    Client,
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
}

impl CloseReason {
    pub const NAMES: [&str; 12] = [
        "client",
        "word",
        "session_ended",
        "session_moved",
        "refused",
        "not_serving",
        "too_many",
        "malformed",
        "oversized",
        "handshake_timeout",
        "auth_failed",
        "memory",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Handshake,
    /// Its Attach is in the log. The flag is the handshake's.
    Attaching {
        accepts_read_only: Option<bool>,
    },
    Serving,
    /// On a server without a quorum, with a session that only this connection knows.
    ReadOnly,
    /// Reads nothing more, and closes once its queue and output are done.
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
    Outbox,
    Memory,
    /// It asks for a long list, and this loop iteration has built enough of those.
    Listing,
}

pub(super) enum Pending {
    Logged {
        xid: i32,
        op: Op,
    },
    Read {
        frame: SmallVec<[u8; INLINE_FRAME_BYTES]>,
    },
    /// Decided on arrival, and sent in its turn.
    Ready {
        xid: i32,
        op: Op,
        status: Status,
        body: Box<[u8]>,
    },
}

pub struct Connection {
    pub(super) serial: u32,
    pub address: SocketAddr,
    /// `NONE` until attached.
    pub session: SessionId,
    pub timeout_ms: u32,
    pub opened_us: u64,
    pub received: u64,
    pub replied: u64,
    pub(super) phase: Phase,
    pub(super) identities: Vec<Identity>,
    pub(super) sasl: Option<Box<SaslChallenge>>,

    /// Bytes that have come and are not yet acted on.
    pub(super) input: Vec<u8>,
    pub(super) output: Vec<u8>,
    /// How much of `output` has gone.
    pub(super) output_sent: usize,
    /// The events that it shares with other connections, while any is unsent.
    pub(super) backlog: Option<Box<Backlog>>,
    /// `output` waits for the reply to a write, or else for a tick.
    pub(super) is_corked: bool,
    /// `output` waits until a `reconfig` has taken effect.
    pub(super) is_held: bool,
    /// Each with the time it arrived.
    pub(super) queue: VecDeque<(Pending, u64)>,
    pub(super) queued_writes: u32,
    pub(super) queued_bytes: usize,
    /// The estimated replies to the large reads queued since the queue last held no read.
    pub(super) large_read_bytes: usize,
    pub(super) pause: Option<Pause>,

    /// What `Budget::used` counts for it.
    pub(super) charged_bytes: usize,
    pub(super) moved_bytes: usize,
    pub(super) progressed_us: u64,
    pub(super) is_listed_dirty: bool,
    pub(super) touched_round: u32,
    /// How many of its watches the latest transaction has fired.
    pub(super) fired: (Zxid, u32),
}

impl Connection {
    pub(super) fn new(
        serial: u32,
        address: SocketAddr,
        identities: Vec<Identity>,
        now_us: u64,
    ) -> Self {
        Self {
            serial,
            address,
            session: SessionId::NONE,
            timeout_ms: 0,
            opened_us: now_us,
            received: 0,
            replied: 0,
            phase: Phase::Handshake,
            identities,
            sasl: None,
            input: Vec::new(),
            output: Vec::new(),
            output_sent: 0,
            backlog: None,
            is_corked: false,
            is_held: false,
            queue: VecDeque::new(),
            queued_writes: 0,
            queued_bytes: 0,
            large_read_bytes: 0,
            pause: None,
            charged_bytes: 0,
            moved_bytes: 0,
            progressed_us: now_us,
            is_listed_dirty: false,
            touched_round: 0,
            fired: (Zxid::NONE, 0),
        }
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Without the shared events.
    pub(super) fn unsent(&self) -> &[u8] {
        &self.output[self.output_sent..]
    }

    pub(super) fn has_output(&self) -> bool {
        !self.unsent().is_empty() || self.backlog.is_some()
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed(_))
    }

    pub(super) fn takes_input(&self) -> bool {
        !matches!(self.phase, Phase::Finishing(_) | Phase::Closed(_))
    }

    pub(super) fn held_bytes(&self) -> usize {
        let queue = self.queue.capacity() * size_of::<(Pending, u64)>() + self.queued_bytes;
        let backlog = self.backlog.as_ref().map_or(0, |backlog| backlog.held_bytes());
        self.input.capacity() + self.output.capacity() + queue + backlog
    }

    pub(super) fn enqueue(&mut self, pending: Pending, arrived_us: u64) {
        self.queued_writes += u32::from(matches!(pending, Pending::Logged { .. }));
        self.queued_bytes += pending.bytes();
        self.queue.push_back((pending, arrived_us));
    }

    pub(super) fn dequeue(&mut self) -> Option<(Pending, u64)> {
        let (pending, arrived_us) = self.queue.pop_front()?;
        self.queued_writes -= u32::from(matches!(pending, Pending::Logged { .. }));
        self.queued_bytes -= pending.bytes();
        if self.queue.is_empty() {
            self.queue.shrink_to(64);
        }
        Some((pending, arrived_us))
    }
}

impl Pending {
    fn bytes(&self) -> usize {
        match self {
            Self::Logged { .. } => 0,
            Self::Read { frame } => frame.len(),
            Self::Ready { body, .. } => body.len(),
        }
    }
}
