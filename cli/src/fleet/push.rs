//! `paddock push` and `paddock rollback`: from files to a rollout in head.

use super::archive::{self, Kind, Origin, Revision};
use super::desk::{self, Desk, MAX_TRIES};
use super::local::Local;
use super::outcome::Ending;
use super::plan::{Candidate, Plan, Reach};
use super::roster::Roster;
use super::{Exit, compare, rollout};
use crate::options::Options;
use crate::output::{self, count, say};
use anyhow::{Context, Result, bail, ensure};
use humantime::{format_duration, parse_duration};
use paddock_client::Client;
use paddock_client::fleet::{Manifest, Phase, Rollout, Set, State, unix_ms};
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;
use tracing::{Instrument, info_span};

const DEFAULT_WAVES: [Reach; 3] = [Reach::Hosts(1), Reach::Percent(10.0), Reach::Percent(50.0)];
const DEFAULT_BAKE: Duration = Duration::from_secs(30);
const MAX_MESSAGE_CHARACTERS: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Exits 0 when done, 3 when rolled back, 4 on a conflict and 5 when paused.")]
pub struct Push {
    dir: PathBuf,
    path: Set,
    /// Go on even if that undoes a hand edit, which stays in the history
    #[arg(long)]
    overwrite_edits: bool,
    #[command(flatten)]
    pace: Pace,
}

#[derive(clap::Args)]
#[command(after_help = "Unless --waves, --canary or --bake is given, all hosts go back at once.")]
pub struct Rollback {
    path: Set,
    /// [default: the one that the tree held before]
    #[arg(value_parser = archive::parse_number)]
    revision: Option<u64>,
    #[command(flatten)]
    pace: Pace,
}

#[derive(clap::Args)]
struct Pace {
    /// Why, for the history
    #[arg(short, long, default_value = "", hide_default_value = true)]
    message: String,
    /// How many hosts have it after each wave [default: 1,10%,50%,100%]
    #[arg(long, value_delimiter = ',', value_name = "N|N%")]
    waves: Vec<Reach>,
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

struct Proposal<'a> {
    kind: Kind,
    manifest: &'a Manifest,
    origin: Origin<'a>,
    overwrites_edits: bool,
    pace: Pace,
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
            pace: self.pace,
            options,
        };
        proposal.run(Desk::open(client, self.path).await?).await
    }
}

impl Rollback {
    pub async fn run(self, client: &Client, options: &Options) -> Result<()> {
        let (desk, mut pace) = (Desk::open_existing(client, self.path).await?, self.pace);
        refuse_beside_rollout(&desk)?;
        let (outcomes, tree) = (desk.outcomes().await?, desk.view.tree.manifest().digest());
        let was_in_tree = |(number, revision): &(u64, Revision)| {
            let passed = outcomes.get(number).is_some_and(|outcome| outcome.result == Ending::Done);
            revision.digest != tree && (passed || revision.kind == Kind::Edit)
        };
        let before =
            desk.revisions().await?.into_iter().rfind(was_in_tree).map(|(number, _)| number);
        let number =
            self.revision.or(before).context("there is no earlier revision to go back to")?;
        pace.now |= pace.waves.is_empty() && pace.canary.is_empty() && pace.bake.is_none();
        if pace.message.is_empty() {
            pace.message = format!("back to r{number}");
        }
        let (manifest, origin) = (&desk.manifest_of(number).await?, Origin::Blobs);
        Proposal { kind: Kind::Rollback, manifest, origin, overwrites_edits: true, pace, options }
            .run(desk)
            .await
    }
}

fn refuse_beside_rollout(desk: &Desk) -> Result<()> {
    let Some(Rollout { revision, .. }) = desk.head().phase.rollout() else { return Ok(()) };
    let source = desk.set().source();
    bail!(Exit::Conflict(format!(
        "r{revision} is being rolled out; wait for it, or run `paddock rollout resume {source}` or \
         `paddock rollout abort {source}`"
    )))
}

impl Pace {
    fn bake(&self) -> Duration {
        self.bake.unwrap_or(if self.now { Duration::ZERO } else { DEFAULT_BAKE })
    }

    fn plan(&self, roster: &Roster) -> Result<Plan> {
        let hosts = roster.live().map(|(name, host)| {
            let is_telling =
                roster.statuses.get(name).is_some_and(|status| status.state == State::Ok);
            Candidate { name, labels: &host.labels, is_telling }
        });
        let by_default = self.waves.is_empty() && !self.now;
        let plan = Plan::new(
            hosts.collect(),
            if by_default { &DEFAULT_WAVES } else { &self.waves },
            &self.canary,
        )?;
        ensure!(
            plan.waves() > 0 || self.now || roster.statuses.is_empty(),
            "every host that mirrors this is offline, so none can try it; --now writes it untried"
        );
        Ok(plan)
    }

    fn describe(&self, plan: &Plan, roster: &Roster) -> String {
        if plan.waves() == 0 {
            return "No live host mirrors this, so it goes straight into the tree.".into();
        }
        let sizes = (1..=plan.waves()).map(|wave| plan.hosts_of(wave).count().to_string());
        let first: Vec<_> = plan.hosts_of(1).map(String::as_str).collect();
        format!(
            "{} live, {} offline. Waves of {}, starting with {}; each bakes for {}, and a failure rolls back.",
            count(plan.0.len(), "host"),
            roster.offline().count(),
            sizes.collect::<Vec<_>>().join(", "),
            output::shorten(&first.join(", "), 60),
            format_duration(self.bake()),
        )
    }
}

