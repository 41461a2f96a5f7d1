//! Reads one set: its head, its controls, its hosts and its history.

use super::hosts::{self, HostView};
use super::znodes::{Parsed, Znodes};
use crate::status::offload;
use anyhow::Result;
use paddock_client::fleet::{Controls, Hash, Head, Host, Phase, Rollout, Set, unix_ms};
use paddock_core::observe::views::Copies;
use paddock_core::observe::views::Target::{ChildrenOf, Znode};
use paddock_fleet::Outcome;
use paddock_fleet::revision::Revision;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The parts of a plan are about 16 KiB each, so this many hold far more hosts than can be listed.
const MAX_PLAN_PARTS: usize = 1024;

/// What the list of sets says about each.
#[derive(Serialize)]
pub(super) struct Summary {
    path: String,
    /// The revision that the tree last equalled.
    revision: Option<u64>,
    /// The revision last pushed or adopted.
    baseline: Option<u64>,
    /// Whether head exists but could not be read, so that `revision` and `rollout` say nothing.
    is_head_unknown: bool,
    rollout: Option<RolloutView>,
    /// The pins and the freeze that are in force.
    controls: Controls,
    /// The number of hosts in each state.
    states: BTreeMap<&'static str, usize>,
}

#[derive(Serialize)]
struct RolloutView {
    #[serde(flatten)]
    rollout: Rollout,
    /// Whether it has passed, and is being written into the tree.
    is_promoting: bool,
    /// Whether a push or a steward holds the set's lock. Absent if that could not be read.
    has_driver: Option<bool>,
    /// What the driver last saw, if that is about this revision.
    progress: Option<serde_json::Value>,
    /// When `progress` was written, by the servers' clock.
    progress_ms: Option<i64>,
}

#[derive(Serialize)]
pub(super) struct Detail {
    #[serde(flatten)]
    summary: Summary,
    hosts: Vec<HostView>,
    /// Newest first.
    revisions: Vec<RevisionView>,
}

#[derive(Serialize)]
struct RevisionView {
    number: u64,
    #[serde(flatten)]
    revision: Revision,
    outcome: Option<Outcome>,
}

pub(super) struct SetReader<'a> {
    pub znodes: &'a mut Znodes,
    pub set: &'a Set,
    pub agents: &'a Arc<Parsed<Host>>,
}

