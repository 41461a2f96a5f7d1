//! The counts and latencies of clients' requests.
//!
//! Invariant: this runs for every request, so it neither hashes nor locks unless the request
//! failed. Counts stay local, and a scrape sees them only after `flush`.

use super::registry::{LATENCY_BUCKETS_SECONDS, Registry};
use paddock_core::clients::activity::Served;
use paddock_core::ids::{Now, seconds_between};
use paddock_core::wire::Op;
use prometheus::local::{LocalHistogram, LocalIntCounter, LocalIntCounterVec};

/// Totals since the server started, for ZooKeeper's statistics.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub requests: u64,
    pub latency_us: u64,
    pub min_latency_us: u64,
    pub max_latency_us: u64,
}

pub struct Requests {
    /// The count of successes and the histogram of durations, indexed by `Op`.
    by_op: Vec<(LocalIntCounter, LocalHistogram)>,
    failures: LocalIntCounterVec,
    pub totals: Totals,
}

impl Requests {
    pub fn new(registry: &Registry) -> Self {
        let counts = registry.counters("requests_total", "Requests answered.", &["op", "result"]);
        let help = "Time from a request's arrival to its reply.";
        let times =
            registry.histograms("request_duration_seconds", help, &["op"], LATENCY_BUCKETS_SECONDS);
        let series = |op: &Op| {
            let successes = counts.with_label_values(&[op.name(), "ok"]);
            (successes.local(), times.with_label_values(&[op.name()]).local())
        };
        let by_op = Op::ALL.iter().map(series).collect();
        Self { by_op, failures: counts.local(), totals: Totals::default() }
    }

    pub fn count(&mut self, served: &[Served], now: Now) {
        let alike = |a: &Served, b: &Served| {
            (a.op, a.status, a.arrived_us) == (b.op, b.status, b.arrived_us)
        };
        // Pipelined requests often have the same operation, result and arrival time, and are
        // counted together.
        for run in served.chunk_by(alike) {
            let Served { op, status, arrived_us, .. } = &run[0];
            let count: u64 = run.iter().map(|served| u64::from(served.count)).sum();
            let (successes, durations) = &self.by_op[op.index()];
            match status {
                Ok(()) => successes.inc_by(count),
                Err(error) => {
                    self.failures.with_label_values(&[op.name(), error.name()]).inc_by(count);
                }
            }
            let seconds = seconds_between(*arrived_us, now.steady_us);
            (0..count).for_each(|_| durations.observe(seconds));
            let latency_us = now.steady_us.saturating_sub(*arrived_us);
            if self.totals.requests == 0 || latency_us < self.totals.min_latency_us {
                self.totals.min_latency_us = latency_us;
            }
            self.totals.requests += count;
            self.totals.latency_us += count * latency_us;
            self.totals.max_latency_us = self.totals.max_latency_us.max(latency_us);
        }
    }

    pub fn flush(&mut self) {
        self.failures.flush();
        for (successes, durations) in &self.by_op {
            successes.flush();
            durations.flush();
        }
    }
}
