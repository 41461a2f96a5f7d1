//! Many real agents in one process, each with a directory of its own under DIR.

use anyhow::Result;
use clap::Parser;
use paddock_agent::{Agent, Config, Mode};
use std::sync::mpsc;

/// For each core. A thread for every agent would spend the cores on switching between them.
const DISK_THREADS: usize = 16;

#[derive(Parser)]
struct Cli {
    /// Agents are dealt out over these in turn.
    #[arg(long, value_delimiter = ',', required = true)]
    servers: Vec<String>,
    #[arg(long)]
    source: String,
    #[arg(long)]
    agents: usize,
    dir: String,
}

impl Cli {
    fn config(&self, n: usize) -> Result<Config> {
        let (Self { source, dir, .. }, server) = (self, &self.servers[n % self.servers.len()]);
        let toml = format!(
            "servers = [{server:?}]\nhost = 'host-{n}'\nsession_timeout = '30s'\n\
             state_dir = '{dir}/{n}/state'\n[[mirror]]\nsource = {source:?}\ndest = '{dir}/{n}/dest'"
        );
        Config::parse("an agent", &toml)
    }
}

fn main() -> Result<()> {
    let (cli, cores) = (Cli::parse(), std::thread::available_parallelism()?.get());
    let (settled, results) = mpsc::channel();
    for core in 0..cores {
        let configs = (core..cli.agents).step_by(cores).map(|n| cli.config(n));
        let (configs, settled) = (configs.collect::<Result<_>>()?, settled.clone());
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().max_blocking_threads(DISK_THREADS).build()?;
        std::thread::spawn(move || settled.send(runtime.block_on(run(configs, &settled))).is_ok());
    }
    results.iter().take(cores).collect::<Result<()>>()?;
    println!("all are in sync");
    results.recv()?
}

async fn run(configs: Vec<Config>, settled: &mpsc::Sender<Result<()>>) -> Result<()> {
    let started = configs.into_iter().map(|config| Agent::start(config, Mode::Daemon));
    let mut crowd = started.collect::<Result<Vec<_>>>()?;
    for agent in &mut crowd {
        anyhow::ensure!(agent.settled().await, "{}", agent.summary());
    }
    let _ = settled.send(Ok(()));
    std::future::pending().await
}
