//! Counts operations and their latency between a start and a stop.

use crate::histogram::Histogram;
use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};
use serde::Serialize;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Timing {
    /// How long a timed workload runs before anything counts.
    pub warm_up: Duration,
    pub duration: Duration,
}

/// Follows a measurement, to show its progress or to measure something else over the same time.
pub trait Observer {
    /// The sessions and znodes are ready.
    fn begin_warm_up(&mut self) {}

    /// Asked again and again once `Timing::warm_up` has passed. The warm-up lasts until it agrees.
    fn is_warm(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn start(&mut self) -> Result<()>;

    /// An operation ended, this long after the start.
    fn record(&mut self, ended: Duration, latency: Duration);

    fn stop(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Summary {
    pub operations: u64,
    pub seconds: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
    #[serde(skip)]
    pub generator_cpu_seconds: f64,
    /// The operations of the least served session over those of the best served.
    #[serde(skip)]
    pub fairness: Option<f64>,
}

pub struct Meter<O> {
    pub observer: O,
    timing: Timing,
    warming_since: Option<Instant>,
    started: Option<Instant>,
    cpu_at_start: Duration,
    latencies: Histogram,
}

impl<O: Observer> Meter<O> {
    pub fn new(timing: Timing, observer: O) -> Self {
        Self {
            observer,
            timing,
            warming_since: None,
            started: None,
            cpu_at_start: Duration::ZERO,
            latencies: Histogram::new(),
        }
    }

    /// For a timed workload's loop: warms up, starts, and is false once the time is up.
    pub fn running(&mut self, now: Instant) -> Result<bool> {
        if let Some(started) = self.started {
            return Ok(now - started < self.timing.duration);
        }
        if self.warming_since.is_none() {
            self.observer.begin_warm_up();
        }
        let warming = now - *self.warming_since.get_or_insert(now);
        if warming >= self.timing.warm_up && self.observer.is_warm()? {
            self.start()?;
        }
        Ok(true)
    }

    pub fn start(&mut self) -> Result<()> {
        self.observer.start()?;
        self.cpu_at_start = own_cpu()?;
        self.started = Some(Instant::now());
        Ok(())
    }

    /// Whether the operation counted: those of the warm-up do not.
    pub fn record(&mut self, began: Instant, ended: Instant) -> bool {
        let Some(started) = self.started else { return false };
        let latency = ended - began;
        self.latencies.record(latency);
        self.observer.record(ended - started, latency);
        true
    }

    pub fn stop(&mut self) -> Result<Summary> {
        let seconds = self.started.take().context("the meter never started")?.elapsed();
        let cpu = own_cpu()? - self.cpu_at_start;
        self.observer.stop()?;
        ensure!(self.latencies.count > 0, "no operation completed; measure for longer");
        let millis = |duration: Duration| duration.as_nanos() as f64 / 1e6;
        Ok(Summary {
            operations: self.latencies.count,
            seconds: seconds.as_secs_f64(),
            p50_ms: millis(self.latencies.percentile(50)),
            p99_ms: millis(self.latencies.percentile(99)),
            max_ms: millis(self.latencies.max),
            generator_cpu_seconds: cpu.as_secs_f64(),
            fairness: None,
        })
    }
}

fn own_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?.into())
}
