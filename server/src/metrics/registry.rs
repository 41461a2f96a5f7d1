//! Creates and registers a metric in one call, with the prefix `paddock_`.
//!
//! Callers must pass a valid name that no other metric has. Names are constants, so a failure is a
//! bug, and panics.

use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec};
use prometheus::{IntCounter, IntCounterVec, Opts};

/// Histogram buckets for latencies, such as those of requests and syncs.
pub const LATENCY_BUCKETS_SECONDS: &[f64] =
    &[0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];
/// Histogram buckets for lifetimes, such as those of sessions and locks.
pub const LIFETIME_BUCKETS_SECONDS: &[f64] =
    &[0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0, 86_400.0];

const DECLARED_ONCE: &str = "a metric has a valid name of its own";

#[derive(Default)]
pub struct Registry(pub prometheus::Registry);

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("paddock")
}

impl Registry {
    pub fn add_boxed(&self, collector: Box<dyn Collector>) {
        self.0.register(collector).expect(DECLARED_ONCE);
    }

    pub fn add<C: Collector + Clone + 'static>(&self, collector: C) -> C {
        self.add_boxed(Box::new(collector.clone()));
        collector
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.add(IntCounterVec::new(options(name, help), labels).expect(DECLARED_ONCE))
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.add(GaugeVec::new(options(name, help), labels).expect(DECLARED_ONCE))
    }

    pub fn histograms(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
        buckets: &[f64],
    ) -> HistogramVec {
        let options = HistogramOpts::from(options(name, help)).buckets(buckets.to_vec());
        self.add(HistogramVec::new(options, labels).expect(DECLARED_ONCE))
    }

    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.counters(name, help, &[]).with_label_values::<&str>(&[])
    }

    pub fn gauge(&self, name: &str, help: &str) -> Gauge {
        self.gauges(name, help, &[]).with_label_values::<&str>(&[])
    }

    pub fn histogram(&self, name: &str, help: &str, buckets: &[f64]) -> Histogram {
        self.histograms(name, help, &[], buckets).with_label_values::<&str>(&[])
    }
}
