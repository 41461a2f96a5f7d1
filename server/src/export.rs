//! Takes finished spans from the driver and posts them to the collector.

use crate::clock::Throttle;
use crate::driver::{Driver, Handle};
use crate::spans::{Author, Local};
use anyhow::{Result, anyhow};
use paddock_core::observe::record::Record;
use paddock_telemetry::collector::Collector;
use paddock_telemetry::encoded::Spans;
use prometheus::IntCounter;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(500);
const SPANS_PER_REQUEST: usize = 2048;
const RECORDS_PER_ROUND: usize = 4 * SPANS_PER_REQUEST;

struct Round {
    author: Author,
    records: Vec<Arc<Record>>,
    next_serial: u64,
    local: Vec<Local>,
}

impl Round {
    /// Every record below `serial` has reached the collector.
    fn take(driver: &mut Driver, serial: u64) -> Self {
        driver.replica.handle_exported(serial);
        let (records, next_serial) = if driver.replica.is_leading() {
            driver.replica.monitor().history.unexported(serial, RECORDS_PER_ROUND)
        } else {
            (Vec::new(), serial)
        };
        Self { author: driver.author(), records, next_serial, local: driver.backlog.take() }
    }
}

/// `collectors` holds the one in force, which a reload may change or take away.
pub async fn run(
    handle: Handle,
    mut collectors: watch::Receiver<Option<Arc<Collector>>>,
    dropped: IntCounter,
) -> Result<()> {
    let mut serial = 0;
    let mut complaints = Throttle::default();
    loop {
        let collector = collectors.borrow_and_update().clone();
        let Some(collector) = collector else {
            handle.tell(|driver| drop(driver.backlog.take()));
            collectors.changed().await?;
            continue;
        };
        let round = handle.ask(move |driver| Round::take(driver, serial)).await?;
        let mut unsent = round.local.len();
        let sent = async {
            for records in round.records.chunks(SPANS_PER_REQUEST) {
                let mut spans = Spans::default();
                records.iter().for_each(|record| round.author.write_record(record, &mut spans));
                collector.send(spans).await.map_err(|error| anyhow!(error))?;
            }
            serial = round.next_serial;
            for local in round.local.chunks(SPANS_PER_REQUEST) {
                let mut spans = Spans::default();
                for (span, place) in local.iter().zip(round.local.len() - unsent..) {
                    round.author.write_local(span, place as u64, &mut spans);
                }
                collector.send(spans).await.map_err(|error| anyhow!(error))?;
                unsent -= local.len();
            }
            anyhow::Ok(())
        };
        let pause = match sent.await {
            Ok(()) if round.records.len() == RECORDS_PER_ROUND => Duration::ZERO,
            Ok(()) => GATHER,
            Err(error) => {
                if complaints.allow(Duration::from_secs(60)) {
                    tracing::warn!("the collector takes no spans: {error:#}");
                }
                dropped.inc_by(unsent as u64);
                RETRY
            }
        };
        drop(round);
        tokio::time::sleep(pause).await;
    }
}
