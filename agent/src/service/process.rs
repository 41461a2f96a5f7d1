//! Runs a configured command, with a timeout and without a shell.
//!
//! Each command gets its own process group. A timeout or a cancelled task kills the whole group.

use crate::config::Argv;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

/// How much of the end of the output goes into an error.
const OUTPUT_BYTES: usize = 1000;
/// The default capacity of a Linux pipe, so that one read empties it.
const PIPE_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub enum Failure {
    /// It ended with a status other than zero.
    Exit(String),
    /// It could not start, or did not end in time.
    Unfinished(String),
}

impl Failure {
    pub fn into_reason(self) -> String {
        let (Self::Exit(reason) | Self::Unfinished(reason)) = self;
        reason
    }
}

/// What becomes of processes that a command leaves behind when it exits in time.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftovers {
    Kill,
    /// A reload command may start the service.
    Keep,
}

/// The files that a check looks at.
#[derive(Clone)]
pub struct Candidate {
    pub staged: PathBuf,
    pub dest: PathBuf,
    /// A second path to `staged`. Mounting over dest hides `staged` if it is inside dest.
    pub mount_point: PathBuf,
    /// For a template, the name of its file. `{staged}` then means that file, not the directory.
    pub file: Option<String>,
}

pub struct Process {
    program: String,
    child: Child,
    output: pipe::Receiver,
    /// Killed on drop.
    group: Option<Pid>,
}

pub async fn run(argv: &Argv, timeout: Duration, leftovers: Leftovers) -> Result<(), Failure> {
    Process::start(argv)?.finish(timeout, leftovers).await
}

/// Runs the check. If the agent has the privilege, the check runs in a mount namespace where the
/// candidate is mounted over dest, so that includes by absolute path are checked too. Entering a
/// namespace changes the calling thread, so a new thread starts the process.
pub async fn check(argv: &Argv, candidate: Candidate, timeout: Duration) -> Result<(), Failure> {
    let argv = argv.clone();
    let runtime = tokio::runtime::Handle::current();
    let (started, process) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().spawn(move || {
        let _runtime = runtime.enter();
        let is_mounted = candidate.mount_over_dest().is_ok();
        let staged = if is_mounted { &candidate.mount_point } else { &candidate.staged };
        let _ = started.send(Process::start(&candidate.fill_in(&argv, staged)));
    });
    let cannot_start =
        |error: String| Failure::Unfinished(format!("cannot start a thread: {error}"));
    thread.map_err(|error| cannot_start(error.to_string()))?;
    let process = process.await.map_err(|error| cannot_start(error.to_string()))?;
    process?.finish(timeout, Leftovers::Kill).await
}

impl Candidate {
    fn mount_over_dest(&self) -> nix::Result<()> {
        const NONE: Option<&str> = None;
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
        let bind = |to: &Path| mount(Some(&self.staged), to, NONE, MsFlags::MS_BIND, NONE);
        bind(&self.mount_point)?;
        // If the mount point is inside dest, mounting over dest would hide it.
        if self.mount_point.starts_with(&self.dest) { Ok(()) } else { bind(&self.dest) }
    }

    fn fill_in(&self, argv: &Argv, staged: &Path) -> Argv {
        let fill = |word: &String| match &self.file {
            None => word.replace("{staged}", &staged.to_string_lossy()),
            Some(file) => word
                .replace(&format!("{{staged}}/{file}"), "{staged}")
                .replace("{staged}", &staged.join(file).to_string_lossy()),
        };
        Argv { program: argv.program.clone(), arguments: argv.arguments.iter().map(fill).collect() }
    }
}

impl Process {
    fn start(argv: &Argv) -> Result<Self, Failure> {
        let started = (|| -> io::Result<Self> {
            let (reader, writer) = io::pipe()?;
            let mut command = Command::new(&argv.program);
            command.args(&argv.arguments).process_group(0);
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
            // The command must not be able to notify systemd in the agent's name.
            for variable in ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"] {
                command.env_remove(variable);
            }
            let output = pipe::Receiver::from_owned_fd(reader.into())?;
            let child = command.spawn()?;
            let group = child.id().map(|id| Pid::from_raw(id as i32));
            Ok(Self { program: argv.program.clone(), child, output, group })
        })();
        started
            .map_err(|error| Failure::Unfinished(format!("cannot run {}: {error}", argv.program)))
    }

    /// Waits for the exit and not for the end of the output, which a grandchild may hold open.
    async fn finish(mut self, timeout: Duration, leftovers: Leftovers) -> Result<(), Failure> {
        let mut tail = Vec::new();
        let mut chunk = vec![0; PIPE_BYTES];
        let mut keep = |bytes: &[u8]| {
            tail.extend_from_slice(bytes);
            tail.drain(..tail.len().saturating_sub(OUTPUT_BYTES));
        };
        let exited = tokio::time::timeout(timeout, async {
            loop {
                tokio::select! {
                    status = self.child.wait() => return status,
                    Ok(count @ 1..) = self.output.read(&mut chunk) => keep(&chunk[..count]),
                }
            }
        });
        let exited = exited.await;
        if let Ok(count) = nix::unistd::read(&self.output, &mut chunk) {
            keep(&chunk[..count]);
        }
        let output = String::from_utf8_lossy(&tail);
        let output = output.lines().map(str::trim).collect::<Vec<_>>().join("; ");
        let output = output.replace(char::is_control, " ");
        let program = self.program.clone();
        let describe = |ending: String| match output.trim_matches([';', ' ']) {
            "" => format!("{program} {ending}"),
            output => format!("{output} ({program} {ending})"),
        };
        let Ok(Ok(status)) = exited else {
            let limit = humantime::format_duration(timeout);
            return Err(Failure::Unfinished(describe(format!("timed out after {limit}"))));
        };
        if leftovers == Leftovers::Keep {
            self.group = None;
            // A service that inherited the pipe must not die of SIGPIPE.
            tokio::spawn(
                async move { tokio::io::copy(&mut self.output, &mut tokio::io::sink()).await },
            );
        }
        if status.success() {
            Ok(())
        } else {
            Err(Failure::Exit(describe(format!("ended with {status}"))))
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}
