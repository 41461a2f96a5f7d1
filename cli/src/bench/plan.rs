//! The workloads of `paddock bench`, and the options that size them.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use paddock_bench::wire::VALUE_BYTES;
use paddock_bench::{Meter, Observer, Pool, Summary, Timing, locks, mix, watches};
use serde::Serialize;
use std::time::Duration;

/// The most data that a workload may store on the servers, and the most that it may have in flight.
const MAX_DATA_BYTES: u64 = 256 << 20;
const MAX_REQUESTS_IN_FLIGHT: u64 = 1_000_000;
const MAX_VALUE_BYTES: u32 = 1_000_000;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Each session keeps --in-flight reads going
    Reads,
    /// The same with writes
    Writes,
    /// The same with 90% reads and 10% writes
    Mixed,
    /// One session makes one write at a time
    Latency,
    /// The sessions hand one lock on, with the requests of Curator's mutex
    Locks,
    /// The sessions watch one znode, which changes whenever all are watching
    Watches,
}

impl Workload {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Plan {
    /// How long to measure each workload
    #[arg(long, default_value = "5s", value_parser = parse_duration_above_zero)]
    pub duration: Duration,
    /// How long each workload runs before it is measured. A JVM that was idle needs 20s or more
    #[arg(long, default_value = "1s", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    pub warm_up: Duration,
    /// How many sessions to open. They are spread evenly over the servers
    #[arg(long, default_value_t = 32, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    sessions: u32,
    /// How many reads or writes each session sends without waiting for a reply
    #[arg(long, default_value_t = 32, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    in_flight: u32,
    /// How many znodes are read and written. Each session gets at least one
    #[arg(long, default_value_t = 10_000, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub znodes: u32,
    /// The size of each znode's data, such as 100 or 4KiB
    #[arg(long, default_value_t = VALUE_BYTES as u32, value_name = "BYTES")]
    #[arg(value_parser = parse_value_bytes)]
    pub value_bytes: u32,
}

fn parse_value_bytes(text: &str) -> Result<u32> {
    let (least, most) = (mix::MIN_VALUE_BYTES as u32, MAX_VALUE_BYTES);
    let bytes = u32::try_from(paddock_config::size::parse(text)?).ok();
    let bytes = bytes.filter(|bytes| (least..=most).contains(bytes));
    bytes.with_context(|| format!("give a size from {least} to {most} bytes"))
}

fn parse_duration_above_zero(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero(), "it must be more than 0");
    Ok(duration)
}

impl Plan {
    /// Refuses sizes that could exhaust the memory of the servers or of this host.
    pub fn check(&self, workload: Workload) -> Result<()> {
        let requests = self.sessions(workload) as u64 * self.in_flight(workload) as u64;
        let value_bytes = u64::from(self.value_bytes);
        let most = crate::output::bytes(MAX_DATA_BYTES);
        ensure!(
            requests <= MAX_REQUESTS_IN_FLIGHT && requests * value_bytes <= MAX_DATA_BYTES,
            "more than {MAX_REQUESTS_IN_FLIGHT} requests or {most} would be in flight; lower \
             --sessions, --in-flight or --value-bytes"
        );
        let has_one_znode = matches!(workload, Workload::Locks | Workload::Watches);
        ensure!(
            has_one_znode || u64::from(self.znodes) * value_bytes <= MAX_DATA_BYTES,
            "{} znodes of {value_bytes} bytes are more than {most}; lower --znodes or --value-bytes",
            self.znodes
        );
        Ok(())
    }

    pub fn timing(&self) -> Timing {
        Timing { warm_up: self.warm_up, duration: self.duration }
    }

    pub fn sessions(&self, workload: Workload) -> usize {
        if workload == Workload::Latency { 1 } else { self.sessions as usize }
    }

    pub fn in_flight(&self, workload: Workload) -> usize {
        match workload {
            Workload::Reads | Workload::Writes | Workload::Mixed => self.in_flight as usize,
            Workload::Latency | Workload::Locks | Workload::Watches => 1,
        }
    }

    /// Creates `root`, and blocks until the workload under it is over.
    pub fn run(
        &self,
        workload: Workload,
        pool: &mut Pool,
        meter: &mut Meter<impl Observer>,
        root: &str,
    ) -> Result<Summary> {
        let sessions = self.sessions(workload);
        let value_bytes = self.value_bytes as usize;
        let write_percent = match workload {
            Workload::Locks => return locks::run(pool, meter, root, sessions),
            Workload::Watches => return watches::run(pool, meter, root, sessions, value_bytes),
            Workload::Reads => 0,
            Workload::Mixed => 10,
            Workload::Writes | Workload::Latency => 100,
        };
        let options = mix::Options {
            sessions,
            in_flight: self.in_flight(workload),
            write_percent,
            nodes: sessions.max(self.znodes as usize),
            value_bytes,
            syncs_reads: false,
        };
        mix::run(pool, meter, root, &options)
    }
}
