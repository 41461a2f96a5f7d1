//! Many real agents in one process, each with a directory of its own under DIR.

use anyhow::Result;
use clap::Parser;
use paddock_agent::{Agent, Config, Mode};

#[derive(Parser)]
struct Cli {
    /// Agents are dealt out over these in turn.
    #[arg(long, value_delimiter = ',')]
    servers: Vec<String>,
    #[arg(long)]
    source: String,
    #[arg(long)]
    agents: usize,
    dir: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Cli { servers, source, agents, dir } = Cli::parse();
    let start = |(n, server): (usize, &String)| {
        let toml = format!(
            "servers = [{server:?}]\nhost = 'host-{n}'\nsession_timeout = '30s'\n\
             state_dir = '{dir}/{n}/state'\n[[mirror]]\nsource = {source:?}\ndest = '{dir}/{n}/dest'"
        );
        Agent::start(Config::parse("an agent", &toml)?, Mode::Daemon)
    };
    let mut crowd =
        (0..agents).zip(servers.iter().cycle()).map(start).collect::<Result<Vec<_>>>()?;
    for agent in &mut crowd {
        anyhow::ensure!(agent.settled().await, "{}", agent.summary());
    }
    println!("all are in sync");
    std::future::pending().await
}
