//! Writes a revision that has passed into the tree, one bounded multi at a time.

use super::archive::Origin;
use super::desk::{Desk, MAX_TRIES};
use super::outcome::{Ending, Outcome};
use anyhow::{Result, bail};
use paddock_client::fleet::{
    Change, Changes, Current, Kind, Phase, Rollout, Table, Tree, directories,
};
use paddock_client::path;
use paddock_client::zk::{self, Acl, Acls, CreateMode, MultiWriter};
use std::collections::{BTreeMap, BTreeSet, HashSet};

const MULTI_BYTES: usize = 512 << 10;
/// For an operation's header and ACL.
const OPERATION_BYTES: usize = 512;

enum Write {
    Delete { version: i32 },
    Set { data: Vec<u8>, version: i32 },
    Create { data: Vec<u8>, acl: Vec<Acl> },
}

/// The writes of one multi, by name relative to the source.
struct Batch<'a> {
    tree: &'a Tree,
    /// The directories that the finished tree has files in.
    lasting: &'a HashSet<&'a str>,
    writes: Vec<(String, Write)>,
    created: BTreeSet<String>,
    deleted: BTreeSet<String>,
}

impl Batch<'_> {
    fn delete(&mut self, name: &str) {
        if let Some(node) = self.tree.nodes().get(name).filter(|_| self.deleted.insert(name.into()))
        {
            self.writes.push((name.into(), Write::Delete { version: node.stat.version }));
        }
    }

    fn remove(&mut self, name: &str) {
        self.delete(name);
        for directory in directories(name).rev() {
            let is_empty =
                |batch: &Self| batch.tree.below(directory).all(|(n, _)| batch.deleted.contains(n));
            if !self.lasting.contains(directory) && is_empty(self) {
                self.delete(directory);
            }
        }
    }

    fn write(&mut self, name: &str, data: Vec<u8>, acl: Vec<Acl>) -> Result<()> {
        let tree = self.tree;
        let present = |name: &str| tree.nodes().get(name).filter(|_| !self.deleted.contains(name));
        let mut around = directories(name).chain([name]).chain(tree.below(name).map(|(n, _)| &**n));
        if let Some(taken) = around.find(|n| present(n).is_some_and(|n| n.kind == Kind::Ephemeral))
        {
            bail!("{taken:?} is an ephemeral znode where the revision has a file; end its session");
        }
        // An empty znode that has had children would read as a directory.
        if let Some(node) = present(name).filter(|node| node.kind != Kind::Directory)
            && (node.stat.cversion == 0 || !data.is_empty())
        {
            self.writes.push((name.into(), Write::Set { data, version: node.stat.version }));
            return Ok(());
        }
        let missing: Vec<_> = directories(name).filter(|above| present(above).is_none()).collect();
        for directory in missing.into_iter().filter(|name| self.created.insert((*name).into())) {
            self.writes
                .push((directory.into(), Write::Create { data: Vec::new(), acl: acl.clone() }));
        }
        let below: Vec<_> = tree.below(name).map(|(name, _)| name.as_str()).collect();
        below.into_iter().rev().chain([name]).for_each(|name| self.delete(name));
        self.writes.push((name.into(), Write::Create { data, acl }));
        Ok(())
    }
}

fn add(multi: &mut MultiWriter, node: &str, write: &Write) -> Result<(), zk::Error> {
    match write {
        Write::Delete { version } => multi.add_delete(node, Some(*version)),
        Write::Set { data, version } => multi.add_set_data(node, data, Some(*version)),
        Write::Create { data, acl } => {
            multi.add_create(node, data, &CreateMode::Persistent.with_acls(Acls::new(acl)))
        }
    }
}

impl Desk {
    /// Goes on from head's cursor, and ends with head idle and `outcome` in the log.
    pub async fn promote(&mut self, rollout: &Rollout, outcome: &Outcome) -> Result<()> {
        let changes =
            Changes(Table::open(&self.client, self.set(), rollout.changes).await?.rows().await?);
        let mut lost_races = 0;
        while let Phase::Promoting(rollout) = self.head().phase.clone() {
            lost_races += usize::from(!self.promote_some(rollout, &changes, outcome).await?);
            if lost_races == MAX_TRIES {
                return Err(self.restless());
            }
        }
        Ok(())
    }

    async fn promote_some(
        &mut self,
        mut rollout: Rollout,
        changes: &Changes,
        outcome: &Outcome,
    ) -> Result<bool> {
        let source = self.set().source().to_owned();
        let cost = |name: &str, change: &Change| {
            let operations = directories(name).count() + 1;
            let data = change.new.map_or(0, |entry| entry.size as usize);
            operations * (source.len() + name.len() + OPERATION_BYTES) + data
        };
        let mut tree = self.view.tree.manifest();
        let finished = rollout.overlay(tree.clone(), changes);
        let (mut due, mut bytes) = (Vec::new(), 0);
        for (name, change) in changes.ordered().skip(rollout.cursor) {
            bytes += cost(name, change);
            if bytes > MULTI_BYTES && !due.is_empty() {
                break;
            }
            rollout.cursor += 1;
            due.extend(tree.apply(name, change).then_some((name, change)));
        }
        let files: Vec<_> =
            due.iter().filter_map(|(name, c)| Some((*name, c.new.as_ref()?))).collect();
        let contents =
            self.bodies(Origin::Blobs, &files).await?.into_iter().zip(self.acls_of(&files).await?);
        let mut contents: BTreeMap<_, _> =
            files.iter().map(|(name, _)| *name).zip(contents).collect();

        let lasting = &finished.keys().flat_map(|name| directories(name)).collect();
        let (writes, created, deleted) = Default::default();
        let mut batch = Batch { tree: &self.view.tree, lasting, writes, created, deleted };
        for (name, _) in due {
            match contents.remove(name) {
                Some((body, acl)) => batch.write(name, body.bytes, acl)?,
                None => batch.remove(name),
            }
        }
        let (writes, mut head) = (batch.writes, self.head().clone());
        let (revision, digest, is_last) =
            (rollout.revision, rollout.digest, rollout.cursor >= changes.0.len());
        head.phase = Phase::Promoting(rollout);
        if is_last {
            let current = Current { revision, digest, pushed: true };
            (head.phase, head.current, head.baseline) =
                (Phase::Idle, Some(current), Some(revision));
        }
        let log = self.creation(self.set().outcome(revision), &outcome.ended(Ending::Done, ""));
        let add_all = |multi: &mut MultiWriter| {
            for (name, write) in &writes {
                add(multi, &path::join(&source, name), write)?;
            }
            if is_last { log(multi) } else { Ok(()) }
        };
        self.commit(head, add_all).await
    }
}
