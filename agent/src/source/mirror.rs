//! Reads what a `[[mirror]]` should hold: the plain tree, or the revision being rolled out if this
//! host's wave has been admitted.
//!
//! The label describes the whole tree, before `allow` is applied, so that all hosts report the same
//! digest for the same revision.

use super::wanted::{CountingStore, Provenance, Wanted};
use crate::blocking::blocking;
use crate::disk::{Generation, Trial, WORK_PREFIX};
use crate::fault::Fault;
use crate::glob::Glob;
use paddock_client::fleet::{Accept, Bodies, Changes, ContentId, Hash, Kind, Manifest, Phase};
use paddock_client::fleet::{Rollout, Set, Table, View, chunks_by_size};
use paddock_client::{Client, Error, Watches};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The longest file name that Linux filesystems take.
const MAX_NAME_BYTES: usize = 255;

pub struct Mirror {
    pub view: View,
    allow: Option<Vec<Glob>>,
    host: String,
    /// This host's wave, cached under the hash of the rollout's plan.
    wave: Option<(Hash, Option<usize>)>,
    /// The rollout's changes, cached under their hash.
    changes: Option<(Hash, Changes)>,
}

impl Mirror {
    pub fn new(set: Set, allow: Option<Vec<Glob>>, host: String) -> Self {
        Self { view: View::new(set), allow, host, wave: None, changes: None }
    }

    pub async fn read(
        &mut self,
        watches: &mut Watches,
        mut store: CountingStore<'_>,
    ) -> Result<Wanted, Fault> {
        self.view.read(watches, &mut store).await?;
        let source = self.view.set.source().to_owned();
        if self.view.tree.root_stat().is_none() {
            return Err(Fault::Held(format!("the source {source} is missing")));
        }
        let tree = self.view.tree.manifest();
        let tree_digest = tree.digest();
        let phase = self.view.head.phase.clone();
        let wave = self.wave(watches.client(), &phase).await?;
        let rollout_for = phase.rollout_for(tree_digest, wave);
        let (files, trial) = match rollout_for {
            Some(rollout) => self.read_rollout(watches.client(), rollout, tree, &mut store).await?,
            None => (tree, None),
        };
        if phase.rollout().is_none() {
            self.changes = None;
        }
        files.check().map_err(|reason| Fault::Held(format!("in {source}: {reason}")))?;
        let digest = if rollout_for.is_some() { files.digest() } else { tree_digest };
        let (label, provenance) = self.identify(digest);
        let (files, empty_dirs, skipped) = self.select(files);
        let cause = self.view.newest.take();
        let head = &self.view.head;
        let zxid = self.view.tree.zxid();
        let files = Arc::new(files);
        let retry_includes_host =
            head.retry.hosts.is_empty() || head.retry.hosts.contains(&self.host);
        Ok(Wanted {
            generation: Generation { label, files, empty_dirs, trial, zxid, lost: [].into() },
            provenance,
            cause,
            retry: if retry_includes_host { head.retry.asked_ms } else { 0 },
            rollout: phase.rollout().map(|rollout| rollout.revision),
            warning: self.view.ignored_head_reason.clone().or(skipped),
        })
    }

    async fn wave(&mut self, client: &Client, phase: &Phase) -> Result<Option<usize>, Error> {
        let Phase::Trial(Rollout { plan, .. }) = *phase else { return Ok(None) };
        if self.wave.is_none_or(|(known, _)| known != plan) {
            let table = Table::open(client, &self.view.set, plan).await?;
            self.wave = Some((plan, table.get(&self.host).await?));
        }
        Ok(self.wave.and_then(|(_, wave)| wave))
    }