impl Proposal<'_> {
    async fn run(self, mut desk: Desk) -> Result<()> {
        self.check(&desk).await?;
        let roster = Roster::open(&desk.client, desk.set()).await?;
        let plan = self.pace.plan(&roster)?;
        if self.pace.dry_run {
            return self.rehearse(&desk, &plan, &roster);
        }
        let span = info_span!("push", paddock.path = desk.set().source());
        let push = async {
            desk.prepare().await?;
            // Long enough for the lock of a push that has died to expire.
            desk.lock(Some(2 * self.options.session_timeout + Duration::from_secs(5))).await?;
            desk.forget_hosts(roster.offline().collect()).await;
            let about_hosts = self.pace.describe(&plan, &roster);
            drop(roster);
            match self.begin(&mut desk, &plan, &about_hosts).await? {
                Some(begun) => rollout::attend(&mut desk, begun, self.options.json).await,
                None if self.options.json => output::json(
                    &json!({ "result": "unchanged", "revision": desk.head().baseline }),
                ),
                None => say!("Nothing to push: {} has these files already.", desk.set().source()),
            }
        };
        push.instrument(span).await
    }

    async fn check(&self, desk: &Desk) -> Result<()> {
        refuse_beside_rollout(desk)?;
        let Some(baseline) = desk.head().baseline.filter(|_| !self.overwrites_edits) else {
            return Ok(());
        };
        let edits = desk.manifest_of(baseline).await?.changes_to(&desk.view.tree.manifest()).0;
        let undone =
            edits.iter().filter(|(name, edit)| self.manifest.get(*name) != edit.new.as_ref());
        let undone: Vec<_> = undone.map(|(name, _)| name.as_str()).collect();
        if !undone.is_empty() {
            bail!(Exit::Conflict(format!(
                "this would undo what was edited by hand since r{baseline}: {}. See `paddock diff` \
                 and `paddock pull`, or give --overwrite-edits",
                output::shorten(&undone.join(", "), 200)
            )));
        }
        Ok(())
    }

    fn rehearse(&self, desk: &Desk, plan: &Plan, roster: &Roster) -> Result<()> {
        let tree = desk.view.tree.manifest();
        let changes = tree.changes_to(self.manifest);
        if self.options.json {
            let waves: Vec<Vec<_>> =
                (1..=plan.waves()).map(|wave| plan.hosts_of(wave).collect()).collect();
            let (changes, bake_seconds) =
                (compare::verbs(&changes), self.pace.bake().as_secs_f64());
            return output::json(
                &json!({ "result": "dry_run", "changes": changes, "waves": waves, "bake_seconds": bake_seconds }),
            );
        }
        output::lines(
            compare::verbs(&changes).iter().map(|(name, verb)| format!("{verb:8} {name}")),
        )?;
        say!("{}", self.pace.describe(plan, roster))?;
        say!("Dry run: {}. Nothing was written.", archive::summarize(&tree, self.manifest))
    }

    /// Stores the revision and puts its rollout in head. `None` if the tree has these files.
    async fn begin(
        &self,
        desk: &mut Desk,
        plan: &Plan,
        about_hosts: &str,
    ) -> Result<Option<Rollout>> {
        let started_ms = unix_ms();
        for _ in 0..MAX_TRIES {
            desk.read().await?;
            if let Some(begun) = desk.head().phase.rollout().filter(|r| r.started_ms == started_ms)
            {
                return Ok(Some(begun.clone()));
            }
            match self.try_to_begin(desk, plan, started_ms, about_hosts).await {
                Ok(false) => return Ok(None),
                Err(error) if !desk::is_passing(&error) => return Err(error),
                // After a lost connection only head can say whether it was written.
                _ => {}
            }
        }
        Err(desk.restless())
    }

    /// False if there is nothing to begin.
    async fn try_to_begin(
        &self,
        desk: &mut Desk,
        plan: &Plan,
        started_ms: u64,
        about_hosts: &str,
    ) -> Result<bool> {
        refuse_beside_rollout(desk)?;
        desk.record_edits().await?;
        self.check(desk).await?;
        let (tree, mut head) = (desk.view.tree.manifest(), desk.head().clone());
        let (changes, parent) = (tree.changes_to(self.manifest), head.current.map(|c| c.revision));
        if changes.0.is_empty() {
            let is_agreed = std::mem::replace(&mut head.baseline, parent) == parent;
            return Ok(!is_agreed && !desk.commit(head, |_| Ok(())).await?);
        }
        let manifest =
            desk.store(self.manifest, self.origin).instrument(info_span!("upload")).await?;
        let revision = Revision {
            kind: self.kind,
            manifest,
            digest: self.manifest.digest(),
            parent,
            author: desk::author(),
            message: output::shorten(&self.pace.message, MAX_MESSAGE_CHARACTERS),
            created_ms: started_ms,
            summary: archive::summarize(&tree, self.manifest),
        };
        let rollout = Rollout {
            revision: desk.next_number().await?,
            digest: revision.digest,
            base: tree.digest(),
            changes: desk.store_table(&changes.0).await?,
            plan: desk.store_table(&plan.0).await?,
            waves: plan.waves(),
            started_ms,
            bake_ms: self.pace.bake().as_millis() as u64,
            deadline_ms: self.pace.timeout.as_millis() as u64,
            budget_percent: self.pace.budget.into(),
            ..Rollout::default()
        };
        let number = rollout.revision;
        head.phase = Phase::Trial(rollout);
        if desk.commit(head, desk.creation(desk.set().revision(number), &revision)).await? {
            let bytes =
                changes.0.values().filter_map(|change| change.new).map(|new| new.size).sum();
            let trace = desk::trace_context().trace_id();
            if !self.options.json {
                say!("r{number}: {} ({}). Trace {trace}", revision.summary, output::bytes(bytes))?;
                say!("{about_hosts}")?;
            }
            desk.collect_garbage().await?;
        }
        Ok(true)
    }
}
