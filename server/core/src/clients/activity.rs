//! What the connections did in one loop iteration, as plain records for metrics and spans.

use super::connection::CloseReason;
use super::watches::Watch;
use crate::ids::{SessionId, Zxid};
use crate::limits::{MAX_WATCH_SPANS_PER_ITERATION, Refusal};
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
    pub refused: Vec<(Refusal, SocketAddr)>,
    /// These three are filled only while spans are exported.
    pub commits: Vec<Arc<Commit>>,
    pub watches_ended: Vec<WatchEnded>,
    pub spans_dropped: u64,
}

impl Activity {
    /// Keeps the room that an ordinary iteration needs.
    pub fn clear(&mut self) {
        fn empty<T>(list: &mut Vec<T>) {
            list.clear();
            list.shrink_to(4096);
        }
        empty(&mut self.served);
        empty(&mut self.fanouts);
        empty(&mut self.closed);
        empty(&mut self.refused);
        empty(&mut self.commits);
        empty(&mut self.watches_ended);
        self.watches_fired = [0; 4];
        self.spans_dropped = 0;
    }

    /// Returns how many of `count` may be added to `watches_ended`, and counts the rest as dropped.
    pub(super) fn admit_watch_spans(&mut self, count: usize) -> usize {
        let kept = count.min(MAX_WATCH_SPANS_PER_ITERATION - self.watches_ended.len());
        self.spans_dropped += (count - kept) as u64;
        kept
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
