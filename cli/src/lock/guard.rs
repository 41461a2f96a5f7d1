//! The guard: the process between the holder and the command.
//!
//! It exists because SIGKILL gives the holder no chance to stop the command. The kernel can kill a
//! child with its parent, but not the child's own children, and not a child that changed its user.
//!
//! Invariants:
//! - It exits only when the whole command has ended, and with the command's status.
//! - A signal to the process group, such as Ctrl-C, is not sent to the command a second time.

use super::descendants::{self, Descendants, Ending};
use super::stop_signals::{self, BlockedSignals, Stop};
use crate::output::note;
use crate::signals;
use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpgrp};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// This program, even if an upgrade has replaced its file.
const THIS_PROGRAM: &str = "/proc/self/exe";
/// How soon the holder passes on a signal that reached both it and the guard.
const ECHO_WITHIN: Duration = Duration::from_secs(5);
/// How long processes may outlive the command before the user is told of them.
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(1);

/// The statuses that a shell gives for a command that it cannot run.
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

/// The hidden command that runs the guard.
#[derive(clap::Args)]
pub struct Guard {
    #[arg(long)]
    holder: i32,
    #[arg(long)]
    allow_daemons: bool,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Guard {
    /// What the holder runs to start a guard.
    pub(super) fn command(command: &[OsString], allow_daemons: bool) -> Command {
        let mut guard = Command::new(THIS_PROGRAM);
        guard.args(["guard", "--holder", &Pid::this().to_string()]);
        if allow_daemons {
            guard.arg("--allow-daemons");
        }
        guard.arg("--").args(command);
        guard
    }

    pub(super) async fn run(self) -> Result<ExitCode> {
        let mut stops = BlockedSignals::block()?;
        // The holder's death then wakes `Descendants::changed`.
        prctl::set_pdeathsig(Signal::SIGCHLD).context("cannot tie the command to its lock")?;
        if let Some(stop) = stops.pending() {
            return Ok(signals::exit_code(stop.signal));
        }
        let mut guarded = Command::new(THIS_PROGRAM);
        let mut processes =
            Descendants::spawn(guarded.args(["guarded", "--"]).args(&self.command))?;
        let mut forwarder = Forwarder::new(Pid::from_raw(self.holder));
        let mut has_explained = false;
        while !processes.have_all_ended {
            if Pid::parent() != forwarder.holder {
                processes.kill_all().await;
                break;
            }
            let has_leftovers = processes.ending.is_some();
            if has_leftovers && self.allow_daemons && !forwarder.is_stopping {
                break;
            }
            tokio::select! {
                biased;
                stop = stops.next() => forwarder.handle(stop, &processes),
                () = processes.changed() => forwarder.follow_up(&processes),
                () = sleep(EXPLAIN_WAIT_AFTER), if has_leftovers && !has_explained => {
                    self.explain_wait(forwarder.is_stopping);
                    has_explained = true;
                }
            }
        }
        Ok(processes.ending.map_or(ExitCode::FAILURE, Ending::status))
    }

    fn explain_wait(&self, is_stopping: bool) {
        let advice = if is_stopping { "" } else { "; to leave it running, use --allow-daemons" };
        note!(
            "paddock: {} has ended, but the lock is held until {} ends too{advice}",
            self.command[0].display(),
            descendants::describe()
        );
    }
}

/// Decides which of the command's processes get a signal that the holder got.
struct Forwarder {
    holder: Pid,
    /// When each signal last reached the guard from outside, until the holder passes on its copy.
    /// The guard is in the command's process group, so the command has had that signal too.
    group_signals: HashMap<Signal, Instant>,
    /// A signal that only the command's first process has had.
    sent_to_first: Option<Signal>,
    is_stopping: bool,
}

impl Forwarder {
    fn new(holder: Pid) -> Self {
        Self { holder, group_signals: HashMap::new(), sent_to_first: None, is_stopping: false }
    }

    fn handle(&mut self, Stop { signal, sender }: Stop, processes: &Descendants) {
        self.is_stopping |= matches!(signal, Signal::SIGINT | Signal::SIGTERM);
        if sender != self.holder {
            self.group_signals.insert(signal, Instant::now());
            // Ctrl-C reaches other groups only once they are all that the user still waits for.
            if signal == Signal::SIGTERM || processes.ending.is_some() {
                descendants::signal_where(signal, |process| process.pgrp != getpgrp().as_raw());
            }
            return;
        }
        if self.group_signals.remove(&signal).is_some_and(|at| at.elapsed() < ECHO_WITHIN) {
            return;
        }
        if matches!(signal, Signal::SIGINT | Signal::SIGTERM) {
            descendants::signal_all(signal);
        } else {
            // A service may take SIGHUP or SIGQUIT as a request, which would kill its workers.
            processes.signal_child(signal);
            self.sent_to_first = Some(signal);
        }
    }

    /// If the first process has died of a signal, that signal was meant to stop the rest too.
    fn follow_up(&mut self, processes: &Descendants) {
        if let Some(Ending::Killed(signal)) = processes.ending
            && self.sent_to_first.take() == Some(signal)
        {
            self.is_stopping = true;
            descendants::signal_all(signal);
        }
    }
}

/// The hidden command that becomes COMMAND. It does what must be done between fork and exec.
#[derive(clap::Args)]
pub struct Guarded {
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Guarded {
    /// Returns only on failure, with the status a shell would give.
    pub(super) fn run(self) -> Result<ExitCode> {
        // In case the holder and the guard are killed together.
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to its lock")?;
        stop_signals::unblock().context("cannot unblock the command's signals")?;
        let error = Command::new(&self.command[0]).args(&self.command[1..]).exec();
        note!("paddock: cannot run {}: {error}", self.command[0].display());
        Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
            EXIT_NOT_FOUND
        } else {
            EXIT_NOT_EXECUTABLE
        }))
    }
}
