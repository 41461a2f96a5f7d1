//! `paddock status` and `paddock hosts`, which print what the agents report. They write nothing.

use super::store::children::read_all;
use super::store::{HostWatcher, SetStore};
use crate::output::{self, count, say};
use anyhow::Result;
use paddock_client::fleet::{self, ContentId, HOSTS, Host, Phase, Set};
use paddock_client::{AtPath, Client, optional};
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// In a larger fleet, the hosts that are in sync are only counted.
const LISTED_HOSTS: usize = 30;

#[derive(clap::Args)]
pub struct Status {
    path: Set,
    /// List the hosts that are in sync too, however many
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    host: &'a str,
    live: bool,
    #[serde(flatten)]
    status: fleet::Status,
}

impl Line<'_> {
    fn state(&self) -> &'static str {
        if self.live { self.status.state.name() } else { "offline" }
    }
}

fn label_text(label: Option<ContentId>) -> String {
    label.map_or("-".into(), |label| label.to_string())
}

impl Status {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let hosts = HostWatcher::open(client, &self.path).await?.hosts;
        let names: BTreeSet<_> =
            hosts.live().map(|(name, _)| name).chain(hosts.offline()).collect();
        let lines = names.into_iter().map(|host| {
            let status = hosts.statuses.get(host).cloned().unwrap_or_default();
            Line { host, live: hosts.is_live(host), status }
        });
        let lines: Vec<_> = lines.collect();
        let source = self.path.source();
        let store = match SetStore::open_existing(client, self.path.clone()).await {
            Err(error) if lines.is_empty() => return Err(error),
            // The hosts' states are still shown when the tree is missing or unreadable.
            store => store,
        };
        let tree = store.as_ref().ok().map(|store| {
            let digest = store.view.tree.manifest().digest();
            let current = store.head().current.filter(|current| current.digest == digest);
            ContentId { revision: current.map(|current| current.revision), digest }
        });
        if json {
            let rollout = store.as_ref().ok().map(|store| &store.head().phase);
            return output::json(
                &json!({ "path": source, "tree": tree, "rollout": rollout, "hosts": lines }),
            );
        }
        match &store {
            Err(error) => say!("{error}.")?,
            Ok(store) => {
                let is_revision = tree.is_some_and(|tree| tree.revision.is_some());
                say!(
                    "{source} is {}{}.",
                    label_text(tree),
                    if is_revision { "" } else { ", not yet a revision" }
                )?;
                output::lines(
                    describe_rollout(store).await?.iter().chain(&store.view.ignored_head_reason),
                )?;
            }
        }
        let mut groups = BTreeMap::<_, usize>::new();
        for line in &lines {
            *groups.entry((line.state(), line.status.on_disk)).or_default() += 1;
        }
        let group =
            |((state, on_disk), hosts)| format!("{hosts} {state} on {}", label_text(on_disk));
        let groups: Vec<_> = groups.into_iter().map(group).collect();
        say!(
            "{}{}{}",
            count(lines.len(), "host"),
            if lines.is_empty() { "." } else { ": " },
            groups.join(", ")
        )?;

        let lists_all = self.all || lines.len() <= LISTED_HOSTS;
        let listed = lines
            .iter()
            .filter(|line| lists_all || line.state() != "ok" || line.status.warning.is_some());
        let row = |line: &Line| {
            let fleet::Status { wanted, on_disk, running, error, warning, .. } = &line.status;
            let why = error.clone().or(warning.clone()).unwrap_or_default();
            [
                line.host.into(),
                line.state().into(),
                label_text(*wanted),
                label_text(*on_disk),
                label_text(*running),
                why,
            ]
        };
        let table = output::table(
            ["HOST", "STATE", "WANTED", "ON DISK", "RUNNING", "WHY"],
            listed.map(row),
        );
        output::lines(if table.len() > 1 { table } else { Vec::new() })
    }
}

async fn describe_rollout(store: &SetStore) -> Result<Option<String>> {
    let phase = &store.head().phase;
    let lock = store.set().controller_lock();
    let source = store.set().source();
    let Some(rollout) = phase.rollout() else { return Ok(None) };
    let lock_queue =
        optional(store.client.list_children(&lock).await).at(&lock)?.unwrap_or_default();
    let stage = match phase {
        Phase::Trial(_) => format!("on trial, in wave {} of {}", rollout.admitted, rollout.waves),
        _ => "being written into the tree".into(),
    };
    let trouble = if rollout.paused {
        format!(", and paused; see `paddock rollout resume {source}`")
    } else if lock_queue.is_empty() {
        format!(", with no driver; run `paddock rollout resume {source}`")
    } else {
        ".".into()
    };
    Ok(Some(format!("r{} is {stage}{trouble}", rollout.revision)))
}

pub async fn hosts(client: &Client, json: bool) -> Result<()> {
    let hosts: BTreeMap<String, Host> = read_all(client, HOSTS).await?;
    if json {
        let line = |(name, host): (&String, &Host)| {
            let Host { labels, version, mirrors, .. } = host;
            json!({ "host": name, "labels": labels, "version": version, "mirrors": mirrors })
        };
        return output::json(&hosts.iter().map(line).collect::<Vec<_>>());
    }
    let row = |(name, host): (String, Host)| {
        let labels: Vec<_> =
            host.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [name, host.version, labels.join(","), host.mirrors.join(",")]
    };
    output::lines(output::table(["HOST", "AGENT", "LABELS", "MIRRORS"], hosts.into_iter().map(row)))
}
