//! A set's history: what is stored about each revision, and the rules that look back at it.

use crate::outcome::{Ending, Outcome};
use paddock_client::fleet::{Change, Hash, Head, Manifest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const KEPT_REVISIONS: usize = 50;

/// The content of the znode `revs/N`, which never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    pub kind: Kind,
    /// The hash of the table that lists its files.
    pub manifest: Hash,
    pub digest: Hash,
    pub parent: Option<u64>,
    pub author: String,
    pub message: String,
    pub created_ms: u64,
    /// How it differs from its parent, such as `2 changed, 1 added`.
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Push,
    /// The tree was changed directly, and this revision recorded it afterwards.
    Edit,
    Rollback,
}

/// Parses `r41` or `41`.
pub fn parse_number(text: &str) -> Result<u64, &'static str> {
    text.trim_start_matches('r').parse().map_err(|_| "write a revision as r41 or 41")
}

/// What the change does to its file, in the word that users see.
pub fn verb(change: &Change) -> &'static str {
    match (change.old, change.new) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "changed",
    }
}

/// The text of [`Revision::summary`].
pub fn summarize(old: &Manifest, new: &Manifest) -> String {
    let changes = old.changes_to(new).0;
    let mut parts = Vec::new();
    for word in ["changed", "added", "removed"] {
        let count = changes.values().filter(|change| verb(change) == word).count();
        if count > 0 {
            parts.push(format!("{count} {word}"));
        }
    }
    if parts.is_empty() { "no change".to_owned() } else { parts.join(", ") }
}

/// The files that were edited by hand since `baseline`, and that pushing `proposed` would undo.
pub fn undone_edits(baseline: &Manifest, tree: &Manifest, proposed: &Manifest) -> Vec<String> {
    let edits = baseline.changes_to(tree).0.into_iter();
    let undone = edits.filter(|(name, edit)| proposed.get(name) != edit.new.as_ref());
    undone.map(|(name, _)| name).collect()
}

/// The default for `paddock rollback`: the newest revision that was once in the tree and that
/// differs from the tree now.
pub fn rollback_target(
    revisions: &BTreeMap<u64, Revision>,
    outcomes: &BTreeMap<u64, Outcome>,
    tree_digest: Hash,
) -> Option<u64> {
    let (number, _) = revisions.iter().rfind(|(number, revision)| {
        let passed = outcomes.get(number).is_some_and(|outcome| outcome.result == Ending::Done);
        revision.digest != tree_digest && (passed || revision.kind == Kind::Edit)
    })?;
    Some(*number)
}

/// The revisions that may be deleted: those past the newest few that `head` does not refer to.
pub fn expired(revisions: &BTreeMap<u64, Revision>, head: &Head) -> Vec<u64> {
    let in_use = [head.baseline, head.current.map(|current| current.revision)];
    let old = revisions.keys().rev().skip(KEPT_REVISIONS).copied();
    old.filter(|number| !in_use.contains(&Some(*number))).collect()
}
