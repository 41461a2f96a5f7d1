//! A tree's content as names and hashes, and the difference between two.

use crate::path;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::ops::Bound;

pub const MAX_FILE_BYTES: u64 = 1_000_000;
pub const MAX_TREE_BYTES: u64 = 1 << 30;
pub const MAX_NODES: usize = 100_000;
pub const MAX_DEPTH: usize = 32;

const SHORT_HASH_BYTES: usize = 6;

/// SHA-256.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "hex")] [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    /// The first few bytes in hex, for people to compare.
    pub fn short(self) -> String {
        hex::encode(&self.0[..SHORT_HASH_BYTES])
    }

    pub(super) fn bucket(self, buckets: usize) -> usize {
        usize::from(u16::from_be_bytes([self.0[0], self.0[1]])) % buckets
    }
}

impl std::fmt::Display for Hash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl std::fmt::Debug for Hash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.short())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub hash: Hash,
    pub size: u64,
}

impl Entry {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: Hash::of(bytes), size: bytes.len() as u64 }
    }
}

/// The directories above a relative name, outermost first.
pub fn directories(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.match_indices('/').map(|(end, _)| &name[..end])
}

/// The range of the names that are below the directory `name`. The root is "".
pub fn range_below(name: &str) -> (Bound<String>, Bound<String>) {
    if name.is_empty() {
        return (Bound::Excluded(String::new()), Bound::Unbounded);
    }
    // '0' is the character after '/'.
    (Bound::Excluded(format!("{name}/")), Bound::Excluded(format!("{name}0")))
}

/// Files by their name relative to the source. Directories are implied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest(pub BTreeMap<String, Entry>);

impl std::ops::Deref for Manifest {
    type Target = BTreeMap<String, Entry>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Manifest {
    pub fn digest(&self) -> Hash {
        let mut digest = Sha256::new();
        for (name, entry) in self.iter() {
            digest.update(name);
            digest.update([0]);
            digest.update(entry.hash.0);
        }
        Hash(digest.finalize().into())
    }

    pub fn changes_to(&self, new: &Self) -> Changes {
        let pairs = self.iter().merge_join_by(new.iter(), |old, new| old.0.cmp(new.0));
        let changes = pairs.filter_map(|pair| {
            let (old, new) = pair.left_and_right();
            let (name, _) = old.or(new)?;
            let change = Change { old: old.map(|file| *file.1), new: new.map(|file| *file.1) };
            (change.old != change.new).then(|| (name.clone(), change))
        });
        Changes(changes.collect())
    }

    /// Makes `change`, unless a hand edit got there first, and says whether it did.
    pub fn apply(&mut self, name: &str, change: &Change) -> bool {
        if self.get(name) != change.old.as_ref() || self.collides(name) {
            return false;
        }
        match change.new {
            Some(entry) => self.0.insert(name.to_owned(), entry),
            None => self.0.remove(name),
        };
        true
    }

    /// Whether `name` would have to be both a file and a directory.
    pub fn collides(&self, name: &str) -> bool {
        directories(name).any(|directory| self.contains_key(directory))
            || self.range(range_below(name)).next().is_some()
    }

    /// Checks the names and the limits. Only names that pass may reach a filesystem.
    pub fn check(&self) -> Result<(), String> {
        for (name, entry) in self.iter() {
            name.split('/')
                .try_for_each(path::check_name)
                .map_err(|why| format!("{name:?}: {why}"))?;
            if directories(name).count() >= MAX_DEPTH {
                return Err(format!("{name:?} is more than {MAX_DEPTH} levels deep"));
            }
            if entry.size > MAX_FILE_BYTES {
                let size = entry.size;
                return Err(format!("{name:?} has {size} bytes; the limit is {MAX_FILE_BYTES}"));
            }
        }
        let bytes: u64 = self.values().map(|entry| entry.size).sum();
        if self.len() > MAX_NODES || bytes > MAX_TREE_BYTES {
            return Err(format!("the limit is {MAX_NODES} files and {MAX_TREE_BYTES} bytes"));
        }
        Ok(())
    }
}

/// `None` is an absent file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

#[derive(Clone, Debug, Default)]
pub struct Changes(pub BTreeMap<String, Change>);

impl Changes {
    /// The order of a promotion: removals, then writes, each by name. That lets a file take the
    /// place of a directory, and the reverse.
    pub fn ordered(&self) -> impl Iterator<Item = (&String, &Change)> {
        let removals = self.0.iter().filter(|(_, change)| change.new.is_none());
        removals.chain(self.0.iter().filter(|(_, change)| change.new.is_some()))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn manifest(files: &[(&str, &str)]) -> Manifest {
        let entries =
            files.iter().map(|(name, body)| (name.to_string(), Entry::of(body.as_bytes())));
        Manifest(entries.collect())
    }

    #[test]
    fn files_and_directories_can_change_places() {
        let mut old = manifest(&[("a", "1"), ("b/c", "2")]);
        let new = manifest(&[("a/c", "1"), ("b", "2")]);
        let changes = old.changes_to(&new);
        assert!(changes.ordered().all(|(name, change)| old.apply(name, change)));
        assert_eq!(old, new);
    }

    #[test]
    fn the_changes_are_the_names_that_differ_and_no_others() {
        let old = manifest(&[("a", "1"), ("b", "1"), ("d", "1"), ("f", "1")]);
        let new = manifest(&[("b", "1"), ("c", "1"), ("d", "2"), ("f", "1"), ("g", "1")]);
        let [one, two] = [b"1", b"2"].map(|body| Some(Entry::of(body)));
        let expected = [("a", one, None), ("c", None, one), ("d", one, two), ("g", None, one)];
        let expected = expected.map(|(name, old, new)| (name.to_owned(), Change { old, new }));
        assert_eq!(old.changes_to(&new).0, BTreeMap::from(expected));
    }

    #[test]
    fn a_name_that_leaves_the_tree_is_refused() {
        for name in ["../a", "a/../../b", "/etc/passwd", "a//b", "", "a\0"] {
            assert!(manifest(&[(name, "")]).check().is_err(), "{name:?}");
        }
        assert_eq!(manifest(&[("-rf", ""), ("a/..b", "")]).check(), Ok(()));
    }
}
