//! The signals that the holder and the guard take on behalf of the command.
//!
//! They are blocked and read from a descriptor, and no handler is set. So their sender is known,
//! and the command inherits what the caller chose: under `nohup` it ignores SIGHUP.

use crate::signals::is_ignored;
use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::io;
use std::os::fd::AsFd;
use tokio::net::unix::pipe;

const SIGNALS: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

pub struct Stop {
    pub signal: Signal,
    pub sender: Pid,
}

pub struct BlockedSignals {
    descriptor: SignalFd,
    /// A copy of it that Tokio can wait for. `AsyncFd` would need unsafe code.
    readiness: pipe::Receiver,
    was_interrupted: bool,
}

impl BlockedSignals {
    /// Call it before any thread starts, since an earlier thread would still take the signals.
    pub fn block() -> Result<Self> {
        Self::open().context("cannot handle signals")
    }

    fn open() -> io::Result<Self> {
        let signals: SigSet = SIGNALS.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        signals.thread_block()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let descriptor = SignalFd::with_flags(&signals, flags)?;
        let copy = descriptor.as_fd().try_clone_to_owned()?;
        let readiness = pipe::Receiver::from_owned_fd_unchecked(copy)?;
        Ok(Self { descriptor, readiness, was_interrupted: false })
    }

    /// A signal that has already arrived.
    pub fn pending(&self) -> Option<Stop> {
        read(&self.descriptor).ok()
    }

    pub async fn next(&mut self) -> Stop {
        while self.readiness.readable().await.is_ok() {
            if let Ok(stop) = self.readiness.try_io(|| read(&self.descriptor)) {
                self.was_interrupted |= stop.signal == Signal::SIGINT;
                return stop;
            }
        }
        // The runtime is shutting down.
        std::future::pending().await
    }

    /// Ends this process by SIGINT, if it got one. A shell stops its script after Ctrl-C only if
    /// the program died of the signal; an exit status of 130 is not enough.
    pub fn die_if_interrupted(&self) {
        if self.was_interrupted {
            let _ = raise(Signal::SIGINT);
        }
        // This also delivers one that has arrived and was not read.
        let _ = SigSet::from(Signal::SIGINT).thread_unblock();
    }
}

/// For a process that has inherited the blocked signals.
pub fn unblock() -> nix::Result<()> {
    SigSet::from_iter(SIGNALS).thread_unblock()
}

fn read(descriptor: &SignalFd) -> io::Result<Stop> {
    let info = descriptor.read_signal()?.ok_or(io::ErrorKind::WouldBlock)?;
    let signal = Signal::try_from(info.ssi_signo as i32)?;
    Ok(Stop { signal, sender: Pid::from_raw(info.ssi_pid as i32) })
}
