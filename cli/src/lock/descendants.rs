//! Finds, signals and waits for every process below this one.
//!
//! Invariant: this process adopts their orphans. So none can escape, whichever session or user it
//! changes to, and once this process has no child, all have ended.

use crate::output::note;
use crate::signals;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use procfs::process::Stat;
use std::process::ExitCode;
use std::time::Duration;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::sleep;

/// SIGKILL is repeated, because a process may fork between being listed and being killed.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(20);
/// The delay grows to this while a process outlives SIGKILL.
const LONGEST_KILL_DELAY: Duration = Duration::from_secs(1);

/// How a child ended.
#[derive(Clone, Copy)]
pub enum Ending {
    Exited(u8),
    Killed(Signal),
}

impl Ending {
    pub fn status(self) -> ExitCode {
        match self {
            Self::Exited(code) => code.into(),
            Self::Killed(signal) => signals::exit_code(signal),
        }
    }
}

pub struct Descendants {
    child: Pid,
    sigchld: unix::Signal,
    /// How the child that `spawn` started has ended. The others are adopted.
    pub ending: Option<Ending>,
    pub have_all_ended: bool,
}

impl Descendants {
    /// Starts `command`, which must be the only child of this process that anything waits for.
    pub fn spawn(command: &mut std::process::Command) -> Result<Self> {
        prctl::set_child_subreaper(true).context("cannot adopt the command's processes")?;
        let sigchld = unix::signal(SignalKind::child()).context("cannot handle signals")?;
        let child = command.spawn().context("cannot start the command")?;
        let child = Pid::from_raw(child.id() as i32);
        Ok(Self { child, sigchld, ending: None, have_all_ended: false })
    }

    /// Waits for SIGCHLD, and then updates `ending` and `have_all_ended`.
    pub async fn changed(&mut self) {
        self.sigchld.recv().await;
        self.reap();
    }

    fn reap(&mut self) {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) if pid == self.child => {
                    self.ending = Some(Ending::Exited(code as u8));
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.child => {
                    self.ending = Some(Ending::Killed(signal));
                }
                Ok(WaitStatus::StillAlive) => return,
                Err(Errno::ECHILD) => {
                    self.have_all_ended = true;
                    return;
                }
                _ => {}
            }
        }
    }

    /// Signals the child that `spawn` started, or all the others if it has ended.
    pub fn signal_child(&self, signal: Signal) {
        if self.ending.is_some() {
            signal_all(signal);
        } else {
            let _ = kill(self.child, signal);
        }
    }

    /// Returns when no process is left. One that this user may not kill is waited for.
    pub async fn kill_all(&mut self) {
        let mut delay = KILL_AGAIN_AFTER;
        let mut has_warned = false;
        while !self.have_all_ended {
            signal_all(Signal::SIGKILL);
            sleep(delay).await;
            self.reap();
            delay = LONGEST_KILL_DELAY.min(delay * 2);
            if delay == LONGEST_KILL_DELAY && !self.have_all_ended && !has_warned {
                note!("paddock: cannot kill {}, which may now run without the lock", describe());
                has_warned = true;
            }
        }
    }
}

pub fn signal_all(signal: Signal) {
    signal_where(signal, |_| true);
}

pub fn signal_where(signal: Signal, is_chosen: impl Fn(&Stat) -> bool) {
    for process in list().into_iter().filter(is_chosen) {
        let _ = kill(Pid::from_raw(process.pid), signal);
    }
}

/// Names one of the processes, for a message.
pub fn describe() -> String {
    match list().first() {
        Some(process) => format!("{} (process {})", process.comm.escape_debug(), process.pid),
        None => "one of the command's processes".to_owned(),
    }
}

/// Parents come first, so that a shell is signalled before it sees its child end and starts another.
fn list() -> Vec<Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let mut others: Vec<_> = processes.filter_map(|process| process.stat().ok()).collect();
    let mut found = Vec::new();
    let mut parents = vec![Pid::this().as_raw()];
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.ppid == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}
