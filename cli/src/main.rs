//! The `paddock` command. Exit codes are 0 for success, 1 for an error and 2 for bad usage; a
//! command may add its own.

mod admin;
mod api;
mod bench;
mod bundle;
mod dev;
mod enroll;
mod fleet;
mod grant;
mod help;
mod history;
mod init;
mod inspect;
mod lock;
mod manual;
mod migrate;
mod options;
mod output;
mod pki;
mod screen;
mod secret;
mod shadow;
mod signals;
mod znode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use help::Group;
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
    #[command(flatten)]
    History(history::Command),
    #[command(flatten)]
    Lock(lock::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    /// Encrypt files and values, so that only chosen hosts can read them
    #[command(subcommand)]
    Secret(secret::Command),
    #[command(flatten)]
    Grant(grant::Command),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Admin(admin::Command),
    /// Follow a running ZooKeeper's files, and serve the console, API and metrics for it
    ///
    /// Run it on one of ZooKeeper's hosts. It only reads ZooKeeper's files, and needs no change to
    /// it. Here --http is the address to listen on [default: 127.0.0.1:8081].
    Shadow(shadow::Args),
    /// Move from ZooKeeper, or back to it
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Collect every server's status, config, metrics and recent history, without secrets or data
    SupportBundle(bundle::Args),
    /// Measure the speed of Paddock, or of any other server that speaks ZooKeeper's protocol
    ///
    /// It loads the servers as hard as it can, so their other clients will be slower meanwhile. It
    /// works under a new znode of its own, which it removes.
    Bench(bench::Args),
    /// Write the configs and certificates of a secured cluster, or set its ACLs
    Init(init::Args),
    /// Give hosts their own certificates and agent configs
    Enroll(enroll::Args),
    #[command(flatten)]
    Manual(manual::Command),
    #[command(hide = true, name = paddock_render::worker::COMMAND)]
    RenderWorker,
}

/// The headings of `--help`. A new command is listed with the others of its enum, unless it is named
/// here.
fn groups() -> Vec<Group> {
    let watching = ["status", "hosts", "history", "trace"];
    let controls =
        ["rollout", "retry", "accept", "pin", "unpin", "drain", "undrain", "freeze", "unfreeze"];
    vec![
        Group::named("Get started", &["dev", "init", "enroll"]),
        Group::of::<znode::Command>("Work with znodes"),
        Group::of::<history::Command>("See and undo changes"),
        Group::of::<lock::Command>("Coordinate"),
        Group::of::<fleet::Command>("Push config")
            .without(&watching)
            .without(&controls)
            .with("secret"),
        Group::named("Watch the fleet", &watching),
        Group::named("Control rollouts and hosts", &controls),
        Group::of::<grant::Command>("Give access"),
        Group::of::<inspect::Command>("Find a problem").with("support-bundle"),
        Group::of::<admin::Command>("Operate a cluster").with("bench"),
        Group::named("Move from ZooKeeper", &["shadow", "migrate"]),
    ]
}

async fn run(command: Command, options: &Options) -> Result<ExitCode> {
    match command {
        Command::Dev(args) => args.run(options).await?,
        Command::Znode(command) => command.run(options).await?,
        Command::History(command) => command.run(options).await?,
        Command::Lock(command) => return command.run(options).await,
        Command::RenderWorker => paddock_render::worker::main()?,
        Command::Fleet(command) => command.run(options).await?,
        Command::Secret(command) => command.run(options.json).await?,
        Command::Grant(command) => command.run(options).await?,
        Command::Inspect(command) => return command.run(options).await,
        Command::Admin(command) => command.run(options).await?,
        Command::Shadow(args) => args.run(options).await?,
        Command::Migrate(command) => command.run(options).await?,
        Command::SupportBundle(args) => args.run(options).await?,
        Command::Bench(args) => return args.run(options).await,
        Command::Init(args) => args.run(options).await?,
        Command::Enroll(args) => args.run(options)?,
        Command::Manual(command) => command.run(Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut definition = help::grouped(Cli::command(), &groups());
    let Cli { command, options } = Cli::from_arg_matches(&definition.get_matches_mut())
        .unwrap_or_else(|error| error.format(&mut definition).exit());
    match run(command, &options).await {
        Ok(code) => code,
        Err(error) if output::is_broken_pipe(&error) => signals::exit_code(Signal::SIGPIPE),
        Err(error) => {
            output::note!("paddock: {error:#}");
            if error.is::<api::NoAnswer>() {
                output::note!("{}", api::NoAnswer::ADVICE);
            }
            ExitCode::from(error.downcast_ref().map_or(1, fleet::Exit::code))
        }
    }
}

#[test]
fn the_command_definitions_are_consistent() {
    Cli::command().debug_assert();
}
