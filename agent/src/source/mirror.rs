//! What a `[[mirror]]` should hold: the tree, or the revision that this host is trying.

use super::{Fetched, Provenance, Wanted};
use crate::Fault;
use crate::disk::{Generation, Trial, WORK_PREFIX, blocking};
use globset::GlobMatcher;
use paddock_client::fleet::{Accept, Bodies, Changes, Hash, Kind, Label, Manifest, Phase};
use paddock_client::fleet::{Rollout, Set, Table, View, by_size};
use paddock_client::{Client, Error, Watches};
use std::collections::BTreeSet;
use std::sync::Arc;

const MAX_NAME_BYTES: usize = 255;

pub struct Mirror {
    pub view: View,
    allow: Option<Vec<GlobMatcher>>,
    host: String,
    /// This host's wave in a plan, and a table of changes, each read once a rollout.
    wave: Option<(Hash, Option<usize>)>,
    changes: Option<(Hash, Changes)>,
}

impl Mirror {
    pub fn new(set: Set, allow: Option<Vec<GlobMatcher>>, host: String) -> Self {
        Self { view: View::new(set), allow, host, wave: None, changes: None }
    }

    pub async fn read(
        &mut self,
        watches: &mut Watches,
        mut out: Fetched<'_>,
    ) -> Result<Wanted, Fault> {
        self.view.read(watches, &mut out).await?;
        let source = self.view.set.source().to_owned();
        if self.view.tree.root_stat().is_none() {
            return Err(Fault::Held(format!("the source {source} is missing")));
        }
        let tree = self.view.tree.manifest();
        let tree_digest = tree.digest();
        let phase = self.view.head.phase.clone();
        let wave = self.wave(watches.client(), &phase).await?;
        let followed = phase.followed(tree_digest, wave);
        let (files, trial) = match followed {
            Some(rollout) => self.follow(watches.client(), rollout, tree, &mut out).await?,
            None => (tree, None),
        };
        if phase.rollout().is_none() {
            self.changes = None;
        }
        files.check().map_err(|reason| Fault::Held(format!("in {source}: {reason}")))?;
        let digest = if followed.is_some() { files.digest() } else { tree_digest };
        let (label, provenance) = self.identify(digest);
        let (files, empty_dirs, skipped) = self.select(files);
        let cause = self.view.newest.take();
        let (head, zxid, files) = (&self.view.head, self.view.tree.zxid(), Arc::new(files));
        let asked = head.retry.hosts.is_empty() || head.retry.hosts.contains(&self.host);
        Ok(Wanted {
            generation: Generation { label, files, empty_dirs, trial, zxid, lost: [].into() },
            provenance,
            cause,
            retry: if asked { head.retry.asked_ms } else { 0 },
            rollout: phase.rollout().map(|rollout| rollout.revision),
            warning: self.view.distrust.clone().or(skipped),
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

    async fn follow(
        &mut self,
        client: &Client,
        rollout: &Rollout,
        tree: Manifest,
        out: &mut Fetched<'_>,
    ) -> Result<(Manifest, Option<Trial>), Error> {
        let set = &self.view.set;
        let (_, changes) = match self.changes.take().filter(|(hash, _)| *hash == rollout.changes) {
            Some(known) => self.changes.insert(known),
            None => {
                let rows = Table::open(client, set, rollout.changes).await?.rows().await?;
                self.changes.insert((rollout.changes, Changes(rows)))
            }
        };
        let files = rollout.overlay(tree, changes);
        let invalid = |reason: &str| Error::invalid(&set.head(), reason);
        files.check().map_err(|reason| invalid(&reason))?;
        let on_trial = matches!(self.view.head.phase, Phase::Trial(_));
        if on_trial && files.digest() != rollout.digest {
            return Err(invalid("its changes do not lead to its digest"));
        }

        let mut missing: Vec<_> = changes.0.values().filter_map(|change| change.new).collect();
        let store = out.store.clone();
        let missing = blocking(move || {
            missing.retain(|entry| !store.has(*entry));
            missing
        });
        for run in by_size(&missing.await, |entry| entry.size) {
            let hashes: Vec<Hash> = run.iter().map(|entry| entry.hash).collect();
            let bodies = set.read_blobs(client, &hashes).await?;
            if bodies.iter().zip(run).any(|(body, entry)| body.entry != *entry) {
                return Err(invalid("its changes give a wrong size"));
            }
            out.keep(bodies).await.map_err(Error::Keep)?;
        }
        let added = changes.0.iter().filter(|(_, change)| change.old.is_none());
        let added = added.map(|(name, _)| name.clone()).collect();
        Ok((files, on_trial.then_some(Trial { revision: rollout.revision, added })))
    }

    fn identify(&self, digest: Hash) -> (Label, Provenance) {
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
        (Label { revision, digest }, provenance)
    }

    /// The files and empty directories for this host, and a warning if a name cannot be a file's.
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
            let taken = || paddock_client::fleet::directories(name).chain([name.as_str()]);
            node.kind == Kind::Directory
                && node.stat.num_children == 0
                && !name.is_empty()
                && !taken().any(|name| files.contains_key(name))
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
