//! What the connections did in one turn, as plain records for metrics and spans.

use super::connection::CloseReason;
use super::watches::Watch;
use crate::ids::{SessionId, Zxid};
use crate::store::effects::Traceparent;
use crate::wire::Op;
use crate::wire::reply::{Event, Status};
use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Default)]
pub struct Activity {
    pub served: Vec<Served>,
    /// By `WatchKind`.
    pub watches_fired: [u64; 4],
    /// For each change that fired any watch, how many events it sent, and when it was stamped.
    pub fanouts: Vec<(u32, u64)>,
    pub closed: Vec<(CloseReason, SocketAddr)>,
    /// These two are filled only while spans are exported.
    pub commits: Vec<Arc<Commit>>,
    pub watches_ended: Vec<WatchEnded>,
}

impl Activity {
    /// Keeps the room that an ordinary turn needs.
    pub fn clear(&mut self) {
        fn empty<T>(list: &mut Vec<T>) {
            list.clear();
            list.shrink_to(4096);
        }
        empty(&mut self.served);
        empty(&mut self.fanouts);
        empty(&mut self.closed);
        empty(&mut self.commits);
        empty(&mut self.watches_ended);
        self.watches_fired = [0; 4];
    }
}

#[derive(Clone, Copy)]
pub struct Served {
    pub op: Op,
    pub status: Status,
    pub session: SessionId,
    pub arrived_us: u64,
}

/// A write that fired a watch here, or carried a trace context.
pub struct Commit {
    pub zxid: Zxid,
    pub session: SessionId,
    pub path: Arc<str>,
    pub stamped_us: u64,
    pub applied_us: u64,
    pub traceparent: Option<Traceparent>,
}

pub struct WatchEnded {
    pub watch: Watch,
    pub session: SessionId,
    pub address: SocketAddr,
    pub ended_us: u64,
    pub end: WatchEnd,
}

#[derive(Clone)]
pub enum WatchEnd {
    /// `ordinal` counts the watches of this session that the commit has fired before.
    Fired {
        commit: Arc<Commit>,
        event: Event,
        ordinal: u32,
    },
    Removed,
    Disconnected,
}
