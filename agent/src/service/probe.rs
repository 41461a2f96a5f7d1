//! One look at a service's health, by HTTP or by a command.

use super::process::{self, Failure, Leftovers};
use crate::config::Health;
use anyhow::{Result, ensure};
use http_body_util::Empty;
use hyper::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use std::time::Duration;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn probe(health: &Health) -> Result<(), String> {
    let timeout = PROBE_TIMEOUT.min(health.timeout.max(Duration::from_secs(1)));
    if let Some(url) = &health.http {
        let answer = tokio::time::timeout(timeout, get(url.0.clone())).await;
        let answer = answer.unwrap_or_else(|elapsed| Err(elapsed.into()));
        answer.map_err(|error| format!("{}: {}", url.0, error.root_cause()))?;
    }
    if let Some(command) = &health.command {
        process::run(command, timeout, Leftovers::Kill).await.map_err(Failure::into_reason)?;
    }
    Ok(())
}

/// On a new connection, since an old one may lead to a worker with the old config.
async fn get(url: Uri) -> Result<()> {
    let client = Client::builder(TokioExecutor::new())
        .pool_max_idle_per_host(0)
        .build_http::<Empty<&[u8]>>();
    let status = client.get(url).await?.status();
    ensure!(status.is_success() || status.is_redirection(), "it answered {status}");
    Ok(())
}
