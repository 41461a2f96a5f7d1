//! `paddock lock`: runs a command while holding a lock, and never for longer.
//!
//! The command includes every process that it starts. Three kinds of process take part:
//!
//! ```text
//! holder           has the session, and stops the command if the lock may be lost
//! └── guard        ends when the whole command has, and kills it if the holder dies
//!     └── command
//! ```
//!
//! All stay in the caller's process group, so that the command keeps the terminal.

mod child;
mod descendants;
mod guard;
mod lease;
pub mod queue;
mod stop_signals;

use crate::options::Options;
use crate::output::note;
use crate::signals;
use anyhow::Result;
use child::Child;
use lease::Lease;
use nix::sys::signal::Signal;
use paddock_client::{Client, path};
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;
use stop_signals::BlockedSignals;

const EXIT_NOT_ACQUIRED: u8 = 75;
const EXIT_LOST: u8 = 76;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    Lock(Args),
    #[command(hide = true)]
    Guard(guard::Guard),
    #[command(hide = true)]
    Guarded(guard::Guarded),
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<ExitCode> {
        match self {
            Self::Lock(args) => args.run(options).await,
            Self::Guard(args) => args.run().await,
            Self::Guarded(args) => args.run(),
        }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "The lock is held until COMMAND and every process that it started have ended. \
    COMMAND gets the fencing token as PADDOCK_FENCING_TOKEN. The exit status is \
    COMMAND's, or 75 if --wait ran out, or 76 if the lock was lost and COMMAND was stopped."
)]
pub struct Args {
    /// Give up if the lock is not free within this time; 0 tries once
    #[arg(short, long, alias = "timeout", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// What `paddock locks` calls this holder [default: host, program and process id]
    #[arg(long, value_name = "TEXT")]
    identifier: Option<String>,
    /// Release the lock when COMMAND exits, even if it leaves processes running
    #[arg(long)]
    allow_daemons: bool,
    #[arg(value_parser = path::parse)]
    path: String,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Args {
    async fn run(self, options: &Options) -> Result<ExitCode> {
        let mut stops = BlockedSignals::block()?;
        let status = self.connect_and_run(options, &mut stops).await?;
        if status == signals::exit_code(Signal::SIGINT) {
            stops.die_if_interrupted();
        }
        Ok(status)
    }

    async fn connect_and_run(
        &self,
        options: &Options,
        stops: &mut BlockedSignals,
    ) -> Result<ExitCode> {
        let client = tokio::select! {
            stop = stops.next() => return Ok(signals::exit_code(stop.signal)),
            client = options.connect() => client?,
        };
        let result = self.run_locked(&client, stops).await;
        // This releases the lock, or leaves its queue.
        paddock_client::close(client).await;
        result
    }

    async fn run_locked(&self, client: &Client, stops: &mut BlockedSignals) -> Result<ExitCode> {
        let lease = tokio::select! {
            stop = stops.next() => return Ok(signals::exit_code(stop.signal)),
            lease = self.acquire(client) => lease?,
        };
        let Some(mut lease) = lease else {
            note!("paddock: {} is held; `paddock locks` shows by whom", self.path);
            return Ok(EXIT_NOT_ACQUIRED.into());
        };
        let mut child = Child::start(&self.command, lease.token, self.allow_daemons)?;
        let loss = tokio::select! {
            status = child.wait(stops) => return Ok(status),
            loss = lease.renew_until_lost() => loss,
        };
        child.stop_all(loss.kill_at).await;
        note!("paddock: lost the lock {}: {}; the command was stopped", self.path, loss.reason);
        Ok(EXIT_LOST.into())
    }

    async fn acquire<'a>(&self, client: &'a Client) -> Result<Option<Lease<'a>>> {
        // Arguments are left out, since they may be secret and the node is public.
        let identifier = self.identifier.clone().unwrap_or_else(|| {
            let host = nix::unistd::gethostname().unwrap_or_default();
            format!("{} {}[{}]", host.display(), self.command[0].display(), std::process::id())
        });
        let node = queue::join(client, &self.path, &identifier).await?;
        if !queue::acquire(client, &node, self.wait).await? {
            return Ok(None);
        }
        Lease::begin(client, node).await.map(Some)
    }
}
