//! The `paddock` command. Exit codes are 0 for success, 1 for an error and 2 for bad usage; a
//! command may add its own.

mod admin;
mod api;
mod dev;
mod fleet;
mod init;
mod inspect;
mod lock;
mod manual;
mod options;
mod output;
mod screen;
mod signals;
mod znode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use nix::sys::signal::Signal;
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
    /// Run servers and an agent on this machine, to try things on
    Dev(dev::Args),
    #[command(flatten)]
    Znode(znode::Command),
    /// Run a command while holding a lock
    Lock(lock::Args),
    #[command(hide = true)]
    Guarded(lock::Guarded),
    #[command(flatten)]
    Fleet(fleet::Command),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Admin(admin::Command),
    /// Write the configs and certificates of a secured cluster, or set its ACLs
    Init(init::Args),
    #[command(flatten)]
    Manual(manual::Command),
}

async fn run(command: Command, options: &Options) -> Result<ExitCode> {
    match command {
        Command::Dev(args) => args.run(options).await?,
        Command::Znode(command) => command.run(options).await?,
        Command::Lock(args) => return args.run(options).await,
        Command::Guarded(args) => return args.run(),
        Command::Fleet(command) => command.run(options).await?,
        Command::Inspect(command) => return command.run(options).await,
        Command::Admin(command) => command.run(options).await?,
        Command::Init(args) => args.run(options).await?,
        Command::Manual(command) => command.run(Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    match run(command, &options).await {
        Ok(code) => code,
        Err(error) if output::is_broken_pipe(&error) => signals::exit_code(Signal::SIGPIPE),
        Err(error) => {
            output::note!("paddock: {error:#}");
            ExitCode::from(error.downcast_ref().map_or(1, fleet::Exit::code))
        }
    }
}

#[test]
fn the_command_definitions_are_consistent() {
    Cli::command().debug_assert();
}
