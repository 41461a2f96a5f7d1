//! Commands that operate a cluster.

pub mod cluster;

use crate::options::Options;
use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show or change the cluster's members and leader
    #[command(subcommand)]
    Cluster(cluster::Command),
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Cluster(command) => command.run(options).await,
        }
    }
}
