//! A set's revisions and their blobs: storing them, reading them back, and dropping the old.

use super::desk::{Desk, MAX_TRIES, author, copyable};
use super::local::Local;
use super::roster::read_all;
use anyhow::{Context, Result, ensure};
use paddock_client::fleet::{Body, Current, Entry, Hash, Head, Manifest, Table};
use paddock_client::fleet::{acl, by_size, from_json, to_json, unix_ms};
use paddock_client::zk::{self, Acl, Acls, CreateMode, MultiWriter, Permission};
use paddock_client::{AtPath, optional, path, pipelined};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};

const KEPT_REVISIONS: usize = 50;
const KEPT_STATUS_MS: u64 = 30 * 24 * 3600 * 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    pub kind: Kind,
    /// A table of its files.
    pub manifest: Hash,
    pub digest: Hash,
    pub parent: Option<u64>,
    pub author: String,
    pub message: String,
    pub created_ms: u64,
    /// Against its parent, such as `2 changed, 1 added`.
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Push,
    Edit,
    Rollback,
}

/// Where the bodies of a manifest can be had.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Local(&'a Local),
    Tree,
    Blobs,
}

/// `r41` or `41`.
pub fn parse_number(text: &str) -> Result<u64, &'static str> {
    text.trim_start_matches('r').parse().map_err(|_| "write a revision as r41 or 41")
}

pub fn summarize(old: &Manifest, new: &Manifest) -> String {
    let changes = old.changes_to(new).0;
    let count = |old, new| {
        changes.values().filter(|c| (c.old.is_some(), c.new.is_some()) == (old, new)).count()
    };
    let counts = [
        (count(true, true), "changed"),
        (count(false, true), "added"),
        (count(true, false), "removed"),
    ];
    let parts =
        counts.iter().filter(|(count, _)| *count > 0).map(|(n, verb)| format!("{n} {verb}"));
    Some(parts.collect::<Vec<_>>().join(", "))
        .filter(|text| !text.is_empty())
        .unwrap_or("no change".into())
}

impl Desk {
    pub async fn revisions(&self) -> Result<BTreeMap<u64, Revision>> {
        let all = read_all(&self.client, &self.set().revisions()).await?.into_iter();
        Ok(all.filter_map(|(name, revision)| Some((name.parse().ok()?, revision))).collect())
    }

    pub async fn next_number(&self) -> Result<u64> {
        let parent = self.set().revisions();
        let names = optional(self.client.list_children(&parent).await).at(&parent)?;
        let numbers = names.iter().flatten().filter_map(|name| name.parse::<u64>().ok());
        Ok(numbers.max().unwrap_or(0).saturating_add(1))
    }

    pub async fn manifest_of(&self, number: u64) -> Result<Manifest> {
        let (node, source) = (self.set().revision(number), self.set().source());
        let (data, _) =
            optional(self.client.get_data(&node).await).at(&node)?.with_context(|| {
                format!("{source} has no revision r{number}; see `paddock history {source}`")
            })?;
        let revision: Revision = from_json(&node, &data)?;
        let table = Table::open(&self.client, self.set(), revision.manifest).await?;
        let manifest = Manifest(table.rows().await?);
        let is_sound = manifest.check().is_ok() && manifest.digest() == revision.digest;
        ensure!(is_sound, "{node}: its files do not match its digest");
        Ok(manifest)
    }

    /// `files` are few enough to hold in memory: see `by_size`.
    pub async fn bodies(
        &self,
        origin: Origin<'_>,
        files: &[(&String, &Entry)],
    ) -> Result<Vec<Body>> {
        let node = |name| path::join(self.set().source(), name);
        match origin {
            Origin::Local(local) => files.iter().map(|(name, _)| local.read(name)).collect(),
            Origin::Blobs => {
                let hashes: Vec<_> = files.iter().map(|(_, entry)| entry.hash).collect();
                Ok(self.set().read_blobs(&self.client, &hashes).await?)
            }
            Origin::Tree => {
                let replies = pipelined(files, |(name, _)| self.client.get_data(&node(name))).await;
                let checked = files.iter().zip(replies).map(|((name, entry), reply)| {
                    let body = optional(reply).at(&node(name))?.map(|(data, _)| Body::new(data));
                    body.filter(|body| body.entry == **entry).ok_or_else(|| self.restless())
                });
                checked.collect()
            }
        }
    }

