//! A `[[register]]`: says that its ephemeral should exist for as long as its service is well.

use crate::config::Registration;
use crate::ephemerals::Ephemerals;
use crate::service::{Systemd, probe};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

enum Finding {
    Well,
    Down(String),
    /// One of these may be chance, so it takes two in a row.
    Doubtful(String),
}

pub async fn keep(wanted: Registration, node: String, systemd: Arc<Systemd>, all: Ephemerals) {
    let stable = wanted.health.as_ref().map_or(Duration::ZERO, |health| health.stable);
    let (mut well_since, mut doubted, mut present) = (None, false, None);
    loop {
        let finding = look(&wanted, &systemd).await;
        let doubtful = matches!(finding, Finding::Doubtful(_));
        match finding {
            Finding::Well => {
                let proven = well_since.get_or_insert_with(Instant::now).elapsed() >= stable;
                if proven && present.replace(true) != Some(true) {
                    info!("registering {node}");
                    all.send_modify(|all| {
                        drop(all.insert(node.clone(), wanted.data.clone().into()))
                    });
                }
            }
            Finding::Doubtful(_) if !doubted => well_since = None,
            Finding::Down(reason) | Finding::Doubtful(reason) => {
                well_since = None;
                if present.replace(false) != Some(false) {
                    warn!("not registering {node}: {reason}");
                    all.send_modify(|all| drop(all.remove(&node)));
                }
            }
        }
        doubted = doubtful;
        if wanted.unit.is_none() && wanted.health.is_none() {
            std::future::pending().await
        }
        sleep(LOOK_INTERVAL).await;
    }
}

async fn look(wanted: &Registration, systemd: &Systemd) -> Finding {
    if let Some(unit) = &wanted.unit {
        match systemd.state(unit).await {
            Ok(state) if state.is_up() => {}
            Ok(state) => return Finding::Down(format!("{unit} is {}", state.active)),
            Err(fault) => return Finding::Doubtful(fault.reason().to_owned()),
        }
    }
    match &wanted.health {
        Some(health) => probe(health).await.map_or_else(Finding::Doubtful, |()| Finding::Well),
        None => Finding::Well,
    }
}
