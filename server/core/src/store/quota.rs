//! Quotas, which clients keep as plain nodes under `/zookeeper/quota`. Usage is not stored: the
//! tree already knows the size of every subtree.

use super::node::Node;
use super::tree::Tree;
use super::write::Transaction;
use crate::wire::reply::Status;
use crate::wire::{ErrorCode, path};

/// The data that a `zookeeper_stats` node reads as.
pub fn stats(tree: &Tree, stats_path: &str) -> Option<String> {
    let subject = stats_path.strip_prefix(path::QUOTA)?.strip_suffix("/zookeeper_stats")?;
    let (count, bytes) = usage(tree.get(subject));
    Some(format!("count={count},bytes={bytes}"))
}

fn usage(node: Option<&Node>) -> (i64, i64) {
    node.map_or((0, 0), |node| (node.descendants() as i64 + 1, node.subtree_bytes() as i64))
}

/// The nearest quota on or above `path`: its subject and its limits.
fn nearest<'a>(tree: &'a Tree, path: &'a str) -> Option<(&'a str, &'a [u8])> {
    if tree.get(path::QUOTA)?.children().is_empty() {
        return None;
    }
    let (mut found, mut mirror) = (None, path::QUOTA.to_owned());
    for name in path.split('/').skip(1) {
        mirror.extend(["/", name]);
        if tree.find(&mirror).is_none() {
            break;
        }
        if let Some(limits) = tree.get(&path::join(&mirror, "zookeeper_limits")) {
            let subject = &path[..mirror.len() - path::QUOTA.len()];
            found = Some((subject, limits.content.data().unwrap_or_default()));
        }
    }
    found
}

/// From text such as `count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=2`.
fn limit(limits: &str, key: &str) -> Option<i64> {
    let mut fields = limits.split([',', ';', '=']).skip_while(|field| *field != key);
    fields.nth(1)?.parse().ok().filter(|&limit| limit >= 0)
}

impl Transaction<'_> {
    pub fn check_quota(&mut self, path: &str, more_nodes: i64, more_bytes: i64) -> Status {
        if more_nodes <= 0 && more_bytes <= 0 {
            return Ok(());
        }
        let tree = &self.store.tree;
        let Some((subject, limits)) = nearest(tree, path) else { return Ok(()) };
        let limits = String::from_utf8_lossy(limits);
        let (count, bytes) = usage(tree.get(subject));
        let passes = |count_key, bytes_key| {
            [(count_key, count, more_nodes), (bytes_key, bytes, more_bytes)].iter().any(
                |&(key, used, more)| {
                    more > 0 && limit(&limits, key).is_some_and(|l| used + more > l)
                },
            )
        };
        let hard = passes("countHardLimit", "byteHardLimit");
        ErrorCode::QuotaExceeded.unless(!(hard && self.store.state.settings.enforce_quota))?;
        if hard || passes("count", "bytes") {
            self.effects.over_quota = Some(subject.to_owned());
        }
        Ok(())
    }
}
