//! `paddock status` and `paddock hosts`.

use super::desk::Desk;
use super::roster::{Roster, read_all};
use crate::output::{self, count, say};
use anyhow::Result;
use paddock_client::fleet::{self, HOSTS, Host, Label, Phase, Set};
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

fn shown(label: Option<Label>) -> String {
    label.map_or("-".into(), |label| label.to_string())
}

impl Status {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let roster = Roster::open(client, &self.path).await?;
        let names: BTreeSet<_> =
            roster.live().map(|(name, _)| name).chain(roster.offline()).collect();
        let lines = names.into_iter().map(|host| {
            let status = roster.statuses.get(host).cloned().unwrap_or_default();
            Line { host, live: roster.is_live(host), status }
        });
        let (lines, source): (Vec<_>, _) = (lines.collect(), self.path.source());
        let desk = match Desk::open_existing(client, self.path.clone()).await {
            Err(error) if lines.is_empty() => return Err(error),
            // A tree that is missing or unreadable is when the hosts matter most.
            desk => desk,
        };
        let tree = desk.as_ref().ok().map(|desk| {
            let digest = desk.view.tree.manifest().digest();
            let current = desk.head().current.filter(|current| current.digest == digest);
            Label { revision: current.map(|current| current.revision), digest }
        });
        if json {
            let rollout = desk.as_ref().ok().map(|desk| &desk.head().phase);
            return output::json(
                &json!({ "path": source, "tree": tree, "rollout": rollout, "hosts": lines }),
            );
        }
        match &desk {
            Err(error) => say!("{error}.")?,
            Ok(desk) => {
                let is_revision = tree.is_some_and(|tree| tree.revision.is_some());
                say!(
                    "{source} is {}{}.",
                    shown(tree),
                    if is_revision { "" } else { ", not yet a revision" }
                )?;
                output::lines(describe_rollout(desk).await?.iter().chain(&desk.view.distrust))?;
            }
        }
        let mut groups = BTreeMap::<_, usize>::new();
        for line in &lines {
            *groups.entry((line.state(), line.status.on_disk)).or_default() += 1;
        }
        let group = |((state, on_disk), hosts)| format!("{hosts} {state} on {}", shown(on_disk));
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
                shown(*wanted),
                shown(*on_disk),
                shown(*running),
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

async fn describe_rollout(desk: &Desk) -> Result<Option<String>> {
    let (phase, lock, source) = (&desk.head().phase, desk.set().driver(), desk.set().source());
    let Some(rollout) = phase.rollout() else { return Ok(None) };
    let drivers = optional(desk.client.list_children(&lock).await).at(&lock)?.unwrap_or_default();
    let stage = match phase {
        Phase::Trial(_) => format!("on trial, in wave {} of {}", rollout.admitted, rollout.waves),
        _ => "being written into the tree".into(),
    };
    let trouble = match rollout.paused {
        true => format!(", and paused; see `paddock rollout resume {source}`"),
        false if drivers.is_empty() => {
            format!(", with no driver; run `paddock rollout resume {source}`")
        }
        false => ".".into(),
    };
    Ok(Some(format!("r{} is {stage}{trouble}", rollout.revision)))
}

pub async fn hosts(client: &Client, json: bool) -> Result<()> {
    let hosts: BTreeMap<String, Host> = read_all(client, HOSTS).await?;
    if json {
        let line = |(name, host): (&String, &Host)| json!({ "host": name, "labels": host.labels, "version": host.version, "mirrors": host.mirrors });
        return output::json(&hosts.iter().map(line).collect::<Vec<_>>());
    }
    let row = |(name, host): (String, Host)| {
        let labels: Vec<_> =
            host.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [name, host.version, labels.join(","), host.mirrors.join(",")]
    };
    output::lines(output::table(["HOST", "AGENT", "LABELS", "MIRRORS"], hosts.into_iter().map(row)))
}
