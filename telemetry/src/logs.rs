//! Structured logs: to journald under systemd, otherwise to standard error.

use crate::export::Traces;
use std::os::fd::AsFd;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Sets the process's subscriber. `PADDOCK_LOG` (such as `debug`) overrides `level`.
pub fn init(level: Level, traces: &Traces) {
    let level = std::env::var("PADDOCK_LOG").ok().and_then(|v| v.parse().ok()).unwrap_or(level);
    let own = |level| Targets::new().with_target("paddock", level);
    let output = match stderr_is_journal().then(tracing_journald::layer) {
        Some(Ok(journal)) => journal.with_field_prefix(None).boxed(),
        _ => tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .boxed(),
    };
    let spans = tracing_opentelemetry::layer()
        .with_tracer(traces.tracer())
        .with_location(false)
        .with_threads(false)
        .with_tracked_inactivity(false);
    tracing_subscriber::registry()
        .with(output.with_filter(own(level)))
        .with(spans.with_filter(own(Level::INFO)))
        .init();
}

/// `JOURNAL_STREAM` is inherited by children whose output was redirected, so it is compared.
fn stderr_is_journal() -> bool {
    let stream = nix::sys::stat::fstat(std::io::stderr().as_fd())
        .map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|journal| Ok(journal) == stream)
}
