//! Says what is wrong now, and what to do about it.

mod clients;
mod finding;
mod fleet;
mod servers;

pub use finding::Finding;

use super::snapshot::Snapshot;
use crate::api::Api;
use crate::fleet::overview;
use crate::options::Options;
use crate::output::{self, count};
use anyhow::Result;
use finding::{Severity, problem};
use paddock_client::DEFAULT_SERVER;
use paddock_core::view::ClusterView;
use std::process::ExitCode;
use std::time::Duration;

const LISTING_LIMIT: usize = 1000;
const MAX_SHOWN: usize = 25;
const FLEET_TIMEOUT: Duration = Duration::from_secs(10);

/// Everything that is wrong, with the problems before the warnings.
pub fn examine(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = servers::examine(&snapshot.cluster);
    findings.extend(clients::examine(snapshot, output::now_ms()));
    findings.sort_by_key(|finding| finding.severity);
    findings
}

pub async fn run(options: &Options) -> Result<ExitCode> {
    let snapshot = async { Snapshot::take(&Api::find(options).await?, LISTING_LIMIT).await }.await;
    let mut findings = snapshot.as_ref().map(examine).unwrap_or_else(|error| {
        let fix = "Check --server, and on the server's host `systemctl status paddock-server`.";
        vec![problem(format!("Cannot examine the cluster: {error:#}."), fix)]
    });
    let members = snapshot.iter().flat_map(|snapshot| &snapshot.cluster.members);
    let mut serving =
        members.filter(|member| member.status.as_ref().is_some_and(|status| status.serving));
    if let Some(member) = serving.next() {
        let mut options = options.clone();
        if options.http.is_some() && options.server == DEFAULT_SERVER {
            // The default server may be of another cluster than the one that --http names.
            options.server = member.client_address.clone();
        }
        match tokio::time::timeout(FLEET_TIMEOUT, examine_fleet(&options)).await {
            Ok(Ok(of_fleet)) => findings.extend(of_fleet),
            Ok(Err(error)) => output::note!("The fleet was not examined: {error:#}"),
            Err(_) => {
                output::note!("The fleet was not examined: {} is slow to answer", options.server)
            }
        }
    }
    match &snapshot {
        _ if options.json => output::json(&findings)?,
        Ok(snapshot) if findings.is_empty() => {
            output::say!("Nothing is wrong: {}.", totals(&snapshot.cluster))?;
        }
        _ => output::lines(finding_lines(&findings))?,
    }
    let has_problem = findings.iter().any(|finding| finding.severity == Severity::Problem);
    Ok(ExitCode::from(u8::from(has_problem)))
}

/// The fleet's state is in znodes, so this needs a session, and sees what its ACLs allow.
async fn examine_fleet(options: &Options) -> Result<Vec<Finding>> {
    let client = options.connect().await?;
    let sets = overview::read(&client).await;
    paddock_client::close(client).await;
    let sets = sets?;
    for (set, error) in sets.iter().filter_map(|set| Some((set, set.error.as_ref()?))) {
        output::note!("{} was not examined: {error}", set.path);
    }
    Ok(sets.iter().flat_map(fleet::examine).collect())
}

pub fn totals(cluster: &ClusterView) -> String {
    format!(
        "{}, {}, {}, {} held, {} waiting",
        count(cluster.members.len(), "server"),
        count(cluster.znodes, "znode"),
        count(cluster.sessions, "session"),
        count(cluster.locks_held, "lock"),
        cluster.lock_waiters
    )
}

fn finding_lines(findings: &[Finding]) -> Vec<String> {
    let shown = findings.iter().take(MAX_SHOWN);
    let mut blocks: Vec<_> =
        shown.map(|one| vec![one.headline(), format!("      -> {}", one.fix)]).collect();
    if findings.len() > MAX_SHOWN {
        blocks.push(vec![format!("--json lists {} more.", findings.len() - MAX_SHOWN)]);
    }
    blocks.join(&String::new())
}
