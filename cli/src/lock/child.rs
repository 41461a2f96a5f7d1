//! The command that runs under a lock, with every process it starts.
//!
//! It stays in this process's group, so that it keeps the terminal. This process adopts its
//! orphans instead, which makes all that it started findable as descendants.

use crate::output::note;
use crate::signals::{self, StopSignals};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

/// SIGKILL is repeated, because a process may fork between being listed and being killed.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// The statuses that a shell gives for a command that it cannot run.
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

pub struct Child {
    pid: Pid,
    /// Gives the command's status, and closes when no descendant is left.
    ended: mpsc::Receiver<ExitCode>,
}

impl Child {
    pub fn start(command: &[OsString], token: i64) -> Result<Self> {
        prctl::set_child_subreaper(true).context("cannot adopt the command's processes")?;
        let child = Command::new("/proc/self/exe")
            .args(["guarded", "--"])
            .args(command)
            .env("PADDOCK_FENCING_TOKEN", token.to_string())
            .spawn()
            .context("cannot start the command")?;
        let pid = Pid::from_raw(child.id() as i32);
        let (sender, ended) = mpsc::channel(1);
        std::thread::spawn(move || reap(pid, sender));
        Ok(Self { pid, ended })
    }

    /// Passes signals on to the command until it ends.
    pub async fn wait(&mut self, stops: &mut StopSignals) -> ExitCode {
        loop {
            let signal = tokio::select! {
                status = self.ended.recv() => return status.unwrap_or(ExitCode::FAILURE),
                signal = stops.next() => signal,
            };
            let terminal_sent_it = signal == Signal::SIGINT && std::io::stdin().is_terminal();
            if !terminal_sent_it {
                let _ = kill(self.pid, signal);
            }
        }
    }

    /// Sends SIGTERM now and SIGKILL at `kill_at`, and returns when no process is left.
    pub async fn stop_all(mut self, mut kill_at: Instant) {
        signal_descendants(Signal::SIGTERM);
        while !matches!(timeout_at(kill_at, self.ended.recv()).await, Ok(None)) {
            if Instant::now() >= kill_at {
                signal_descendants(Signal::SIGKILL);
                kill_at = Instant::now() + KILL_AGAIN_AFTER;
            }
        }
    }
}

fn reap(command: Pid, ended: mpsc::Sender<ExitCode>) {
    loop {
        let status = match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid == command => ExitCode::from(code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == command => {
                signals::exit_code(signal)
            }
            Err(Errno::ECHILD) => return,
            _ => continue,
        };
        let _ = ended.try_send(status);
    }
}

fn signal_descendants(signal: Signal) {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let stats: Vec<_> = processes.filter_map(|process| process.stat().ok()).collect();
    let mut parents = vec![Pid::this().as_raw()];
    while let Some(parent) = parents.pop() {
        for child in stats.iter().filter(|stat| stat.ppid == parent) {
            let _ = kill(Pid::from_raw(child.pid), signal);
            parents.push(child.pid);
        }
    }
}

/// A hidden command that becomes COMMAND, set to die with its parent: a `paddock lock` that is
/// killed must not leave it running with no lock.
#[derive(clap::Args)]
pub struct Guarded {
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Guarded {
    /// Returns only on failure, with the status a shell would give.
    pub fn run(self) -> Result<ExitCode> {
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to its lock")?;
        let error = Command::new(&self.command[0]).args(&self.command[1..]).exec();
        note!("paddock: cannot run {}: {error}", self.command[0].display());
        Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
            EXIT_NOT_FOUND
        } else {
            EXIT_NOT_EXECUTABLE
        }))
    }
}
