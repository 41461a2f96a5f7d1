//! Many real agents in one process, each with a directory of its own under DIR.

use anyhow::Result;
use clap::Parser;
use paddock_agent::{Agent, Config, Mode};
use std::sync::mpsc;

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
    let cli = Cli::parse();
    let cores = std::thread::available_parallelism()?.get();
    let (settled, results) = mpsc::channel();
    for core in 0..cores {
        let configs = (core..cli.agents).step_by(cores).map(|n| cli.config(n));
        let configs = configs.collect::<Result<_>>()?;
        let settled = settled.clone();
        std::thread::spawn(move || {
            run(configs, &settled).map_err(|e| settled.send(Err(e))).is_ok()
        });
    }
    results.iter().take(cores).collect::<Result<()>>()?;
    println!("all are in sync");
    results.recv()?
}

#[tokio::main(flavor = "current_thread")]
async fn run(configs: Vec<Config>, settled: &mpsc::Sender<Result<()>>) -> Result<()> {
    let started = configs.into_iter().map(|config| Agent::start(config, Mode::Daemon));
    let mut crowd = started.collect::<Result<Vec<_>>>()?;
    for agent in &mut crowd {
        anyhow::ensure!(agent.settled().await, "{}", agent.summary());
    }
    let _ = settled.send(Ok(()));
    std::future::pending().await
}
