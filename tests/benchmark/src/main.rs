//! Puts one workload on a ZooKeeper-compatible ensemble, checks every reply, and prints what it
//! measured as JSON. It shares no code with the server, so it cannot share a mistake with it.

mod hold;
mod locks;
mod meter;
mod mix;
mod pool;
mod sink;
mod watches;
mod wire;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use std::net::SocketAddr;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    meter: meter::Options,
    #[command(subcommand)]
    workload: Workload,
}

#[derive(Args)]
struct Target {
    /// Sessions are dealt out over these in turn.
    #[arg(long, value_delimiter = ',')]
    servers: Vec<SocketAddr>,
    #[arg(long, default_value_t = 1)]
    sessions: usize,
    #[arg(long, default_value_t = 40_000)]
    session_timeout_ms: i32,
}

#[derive(Subcommand)]
enum Workload {
    /// Reads and writes of 100-byte values.
    Mix(mix::Options),
    /// Creates the nodes of `mix` and stops.
    Fill(mix::Options),
    /// Every session contends for one lock, making the calls of Curator's mutex.
    Locks,
    /// Every session watches one node, which is changed whenever all are watching.
    Watches,
    /// Every session creates ephemerals and sets watches, and then closes.
    Hold(hold::Options),
    /// Not a workload: accepts OTLP requests and discards them.
    Sink { listen: SocketAddr },
}

fn main() -> Result<()> {
    let Cli { target, meter, workload } = Cli::parse();
    if let Workload::Sink { listen } = workload {
        return sink::serve(listen);
    }
    let mut meter = meter::Meter::new(meter, target.servers.first().copied());
    let mut pool = pool::Pool::new(target.servers, target.session_timeout_ms)?;
    let root = format!("/load-{:08x}", fastrand::u32(..));
    let pool = &mut pool;
    let sessions = target.sessions;
    let report = match workload {
        Workload::Mix(options) => mix::run(pool, &mut meter, &root, sessions, &options),
        Workload::Fill(options) => mix::fill(pool, &mut meter, &root, sessions, &options),
        Workload::Locks => locks::run(pool, &mut meter, &root, sessions),
        Workload::Watches => watches::run(pool, &mut meter, &root, sessions),
        Workload::Hold(options) => hold::run(pool, &mut meter, &root, sessions, &options),
        Workload::Sink { .. } => unreachable!("it was served above"),
    }?;
    pool.close()?;
    Ok(serde_json::to_writer(std::io::stdout(), &report)?)
}
