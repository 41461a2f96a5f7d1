//! What the journal keeps of the znodes that a generation's templates read.
//!
//! The names of fields here are the format of the journal's files, so they must not change.

use paddock_client::fleet::Hash;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rendering {
    /// Of the label and the files together. One label can give different files at different times.
    pub digest: Hash,
    /// The names of the pushed files in `_values`, so that their removal can be seen.
    pub values: BTreeSet<String>,
    pub reads: Reads,
    /// When `reads` last changed, in Unix milliseconds.
    pub changed_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reads {
    /// By the path given to `get`.
    pub data: BTreeMap<String, SeenData>,
    /// By the path given to `children`.
    pub lists: BTreeMap<String, SeenList>,
}

/// One state of a znode, which may be that it is missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// It falls only if the servers lose data. `None` if it could not be found out.
    pub zxid: Option<i64>,
    /// `None` if the znode is missing.
    pub created_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenData {
    pub version: Version,
    /// When the first znode of the path was created, such as `/a` for `/a/b/c`.
    pub top_created_ms: Option<i64>,
    /// When the znode went missing, if that was recently.
    pub lost_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenList {
    /// Its zxid is that of the last child created or deleted.
    pub version: Version,
    /// The last change to a child's data. `None` unless every child was read.
    pub data_zxid: Option<i64>,
    pub children: usize,
    /// The children that are not ephemeral, and so go only when someone deletes them.
    pub persistent: usize,
    /// If `persistent` fell recently: what it was, and when it first fell.
    pub before_loss: Option<(usize, u64)>,
}
