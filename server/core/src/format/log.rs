//! The frames of a log segment. The first is a `SegmentHead`, and every other is a list of `Write`.
//! Versions 1 and 2 differ only in the file's header and in the commands that entries may hold.

use super::common::ServerId;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct SegmentHead {
    pub server: ServerId,
    pub hard_state: HardState,
}

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub(crate) hard_state: HardState,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct HardState {
    pub(crate) term: u64,
    pub(crate) vote: Option<ServerId>,
    pub(crate) commit: u64,
    pub(crate) joining: bool,
}

/// A Raft log entry. If `changes_voters` is set, `data` is a `batch::MembershipStep`. Otherwise it
/// is a batch, or empty.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub(crate) index: u64,
    pub(crate) term: u64,
    pub(crate) changes_voters: bool,
    pub(crate) data: Bytes,
}
