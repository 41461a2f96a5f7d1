//! Takes finished spans from the driver and posts them to the collector.
//!
//! Invariants: spans that the collector has accepted or refused are not sent again by this server.
//! The records of sessions and locks go first, and are retried for as long as the replicated history
//! keeps them. This server's own spans are retried for `RETRY_PERIOD`, and then counted as dropped.

use crate::driver::{Driver, Handle};
use crate::spans::{Author, Local};
use anyhow::Result;
use paddock_core::observe::Unexported;
use paddock_telemetry::collector::{Collector, Delivery, RETRY_PERIOD};
use paddock_telemetry::encoded::Spans;
use prometheus::IntCounter;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

const GATHER: Duration = Duration::from_millis(100);
const SPANS_PER_REQUEST: usize = 2048;
/// A request ends with the span that passes this. nginx refuses over 1 MiB, and gRPC over 4 MiB.
const BYTES_PER_REQUEST: usize = 768 << 10;
const RECORDS_PER_ROUND: usize = SPANS_PER_REQUEST;

struct Round {
    author: Author,
    /// `None` unless this server leads.
    unexported: Option<Unexported>,
    local: Vec<Local>,
}

impl Round {
    /// Every record below `serial` has reached the collector.
    fn take(driver: &mut Driver, serial: u64, wants_local: bool) -> Self {
        driver.replica.handle_exported(serial);
        let history = &driver.replica.monitor().history;
        let is_leading = driver.replica.is_leading();
        Self {
            author: driver.author(),
            unexported: is_leading.then(|| history.unexported(serial, RECORDS_PER_ROUND)),
            local: if wants_local { driver.backlog.take() } else { Vec::new() },
        }
    }
}

struct Exporter {
    handle: Handle,
    dropped: IntCounter,
    /// The first record that has not reached the collector.
    serial: u64,
    /// This server's own spans that were last taken from the driver.
    local: Vec<Local>,
    local_sent: usize,
    local_taken: Instant,
}

/// `collectors` holds the one in force, which a reload may change or take away.
pub async fn run(
    handle: Handle,
    mut collectors: watch::Receiver<Option<Arc<Collector>>>,
    dropped: IntCounter,
) -> Result<()> {
    let mut exporter = Exporter {
        handle,
        dropped,
        serial: 0,
        local: Vec::new(),
        local_sent: 0,
        local_taken: Instant::now(),
    };
    loop {
        let collector = collectors.borrow_and_update().clone();
        let Some(collector) = collector else {
            exporter.forget_local();
            exporter.handle.tell(|driver| drop(driver.backlog.take()));
            collectors.changed().await?;
            continue;
        };
        // A reload must not wait for a collector that never answers.
        tokio::select! {
            ended = exporter.round(&collector) => ended?,
            changed = collectors.changed() => changed?,
        }
    }
}

impl Exporter {
    async fn round(&mut self, collector: &Collector) -> Result<()> {
        collector.ready().await;
        let serial = self.serial;
        let wants_local = self.local.is_empty();
        let round = self.handle.ask(move |driver| Round::take(driver, serial, wants_local)).await?;
        let Round { author, unexported, local } = round;
        let first_serial = unexported.as_ref().map_or(serial, |records| records.first_serial);
        self.serial = first_serial;
        if wants_local {
            self.local = local;
            self.local_taken = Instant::now();
        }
        if self.send(collector, author, unexported).await.is_none() {
            if self.local_taken.elapsed() >= RETRY_PERIOD {
                self.dropped.inc_by((self.local.len() - self.local_sent) as u64);
                self.forget_local();
            }
        } else if self.serial - first_serial < RECORDS_PER_ROUND as u64 {
            tokio::time::sleep(GATHER).await;
        }
        Ok(())
    }

    /// Sends the records and then the local spans. Returns `None` at the first request that fails.
    async fn send(
        &mut self,
        collector: &Collector,
        author: Author,
        unexported: Option<Unexported>,
    ) -> Option<()> {
        let mut records = unexported.into_iter().flatten().peekable();
        while records.peek().is_some() {
            let (spans, taken) =
                fill(&mut records, |record, spans| author.write_record(&record, spans));
            self.post(collector, spans).await?;
            self.serial += taken as u64;
        }
        while self.local_sent < self.local.len() {
            let unsent = self.local.iter().zip(0..).skip(self.local_sent);
            let (spans, taken) =
                fill(unsent, |(span, place), spans| author.write_local(span, place, spans));
            self.post(collector, spans).await?;
            self.local_sent += taken;
        }
        self.forget_local();
        Some(())
    }

    async fn post(&self, collector: &Collector, spans: Spans) -> Option<()> {
        let count = spans.count();
        if count > 0 {
            let delivery = collector.send(spans.into_request(collector.resource()), count).await;
            let Delivery::Final { rejected } = delivery else { return None };
            self.dropped.inc_by(rejected);
        }
        Some(())
    }

    fn forget_local(&mut self) {
        self.local = Vec::new();
        self.local_sent = 0;
    }
}

/// Writes items until a request is full, and returns how many it took.
fn fill<T>(items: impl IntoIterator<Item = T>, write: impl Fn(T, &mut Spans)) -> (Spans, usize) {
    let mut spans = Spans::default();
    let mut taken = 0;
    for item in items {
        write(item, &mut spans);
        taken += 1;
        if spans.count() >= SPANS_PER_REQUEST || spans.bytes() >= BYTES_PER_REQUEST {
            break;
        }
    }
    (spans, taken)
}
