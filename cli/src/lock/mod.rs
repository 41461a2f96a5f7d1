//! `paddock lock`: runs a command while holding a lock, and never for longer.

mod child;
mod lease;
pub mod queue;

pub use child::Guarded;

use crate::options::Options;
use crate::output::note;
use crate::signals::{self, StopSignals};
use anyhow::Result;
use child::Child;
use lease::Lease;
use paddock_client::{Client, path};
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

const EXIT_NOT_ACQUIRED: u8 = 75;
const EXIT_LOST: u8 = 76;

#[derive(clap::Args)]
#[command(
    after_help = "COMMAND gets the fencing token as PADDOCK_FENCING_TOKEN. The exit status is \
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
    #[arg(value_parser = path::parse)]
    path: String,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<ExitCode> {
        let client = options.connect().await?;
        let result = self.run_locked(&client).await;
        // This releases the lock, or leaves its queue.
        paddock_client::close(client).await;
        result
    }

    async fn run_locked(&self, client: &Client) -> Result<ExitCode> {
        let mut stops = StopSignals::listen()?;
        let lease = tokio::select! {
            signal = stops.next() => return Ok(signals::exit_code(signal)),
            lease = self.acquire(client) => lease?,
        };
        let Some(mut lease) = lease else {
            note!("paddock: {} is held; `paddock locks` shows by whom", self.path);
            return Ok(EXIT_NOT_ACQUIRED.into());
        };
        let mut child = Child::start(&self.command, lease.token)?;
        let loss = tokio::select! {
            status = child.wait(&mut stops) => return Ok(status),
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
