//! The files in which a job remembers its state across a crash. Each is replaced atomically.
//!
//! - `good.json`: the last generation that the service loaded successfully.
//! - `next.json`: an apply in progress. It is written before dest is first changed. It becomes
//!   `good.json` if the apply succeeds, and is removed after a revert.
//! - `reverted.json`: content that made the service fail.
//! - `held.json`: a hold that must survive a restart.
//!
//! The names of fields and variants here are the format of those files, so they must not change.

use super::attributes::Attributes;
use super::dir::Dir;
use super::rendering::Rendering;
use anyhow::{Context, Result};
use itertools::Itertools;
use paddock_client::fleet::{ContentId, Entry, Hash, Manifest, directories, to_json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

const GOOD: &str = "good.json";
const NEXT: &str = "next.json";
const REVERTED: &str = "reverted.json";
const HOLD: &str = "held.json";
/// More than the revisions that a set keeps.
const MAX_PAST_LABELS: usize = 64;

/// One whole content of dest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub label: ContentId,
    pub files: Arc<Manifest>,
    /// Directories that are wanted although they hold no file.
    pub empty_dirs: BTreeSet<String>,
    /// Those of the files that were decrypted, or rendered from something that was.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
    pub trial: Option<Trial>,
    /// The source's last change when this was read.
    pub zxid: i64,
    /// No `paddock accept` that this host had seen by then was given after this time.
    #[serde(default)]
    pub accept_ms: u64,
    /// Files that hand edits removed recently, and when, in Unix milliseconds.
    pub lost: BTreeMap<String, u64>,
    /// `None` if the job has no templates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendering: Option<Arc<Rendering>>,
}

impl Generation {
    /// What [`BadContent`] knows this by.
    pub fn digest(&self) -> Hash {
        self.rendering.as_ref().map_or(self.label.digest, |rendering| rendering.digest)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub revision: u64,
    /// Files that only the trial has. The guard does not count their removal as a loss.
    pub added: BTreeSet<String>,
}

/// A generation, and what the agent did to dest to install it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub generation: Generation,
    /// Directories that the agent made, and so may remove.
    pub made_dirs: BTreeSet<String>,
    /// In the good record it matters only during a trial, which may yet be rolled back.
    pub undo: Undo,
    #[serde(default, skip_serializing_if = "Past::is_empty")]
    pub past: Past,
}

/// What is needed to go back to an earlier generation, after the applies since have succeeded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Past {
    /// The digests in the labels of earlier good generations, oldest first.
    pub labels: Vec<Hash>,
    /// What the files of this generation displaced when earlier applies added them.
    pub displaced: BTreeMap<String, (Entry, Attributes)>,
}

impl Past {
    fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// What to put back if `next` is a return to an earlier generation. A file that is removed in
    /// any other way is meant to be gone, so nothing takes its place.
    pub fn restored_by(&self, next: &Generation) -> BTreeMap<String, (Entry, Attributes)> {
        if !self.labels.contains(&next.label.digest) {
            return BTreeMap::new();
        }
        let mut restored = self.displaced.clone();
        restored.retain(|name, _| !next.files.contains_key(name) && !next.files.collides(name));
        restored
    }
}

impl Record {
    /// The past of the generation that follows this one, if this is the good record.
    pub fn past_with_self(&self) -> Past {
        let mut past = self.past.clone();
        // Nothing can go back to the time before the first apply.
        if !past.is_empty() {
            past.displaced.extend(self.undo.displaced.clone());
        }
        past.displaced.retain(|name, _| self.generation.files.contains_key(name));
        let label = self.generation.label.digest;
        past.labels.retain(|earlier| *earlier != label);
        past.labels.push(label);
        past.labels.drain(..past.labels.len().saturating_sub(MAX_PAST_LABELS));
        past
    }

    pub(super) fn has_file(&self, name: &str) -> bool {
        self.generation.files.contains_key(name) || self.undo.displaced.contains_key(name)
    }

    pub fn directories(&self) -> BTreeSet<&str> {
        let generation = &self.generation;
        let names = generation.files.keys().chain(self.undo.displaced.keys());
        let parents = names.filter_map(|name| directories(name).next_back());
        // The names are sorted, so most have the same parent as the one before.
        let innermost = parents.dedup().chain(generation.empty_dirs.iter().map(String::as_str));
        innermost.flat_map(|name| directories(name).chain([name])).collect()
    }
}