    async fn stored_blobs(&self) -> Result<HashSet<Hash>> {
        let parent = self.set().blobs();
        let names = self.client.list_children(&parent).await.at(&parent)?;
        Ok(names.iter().filter_map(|name| Hash::parse(name)).collect())
    }

    /// Stores the bodies that are missing, each as readable as its file, and the manifest's table.
    pub async fn store(&self, manifest: &Manifest, origin: Origin<'_>) -> Result<Hash> {
        let (set, stored) = (self.set(), self.stored_blobs().await?);
        let files: Vec<_> = manifest.iter().collect();
        let mut wanted = BTreeMap::new();
        for (file, acl) in files.iter().zip(self.acls_of(&files).await?) {
            // What one file shows to anyone is no secret in another.
            if acl::allows_anyone(&acl, Permission::READ) || !wanted.contains_key(&file.1.hash) {
                wanted.insert(file.1.hash, (*file, acl));
            }
        }
        let (old, new): (Vec<_>, Vec<_>) =
            wanted.into_values().partition(|((_, entry), _)| stored.contains(&entry.hash));
        let found = pipelined(&old, |((_, e), _)| self.client.get_acl(&set.blob(e.hash))).await;
        for (((_, entry), acl), found) in old.iter().zip(found) {
            let blob = set.blob(entry.hash);
            if found.at(&blob)?.0 != *acl {
                self.client.set_acl(&blob, acl, None).await.at(&blob)?;
            }
        }
        for run in by_size(&new, |((_, entry), _)| entry.size) {
            let files: Vec<_> = run.iter().map(|(file, _)| *file).collect();
            let bodies = self.bodies(origin, &files).await?;
            self.upload(bodies.iter().zip(run.iter().map(|(_, acl)| &acl[..])).collect()).await?;
        }
        self.store_table(manifest).await
    }

    /// What each file has, or would be given.
    pub async fn acls_of(&self, files: &[(&String, &Entry)]) -> Result<Vec<Vec<Acl>>> {
        let nodes = self.view.tree.nodes();
        let nearest = |(name, _): &(&String, _)| {
            let above = paddock_client::fleet::directories(name).rev();
            let found = [name.as_str()].into_iter().chain(above).find(|n| nodes.contains_key(*n));
            path::join(self.set().source(), found.unwrap_or(""))
        };
        let paths: Vec<_> = files.iter().map(nearest).collect();
        let replies = pipelined(&paths, |node| self.client.get_acl(node)).await;
        let checked = paths.iter().zip(replies).map(|(node, reply)| {
            copyable(node, optional(reply).at(node)?.ok_or_else(|| self.restless())?.0)
        });
        checked.collect()
    }

    pub async fn store_table<V: Serialize>(&self, rows: &BTreeMap<String, V>) -> Result<Hash> {
        let (index, blobs) = Table::encode(rows);
        self.upload(blobs.iter().map(|blob| (blob, &self.view.source_acl[..])).collect()).await?;
        Ok(index)
    }

