//! The signals that ask a command to stop.

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use std::process::ExitCode;
use tokio::signal::unix::{self, SignalKind};

const SIGNAL_EXIT_BASE: u8 = 128;

/// SIGINT, SIGTERM and SIGHUP. Once this has been created they no longer end the process, even
/// after it is dropped.
pub struct StopSignals([unix::Signal; 3]);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        let listen = |kind| unix::signal(kind).context("cannot handle signals");
        let interrupt = listen(SignalKind::interrupt())?;
        Ok(Self([interrupt, listen(SignalKind::terminate())?, listen(SignalKind::hangup())?]))
    }

    pub async fn next(&mut self) -> Signal {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Signal::SIGINT,
            _ = terminate.recv() => Signal::SIGTERM,
            _ = hangup.recv() => Signal::SIGHUP,
        }
    }
}

/// The status that a shell gives a process ended by `signal`.
pub fn exit_code(signal: Signal) -> ExitCode {
    ExitCode::from(SIGNAL_EXIT_BASE + signal as u8)
}
