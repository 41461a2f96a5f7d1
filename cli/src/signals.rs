//! The signals that ask a command to stop.

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use std::process::ExitCode;
use tokio::signal::unix::{self, SignalKind};

const SIGNAL_EXIT_BASE: u8 = 128;

/// SIGINT, SIGTERM and SIGHUP. Once this has been created they no longer end the process, even
/// after it is dropped. Under `nohup`, SIGHUP stays ignored.
pub struct StopSignals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hangup: Option<unix::Signal>,
}

impl StopSignals {
    pub fn listen() -> Result<Self> {
        let listen = |kind| unix::signal(kind).context("cannot handle signals");
        let hangup =
            if is_ignored(Signal::SIGHUP) { None } else { Some(listen(SignalKind::hangup())?) };
        let interrupt = listen(SignalKind::interrupt())?;
        Ok(Self { interrupt, terminate: listen(SignalKind::terminate())?, hangup })
    }

    pub async fn next(&mut self) -> Signal {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => Signal::SIGINT,
            _ = self.terminate.recv() => Signal::SIGTERM,
            Some(()) = hangup => Signal::SIGHUP,
        }
    }
}

/// Whether this process ignores `signal`, as it does if its parent did.
pub fn is_ignored(signal: Signal) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign & (1 << (signal as u32 - 1)) != 0)
}

/// The status that a shell gives a process ended by `signal`.
pub fn exit_code(signal: Signal) -> ExitCode {
    ExitCode::from(SIGNAL_EXIT_BASE + signal as u8)
}
