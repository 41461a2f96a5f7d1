//! This server's own spans until they are exported. They are the ones shed when the collector is
//! slow; those of sessions and locks wait in the replicated history instead.

use paddock_core::clients::activity::{Activity, Commit, Served, WatchEnded};
use paddock_core::ids::{MILLISECOND_US, Now};
use std::sync::Arc;

const MAX_BYTES: usize = 8 << 20;
const SLOW_REQUEST_US: u64 = 100 * MILLISECOND_US;
/// Under overload every request is slow, and a few say as much as all.
const MAX_SLOW_REQUESTS: usize = 64;

pub enum Local {
    Commit(Arc<Commit>),
    Watch(WatchEnded),
    SlowRequest(Served, Now),
}

#[derive(Default)]
pub struct Backlog {
    waiting: Vec<Local>,
    bytes: usize,
    slow_requests: usize,
}

impl Backlog {
    /// Returns how many did not fit.
    pub fn add(&mut self, activity: &mut Activity, now: Now) -> u64 {
        let mut dropped = 0;
        let is_slow = |served: &&Served| now.steady_us > served.arrived_us + SLOW_REQUEST_US;
        let slow = activity.served.iter().filter(is_slow);
        let slow = slow.take(MAX_SLOW_REQUESTS - self.slow_requests);
        let spans = (activity.commits.drain(..).map(Local::Commit))
            .chain(activity.watches_ended.drain(..).map(Local::Watch))
            .chain(slow.map(|&served| Local::SlowRequest(served, now)));
        for span in spans {
            if self.bytes >= MAX_BYTES {
                dropped += 1;
                continue;
            }
            self.bytes += size_of::<Local>();
            match &span {
                Local::Commit(commit) => self.bytes += size_of::<Commit>() + commit.path.len(),
                Local::Watch(ended) => self.bytes += ended.watch.path.len(),
                Local::SlowRequest(..) => self.slow_requests += 1,
            }
            self.waiting.push(span);
        }
        dropped
    }

    pub fn take(&mut self) -> Vec<Local> {
        std::mem::take(self).waiting
    }
}
