//! A set's history: what is stored about each revision, and the rules that look back at it.

use crate::outcome::{Ending, Outcome};
use paddock_client::fleet::{Change, Controls, Hash, Head, Manifest};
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
    /// Who the server says that the author is. `author` is only what their machine says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// The git commit of the pushed directory, with `-dirty` if its files differed from that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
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

/// A set's revisions, and how the rollout of each ended.
pub struct History {
    pub revisions: BTreeMap<u64, Revision>,
    pub outcomes: BTreeMap<u64, Outcome>,
}

impl History {
    fn is_done(&self, number: u64) -> bool {
        self.outcomes.get(&number).is_some_and(|outcome| outcome.result == Ending::Done)
    }

    /// The revisions that were once in the tree and have files, oldest first.
    pub fn once_in_tree(&self) -> impl DoubleEndedIterator<Item = (u64, &Revision)> {
        let empty = Manifest::default().digest();
        let all = self.revisions.iter().map(|(&number, revision)| (number, revision));
        all.filter(move |(number, revision)| {
            revision.digest != empty && (revision.kind == Kind::Edit || self.is_done(*number))
        })
    }

    /// Whether these files once passed a rollout, or were the tree before the first push.
    pub fn has_passed(&self, digest: Hash) -> bool {
        self.once_in_tree().any(|(number, revision)| {
            revision.digest == digest && (self.is_done(number) || revision.parent.is_none())
        })
    }

    /// The default for `paddock rollback`: the newest revision up to `newest` that was once in the
    /// tree, and that differs from what the hosts run. Files that a later rollback has left are
    /// passed by, so that a second rollback does not bring the bad config back.
    pub fn rollback_target(&self, running: Hash, newest: u64) -> Option<u64> {
        let mut unwanted = vec![running];
        for (number, revision) in self.once_in_tree().rev() {
            if number <= newest && !unwanted.contains(&revision.digest) {
                return Some(number);
            }
            if revision.kind == Kind::Rollback {
                let left = revision.parent.and_then(|parent| self.revisions.get(&parent));
                unwanted.extend(left.map(|left| left.digest));
            }
        }
        None
    }
}

/// The revisions that may be deleted: those past the newest few that nothing refers to.
pub fn expired(revisions: &BTreeMap<u64, Revision>, head: &Head, controls: &Controls) -> Vec<u64> {
    let mut in_use = controls.revisions();
    in_use.extend(head.baseline);
    in_use.extend(head.current.map(|current| current.revision));
    let old = revisions.keys().rev().skip(KEPT_REVISIONS).copied();
    old.filter(|number| !in_use.contains(number)).collect()
}
