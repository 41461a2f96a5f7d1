//! What a job remembers across a crash.
//!
//! `good.json` is the generation that the service last took. `next.json` exists from before the
//! first change to dest until the verdict, and then becomes `good.json` or is removed.

use super::dir::Dir;
use crate::config::Access;
use anyhow::{Context, Result};
use paddock_client::fleet::{Entry, Hash, Label, Manifest, to_json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

const GOOD: &str = "good.json";
const NEXT: &str = "next.json";
const REFUSAL: &str = "reverted.json";
const HOLD: &str = "held.json";

/// One whole content of dest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub label: Label,
    pub files: Arc<Manifest>,
    /// Directories that are wanted although they hold no file.
    pub empty_dirs: BTreeSet<String>,
    pub trial: Option<Trial>,
    /// The source's last change when this was read.
    pub zxid: i64,
    /// Files that hand edits removed lately, and when, in Unix milliseconds.
    pub lost: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub revision: u64,
    /// Files that the tree never had, so that their going is no loss.
    pub added: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub generation: Generation,
    /// Directories that the agent made, and so may remove.
    pub made_dirs: BTreeSet<String>,
    /// In the good record it matters only during a trial, which may yet be rolled back.
    pub undo: Undo,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    /// Every name at which dest may differ from the good generation.
    pub touched: BTreeSet<String>,
    /// Files that were there before the agent first wrote their name.
    pub displaced: BTreeMap<String, (Entry, Access)>,
    /// If the unit is down later, then it was not stopped on purpose.
    pub was_running: bool,
}

/// Content that broke the service. It is not tried again while it stays wanted and no later
/// retry is asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub digest: Hash,
    pub retry: u64,
    pub error: String,
}

/// A hold that neither time nor a restart may lift.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    /// The source's zxid was seen below the good generation's.
    Rewound,
    Loss,
}

/// All of the journal.
#[derive(Clone, Default)]
pub struct Memory {
    pub good: Option<Arc<Record>>,
    pub next: Option<Arc<Record>>,
    pub refusal: Option<Refusal>,
    pub hold: Option<Hold>,
}

pub struct Journal {
    directory: PathBuf,
}

impl Journal {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub fn load(&self) -> Result<Memory> {
        Ok(Memory {
            good: self.read(GOOD)?,
            next: self.read(NEXT)?,
            refusal: self.read(REFUSAL)?,
            hold: self.read(HOLD)?,
        })
    }

    pub fn begin(&self, next: &Record) -> Result<()> {
        self.write(NEXT, Some(next))
    }

    /// Not synced: if the rename is lost with the power, the apply is only finished once more.
    pub fn commit(&self) -> Result<()> {
        let renamed = fs::rename(self.directory.join(NEXT), self.directory.join(GOOD));
        renamed.with_context(|| format!("cannot write in {}", self.directory.display()))
    }

    pub fn abandon(&self) -> Result<()> {
        self.write(NEXT, None::<&Record>)
    }

    pub fn relabel(&self, good: &Record) -> Result<()> {
        self.write(GOOD, Some(good))
    }

    pub fn set_refusal(&self, refusal: Option<&Refusal>) -> Result<()> {
        self.write(REFUSAL, refusal)
    }

    pub fn set_hold(&self, hold: Option<Hold>) -> Result<()> {
        self.write(HOLD, hold.as_ref())
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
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
    fn write(&self, name: &str, value: Option<&impl Serialize>) -> Result<()> {
        let (path, part) = (self.directory.join(name), self.directory.join("part"));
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
