//! `zookeeper.json`: how far ZooKeeper's files reached when Paddock took over.

use super::common::Zxid;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub epoch: u32,
    pub newest_snapshot: Zxid,
    pub last_logged: Zxid,
}
