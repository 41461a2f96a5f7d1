//! Runs one `[[register]]` table: asks for an ephemeral znode while the service is healthy.
//!
//! The znode is added once the service has been healthy for `stable`. It is removed as soon as the
//! unit is down, or after two failed probes in a row. `ephemerals` does the writing.

use crate::config::Registration;
use crate::ephemerals::Ephemerals;
use crate::service::{Systemd, probe};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

enum Condition {
    Healthy,
    /// systemd says that the unit is not running.
    Down(String),
    /// The probe failed, or systemd did not answer. One such failure is tolerated.
    ProbeFailed(String),
}

pub async fn run(
    registration: Registration,
    node: String,
    systemd: Arc<Systemd>,
    ephemerals: Ephemerals,
) {
    let stable = registration.health.as_ref().map_or(Duration::ZERO, |health| health.stable);
    let mut healthy_since = None;
    let mut last_probe_failed = false;
    // `None` until the first decision, so that either outcome is logged.
    let mut registered = None;
    loop {
        let condition = check(&registration, &systemd).await;
        let probe_failed = matches!(condition, Condition::ProbeFailed(_));
        match condition {
            Condition::Healthy => {
                let is_stable = healthy_since.get_or_insert_with(Instant::now).elapsed() >= stable;
                if is_stable && registered != Some(true) {
                    registered = Some(true);
                    info!("registering {node}");
                    ephemerals.send_modify(|nodes| {
                        nodes.insert(node.clone(), registration.data.clone().into());
                    });
                }
            }
            Condition::ProbeFailed(_) if !last_probe_failed => healthy_since = None,
            Condition::Down(reason) | Condition::ProbeFailed(reason) => {
                healthy_since = None;
                if registered != Some(false) {
                    registered = Some(false);
                    warn!("not registering {node}: {reason}");
                    ephemerals.send_modify(|nodes| {
                        nodes.remove(&node);
                    });
                }
            }
        }
        last_probe_failed = probe_failed;
        if registration.unit.is_none() && registration.health.is_none() {
            // There is nothing to poll, but the agent treats the end of a task as a failure.
            std::future::pending().await
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn check(registration: &Registration, systemd: &Systemd) -> Condition {
    if let Some(unit) = &registration.unit {
        match systemd.state(unit).await {
            Ok(state) if state.is_up() => {}
            Ok(state) => {
                let load_error = state.load_error.map(|error| error.describe(unit));
                return Condition::Down(
                    load_error.unwrap_or(format!("{unit} is {}", state.active)),
                );
            }
            Err(fault) => return Condition::ProbeFailed(fault.reason().to_owned()),
        }
    }
    match &registration.health {
        Some(health) => {
            probe(health).await.map_or_else(Condition::ProbeFailed, |()| Condition::Healthy)
        }
        None => Condition::Healthy,
    }
}
