//! The numbers that pass between Paddock and the Raft crate: server ids, terms and indexes.

use crate::ids::ServerId;

/// No real term or index comes near this, and arithmetic below it cannot overflow.
pub(super) const MAX_NUMBER: u64 = 1 << 62;

/// Converts a server id to the Raft crate's id. The crate reserves id 0, which ZooKeeper allows.
pub(super) fn raft_id(server: ServerId) -> u64 {
    server.wrapping_add(1)
}

pub(super) fn server_id(raft: u64) -> ServerId {
    raft.wrapping_sub(1)
}
