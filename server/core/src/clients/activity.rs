//! What the connections did in one loop iteration, as plain records for metrics and spans. The
//! driver must read and clear it in every iteration, since that is what bounds it.

use super::connection::{CloseReason, Connection};
use super::refusals::Refusals;
use super::watches::Watch;
use crate::ids::{Now, SessionId, Zxid};
use crate::limits::{MAX_WATCH_SPANS_PER_ITERATION, Refusal};
use crate::store::effects::Traceparent;
use crate::wire::Op;
use crate::wire::reply::{Event, Status};
use std::net::SocketAddr;
use std::sync::Arc;

/// A cleared list keeps room for this many records, which is enough for an ordinary iteration.
const KEPT_CAPACITY: usize = 4096;

#[derive(Default)]
pub struct Activity {
    pub served: Vec<Served>,
    /// Indexed by `WatchKind`.
    pub watches_fired: [u64; 4],
    /// For each change that fired any watch, how many events it sent, and when it was stamped.
    pub fanouts: Vec<(u32, u64)>,
    pub closed: Vec<(CloseReason, SocketAddr)>,
    pub refused: Vec<(Refusal, SocketAddr)>,
    pub refusals: Refusals,
    /// Whether spans are exported. The three fields below are filled only then.
    pub(super) records_spans: bool,
    pub commits: Vec<Arc<Commit>>,
    pub watches_ended: Vec<WatchEnded>,
    pub spans_dropped: u64,
}

impl Activity {
    pub fn clear(&mut self) {
        fn empty<T>(list: &mut Vec<T>) {
            list.clear();
            list.shrink_to(KEPT_CAPACITY);
        }
        empty(&mut self.served);
        empty(&mut self.fanouts);
        empty(&mut self.closed);
        empty(&mut self.refused);
        empty(&mut self.commits);
        empty(&mut self.watches_ended);
        self.refusals = Refusals::default();
        self.watches_fired = [0; 4];
        self.spans_dropped = 0;
    }

    /// Returns how many of `count` may be added to `watches_ended`, and counts the rest as dropped.
    pub(super) fn admit_watch_spans(&mut self, count: usize) -> usize {
        let kept = count.min(MAX_WATCH_SPANS_PER_ITERATION - self.watches_ended.len());
        self.spans_dropped += (count - kept) as u64;
        kept
    }

    /// Records watches of one connection that ended without firing.
    pub(super) fn note_watches_ended(
        &mut self,
        watches: Vec<Watch>,
        connection: &Connection,
        end: WatchEnd,
        now: Now,
    ) {
        if !self.records_spans {
            return;
        }
        let kept = self.admit_watch_spans(watches.len());
        for watch in watches.into_iter().take(kept) {
            self.watches_ended.push(WatchEnded {
                watch,
                session: connection.session,
                address: connection.address,
                ended_us: now.unix_us,
                end: end.clone(),
            });
        }
    }
}

/// Requests of one session that arrived together, and had the same result.
#[derive(Clone, Copy)]
pub struct Served {
    pub count: u32,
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
