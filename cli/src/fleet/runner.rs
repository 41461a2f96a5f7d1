//! Runs a [`Controller`] against real servers: it supplies the clock and the reads, and performs
//! each action. Push, resume and the steward all use it, and must hold the set's lock.

use super::gates::Gates;
use super::store::progress::Publisher;
use super::store::{
    self, HostWatcher, LostWrites, RETRY_DELAY, SetStore, commit, drains, revisions,
};
use anyhow::Result;
use opentelemetry::trace::Status;
use paddock_client::fleet::{Changes, Hash, Head, Phase, Rollout, Table, View, unix_ms};
use paddock_fleet::{Action, Controller, Ending, Hosts, Now, Outcome, Plan, Progress};
use paddock_fleet::{GateRequest, GateState, Snapshot, Stage, head};
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The wait after a host reports, so that the many reports of a large wave are read together.
const REPORT_DEBOUNCE: Duration = Duration::from_millis(10);
/// How often the wait for hosts to revert checks its timeout.
const REVERT_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Runner<'a> {
    store: &'a mut SetStore,
    gates: &'a Gates,
    controller: Controller,
    publisher: Publisher,
    lost_commits: LostWrites,
    /// Of the store's tree, as of the last read during a trial.
    tree_digest: Hash,
    /// Present from the loading of the plan until the last wave is over.
    host_watcher: Option<HostWatcher>,
    stage: Stage,
    /// The span of `stage`. Head names it, which makes each host's apply a child of its wave.
    stage_span: Span,
}

impl<'a> Runner<'a> {
    pub fn new(store: &'a mut SetStore, rollout: Rollout, gates: &'a Gates) -> Self {
        let trace_id = store::trace_context().trace_id().to_string();
        Self {
            store,
            gates,
            publisher: Publisher::default(),
            lost_commits: LostWrites::default(),
            controller: Controller::new(rollout, trace_id),
            tree_digest: Hash::default(),
            host_watcher: None,
            stage: Stage::Transition,
            stage_span: Span::none(),
        }
    }

    /// Runs until the rollout ends or is paused, and rides out lost connections on the way.
    pub async fn run(&mut self, show: impl Fn(&Progress) -> Result<()>) -> Result<Outcome> {
        loop {
            match self.run_while_connected(&show).await {
                Err(error) if store::is_transient(&error) => {
                    self.controller.handle_disconnect();
                    sleep(RETRY_DELAY).await;
                }
                result => return result,
            }
        }
    }

    async fn run_while_connected(
        &mut self,
        show: impl Fn(&Progress) -> Result<()>,
    ) -> Result<Outcome> {
        let no_hosts = Hosts::new(self.store.set().source());
        self.host_watcher = None;
        self.read_store().await?;
        loop {
            if let Some(watcher) = &mut self.host_watcher
                && matches!(self.controller.stage(), Stage::Wave(_))
            {
                watcher.read().await?;
            }
            let snapshot = Snapshot {
                head: self.store.head(),
                tree: self.store.view.tree.as_manifest(),
                tree_digest: self.tree_digest,
                hosts: self.host_watcher.as_ref().map_or(&no_hosts, |watcher| &watcher.hosts),
            };
            let action = self.controller.poll(now(), snapshot);
            if let Some(progress) = self.controller.take_progress() {
                show(&progress)?;
                if !progress.is_final {
                    self.publisher.publish(self.store, self.controller.rollout(), &progress).await;
                }
            }
            self.follow_stage();
            let span = self.stage_span.clone();
            if let Some(outcome) = self.perform(action).instrument(span).await? {
                return Ok(outcome);
            }
        }
    }

