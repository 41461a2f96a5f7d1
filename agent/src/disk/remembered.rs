//! Remembers the attributes of a job's files and directories, in `attributes.json`.
//!
//! Without this, a 0600 file that is deleted on the host, or removed by a push that is then
//! reverted, would come back readable by everyone. A directory's key ends with a slash.

use super::attributes::Attributes;
use super::dir::Dir;
use super::journal::Journal;
use anyhow::Result;
use paddock_client::fleet::Manifest;
use std::collections::BTreeMap;

const FILE: &str = "attributes.json";
/// How many files that are no longer wanted are remembered, beyond two whole generations.
const MAX_REMOVED_FILES: usize = 4096;

pub struct Remembered {
    files: BTreeMap<String, Attributes>,
    is_saved: bool,
}

impl Remembered {
    pub fn load(journal: &Journal) -> Result<Self> {
        Ok(Self { files: journal.read(FILE)?.unwrap_or_default(), is_saved: true })
    }

    pub fn get(&self, name: &str) -> Option<&Attributes> {
        self.files.get(name)
    }

    pub fn set(&mut self, name: &str, attributes: &Attributes) {
        if self.get(name) != Some(attributes) {
            self.files.insert(name.to_owned(), attributes.clone());
            self.is_saved = false;
        }
    }

    /// Notes the attributes of the directory `name` in `dest`, if it exists.
    pub fn note_directory(&mut self, dest: &Dir, name: &str) {
        if let Ok(attributes) = dest.open_subdir(name).and_then(|found| found.attributes()) {
            self.set(&format!("{name}/"), &attributes);
        }
    }

    /// Gives a directory that was just made what the last one of that name had.
    pub fn restore_directory(&self, made: &Dir, name: &str) -> std::io::Result<()> {
        let before = self.get(&format!("{name}/"));
        before.map_or(Ok(()), |attributes| made.set_attributes(attributes).map(drop))
    }

    /// Once there are too many, forgets the names that are in neither generation.
    pub fn prune(&mut self, old: &Manifest, new: &Manifest) {
        let count = self.files.len();
        if count <= old.len() + new.len() + MAX_REMOVED_FILES {
            return;
        }
        let has = |files: &Manifest, key: &String| {
            let next = files.range(key.clone()..).next().map(|(name, _)| name);
            next.is_some_and(|name| name == key || (key.ends_with('/') && name.starts_with(key)))
        };
        self.files.retain(|key, _| key == "./" || has(old, key) || has(new, key));
        self.is_saved &= self.files.len() == count;
    }

    pub fn save(&mut self, journal: &Journal) -> Result<()> {
        if !self.is_saved {
            journal.write(FILE, Some(&self.files))?;
            self.is_saved = true;
        }
        Ok(())
    }
}
