//! The child process that runs the engine. It ends when its standard input does.
//!
//! The kernel ends it if it uses too much memory or processor time. Processor time, unlike the
//! clock, does not run faster on a busy machine.

use crate::engine::Engine;
use crate::protocol::{Answer, Job, Message};
use anyhow::Result;
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use serde::de::DeserializeOwned;
use std::io::{self, Write};
use std::sync::Arc;

/// The hidden subcommand with which every program that renders must call [`main`].
pub const COMMAND: &str = "render-worker";
/// For all the templates of one host together.
pub(crate) const MAX_CPU_SECONDS: u64 = 10;
pub(crate) const MAX_MEMORY_MIB: u64 = 512;

pub fn main() -> Result<()> {
    set_limit(Resource::RLIMIT_CORE, 0)?;
    set_limit(Resource::RLIMIT_DATA, MAX_MEMORY_MIB << 20)?;
    set_limit(Resource::RLIMIT_NOFILE, 0)?;
    let ask = |question| {
        send(&Message::Question(question));
        receive::<Answer>()
    };
    let mut engine = Engine::new(Arc::new(ask), receive())?;
    loop {
        let job: Job = receive();
        let usage = getrusage(UsageWho::RUSAGE_SELF)?;
        let used_seconds = (usage.user_time() + usage.system_time()).tv_sec().unsigned_abs();
        set_limit(Resource::RLIMIT_CPU, used_seconds + MAX_CPU_SECONDS)?;
        if let Err(failure) = engine.run(&job, |output| send(&Message::Rendered(output))) {
            send(&Message::Failed(failure));
        }
    }
}

fn set_limit(resource: Resource, limit: u64) -> nix::Result<()> {
    let (_, hard) = getrlimit(resource)?;
    setrlimit(resource, limit.min(hard), hard)
}

fn send(message: &Message) {
    let mut line = paddock_client::fleet::to_json(message);
    line.push(b'\n');
    if io::stdout().write_all(&line).is_err() {
        parent_is_gone();
    }
}

fn receive<T: DeserializeOwned>() -> T {
    let mut line = String::new();
    let read = io::stdin().read_line(&mut line);
    read.ok().and_then(|_| serde_json::from_str(&line).ok()).unwrap_or_else(|| parent_is_gone())
}

fn parent_is_gone() -> ! {
    std::process::exit(0)
}