    /// Returns the outcome if the action is to stop.
    async fn perform(&mut self, action: Action) -> Result<Option<Outcome>> {
        let client = &self.store.client;
        let set = self.store.set();
        match action {
            Action::LoadPlan(hash) => {
                let plan = Plan(Table::open(client, set, hash).await?.rows().await?);
                let mut watcher = HostWatcher::open(client, set).await?;
                let drains = drains::in_force(client).await.unwrap_or_default();
                watcher.hosts.drained = drains.into_keys().collect();
                self.host_watcher = Some(watcher);
                self.controller.handle_plan(plan);
            }
            Action::LoadChanges(hash) => {
                let changes = Changes(Table::open(client, set, hash).await?.rows().await?);
                self.controller.handle_changes(changes);
            }
            Action::ReadGates(request) => self.read_gates(&request).await?,
            Action::Commit(commit) => {
                if let Some(outcome) = &commit.outcome
                    && outcome.result == Ending::RolledBack
                {
                    Span::current().set_status(Status::error(outcome.reason.clone()));
                }
                let is_written =
                    self.lost_commits.count(commit::write(self.store, *commit).await)?;
                self.read_store().await?;
                self.controller.handle_commit(is_written);
            }
            Action::Wait(longest) => self.wait(longest).await?,
            Action::Paused(outcome) => return Ok(Some(outcome)),
            Action::Ended { if_not_logged } => {
                let mut log = revisions::outcomes(self.store).await?;
                return Ok(Some(log.remove(&if_not_logged.revision).unwrap_or(if_not_logged)));
            }
            Action::GiveUp => return Err(self.store.too_many_conflicts()),
        }
        Ok(None)
    }

    async fn read_gates(&mut self, request: &GateRequest) -> Result<()> {
        let source = self.store.set().source();
        let readings = self.gates.read(source, self.controller.rollout(), request).await;
        for breach in readings.iter().filter(|reading| reading.state == GateState::Breached) {
            let span =
                info_span!("gate", name = breach.name, query = breach.query, value = breach.value);
            span.set_status(Status::error(breach.to_string()));
        }
        self.controller.handle_gates(readings);
        // Gates may be slow enough that the controller never waits, and so never sees a pause.
        self.wait(Duration::ZERO).await
    }

    async fn wait(&mut self, longest: Duration) -> Result<()> {
        let host_reported = async {
            match &mut self.host_watcher {
                Some(watcher) => watcher.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.store.changed() => self.read_store().await?,
            () = host_reported => sleep(REPORT_DEBOUNCE).await,
            () = sleep(longest) => {}
        }
        Ok(())
    }

    async fn read_store(&mut self) -> Result<()> {
        self.store.read().await?;
        // A promotion reads after each batch, and must not hash the whole tree each time.
        if matches!(self.store.head().phase, Phase::Trial(_)) {
            self.tree_digest = self.store.view.tree.as_manifest().digest();
        }
        Ok(())
    }

    /// When the controller moves to another stage, ends what belonged to the last one.
    fn follow_stage(&mut self) {
        if self.stage == self.controller.stage() {
            return;
        }
        self.stage = self.controller.stage();
        self.stage_span = match self.stage {
            Stage::Wave(number) => {
                info_span!("wave", number, hosts = self.controller.plan().hosts_of(number).count())
            }
            Stage::Promotion => info_span!("promote"),
            Stage::Transition => Span::none(),
        };
        if !matches!(self.stage, Stage::Wave(_)) {
            self.host_watcher = None;
        }
    }

    /// Marks the rollout as paused in head, for a caller that has stopped running it.
    pub async fn pause(&mut self, reason: &str) -> Result<()> {
        self.store.read().await?;
        let pause = |_: &View, head: &mut Head| {
            head::pause_for(head, reason);
            Ok(())
        };
        self.store.update_head(pause).await
    }

    /// Gives up the lock, so that the next push need not wait for what this one still prints.
    pub async fn unlock(&mut self) {
        self.store.unlock().await;
    }

    /// What to report when the rollout is left unfinished for this reason.
    pub fn paused_outcome(&self, reason: &str) -> Outcome {
        self.controller.outcome(Ending::Paused, reason, now())
    }

    /// After a rollback, waits for the admitted hosts to be back on the tree. Returns how many are
    /// not back when the rollout's timeout for a host runs out.
    pub async fn wait_for_hosts_to_revert(&mut self) -> Result<usize> {
        let mut watcher = HostWatcher::open(&self.store.client, self.store.set()).await?;
        let started = Instant::now();
        let longest = Duration::from_millis(self.controller.rollout().deadline_ms);
        loop {
            let reverting = self.controller.hosts_still_reverting(&watcher.hosts);
            if reverting == 0 || started.elapsed() > longest {
                return Ok(reverting);
            }
            let _ = timeout(REVERT_POLL_INTERVAL, watcher.changed()).await;
            watcher.read().await?;
        }
    }
}

fn now() -> Now {
    Now { monotonic: Instant::now(), unix_ms: unix_ms() }
}
