//! `paddock push` and `paddock rollback`: they store a revision and run its rollout.
//!
//! Hosts see nothing until the one write of head that starts the rollout.

use super::exit::Exit;
use super::local::Local;
use super::store::blobs::{self, Origin};
use super::store::{self, HostWatcher, SetStore, garbage, revisions};
use super::{foreground, report};
use crate::options::Options;
use crate::output::{self, say};
use anyhow::{Context, Result, bail, ensure};
use humantime::parse_duration;
use paddock_client::Client;
use paddock_client::fleet::{Manifest, Phase, Rollout, Set, unix_ms};
use paddock_fleet::revision::{self, Kind, Revision};
use paddock_fleet::{MAX_CONFLICTS, Plan, Strategy, WaveSize};
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;
use tracing::{Instrument, info_span};

const MAX_MESSAGE_CHARACTERS: usize = 1000;
/// A push waits for the lock for two session timeouts and this margin, which is long enough for the
/// session of a push that has died to expire.
const LOCK_TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Exits 0 when done, 3 when rolled back, 4 on a conflict and 5 when paused.")]
pub struct Push {
    dir: PathBuf,
    path: Set,
    /// Go on even if that undoes a hand edit, which stays in the history
    #[arg(long)]
    overwrite_edits: bool,
    #[command(flatten)]
    flags: RolloutFlags,
}

#[derive(clap::Args)]
#[command(after_help = "Unless --waves, --canary or --bake is given, all hosts go back at once.")]
pub struct Rollback {
    path: Set,
    /// [default: the one that the tree held before]
    #[arg(value_parser = revision::parse_number)]
    revision: Option<u64>,
    #[command(flatten)]
    flags: RolloutFlags,
}

#[derive(clap::Args)]
struct RolloutFlags {
    /// Why, for the history
    #[arg(short, long, default_value = "", hide_default_value = true)]
    message: String,
    /// How many hosts have it after each wave [default: 1,10%,50%,100%]
    #[arg(long, value_delimiter = ',', value_name = "N|N%")]
    waves: Vec<WaveSize>,
    /// How long a wave must stay healthy [default: 30s]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    bake: Option<Duration>,
    /// The hosts of the first wave, by name or by label
    #[arg(long, value_delimiter = ',', value_name = "HOST|KEY=VALUE")]
    canary: Vec<String>,
    /// One wave of all hosts, with no bake; a failure still rolls it back
    #[arg(long, conflicts_with_all = ["waves", "canary"])]
    now: bool,
    /// How long a host may take before it counts as failed
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
    /// The percentage of admitted hosts that may fail, after the first wave
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=100))]
    budget: u8,
    /// Say what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl RolloutFlags {
    fn strategy(&self) -> Strategy {
        Strategy {
            waves: self.waves.clone(),
            canaries: self.canary.clone(),
            bake: self.bake,
            all_at_once: self.now,
            host_timeout: self.timeout,
            budget_percent: self.budget,
        }
    }
}

/// The files that a push or a rollback wants in the tree, and how they should get there.
struct Proposal<'a> {
    kind: Kind,
    manifest: &'a Manifest,
    origin: Origin<'a>,
    overwrites_edits: bool,
    strategy: Strategy,
    flags: RolloutFlags,
    options: &'a Options,
}

impl Push {
    pub async fn run(self, client: &Client, options: &Options) -> Result<()> {
        let local = Local::scan(&self.dir)?;
        let dir = self.dir.display();
        ensure!(!local.manifest.is_empty(), "{dir} has no files to push; check the path");
        let proposal = Proposal {
            kind: Kind::Push,
            manifest: &local.manifest,
            origin: Origin::Local(&local),
            overwrites_edits: self.overwrite_edits,
            strategy: self.flags.strategy(),
            flags: self.flags,
            options,
        };
        proposal.run(SetStore::open(client, self.path).await?).await
    }
}

impl Rollback {
    pub async fn run(mut self, client: &Client, options: &Options) -> Result<()> {
        let store = SetStore::open_existing(client, self.path).await?;
        ensure_no_rollout(&store)?;
        let outcomes = revisions::outcomes(&store).await?;
        let history = revisions::list(&store).await?;
        let tree_digest = store.view.tree.manifest().digest();
        let previous = revision::rollback_target(&history, &outcomes, tree_digest);
        let number =
            self.revision.or(previous).context("there is no earlier revision to go back to")?;
        if self.flags.message.is_empty() {
            self.flags.message = format!("back to r{number}");
        }
        let proposal = Proposal {
            kind: Kind::Rollback,
            manifest: &revisions::manifest(&store, number).await?,
            origin: Origin::Blobs,
            overwrites_edits: true,
            strategy: self.flags.strategy().for_rollback(),
            flags: self.flags,
            options,
        };
        proposal.run(store).await
    }
}

fn ensure_no_rollout(store: &SetStore) -> Result<()> {
    let Some(Rollout { revision, .. }) = store.head().phase.rollout() else { return Ok(()) };
    let source = store.set().source();
    bail!(Exit::Conflict(format!(
        "r{revision} is being rolled out; wait for it, or run `paddock rollout resume {source}` or \
         `paddock rollout abort {source}`"
    )))
}

/// The result of one attempt to start a rollout.
enum Attempt {
    /// The tree has these files already.
    Unchanged,
    /// Head was written, or another writer came first. Reading head tells which.
    CheckHead,
}

