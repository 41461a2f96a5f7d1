//! Remembers the attributes of the files that a job manages, in `attributes.json`.
//!
//! Without this, a 0600 file that is deleted on the host, or removed by a push that is then
//! reverted, would come back readable by everyone.

use super::attributes::Attributes;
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

    /// Once there are too many, forgets the files that are in neither generation.
    pub fn prune(&mut self, old: &Manifest, new: &Manifest) {
        if self.files.len() > old.len() + new.len() + MAX_REMOVED_FILES {
            self.files.retain(|name, _| old.contains_key(name) || new.contains_key(name));
            self.is_saved = false;
        }
    }

    pub fn save(&mut self, journal: &Journal) -> Result<()> {
        if !self.is_saved {
            journal.write(FILE, Some(&self.files))?;
            self.is_saved = true;
        }
        Ok(())
    }
}
