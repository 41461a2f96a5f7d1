//! Cuts the promotion of a revision into batches that each fit in one multi.
//!
//! Each batch is written together with head's cursor, so the cursor always says exactly which
//! changes are in the tree. A file that was edited by hand in the meantime keeps the edit.

use paddock_client::fleet::{Change, Changes, Manifest, Rollout, directories};

/// Half of a server's default limit. A server answers a larger multi by closing the connection.
const MAX_BATCH_BYTES: usize = 512 << 10;
/// An allowance for the header and the ACL of one operation.
const OPERATION_OVERHEAD_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub struct Batch {
    /// The changes to make, in order, by name relative to the source.
    pub changes: Vec<(String, Change)>,
    /// The tree as it will be after the last batch.
    pub(crate) final_tree: Manifest,
    /// The value of head's cursor after this batch.
    pub(crate) cursor: usize,
}

impl Batch {
    /// The batch that starts at the cursor of `rollout`. A change that is too large goes alone.
    pub(crate) fn next(source: &str, rollout: &Rollout, all: &Changes, tree: &Manifest) -> Self {
        let mut batch = Self {
            changes: Vec::new(),
            final_tree: rollout.overlay(tree.clone(), all),
            cursor: rollout.cursor,
        };
        let mut tree = tree.clone();
        let mut bytes = 0;
        for (name, change) in all.ordered().skip(rollout.cursor) {
            bytes += estimate_bytes(source, name, change);
            if bytes > MAX_BATCH_BYTES && !batch.changes.is_empty() {
                break;
            }
            batch.cursor += 1;
            if tree.apply(name, change) {
                batch.changes.push((name.clone(), *change));
            }
        }
        batch
    }
}

/// Allows for creating or deleting every directory above the file too.
fn estimate_bytes(source: &str, name: &str, change: &Change) -> usize {
    let operations = directories(name).count() + 1;
    let data = change.new.map_or(0, |entry| entry.size as usize);
    operations * (source.len() + name.len() + OPERATION_OVERHEAD_BYTES) + data
}