impl SetReader<'_> {
    pub async fn summary(mut self) -> Result<Summary> {
        let summary = self.without_hosts().await?;
        let states = self.with_hosts(BTreeMap::new(), |hosts| count_states(&hosts)).await?;
        Ok(Summary { states, ..summary })
    }

    /// `None` if nothing was ever pushed to the path, and no host has mirrored it.
    pub async fn detail(mut self) -> Result<Option<Detail>> {
        let summary = self.without_hosts().await?;
        let plan = match &summary.rollout {
            Some(view) => self.plan(view.rollout.plan).await?,
            None => BTreeMap::new(),
        };
        let (states, hosts) = self.with_hosts(plan, |hosts| (count_states(&hosts), hosts)).await?;
        let revisions = self.revisions().await?;
        let [base] = self.znodes.copy([Znode(self.set.base().to_owned())]).await?;
        if base.znodes.is_empty() && !base.is_hidden && hosts.is_empty() {
            return Ok(None);
        }
        Ok(Some(Detail { summary: Summary { states, ..summary }, hosts, revisions }))
    }

    async fn without_hosts(&mut self) -> Result<Summary> {
        let set = self.set;
        let targets = [
            Znode(set.head()),
            Znode(set.controls()),
            Znode(set.terms()),
            Znode(set.progress()),
            ChildrenOf(set.old_lock()),
        ];
        let [head, controls, terms, progress, lock] = self.znodes.copy(targets).await?;
        let head_exists = head.is_hidden || !head.znodes.is_empty();
        let head: Option<Head> = self.znodes.parse_one(head).await?;
        let is_head_unknown = head_exists && head.is_none();
        let head = head.unwrap_or_default();
        let controls: Controls = self.znodes.parse_one(controls).await?.unwrap_or_default();
        Ok(Summary {
            path: set.source().to_owned(),
            revision: head.current.map(|current| current.revision),
            baseline: head.baseline,
            is_head_unknown,
            rollout: self.rollout(head.phase, terms, progress, &lock).await?,
            controls: controls.in_force(unix_ms()),
            states: BTreeMap::new(),
        })
    }

    async fn rollout(
        &mut self,
        phase: Phase,
        terms: Copies,
        progress: Copies,
        lock: &Copies,
    ) -> Result<Option<RolloutView>> {
        let is_promoting = matches!(phase, Phase::Promoting(_));
        let rollout = match phase {
            Phase::Idle => return Ok(None),
            Phase::Promoting(rollout) => rollout,
            // Head may hold placeholders that stop release 0.1. The real values are then in terms.
            Phase::Trial(in_head) => {
                let terms: Option<Rollout> = self.znodes.parse_one(terms).await?;
                terms.filter(|terms| terms.revision == in_head.revision).unwrap_or(in_head)
            }
        };
        let modified_ms = progress.znodes.first().map(|znode| znode.modified_ms);
        let progress: Option<serde_json::Value> = self.znodes.parse_one(progress).await?;
        let progress = progress.filter(|progress| progress["revision"] == rollout.revision);
        Ok(Some(RolloutView {
            rollout,
            is_promoting,
            has_driver: if lock.is_hidden { None } else { Some(!lock.znodes.is_empty()) },
            progress_ms: progress.as_ref().and(modified_ms),
            progress,
        }))
    }

    /// Each host's wave, from the table whose index is the blob `index`.
    async fn plan(&mut self, index: Hash) -> Result<BTreeMap<String, usize>> {
        let [index] = self.znodes.copy([Znode(self.set.blob(index))]).await?;
        let hashes: Vec<Hash> = self.znodes.parse_one(index).await?.unwrap_or_default();
        let targets = hashes.iter().take(MAX_PLAN_PARTS).map(|hash| Znode(self.set.blob(*hash)));
        let parts = self.znodes.copy_all(targets.collect()).await?;
        let znodes = parts.into_iter().flat_map(|part| part.znodes).collect();
        let parts: Parsed<BTreeMap<String, usize>> =
            self.znodes.parse(Copies { znodes, ..Copies::default() }).await?;
        offload(|| parts.into_known().flat_map(|(_, part)| part).collect()).await
    }

    /// Calls `then` with the set's hosts, on a thread that may take long.
    async fn with_hosts<T: Send + 'static>(
        &mut self,
        plan: BTreeMap<String, usize>,
        then: fn(Vec<HostView>) -> T,
    ) -> Result<T> {
        let [statuses] = self.znodes.copy([ChildrenOf(self.set.statuses())]).await?;
        let statuses = self.znodes.parse(statuses).await?;
        let source = self.set.source().to_owned();
        let agents = self.agents.clone();
        offload(move || then(hosts::join(&source, &agents, statuses, &plan))).await
    }

    async fn revisions(&mut self) -> Result<Vec<RevisionView>> {
        let targets = [ChildrenOf(self.set.revisions()), ChildrenOf(self.set.log())];
        let [revisions, outcomes] = self.znodes.copy(targets).await?;
        let revisions: Parsed<Revision> = self.znodes.parse(revisions).await?;
        let mut outcomes: Parsed<Outcome> = self.znodes.parse(outcomes).await?;
        offload(move || {
            let mut views = Vec::new();
            for (name, revision) in revisions.into_known() {
                let Ok(number) = name.parse() else { continue };
                let outcome = outcomes.values.remove(&name).and_then(Result::ok);
                views.push(RevisionView { number, revision, outcome });
            }
            views.sort_unstable_by_key(|view| std::cmp::Reverse(view.number));
            views
        })
        .await
    }
}

fn count_states(hosts: &[HostView]) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    for host in hosts {
        *counts.entry(host.state).or_default() += 1;
    }
    counts
}
