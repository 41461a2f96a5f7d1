//! The results of `paddock bench`, as a table or as JSON.

use super::plan::Workload;
use crate::output;
use anyhow::Result;
use paddock_bench::Summary;
use serde::Serialize;

/// The generator has one thread. Above this share of a core, it may be slower than the servers.
const BUSY_PERCENT: f64 = 90.0;

#[derive(Serialize)]
pub struct Report {
    pub servers: Vec<String>,
    pub tls: bool,
    pub value_bytes: u32,
    pub znodes: u32,
    pub warm_up_seconds: f64,
    /// False if a signal or an error ended the run before its last workload.
    pub complete: bool,
    pub results: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub workload: Workload,
    pub sessions: usize,
    pub in_flight: usize,
    pub per_second: f64,
    #[serde(flatten)]
    pub summary: Summary,
    /// Of one core.
    pub client_cpu_percent: f64,
}

impl Report {
    pub fn print(&self, as_json: bool) -> Result<()> {
        if as_json {
            return output::json(self);
        }
        if self.results.is_empty() {
            return Ok(());
        }
        let header = [
            "WORKLOAD",
            "SESSIONS",
            "IN FLIGHT",
            "PER SECOND",
            "P50 MS",
            "P99 MS",
            "MAX MS",
            "CLIENT CPU",
        ];
        output::lines(output::table(header, self.results.iter().map(Row::cells)))?;
        let limited = self.results.iter().filter(|row| row.client_cpu_percent > BUSY_PERCENT);
        let names: Vec<_> = limited.map(|row| row.workload.name()).collect();
        if !names.is_empty() {
            output::note!(
                "This command used a whole core for {}, so the servers may be faster than shown. \
                 Run it on several hosts at once, and add the rates.",
                names.join(", ")
            );
        }
        Ok(())
    }
}

impl Row {
    fn cells(&self) -> [String; 8] {
        [
            self.workload.name(),
            self.sessions.to_string(),
            self.in_flight.to_string(),
            format!("{:.0}", self.per_second),
            format!("{:.2}", self.summary.p50_ms),
            format!("{:.2}", self.summary.p99_ms),
            format!("{:.2}", self.summary.max_ms),
            format!("{:.0}%", self.client_cpu_percent),
        ]
    }
}
