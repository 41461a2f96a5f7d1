//! Stores a revision and starts its rollout.
//!
//! Hosts see nothing until the one write of head that starts it. A proposal that is refused, by a
//! conflict or by an ACL, changes nothing.

use super::exit::Exit;
use super::gates::{GateFlags, Gates, Reach};
use super::runner::Runner;
use super::store::blobs::{self, Origin};
use super::store::{self, SetStore, acls, compat, garbage, identity, permission, revisions};
use super::{note, report};
use crate::options::Options;
use crate::output::{self, say};
use anyhow::{Result, bail, ensure};
use paddock_client::fleet::{Content, Controls, Manifest, Phase, Rollout, unix_ms};
use paddock_fleet::compat::guarded_rollout;
use paddock_fleet::revision::{self, Kind, Revision};
use paddock_fleet::{Ending, MAX_CONFLICTS, Plan, Strategy};
use tracing::{Instrument, info_span};

const MAX_MESSAGE_CHARACTERS: usize = 1000;

/// The files that a push or a rollback wants in the tree, and how they should get there.
pub struct Proposal<'a> {
    pub kind: Kind,
    pub manifest: &'a Manifest,
    pub origin: Origin<'a>,
    pub overwrites_edits: bool,
    /// These files once passed a rollout, so a freeze does not stop them.
    pub has_passed: bool,
    pub strategy: Strategy,
    pub message: String,
    pub commit: Option<String>,
}

pub fn ensure_no_rollout(store: &SetStore) -> Result<()> {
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
    /// Writes the files of revision `number` into the tree, without trying them on any host.
    pub async fn restore_tree(
        store: &mut SetStore,
        manifest: &Manifest,
        number: u64,
        options: &Options,
    ) -> Result<()> {
        let proposal = Proposal {
            kind: Kind::Rollback,
            manifest,
            origin: Origin::Blobs,
            overwrites_edits: true,
            has_passed: true,
            strategy: Strategy::default(),
            message: format!("back to r{number}, discarding edits made during the freeze"),
            commit: None,
        };
        proposal.prepare(store, options).await?;
        if let Some(rollout) = proposal.start(store, &Plan::default(), None).await? {
            let no_gates = Gates::new(&GateFlags::default(), Reach::ListedUrls)?;
            let outcome = Runner::new(store, rollout, &no_gates).run(|_| Ok(())).await?;
            ensure!(outcome.result == Ending::Done, Exit::Conflict(outcome.reason));
        }
        Ok(())
    }

    /// Checks that the ACLs allow every change, makes the set's znodes, takes its lock, and records
    /// the tree's ACLs.
    pub async fn prepare(&self, store: &mut SetStore, options: &Options) -> Result<()> {
        let changes = store.view.tree.manifest().changes_to(self.manifest);
        permission::ensure_may_change(store, &changes).await?;
        store::prepare(store).await?;
        store.lock_for_push(options.session_timeout).await?;
        revisions::recover_acls(store).await?;
        acls::record_tree(store).await
    }

    /// Refuses to start beside another rollout or during a freeze, or to undo a hand edit without
    /// being told to.
    pub async fn ensure_no_conflict(&self, store: &SetStore) -> Result<()> {
        ensure_no_rollout(store)?;
        if let Some(freeze) = store.view.controls.in_force(unix_ms()).freeze
            // Once its time is over it only keeps hand edits back, and a push settles those.
            && (freeze.note.is_in_force(unix_ms()) || freeze.note.is_unverified)
            // Hosts that cannot verify the freeze would not follow a rollback either.
            && (!self.has_passed || (freeze.note.is_unverified && self.strategy.terms.is_rollback))
        {
            let source = store.set().source();
            let note = note::describe(&freeze.note);
            bail!(Exit::Conflict(format!(
                "{source} is frozen, {note}. See `paddock unfreeze {source}`"
            )));
        }
        // Nobody means to keep the deletion of a whole tree and push to it as well.
        if self.overwrites_edits || store.view.tree.files().next().is_none() {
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

    /// Stores the revision and puts its rollout in head. `None` if the tree has these files.
    /// If there are `plan_lines`, it prints them under a line about the revision.
    pub async fn start(
        &self,
        store: &mut SetStore,
        plan: &Plan,
        plan_lines: Option<&[String]>,
    ) -> Result<Option<Rollout>> {
        // The start time also identifies this push's rollout in head.
        let started_ms = unix_ms();
        let mut lost_writes = store::LostWrites::default();
        for _ in 0..MAX_CONFLICTS {
            store.read().await?;
            if let Some(rollout) = store.head().phase.rollout()
                && rollout.started_ms == started_ms
            {
                return Ok(Some(rollout.clone()));
            }
            match lost_writes.count(self.try_to_start(store, plan, started_ms, plan_lines).await) {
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
        plan_lines: Option<&[String]>,
    ) -> Result<Attempt> {
        ensure_no_rollout(store)?;
        revisions::record_edits(store).await?;
        self.ensure_no_conflict(store).await?;
        let tree = store.view.tree.manifest();
        let mut head = store.head().clone();
        let changes = tree.changes_to(self.manifest);
        let parent = head.current.map(|current| current.revision);
        let mut controls = store.view.controls.in_force(unix_ms());
        let frozen = controls.freeze.as_ref().map(|freeze| freeze.content);
        if changes.0.is_empty() && frozen.is_none_or(|frozen| frozen.digest == tree.digest()) {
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
            author: identity::author(),
            identity: identity::authenticated(&store.client).await,
            commit: self.commit.clone(),
            message: output::shorten(&self.message, MAX_MESSAGE_CHARACTERS),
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
        let mut new_controls: Option<Controls> = None;
        if let Some(freeze) = &mut controls.freeze {
            freeze.rollback = Some(Content {
                revision: number,
                manifest: revision.manifest,
                digest: revision.digest,
            });
            new_controls = Some(controls);
        }
        if guarded_rollout(&head).is_some() {
            compat::close_old_lock(&store.client, store.set(), &store.view.source_acl).await;
        }
        let create = store.create_json(store.set().revision(number), &revision);
        if store.commit_with_controls(head, new_controls, create).await? {
            if let Some(plan_lines) = plan_lines {
                let new_files = changes.0.values().filter_map(|change| change.new);
                let size = output::bytes(new_files.map(|file| file.size).sum());
                let trace = store::trace_context().trace_id();
                say!("r{number}: {} ({size}). Trace {trace}", revision.summary)?;
                output::lines(plan_lines)?;
                if let Some(edits) = parent
                    && frozen.is_some_and(|frozen| frozen.digest != tree.digest())
                    && self.overwrites_edits
                {
                    say!(
                        "This replaces the hand edits made during the freeze. They are kept as r{edits}."
                    )?;
                }
            }
            garbage::collect(store).await?;
        }
        Ok(Attempt::CheckHead)
    }
}
