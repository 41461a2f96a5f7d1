//! `paddock-server`: the command line and signals.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use paddock_server::{Config, Remote, SERVICE, Server};
use paddock_telemetry::export::{self, Exporter, Traces};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// A coordination server that speaks ZooKeeper's protocol. SIGTERM hands over leadership and stops
/// it; SIGHUP makes it read its certificates again.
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
    /// Check a stopped server's data, changing nothing
    Verify {
        data_dir: PathBuf,
        /// Where the log is, if it has a directory of its own
        #[arg(long, value_name = "DIR")]
        log_dir: Option<PathBuf>,
    },
    #[command(hide = true)]
    Manpage,
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "{SERVICE}: {error:#}");
    ExitCode::FAILURE
}

fn run(cli: Cli) -> Result<()> {
    let mut stdout = std::io::stdout();
    match cli.command {
        Some(Command::Verify { data_dir, log_dir }) => {
            Ok(writeln!(stdout, "{}", paddock_server::verify(&data_dir, log_dir.as_deref())?)?)
        }
        Some(Command::Manpage) => Ok(clap_mangen::Man::new(Cli::command()).render(&mut stdout)?),
        None => serve(cli.config.as_deref().map(Config::load).transpose()?.unwrap_or_default()),
    }
}

fn serve(config: Config) -> Result<()> {
    // Before any thread starts, so that all inherit it. Past a file size limit, a write then fails.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    (signals | Signal::SIGXFSZ).thread_block()?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);

    let dropped = export::dropped_counter();
    let traces = Traces::start(Exporter::new(SERVICE, &config.traces)?, dropped.clone())?;
    paddock_telemetry::logs::init(tracing::Level::INFO, &traces);
    let server = Server::start_counting(config, dropped)?;
    let remote = server.remote();
    std::thread::Builder::new().name("signals".into()).spawn(move || obey(signals, &remote))?;
    server.wait()
}

fn obey(signals: SigSet, remote: &Remote) {
    while let Ok(signal) = signals.wait() {
        if signal == Signal::SIGHUP {
            remote.reload_certificates();
        } else {
            tracing::info!("stopping");
            let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Stopping]);
            remote.stop();
        }
    }
}
