//! The part of a snapshot that holds locks and the recent history of sessions and locks.
//!
//! Each type mirrors the one of the same name in `observe`, which documents its fields. The order
//! of fields and variants is the encoding, and must not change.

use super::common::{LockKind, ServerId, SessionId, Zxid};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;

pub type Rank = (u32, u64);

#[derive(Serialize, Deserialize)]
pub struct Monitor {
    pub locks: Locks,
    pub history: History,
}

#[derive(Serialize, Deserialize)]
pub struct Locks {
    pub by_path: Vec<(Arc<str>, Lock)>,
    pub groups: Groups,
    pub last_serial: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Groups {
    pub derived: Vec<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
pub struct Lock {
    pub path: Arc<str>,
    pub kind: LockKind,
    pub group: Arc<str>,
    pub limit: u32,
    pub queue: Vec<(Rank, Contender)>,
    pub nodeless: Vec<(SessionId, NodelessWaiter)>,
    pub waiting: Vec<Rank>,
    pub writers: Vec<Rank>,
    pub last_holder: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Contender {
    pub node: Arc<str>,
    pub party: Party,
    pub role: Role,
    pub library: Library,
    pub state: ContenderState,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    Writer,
    Reader,
    Gate,
    Lease,
    Sole,
}

#[derive(Serialize, Deserialize)]
pub enum Library {
    Curator,
    Kazoo,
    Other,
}

#[derive(Serialize, Deserialize)]
pub enum ContenderState {
    Waiting,
    Holding { since_us: u64 },
    Downgrading { since_us: u64 },
    Leasing { lease: Rank },
    Hidden,
}

#[derive(Serialize, Deserialize)]
pub struct NodelessWaiter {
    pub party: Party,
    pub seen_us: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Party {
    pub serial: u64,
    pub session: SessionId,
    pub address: Option<SocketAddr>,
    pub identifier: Arc<str>,
    pub token: Zxid,
    pub queued_us: u64,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    pub closed: Vec<Record>,
    pub cut_short: Vec<Record>,
    pub holds: Vec<Record>,
    pub unexported: Vec<Record>,
    pub next_serial: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    SessionOpened { session: SessionId, address: Option<SocketAddr>, time_us: u64 },
    SessionResumed,
    SessionEnded(EndedSession),
    WaitEnded { attempt: Attempt, ended_us: u64, granted: bool, blocker: Option<u64> },
    HoldEnded { attempt: Attempt, granted_us: u64, ended_us: u64, end: HoldEnd },
}

#[derive(Serialize, Deserialize)]
pub struct EndedSession {
    pub id: SessionId,
    pub address: Option<SocketAddr>,
    pub server: ServerId,
    pub identities: Vec<String>,
    pub timeout_ms: u32,
    pub reconnects: u32,
    pub opened_us: u64,
    pub disconnected_us: Option<u64>,
    pub silent_us: Option<u64>,
    pub ended_us: u64,
    pub reason: EndReason,
    pub ephemeral_count: usize,
    pub ephemerals: Vec<Arc<str>>,
    pub lock_count: usize,
    pub locks: Vec<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub lock: Arc<str>,
    pub kind: LockKind,
    pub group: Arc<str>,
    pub party: Party,
}

#[derive(Serialize, Deserialize)]
pub enum HoldEnd {
    Released,
    Broken,
    Session(EndReason),
}

#[derive(Serialize, Deserialize)]
pub enum EndReason {
    Closed,
    Expired,
    Evicted,
}
