//! `paddock-server`: parses the command line, and turns signals into a stop or a reload.

use crate::check::check;
use crate::config::Config;
use crate::offline::{self, OnDamage};
use crate::reload::Reloader;
use crate::server::{SERVICE, Server, ServerHandle};
use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use paddock_telemetry::collector::Setup;
use paddock_telemetry::export::{self, Traces};
use paddock_telemetry::logs;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Their table takes 8 bytes of the kernel's memory for each.
const RESERVED_DESCRIPTORS: u64 = 1 << 17;

/// A coordination server that speaks ZooKeeper's protocol. SIGTERM hands over leadership and stops
/// it; SIGHUP makes it read its config and certificates again.
#[derive(Parser)]
#[command(name = SERVICE, version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// A .toml file, or a zoo.cfg [default: one server on loopback, with data in ./paddock-data]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Check a config, with its certificates and admin token, starting nothing
    Check {
        /// A .toml file, or a zoo.cfg
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Check a stopped server's data or a backup, changing nothing
    Verify {
        /// A data directory, or a backup file
        data_dir: PathBuf,
        /// Where the log is, if it has a directory of its own
        #[arg(long, value_name = "DIR")]
        log_dir: Option<PathBuf>,
    },
    /// Make a backup, for `paddock restore`, from a stopped server's data
    Backup {
        data_dir: PathBuf,
        /// Where to write the backup
        file: PathBuf,
        /// Where the log is, if it has a directory of its own
        #[arg(long, value_name = "DIR")]
        log_dir: Option<PathBuf>,
        /// If the log is damaged, save the writes before the damage and leave out the rest
        #[arg(long)]
        salvage: bool,
    },
    #[command(hide = true)]
    Manpage,
}

pub fn main() -> ExitCode {
    logs::finish(SERVICE, run(Cli::parse()))
}

fn run(cli: Cli) -> Result<()> {
    let mut stdout = std::io::stdout();
    match cli.command {
        Some(Command::Verify { data_dir, log_dir }) => {
            Ok(writeln!(stdout, "{}", offline::verify(&data_dir, log_dir.as_deref())?)?)
        }
        Some(Command::Check { config: file }) => {
            let warnings = check(&Config::load(&file)?);
            for warning in warnings.with_context(|| file.display().to_string())? {
                writeln!(stdout, "warning: {warning}")?;
            }
            Ok(writeln!(stdout, "{} is valid", file.display())?)
        }
        Some(Command::Backup { data_dir, file, log_dir, salvage }) => {
            let on_damage = if salvage { OnDamage::Salvage } else { OnDamage::Refuse };
            let report = offline::backup(&data_dir, log_dir.as_deref(), &file, on_damage)?;
            Ok(writeln!(stdout, "{report}")?)
        }
        Some(Command::Manpage) => Ok(clap_mangen::Man::new(Cli::command()).render(&mut stdout)?),
        None => serve(cli.config),
    }
}

fn serve(file: Option<PathBuf>) -> Result<()> {
    // Signals are blocked before any thread starts, so that all threads inherit the mask. With
    // SIGXFSZ blocked, a write past a file size limit fails and does not kill the process.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    (signals | Signal::SIGXFSZ).thread_block()?;
    make_room_for_sockets()?;
    paddock_malloc::use_one_arena();

    let config = file.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    let dropped = export::dropped_counter();
    let traces = Traces::new(dropped.clone());
    logs::init_queued(config.log_level, &traces).context("cannot start the log")?;
    let setup = Setup::read(SERVICE, &config.traces);
    traces.set_collector(setup.collector.clone());
    let server = Server::start_exporting(config, setup, dropped)?;
    let server_handle = server.server_handle();
    let reloader = Reloader::new(file, server.server_handle(), traces);
    let thread = std::thread::Builder::new().name("signals".into());
    thread.spawn(move || handle_signals(signals, &server_handle, reloader))?;
    server.wait()
}

/// Call it before any thread starts.
fn make_room_for_sockets() -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);
    // Once there are threads, Linux stops the caller for tens of milliseconds each time that it
    // doubles the table of file descriptors. Using a high descriptor makes it grow the table now.
    let highest = most_files.min(RESERVED_DESCRIPTORS).saturating_sub(1);
    if let Ok(copy) = fcntl(std::io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(highest as i32)) {
        nix::unistd::close(copy)?;
    }
    Ok(())
}

fn handle_signals(signals: SigSet, server_handle: &ServerHandle, mut reloader: Reloader) {
    while let Ok(signal) = signals.wait() {
        if signal == Signal::SIGHUP {
            reloader.reload();
        } else {
            tracing::info!("stopping");
            let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Stopping]);
            server_handle.stop();
        }
    }
}