/// What is needed to take an apply back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    /// Every name at which dest may differ from the good generation.
    pub touched: BTreeSet<String>,
    /// Files, links and empty directories that were there before the agent first wrote their name.
    pub displaced: BTreeMap<String, (Entry, Attributes)>,
    /// The agent's own files that had setuid, setgid or capabilities when they were replaced or
    /// removed. Only these same bytes get them back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub privileged: BTreeMap<String, (Entry, Attributes)>,
    /// The modes that files had before they became secrets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub plain_modes: BTreeMap<String, u32>,
    /// Whether the unit ran before the apply. If so and it is down later, nobody stopped it on
    /// purpose, and the agent starts it again.
    pub was_running: bool,
}

/// Content that the check rejected or that made the service fail. It is not tried again until a
/// retry is requested, or other content has been wanted in between.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BadContent {
    pub digest: Hash,
    /// The latest request to retry at the time of the failure, in Unix milliseconds.
    pub retry: u64,
    pub error: String,
}

/// A hold that does not end with time or with a restart of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    /// The source's zxid was seen below the good generation's.
    Rewound,
    /// The same, for a znode that a template reads.
    ReadsRewound,
    /// Hand edits removed too many files, or too many of the znodes that a template reads.
    Loss,
}

/// The content of all the journal's files.
#[derive(Clone, Default)]
pub struct JournalState {
    pub good: Option<Arc<Record>>,
    pub next: Option<Arc<Record>>,
    pub reverted: Option<BadContent>,
    pub hold: Option<Hold>,
}

pub struct Journal {
    directory: PathBuf,
}

impl Journal {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub fn load(&self) -> Result<JournalState> {
        Ok(JournalState {
            good: self.read(GOOD)?,
            next: self.read(NEXT)?,
            reverted: self.read(REVERTED)?,
            hold: self.read(HOLD)?,
        })
    }

    pub fn begin(&self, next: &Record) -> Result<()> {
        self.write(NEXT, Some(next))
    }

    /// The rename is not synced. If a power cut loses it, the apply is repeated, which is harmless.
    pub fn commit(&self) -> Result<()> {
        let renamed = fs::rename(self.directory.join(NEXT), self.directory.join(GOOD));
        renamed.with_context(|| format!("cannot write in {}", self.directory.display()))
    }

    pub fn abandon(&self) -> Result<()> {
        self.write(NEXT, None::<&Record>)
    }

    pub fn set_good(&self, good: &Record) -> Result<()> {
        self.write(GOOD, Some(good))
    }

    pub fn set_reverted(&self, reverted: Option<&BadContent>) -> Result<()> {
        self.write(REVERTED, reverted)
    }

    pub fn set_hold(&self, hold: Option<Hold>) -> Result<()> {
        self.write(HOLD, hold.as_ref())
    }

    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.directory.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        serde_json::from_slice(&bytes).with_context(|| {
            format!("{} is damaged; remove it to start again from the source", path.display())
        })
    }

    /// `None` removes the file.
    pub(super) fn write(&self, name: &str, value: Option<&impl Serialize>) -> Result<()> {
        let path = self.directory.join(name);
        let part = self.directory.join("part");
        let changed = match value {
            None if !path.exists() => return Ok(()),
            None => fs::remove_file(&path),
            Some(value) => File::create(&part).and_then(|mut file| {
                file.write_all(&to_json(value))?;
                file.sync_all()?;
                fs::rename(&part, &path)
            }),
        };
        let synced = changed.and_then(|()| Dir::open(&self.directory)?.sync());
        synced.with_context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_needs_the_directories_above_its_files_and_its_empty_ones() {
        let names = ["a/b/1", "a/b/2", "a/b/c/3", "a/b/d", "a/e/4", "top"];
        let files = Manifest(names.map(|name| (name.to_owned(), Entry::of(b""))).into());
        let empty_dirs = ["f/g".to_owned()].into();
        let generation = Generation { files: files.into(), empty_dirs, ..Generation::default() };
        let record = Record { generation, ..Record::default() };
        assert_eq!(record.directories(), ["a", "a/b", "a/b/c", "a/e", "f", "f/g"].into());
    }
}
