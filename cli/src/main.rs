//! The `paddock` command. Exit codes are 0 for success, 1 for an error and 2 for bad usage; a
//! command may add its own.

mod manual;
mod options;
mod output;

use anyhow::Result;
use clap::{Parser, Subcommand};
use options::Options;
use std::process::ExitCode;

/// Reads and writes znodes, operates a cluster and pushes config to a fleet
#[derive(Parser)]
#[command(name = "paddock", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Manual(manual::Command),
}

async fn run(command: Command, options: &Options) -> Result<ExitCode> {
    match command {
        Command::Manual(command) => command.run()?,
    }
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    match run(command, &options).await {
        Ok(code) => code,
        Err(error) if output::reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note!("paddock: {error:#}");
            ExitCode::FAILURE
        }
    }
}
