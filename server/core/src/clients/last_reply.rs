//! One connection's last reply and its latencies, for ZooKeeper's `cons`.
//!
//! Invariant: this is updated for every request, so it reads no clock and only stores and adds.

use crate::ids::Zxid;
use crate::wire::Op;

#[derive(Clone, Copy)]
pub struct LastReply {
    /// `None` while the handshake is all that has been answered.
    pub op: Option<Op>,
    /// Of the last request that the client numbered. Pings and the like have fixed negative ones.
    pub xid: i32,
    pub zxid: Zxid,
    /// By the steady clock.
    pub time_us: u64,
    pub latency_us: u32,
    pub max_latency_us: u32,
    min_latency_us: u32,
    total_latency_us: u64,
    count: u64,
}

impl LastReply {
    pub(super) fn new(now_us: u64) -> Self {
        Self {
            op: None,
            xid: 0,
            zxid: Zxid::NONE,
            time_us: now_us,
            latency_us: 0,
            max_latency_us: 0,
            min_latency_us: u32::MAX,
            total_latency_us: 0,
            count: 0,
        }
    }

    /// Notes `count` replies, whose requests all arrived at `from_us`.
    pub(super) fn note(
        &mut self,
        op: Option<Op>,
        xid: i32,
        zxid: Zxid,
        from_us: u64,
        now_us: u64,
        count: u32,
    ) {
        let latency_us = u32::try_from(now_us.saturating_sub(from_us)).unwrap_or(u32::MAX);
        self.op = op;
        if xid >= 0 {
            self.xid = xid;
        }
        self.zxid = zxid;
        self.time_us = now_us;
        self.latency_us = latency_us;
        self.max_latency_us = self.max_latency_us.max(latency_us);
        self.min_latency_us = self.min_latency_us.min(latency_us);
        self.total_latency_us += u64::from(latency_us) * u64::from(count);
        self.count += u64::from(count);
    }

    pub fn min_latency_us(&self) -> u32 {
        self.min_latency_us.min(self.max_latency_us)
    }

    pub fn mean_latency_us(&self) -> u64 {
        self.total_latency_us / self.count.max(1)
    }
}
