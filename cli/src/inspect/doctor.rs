//! `paddock doctor`: says what is wrong now, and what to do about it.
//!
//! The server works the findings out, so that they are the console's too. This adds what only a
//! client can know: that no server answers, and what its own credentials show of the fleet.

use super::snapshot::Snapshot;
use crate::api::Api;
use crate::fleet::overview::{self, SetHealth};
use crate::options::Options;
use crate::output::{self, count};
use anyhow::Result;
use paddock_client::DEFAULT_SERVER;
use paddock_core::observe::views::Listing;
pub use paddock_core::view::Finding;
use paddock_core::view::{ClusterView, FindingsView, SessionView, Severity, Subject};
use paddock_server::findings::clients::{self, MANY_WATCHES, RECENT_MS, Survey};
use paddock_server::findings::fleet::{self, SetState};
use paddock_server::findings::servers;
use std::process::ExitCode;
use std::time::Duration;

/// How much of each list is examined where the server is Paddock 0.1.
const OLD_SERVER_LIMIT: usize = 10_000;
const MAX_SHOWN: usize = 25;
const FLEET_TIMEOUT: Duration = Duration::from_secs(10);

/// Everything that is wrong, apart from the fleet, with the worst first.
pub fn examine(snapshot: &Snapshot) -> Vec<Finding> {
    snapshot.findings.clone().unwrap_or_else(|| examine_lists(snapshot))
}

/// Runs the server's checks here, because Paddock 0.1 does not have them.
fn examine_lists(snapshot: &Snapshot) -> Vec<Finding> {
    fn first_and_count<'a>(
        mut all: impl Iterator<Item = &'a SessionView>,
    ) -> Option<(&'a SessionView, usize)> {
        Some((all.next()?, 1 + all.count()))
    }
    let now_ms = output::now_ms();
    let is_recent_expiry = |session: &&SessionView| {
        session.end_reason.as_deref() == Some("expired")
            && session.ended_ms.is_some_and(|ended_ms| ended_ms + RECENT_MS > now_ms)
    };
    let mut findings = servers::examine(&snapshot.cluster);
    findings.extend(clients::examine(&Survey {
        restrictions: &[],
        deadlocks: &snapshot.deadlocks,
        locks: &snapshot.locks,
        live_sessions: snapshot.cluster.sessions,
        near_expiry: first_and_count(
            snapshot.sessions.iter().filter(|one| one.near_expiry == Some(true)),
        ),
        gone_server: None,
        abandoned: std::collections::BTreeMap::new(),
        expired: first_and_count(snapshot.ended.iter().filter(is_recent_expiry)),
        watchers: snapshot
            .sessions
            .iter()
            .filter(|one| one.watches >= Some(MANY_WATCHES))
            .collect(),
    }));
    findings.sort_by_key(|finding| finding.severity);
    findings
}

async fn ask_server(options: &Options) -> Result<(ClusterView, FindingsView)> {
    let api = Api::find(options).await?;
    let route = format!("/api/findings?limit={}", Listing::MAX_LIMIT);
    if let Some((view, _)) = api.get_if_routed(&route).await? {
        return Ok((api.get("/api/cluster").await?, view));
    }
    let snapshot = Snapshot::take(&api, OLD_SERVER_LIMIT).await?;
    if snapshot.locks.len().max(snapshot.sessions.len()) >= OLD_SERVER_LIMIT {
        output::note!(
            "This server's release lets doctor examine only {OLD_SERVER_LIMIT} locks and sessions; upgrade it."
        );
    }
    let view = FindingsView { findings: examine(&snapshot), ..FindingsView::default() };
    Ok((snapshot.cluster, view))
}

pub async fn run(options: &Options) -> Result<ExitCode> {
    let (cluster, mut view) = ask_server(options).await.unwrap_or_else(|error| {
        let what = format!("Cannot examine the cluster: {error:#}.");
        let flag = if options.http.is_some() { "--http" } else { "--server" };
        let fix =
            format!("Check {flag}, and on the server's host `systemctl status paddock-server`.");
        let findings = vec![Finding::problem("no_server", what, fix)];
        (ClusterView::default(), FindingsView { findings, ..FindingsView::default() })
    });
    for sentence in view.not_examined.iter().filter(|one| !one.starts_with(fleet::NOT_ALL_EXAMINED))
    {
        output::note!("{sentence}");
    }
    if !view.fleet_examined {
        match read_fleet(options, &cluster).await {
            Ok(sets) => sets.iter().for_each(|set| add_set(set, &mut view)),
            Err(error) => output::note!("The fleet was not examined: {error:#}"),
        }
    }
    let mut findings = view.findings;
    findings.sort_by_key(|finding| finding.severity);
    if options.json {
        output::json(&findings)?;
    } else if findings.is_empty() {
        output::say!("Nothing is wrong: {}.", totals(&cluster))?;
    } else {
        output::lines(finding_lines(&findings))?;
    }
    let has_problem = findings.iter().any(|finding| finding.severity == Severity::Problem);
    Ok(ExitCode::from(u8::from(has_problem)))
}

/// The fleet's state is in znodes, so this needs a session, and sees what its ACLs allow. It finds
/// no sets if no server is serving.
async fn read_fleet(options: &Options, cluster: &ClusterView) -> Result<Vec<SetHealth>> {
    let mut members = cluster.members.iter();
    let Some(member) = members.find(|one| one.status.as_ref().is_some_and(|status| status.serving))
    else {
        return Ok(Vec::new());
    };
    let mut options = options.clone();
    if options.http.is_some() && options.server == DEFAULT_SERVER {
        // The default server may be of another cluster than the one that --http names.
        options.server = member.client_address.clone();
    }
    let read = tokio::time::timeout(FLEET_TIMEOUT, async {
        let client = options.connect().await?;
        let sets = overview::read(&client).await;
        paddock_client::close(client).await;
        sets
    });
    read.await.map_err(|_| anyhow::anyhow!("{} is slow to answer", options.server))?
}

/// Where the server could not read all of the fleet, what this client read of a set replaces what
/// the server said of it.
fn add_set(set: &SetHealth, view: &mut FindingsView) {
    let path = &set.path;
    if let Some(error) = &set.error {
        return output::note!("{path} was not examined: {error}");
    }
    let subject = Subject::set(path);
    view.findings.retain(|finding| !finding.subjects.contains(&subject));
    view.findings.extend(fleet::examine(&SetState {
        path,
        rollout: set.rollout.as_ref(),
        has_driver: set.has_controller,
        troubled: &set.troubled,
        controls: &set.controls,
        now_ms: output::now_ms(),
    }));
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