    async fn upload<'a>(&self, blobs: Vec<(&'a Body, &'a [Acl])>) -> Result<()> {
        let named = |(body, acl): (&'a Body, &'a [Acl])| {
            let options = CreateMode::Persistent.with_acls(Acls::new(acl));
            (self.set().blob(body.entry.hash), body, options)
        };
        let blobs: Vec<_> = blobs.into_iter().map(named).collect();
        let created =
            pipelined(&blobs, |(node, body, how)| self.client.create(node, &body.bytes, how));
        let mut failures = created.await.into_iter().filter_map(Result::err);
        let failure = failures.find(|error| *error != zk::Error::NodeExists);
        Ok(failure.map_or(Ok(()), Err).at(&self.set().blobs())?)
    }

    /// For `commit`: creates a JSON znode with the source's ACL.
    pub fn creation<T: Serialize>(
        &self,
        node: String,
        value: &T,
    ) -> impl FnOnce(&mut MultiWriter) -> Result<(), zk::Error> + use<T> {
        let (data, acl) = (to_json(value), self.view.source_acl.clone());
        move |multi| {
            multi.add_create(&node, &data, &CreateMode::Persistent.with_acls(Acls::new(&acl)))
        }
    }

    pub fn has_unrecorded_edits(&self) -> bool {
        let tree = self.view.tree.manifest();
        self.head().current.map_or(!tree.is_empty(), |current| current.digest != tree.digest())
    }

    /// Makes the tree a revision, if it is not one. The lock is held, and no rollout is under way.
    pub async fn record_edits(&mut self) -> Result<()> {
        for _ in 0..MAX_TRIES {
            if !self.has_unrecorded_edits() {
                return Ok(());
            }
            let (tree, number) = (self.view.tree.manifest(), self.next_number().await?);
            tree.check().map_err(anyhow::Error::msg).context(self.set().source().to_owned())?;
            let parent = self.head().current.map(|current| current.revision);
            let before = match parent {
                Some(parent) => self.manifest_of(parent).await?,
                None => Manifest::default(),
            };
            let revision = Revision {
                kind: Kind::Edit,
                manifest: self.store(&tree, Origin::Tree).await?,
                digest: tree.digest(),
                parent,
                author: format!("noticed by {}", author()),
                message: if parent.is_some() { "edited by hand" } else { "the tree as found" }
                    .into(),
                created_ms: unix_ms(),
                summary: summarize(&before, &tree),
            };
            let current =
                Some(Current { revision: number, digest: revision.digest, pushed: false });
            let baseline = self.head().baseline.or(Some(number));
            let head = Head { current, baseline, ..self.head().clone() };
            self.commit(head, self.creation(self.set().revision(number), &revision)).await?;
        }
        Err(self.restless())
    }

    /// The lock is held.
    pub async fn collect_garbage(&self) -> Result<()> {
        let (set, head) = (self.set(), self.head());
        let in_use = [head.baseline, head.current.map(|current| current.revision)];
        let (mut garbage, mut blobs, mut seen) =
            (Vec::new(), self.stored_blobs().await?, HashSet::new());
        for (age, (&number, revision)) in self.revisions().await?.iter().rev().enumerate() {
            if age >= KEPT_REVISIONS && !in_use.contains(&Some(number)) {
                garbage.extend([set.outcome(number), set.revision(number)]);
                continue;
            }
            let mut table = Table::open(&self.client, set, revision.manifest).await?;
            table.parts.retain(|part| seen.insert(*part));
            let bodies = table.rows::<Entry>().await?.into_values().map(|entry| entry.hash);
            for hash in bodies.chain(table.parts).chain([revision.manifest]) {
                blobs.remove(&hash);
            }
        }
        for index in head.phase.rollout().into_iter().flat_map(|r| [r.changes, r.plan]) {
            for hash in Table::open(&self.client, set, index).await?.parts.iter().chain([&index]) {
                blobs.remove(hash);
            }
        }
        garbage.extend(blobs.into_iter().map(|hash| set.blob(hash)));
        for deleted in pipelined(&garbage, |node| self.client.delete(node, None)).await {
            optional(deleted).at(set.base())?;
        }
        Ok(())
    }

    /// Forgets those of `offline` that have said nothing for a month.
    pub async fn forget_hosts(&self, offline: Vec<&String>) {
        let nodes: Vec<_> = offline.into_iter().map(|host| self.set().status(host)).collect();
        let stats = pipelined(&nodes, |node| self.client.check_stat(node)).await;
        for (node, stat) in nodes.iter().zip(stats) {
            if let Ok(Some(stat)) = stat
                && unix_ms().saturating_sub(stat.mtime as u64) > KEPT_STATUS_MS
            {
                let _ = self.client.delete(node, Some(stat.version)).await;
            }
        }
    }
}
