//! Finds a node's `zookeeper_limits` child without building its path, and caches the parsed quota.
//! Every write below a quota needs both to be cheap.
//!
//! The tree adds a node here again after every change to it, which drops the cached quota.

use super::node::{Node, NodeId};
use super::work;
use foldhash::HashMap;
use std::sync::OnceLock;

pub(super) const LIMITS_NAME: &str = "zookeeper_limits";

#[derive(Clone, Copy)]
pub(super) struct Quota {
    pub(crate) soft: QuotaLimits,
    pub(crate) hard: QuotaLimits,
}

#[derive(Clone, Copy)]
pub(super) struct QuotaLimits {
    pub(crate) count: Option<i64>,
    pub(crate) bytes: Option<i64>,
}

impl Quota {
    /// Parses text such as `count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=2`. A negative or
    /// missing number means no limit.
    pub(crate) fn parse(data: &[u8]) -> Self {
        work::count(data.len());
        let text = String::from_utf8_lossy(data);
        let limit = |key: &str| {
            let mut fields = text.split([',', ';', '=']).skip_while(|field| *field != key);
            fields.nth(1)?.parse().ok().filter(|&limit| limit >= 0)
        };
        Self {
            soft: QuotaLimits { count: limit("count"), bytes: limit("bytes") },
            hard: QuotaLimits { count: limit("countHardLimit"), bytes: limit("byteHardLimit") },
        }
    }
}

#[derive(Default)]
pub(super) struct QuotaIndex {
    by_parent: HashMap<NodeId, (NodeId, OnceLock<Quota>)>,
}

impl QuotaIndex {
    pub(crate) fn add(&mut self, id: NodeId, node: &Node) {
        if node.name() == LIMITS_NAME.as_bytes() {
            self.by_parent.insert(node.parent, (id, OnceLock::new()));
        }
    }

    pub(crate) fn remove(&mut self, node: &Node) {
        if node.name() == LIMITS_NAME.as_bytes() {
            self.by_parent.remove(&node.parent);
        }
    }

    pub(crate) fn get(&self, nodes: &[Node], parent: NodeId) -> Option<Quota> {
        work::count(1);
        let (id, parsed) = self.by_parent.get(&parent)?;
        let data = nodes[id.0 as usize].data().unwrap_or_default();
        Some(*parsed.get_or_init(|| Quota::parse(data)))
    }
}
