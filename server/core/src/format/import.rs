//! The contents of `zookeeper.json`, which records how far ZooKeeper's files reached when Paddock
//! imported them. This is JSON, so the field names are part of the format.

use super::common::Zxid;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub epoch: u32,
    pub newest_snapshot: Zxid,
    pub last_logged: Zxid,
}
