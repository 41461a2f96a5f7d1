//! Structured logs: to journald under systemd, otherwise to standard error.
//!
//! Invariant: after `init_queued`, no thread that logs waits for the log's reader, and an exit
//! waits for it only a short time.

mod journal;
mod queue;
mod sink;

pub use queue::dropped_counter;

use crate::export::Traces;
use queue::Queue;
use sink::Sink;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, LazyLock, OnceLock, PoisonError, RwLock, mpsc};
use std::time::Duration;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

const OWN_TARGETS: &str = "paddock";
/// How long an exit waits to write its cause.
const LAST_LINE_TIMEOUT: Duration = Duration::from_secs(1);

static SINK: LazyLock<Sink> = LazyLock::new(Sink::open);
static QUEUE: OnceLock<Arc<Queue>> = OnceLock::new();
static LEVEL: RwLock<Level> = RwLock::new(Level::INFO);

/// Sets the subscriber of a command, whose lines are written at once, in order with its output.
pub fn init(level: Level, traces: &Traces) {
    set_level(level);
    let output = match *SINK {
        Sink::Journal(_) => journal::Layer { submit }.boxed(),
        Sink::Stderr => tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_ansi(false)
            .with_writer(|| LineWriter)
            .boxed(),
    };
    let spans = tracing_opentelemetry::layer()
        .with_tracer(traces.tracer())
        .with_location(false)
        .with_threads(false)
        .with_tracked_inactivity(false);
    tracing_subscriber::registry()
        .with(output.with_filter(filter_fn(is_logged)))
        .with(spans.with_filter(Targets::new().with_target(OWN_TARGETS, Level::INFO)))
        .init();
}

/// Sets the subscriber of a daemon, whose lines are written by a thread of their own. The program
/// must end through `finish`.
pub fn init_queued(level: Level, traces: &Traces) -> io::Result<()> {
    let queue = Queue::start(&SINK)?;
    QUEUE.get_or_init(|| queue);
    // A panic aborts the process, and the lines before it are the ones that explain it.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if flush() {
            report_panic(panic);
        }
    }));
    init(level, traces);
    Ok(())
}

/// `PADDOCK_LOG` (such as `debug`) overrides `level`.
pub fn set_level(level: Level) {
    let from_environment = std::env::var("PADDOCK_LOG").ok().and_then(|name| name.parse().ok());
    *LEVEL.write().unwrap_or_else(PoisonError::into_inner) = from_environment.unwrap_or(level);
    tracing::callsite::rebuild_interest_cache();
}

/// Waits until the queued lines are written. False if their reader is stuck.
pub fn flush() -> bool {
    QUEUE.get().is_none_or(|queue| queue.flush())
}

/// Ends a daemon: writes the lines that wait, and then the error, if any, to standard error.
pub fn finish(program: &str, result: Result<(), impl Display>) -> ExitCode {
    flush();
    let Err(error) = result else { return ExitCode::SUCCESS };
    let line = format!("{program}: {error:#}\n");
    let (done, written) = mpsc::sync_channel(1);
    let write = {
        let line = line.clone();
        move || done.send(Sink::Stderr.write(line.as_bytes()))
    };
    if QUEUE.get().is_some() && std::thread::Builder::new().spawn(write).is_ok() {
        let _ = written.recv_timeout(LAST_LINE_TIMEOUT);
    } else {
        let _ = Sink::Stderr.write(line.as_bytes());
    }
    ExitCode::FAILURE
}

fn is_logged(metadata: &Metadata) -> bool {
    let level = *LEVEL.read().unwrap_or_else(PoisonError::into_inner);
    metadata.target().starts_with(OWN_TARGETS) && *metadata.level() <= level
}

fn submit(line: Vec<u8>) {
    match QUEUE.get() {
        Some(queue) => queue.push(line),
        None => drop(SINK.write(&line)),
    }
}

/// The formatter gives it each event in one write.
struct LineWriter;

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        submit(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
