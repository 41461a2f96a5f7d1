//! The holder's side of the command: it starts the guard, and passes signals to it.
//!
//! Invariant: nothing here returns while a process of the command runs, even if the guard is
//! killed. Only `--allow-daemons` makes an exception.

use super::descendants::{Descendants, Ending};
use super::guard::Guard;
use super::stop_signals::BlockedSignals;
use anyhow::Result;
use nix::sys::signal::Signal;
use std::ffi::OsString;
use std::process::ExitCode;
use tokio::time::{Instant, timeout_at};

pub struct Child(Descendants);

impl Child {
    pub fn start(command: &[OsString], token: i64, allow_daemons: bool) -> Result<Self> {
        let mut guard = Guard::command(command, allow_daemons);
        guard.env("PADDOCK_FENCING_TOKEN", token.to_string());
        Descendants::spawn(&mut guard).map(Self)
    }

    /// Passes signals on until the whole command has ended, and returns its status.
    pub async fn wait(&mut self, stops: &mut BlockedSignals) -> ExitCode {
        loop {
            tokio::select! {
                status = self.ended() => return status,
                stop = stops.next() => self.0.signal_child(stop.signal),
            }
        }
    }

    /// Sends SIGTERM now and SIGKILL at `kill_at`, and returns when no process is left.
    pub async fn stop_all(mut self, kill_at: Instant) {
        self.0.signal_child(Signal::SIGTERM);
        if timeout_at(kill_at, self.ended()).await.is_err() {
            self.0.kill_all().await;
        }
    }

    async fn ended(&mut self) -> ExitCode {
        loop {
            match self.0.ending {
                // The guard exits only after it has waited for the whole command.
                Some(Ending::Exited(code)) => return code.into(),
                ending if self.0.have_all_ended => {
                    return ending.map_or(ExitCode::FAILURE, Ending::status);
                }
                _ => self.0.changed().await,
            }
        }
    }
}
