//! ZooKeeper's quotas, which clients store as ordinary nodes under `/zookeeper/quota`.
//!
//! Usage is not stored, because the tree already knows the size of every subtree. A write is
//! checked only against the nearest quota on or above its path.

use super::node::Node;
use super::quota_index::{LIMITS_NAME, Quota, QuotaLimits};
use super::transaction::Transaction;
use super::tree::Tree;
use crate::view;
use crate::wire::reply::Status;
use crate::wire::{ErrorCode, path};

/// Computes the data that a client gets when it reads a `zookeeper_stats` node.
pub(crate) fn stats(tree: &Tree, stats_path: &str) -> Option<String> {
    let subject = stats_path.strip_prefix(path::QUOTA)?.strip_suffix("/zookeeper_stats")?;
    let (count, bytes) = usage(tree.get(subject));
    Some(format!("count={count},bytes={bytes}"))
}

/// The nodes and the bytes of a subtree.
pub(crate) fn usage(node: Option<&Node>) -> (i64, i64) {
    node.map_or((0, 0), |node| (node.descendants() as i64 + 1, node.subtree_bytes() as i64))
}

/// Parses the data of a `zookeeper_limits` node.
pub fn limits(data: &[u8]) -> view::load::QuotaLimits {
    let Quota { soft, hard } = Quota::parse(data);
    view::load::QuotaLimits {
        soft_nodes: soft.count.map(i64::unsigned_abs),
        soft_bytes: soft.bytes.map(i64::unsigned_abs),
        hard_nodes: hard.count.map(i64::unsigned_abs),
        hard_bytes: hard.bytes.map(i64::unsigned_abs),
    }
}

/// The path that is limited by the quota in the node at `limits_path`, if that node holds one.
pub fn subject_of(limits_path: &str) -> Option<&str> {
    let mirror = limits_path.strip_prefix(path::QUOTA)?.strip_suffix(LIMITS_NAME)?;
    mirror.strip_suffix('/').filter(|subject| subject.starts_with('/'))
}

/// Whether a node at this path holds the text of a quota.
pub(super) fn is_limits_path(path: &str) -> bool {
    let mirror = path.strip_prefix(path::QUOTA).and_then(|rest| rest.strip_suffix(LIMITS_NAME));
    mirror.is_some_and(|mirror| mirror.starts_with('/') && mirror.ends_with('/'))
}

/// The nearest quota on or above `path`, and the path that it is set on.
fn nearest<'a>(tree: &Tree, path: &'a str) -> Option<(&'a str, Quota)> {
    if path == "/" || tree.get(path::QUOTA)?.children().is_empty() {
        return None;
    }
    // A subject's quota is under its mirror: the same path, below `path::QUOTA`.
    let mirror = [path::QUOTA, path].concat();
    let find_mirror = |subject_end: usize| tree.find(&mirror[..path::QUOTA.len() + subject_end]);
    let slashes = path.match_indices('/').skip(1).map(|(end, _)| end);
    let subject_ends: Vec<usize> = slashes.chain([path.len()]).collect();
    // Binary search for the deepest ancestor that has a mirror. Each lookup hashes the whole path,
    // so trying every level would take quadratic time.
    let mirrored = subject_ends.partition_point(|&end| find_mirror(end).is_some());
    let subject_ends = &subject_ends[..mirrored];
    let mut id = find_mirror(*subject_ends.last()?)?;
    for &end in subject_ends.iter().rev() {
        if let Some(quota) = tree.quota_under(id) {
            return Some((&path[..end], quota));
        }
        id = tree[id].parent;
    }
    None
}

impl Transaction<'_> {
    /// Checks a write that adds nodes or bytes at `path`. It fails only if it exceeds a hard limit
    /// and quotas are enforced. Any other excess is noted in the effects.
    #[inline(always)]
    pub(crate) fn check_quota(&mut self, path: &str, more_nodes: i64, more_bytes: i64) -> Status {
        if more_nodes <= 0 && more_bytes <= 0 {
            return Ok(());
        }
        self.check_growth(path, more_nodes, more_bytes)
    }

    fn check_growth(&mut self, path: &str, more_nodes: i64, more_bytes: i64) -> Status {
        let tree = &self.store.tree;
        let Some((subject, quota)) = nearest(tree, path) else { return Ok(()) };
        let (count, bytes) = usage(tree.get(subject));
        let exceeds = |limits: QuotaLimits| {
            (more_nodes > 0 && limits.count.is_some_and(|limit| count + more_nodes > limit))
                || (more_bytes > 0 && limits.bytes.is_some_and(|limit| bytes + more_bytes > limit))
        };
        let exceeds_hard_limit = exceeds(quota.hard);
        if exceeds_hard_limit && self.store.state.settings.enforce_quota {
            return Err(ErrorCode::QuotaExceeded);
        }
        if exceeds_hard_limit || exceeds(quota.soft) {
            self.effects.over_quota = Some(subject.to_owned());
        }
        Ok(())
    }
}
