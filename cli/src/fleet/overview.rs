//! The health of every set, for `paddock status` with no path and for `paddock doctor`.
//!
//! It reads no tree, so its cost does not grow with the files. It therefore shows no hand edits.

use super::note;
use super::store::children::read_all;
use super::store::{self, compat, drains};
use crate::output::{self, count, say};
use anyhow::Result;
use paddock_client::fleet::{Controls, HOSTS, Head, Host, Rollout, Set, State, unix_ms};
use paddock_client::{AtPath, Client, optional};
use paddock_fleet::Hosts;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub const OFFLINE: &str = "offline";

#[derive(Default, Serialize)]
pub struct SetHealth {
    pub path: String,
    /// The revision that the tree last equalled.
    pub revision: Option<u64>,
    /// Every host is online and in sync, and no rollout is stuck.
    pub healthy: bool,
    /// How many hosts are in each state.
    pub hosts: BTreeMap<&'static str, usize>,
    /// The names of the hosts in each state that needs attention.
    pub troubled: BTreeMap<&'static str, Vec<String>>,
    pub rollout: Option<Rollout>,
    /// Whether some process is running that rollout.
    pub has_controller: bool,
    #[serde(flatten)]
    pub controls: Controls,
    /// Why the set could not be read. Everything but the path is then unknown.
    pub error: Option<String>,
}

pub async fn read(client: &Client) -> Result<Vec<SetHealth>> {
    let agents: BTreeMap<String, Host> = read_all(client, HOSTS).await?;
    let mirrored =
        agents.values().flat_map(|agent| &agent.mirrors).filter_map(|path| Set::new(path).ok());
    let mut sets: BTreeSet<Set> = mirrored.collect();
    sets.extend(store::all_sets(client).await?);
    let mut hosts = Hosts { agents, ..Hosts::default() };
    let mut all = Vec::new();
    for set in sets {
        hosts.source = set.source().to_owned();
        let health = read_set(client, &set, &mut hosts).await.unwrap_or_else(|error| SetHealth {
            error: Some(format!("{error:#}")),
            ..SetHealth::default()
        });
        all.push(SetHealth { path: set.source().to_owned(), ..health });
    }
    Ok(all)
}

async fn read_set(client: &Client, set: &Set, hosts: &mut Hosts) -> Result<SetHealth> {
    let head = loop {
        let found = optional(client.get_data(&set.head()).await).at(&set.head())?;
        let stat = found.as_ref().map(|(_, stat)| *stat);
        let stored: Head =
            found.and_then(|(data, _)| serde_json::from_slice(&data).ok()).unwrap_or_default();
        if let Some(head) = compat::without_placeholders(client, set, stored, stat).await? {
            break head;
        }
    };
    let controls = optional(client.get_data(&set.controls()).await).at(&set.controls())?;
    let controls: Option<Controls> =
        controls.and_then(|(data, _)| serde_json::from_slice(&data).ok());
    let controls = controls.unwrap_or_default().in_force(unix_ms());
    hosts.statuses = read_all(client, &set.statuses()).await?;
    let mut health = SetHealth {
        revision: head.current.map(|current| current.revision),
        rollout: head.phase.rollout().cloned(),
        has_controller: head.phase.rollout().is_some() && store::is_locked(client, set).await?,
        controls,
        ..SetHealth::default()
    };
    for host in hosts.live().map(|(name, _)| name).chain(hosts.offline()) {
        let state = hosts.statuses.get(host).map(|status| status.state).unwrap_or_default();
        let name = if hosts.is_live(host) { state.name() } else { OFFLINE };
        *health.hosts.entry(name).or_default() += 1;
        let is_fine =
            matches!(state, State::Ok | State::Applying | State::Stopped | State::Waiting);
        if name == OFFLINE || !is_fine {
            health.troubled.entry(name).or_default().push(host.clone());
        }
    }
    let is_stuck =
        health.rollout.as_ref().is_some_and(|rollout| rollout.paused || !health.has_controller);
    health.healthy = health.troubled.is_empty() && !is_stuck;
    Ok(health)
}

impl SetHealth {
    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::from_iter(self.error.clone());
        if let Some(rollout) = &self.rollout {
            let state = if rollout.paused {
                "is paused".to_owned()
            } else if !self.has_controller {
                "has no driver".to_owned()
            } else if rollout.terms.awaits_approval.is_some() {
                "waits for approval".to_owned()
            } else {
                format!("is in wave {} of {}", rollout.admitted, rollout.waves)
            };
            remarks.push(format!("r{} {state}", rollout.revision));
        }
        if !self.controls.pins.is_empty() {
            remarks.push(format!("{} pinned", count(self.controls.pins.len(), "host")));
        }
        if let Some(freeze) = &self.controls.freeze {
            remarks.push(format!(
                "frozen at r{} {}",
                freeze.content.revision,
                note::describe(&freeze.note)
            ));
        }
        remarks
    }
}

pub async fn print(client: &Client, json: bool) -> Result<()> {
    let sets = read(client).await?;
    if json {
        return output::json(&sets);
    }
    let row = |set: &SetHealth| {
        let groups: Vec<_> =
            set.hosts.iter().map(|(state, hosts)| format!("{hosts} {state}")).collect();
        let health = match set {
            SetHealth { error: Some(_), .. } => "unknown",
            SetHealth { healthy: true, .. } => "healthy",
            _ => "degraded",
        };
        [
            set.path.clone(),
            set.revision.map_or("-".into(), |number| format!("r{number}")),
            health.to_owned(),
            if groups.is_empty() { "-".into() } else { groups.join(", ") },
            set.remarks().join("; "),
        ]
    };
    if sets.is_empty() {
        say!("No path has been pushed to or is mirrored.")?;
    } else {
        output::lines(output::table(
            ["PATH", "REV", "HEALTH", "HOSTS", "NOTES"],
            sets.iter().map(row),
        ))?;
    }
    let drains = drains::in_force(client).await?;
    output::lines(drains.iter().map(|(host, drain)| note::describe_drain(host, drain)))
}