    /// Applies the rollout's changes to `tree`, verifies the result, and fetches the new bodies.
    async fn read_rollout(
        &mut self,
        client: &Client,
        rollout: &Rollout,
        tree: Manifest,
        store: &mut CountingStore<'_>,
    ) -> Result<(Manifest, Option<Trial>), Error> {
        let set = &self.view.set;
        let cached = match self.changes.take() {
            Some((hash, changes)) if hash == rollout.changes => changes,
            _ => Changes(Table::open(client, set, rollout.changes).await?.rows().await?),
        };
        let (_, changes) = self.changes.insert((rollout.changes, cached));
        let files = rollout.overlay(tree, changes);
        let invalid = |reason: &str| Error::invalid(&set.head(), reason);
        files.check().map_err(|reason| invalid(&reason))?;
        let on_trial = matches!(self.view.head.phase, Phase::Trial(_));
        if on_trial && files.digest() != rollout.digest {
            return Err(invalid("its changes do not lead to its digest"));
        }

        let mut missing: Vec<_> = changes.0.values().filter_map(|change| change.new).collect();
        let bodies_on_disk = store.store.clone();
        let missing = blocking(move || {
            missing.retain(|entry| !bodies_on_disk.has(*entry));
            missing
        });
        for batch in chunks_by_size(&missing.await, |entry| entry.size) {
            let hashes: Vec<Hash> = batch.iter().map(|entry| entry.hash).collect();
            let bodies = set.read_blobs(client, &hashes).await?;
            if bodies.iter().zip(batch).any(|(body, entry)| body.entry != *entry) {
                return Err(invalid("its changes give a wrong size"));
            }
            store.save(bodies).await.map_err(Error::Save)?;
        }
        if !on_trial {
            return Ok((files, None));
        }
        let added = changes.0.iter().filter(|(_, change)| change.old.is_none());
        let added = added.map(|(name, _)| name.clone()).collect();
        Ok((files, Some(Trial { revision: rollout.revision, added })))
    }

    /// Finds the revision that has this digest, if any, and how the content got there.
    fn identify(&self, digest: Hash) -> (ContentId, Provenance) {
        let head = &self.view.head;
        let rolling = head.phase.rollout().filter(|rollout| rollout.digest == digest);
        let current = head.current.filter(|current| current.digest == digest);
        let revision = rolling.map(|r| r.revision).or(current.map(|current| current.revision));
        let provenance = if head.accept == Some(Accept { digest, zxid: self.view.tree.zxid() }) {
            Provenance::Accepted
        } else if rolling.is_some() || current.is_some_and(|current| current.pushed) {
            Provenance::Pushed
        } else {
            Provenance::HandEdit
        };
        (ContentId { revision, digest }, provenance)
    }

    /// Applies `allow`. Returns the files and the empty directories for this host, and a warning if
    /// a file was skipped because its name cannot be used on disk.
    fn select(&self, mut files: Manifest) -> (Manifest, BTreeSet<String>, Option<String>) {
        let allowed = |name: &str| {
            self.allow.as_ref().is_none_or(|allow| allow.iter().any(|glob| glob.is_match(name)))
        };
        let usable = |name: &str| {
            name.split('/')
                .all(|step| step.len() <= MAX_NAME_BYTES && !step.starts_with(WORK_PREFIX))
        };
        let nodes = self.view.tree.nodes().iter();
        let empty = nodes.filter(|(name, node)| {
            let name_and_parents =
                || paddock_client::fleet::directories(name).chain([name.as_str()]);
            node.kind == Kind::Directory
                && node.stat.num_children == 0
                && !name.is_empty()
                && !name_and_parents().any(|name| files.contains_key(name))
        });
        let empty = empty.map(|(name, _)| name).filter(|name| allowed(name) && usable(name));
        let empty_dirs = empty.cloned().collect();
        let unusable = files.keys().find(|name| allowed(name) && !usable(name));
        let warning =
            unusable.map(|name| format!("skipping {name:.80}: no file can have that name"));
        files.0.retain(|name, _| allowed(name) && usable(name));
        (files, empty_dirs, warning)
    }
}