impl Proposal<'_> {
    async fn run(self, mut store: SetStore) -> Result<()> {
        self.ensure_no_conflict(&store).await?;
        let hosts = HostWatcher::open(&store.client, store.set()).await?.hosts;
        let plan = self.strategy.plan(&hosts)?;
        let plan_text = report::plan(&plan, &hosts, self.strategy.bake());
        if self.flags.dry_run {
            return self.print_dry_run(&store, &plan, &plan_text);
        }
        let span = info_span!("push", paddock.path = store.set().source());
        let push = async {
            store.prepare().await?;
            store.lock(Some(2 * self.options.session_timeout + LOCK_TIMEOUT_MARGIN)).await?;
            garbage::forget_long_offline_hosts(&store, &hosts).await;
            drop(hosts);
            match self.start(&mut store, &plan, &plan_text).await? {
                Some(rollout) => foreground::run(&mut store, rollout, self.options.json).await,
                None if self.options.json => output::json(
                    &json!({ "result": "unchanged", "revision": store.head().baseline }),
                ),
                None => say!("Nothing to push: {} has these files already.", store.set().source()),
            }
        };
        push.instrument(span).await
    }

    /// Refuses to start beside another rollout, or to undo a hand edit without being told to.
    async fn ensure_no_conflict(&self, store: &SetStore) -> Result<()> {
        ensure_no_rollout(store)?;
        if self.overwrites_edits {
            return Ok(());
        }
        let Some(baseline) = store.head().baseline else { return Ok(()) };
        let pushed = revisions::manifest(store, baseline).await?;
        let undone = revision::undone_edits(&pushed, &store.view.tree.manifest(), self.manifest);
        if !undone.is_empty() {
            bail!(Exit::Conflict(format!(
                "this would undo what was edited by hand since r{baseline}: {}. See `paddock diff` \
                 and `paddock pull`, or give --overwrite-edits",
                report::file_list(&undone)
            )));
        }
        Ok(())
    }

    fn print_dry_run(&self, store: &SetStore, plan: &Plan, plan_text: &str) -> Result<()> {
        let tree = store.view.tree.manifest();
        let changes = tree.changes_to(self.manifest);
        let changes = report::verbs(&changes);
        if self.options.json {
            let waves: Vec<Vec<_>> =
                (1..=plan.waves()).map(|wave| plan.hosts_of(wave).collect()).collect();
            let bake_seconds = self.strategy.bake().as_secs_f64();
            return output::json(&json!({
                "result": "dry_run",
                "changes": changes,
                "waves": waves,
                "bake_seconds": bake_seconds,
            }));
        }
        output::lines(changes.iter().map(|(name, verb)| format!("{verb:8} {name}")))?;
        say!("{plan_text}")?;
        say!("Dry run: {}. Nothing was written.", revision::summarize(&tree, self.manifest))
    }

    /// Stores the revision and puts its rollout in head. `None` if the tree has these files.
    async fn start(
        &self,
        store: &mut SetStore,
        plan: &Plan,
        plan_text: &str,
    ) -> Result<Option<Rollout>> {
        // The start time also identifies this push's rollout in head.
        let started_ms = unix_ms();
        for _ in 0..MAX_CONFLICTS {
            store.read().await?;
            if let Some(rollout) = store.head().phase.rollout()
                && rollout.started_ms == started_ms
            {
                return Ok(Some(rollout.clone()));
            }
            match self.try_to_start(store, plan, started_ms, plan_text).await {
                Ok(Attempt::Unchanged) => return Ok(None),
                Ok(Attempt::CheckHead) => {}
                // After a lost connection only head can say whether it was written.
                Err(error) if store::is_transient(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Err(store.too_many_conflicts())
    }

    async fn try_to_start(
        &self,
        store: &mut SetStore,
        plan: &Plan,
        started_ms: u64,
        plan_text: &str,
    ) -> Result<Attempt> {
        ensure_no_rollout(store)?;
        revisions::record_edits(store).await?;
        self.ensure_no_conflict(store).await?;
        let tree = store.view.tree.manifest();
        let mut head = store.head().clone();
        let changes = tree.changes_to(self.manifest);
        let parent = head.current.map(|current| current.revision);
        if changes.0.is_empty() {
            // Pushing what the tree holds adopts its hand edits, so later pushes may change them.
            if head.baseline != parent {
                head.baseline = parent;
                if !store.commit(head, |_| Ok(())).await? {
                    return Ok(Attempt::CheckHead);
                }
            }
            return Ok(Attempt::Unchanged);
        }
        let upload = blobs::upload_files(store, self.manifest, self.origin);
        let revision = Revision {
            kind: self.kind,
            manifest: upload.instrument(info_span!("upload")).await?,
            digest: self.manifest.digest(),
            parent,
            author: store::author(),
            message: output::shorten(&self.flags.message, MAX_MESSAGE_CHARACTERS),
            created_ms: started_ms,
            summary: revision::summarize(&tree, self.manifest),
        };
        let number = revisions::next_number(store).await?;
        head.phase = Phase::Trial(Rollout {
            revision: number,
            digest: revision.digest,
            base: tree.digest(),
            changes: blobs::upload_table(store, &changes.0).await?,
            plan: blobs::upload_table(store, &plan.0).await?,
            ..self.strategy.rollout(plan, started_ms)
        });
        if store.commit(head, store.create_json(store.set().revision(number), &revision)).await? {
            if !self.options.json {
                let new_files = changes.0.values().filter_map(|change| change.new);
                let size = output::bytes(new_files.map(|file| file.size).sum());
                let trace = store::trace_context().trace_id();
                say!("r{number}: {} ({size}). Trace {trace}", revision.summary)?;
                say!("{plan_text}")?;
            }
            garbage::collect(store).await?;
        }
        Ok(Attempt::CheckHead)
    }
}
