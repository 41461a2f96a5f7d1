//! Probes a service's health once, by HTTP, by a command, or both. Each has a timeout.

use super::process::{self, Failure};
use crate::config::Health;
use anyhow::{Result, ensure};
use http_body_util::Empty;
use hyper::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use std::time::Duration;

/// One probe may take the configured health timeout, kept within these bounds.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn probe(health: &Health) -> Result<(), String> {
    let timeout = health.timeout.clamp(MIN_TIMEOUT, MAX_TIMEOUT);
    if let Some(url) = &health.http {
        let answer = tokio::time::timeout(timeout, get(url.0.clone())).await;
        let answer = answer.unwrap_or_else(|elapsed| Err(elapsed.into()));
        answer.map_err(|error| format!("{}: {}", url.0, error.root_cause()))?;
    }
    if let Some(command) = &health.command {
        process::run(command, timeout).await.map_err(Failure::into_reason)?;
    }
    Ok(())
}

/// Uses a new connection, because an old one may lead to a worker that still has the old config.
async fn get(url: Uri) -> Result<()> {
    let client = Client::builder(TokioExecutor::new())
        .pool_max_idle_per_host(0)
        .build_http::<Empty<&[u8]>>();
    let status = client.get(url).await?.status();
    ensure!(status.is_success() || status.is_redirection(), "it answered {status}");
    Ok(())
}
