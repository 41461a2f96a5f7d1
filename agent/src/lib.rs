//! The host agent: mirrors znodes to files, reloads the services that read them, and announces
//! its host.
//!
//! Each `[[mirror]]` or `[[template]]` is a job, with a task of its own. A job asks its `source`
//! what is wanted, has `disk` make it so, and has `service` load it.

mod agent;
mod config;
mod disk;
mod ephemerals;
mod fault;
mod job;
mod metrics;
mod register;
mod service;
mod session;
mod source;

pub use agent::Agent;
pub use config::Config;

use anyhow::Result;
use fault::Fault;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Daemon,
    /// Only installs: it serves no HTTP, and writes no znode.
    Once,
}

/// Runs an agent until `shutdown` is ready, and then closes its session.
pub async fn run(config: Config, shutdown: impl Future<Output = ()>) -> Result<()> {
    let mut agent = Agent::start(config, Mode::Daemon)?;
    let result = tokio::select! {
        () = shutdown => Ok(()),
        error = agent.broken() => Err(error),
    };
    agent.stop().await;
    result
}

/// Tokio's timer would round a wait of zero up to its next tick.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

/// From half of `duration` to all of it, so that a fleet does not act in step.
fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.5 + fastrand::f64() / 2.0)
}
