//! Counts operations, their latency and the servers' CPU time between a start and a stop.

use crate::pool;
use crate::wire::Request;
use anyhow::{Context, Result, anyhow, ensure};
use nix::time::{ClockId, clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use serde::Serialize;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, UNIX_EPOCH};

#[derive(clap::Args)]
#[group(id = "meter")]
pub struct Options {
    /// The server processes, whose CPU time and memory are summed.
    #[arg(long, value_delimiter = ',')]
    pids: Vec<i32>,
    #[arg(long, default_value_t = 1.0)]
    warm_up_seconds: f64,
    #[arg(long, default_value_t = 5.0)]
    seconds: f64,
    /// Also time the reads of a session that takes no part in the workload.
    #[arg(long)]
    bystander: bool,
    /// Write each operation's end and latency here, as two native u32 of microseconds.
    #[arg(long)]
    samples: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Report {
    operations: usize,
    started_unix_seconds: f64,
    seconds: f64,
    server_cpu_seconds: f64,
    generator_cpu_seconds: f64,
    p50_ms: f64,
    p99_ms: f64,
    bystander_worst_ms: Option<f64>,
    pub resident_bytes: u64,
    /// The operations of the least served session over those of the best served.
    pub fairness: Option<f64>,
}

struct Start {
    at: Instant,
    since_epoch: Duration,
    server_cpu: Duration,
    generator_cpu: Duration,
}

pub struct Meter {
    options: Options,
    server: Option<SocketAddr>,
    warming_since: Option<Instant>,
    start: Option<Start>,
    bystander: Option<Bystander>,
    samples: Vec<[u32; 2]>,
}

impl Meter {
    pub fn new(options: Options, server: Option<SocketAddr>) -> Self {
        let samples = Vec::new();
        Self { options, server, warming_since: None, start: None, bystander: None, samples }
    }

    /// For a timed workload's loop: warms up, starts, and is false once the time is up.
    pub fn running(&mut self, now: Instant) -> Result<bool> {
        if let Some(start) = &self.start {
            return Ok((now - start.at).as_secs_f64() < self.options.seconds);
        }
        let warming = now - *self.warming_since.get_or_insert(now);
        if warming.as_secs_f64() >= self.options.warm_up_seconds {
            self.start()?;
        }
        Ok(true)
    }

    pub fn start(&mut self) -> Result<()> {
        let server = self.server.filter(|_| self.options.bystander);
        self.bystander = server.map(Bystander::start).transpose()?;
        self.start = Some(Start {
            at: Instant::now(),
            since_epoch: UNIX_EPOCH.elapsed()?,
            server_cpu: self.server_cpu()?,
            generator_cpu: generator_cpu()?,
        });
        Ok(())
    }

    /// Whether the operation counted: those of the warm-up do not.
    pub fn record(&mut self, began: Instant, ended: Instant) -> bool {
        let Some(start) = &self.start else { return false };
        self.samples.push([ended - start.at, ended - began].map(|time| time.as_micros() as u32));
        true
    }

    pub fn stop(&mut self) -> Result<Report> {
        let start = self.start.take().context("the meter never started")?;
        let seconds = start.at.elapsed().as_secs_f64();
        let server_cpu = self.server_cpu()? - start.server_cpu;
        let generator_cpu = generator_cpu()? - start.generator_cpu;
        ensure!(!self.samples.is_empty(), "no operation completed");
        if let Some(file) = &self.options.samples {
            let bytes = self.samples.iter().flatten().flat_map(|time| time.to_ne_bytes());
            std::fs::write(file, bytes.collect::<Vec<u8>>())?;
        }
        Ok(Report {
            operations: self.samples.len(),
            started_unix_seconds: start.since_epoch.as_secs_f64(),
            seconds,
            server_cpu_seconds: server_cpu.as_secs_f64(),
            generator_cpu_seconds: generator_cpu.as_secs_f64(),
            bystander_worst_ms: self.bystander.take().map(Bystander::worst_ms).transpose()?,
            p50_ms: self.percentile_ms(50),
            p99_ms: self.percentile_ms(99),
            resident_bytes: self.resident_bytes()?,
            fairness: None,
        })
    }

    fn percentile_ms(&mut self, percent: usize) -> f64 {
        let rank = self.samples.len() * percent / 100;
        let (_, [_, latency_us], _) = self.samples.select_nth_unstable_by_key(rank, |s| s[1]);
        f64::from(*latency_us) / 1000.0
    }

    fn server_cpu(&self) -> Result<Duration> {
        let of = |&pid| Ok(clock_gettime(clock_getcpuclockid(Pid::from_raw(pid))?)?.into());
        self.options.pids.iter().map::<Result<Duration>, _>(of).sum()
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let of = |pid| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
            let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
            Ok(kibibytes.context("the server has exited")?.parse::<u64>()? * 1024)
        };
        self.options.pids.iter().map(of).sum()
    }
}

fn generator_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID)?.into())
}

/// Reads the root every few milliseconds, to show how long the workload stalls other clients.
struct Bystander {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Result<Duration>>,
}

impl Bystander {
    fn start(server: SocketAddr) -> Result<Self> {
        let mut stream = pool::dial(server, 4000)?;
        pool::read_handshake(&mut stream)?;
        let mut request = Vec::new();
        Request::Exists { path: "/", watch: false }.encode(1, &mut request);
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut worst = Duration::ZERO;
            let mut reply = [0; 4 + 16 + 68];
            while stopped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                let sent = Instant::now();
                stream.write_all(&request)?;
                stream.read_exact(&mut reply).context("the bystander lost its connection")?;
                worst = worst.max(sent.elapsed());
            }
            request.clear();
            Request::Close.encode(2, &mut request);
            stream.write_all(&request)?;
            stream.read_to_end(&mut Vec::new())?;
            Ok(worst)
        });
        Ok(Self { stop, thread })
    }

    fn worst_ms(self) -> Result<f64> {
        drop(self.stop);
        let worst = self.thread.join().map_err(|_| anyhow!("the bystander panicked"))??;
        Ok(worst.as_secs_f64() * 1000.0)
    }
}
