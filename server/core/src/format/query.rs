//! The queries that one server sends another, and their answers.
//!
//! A query travels in the `Hello` of a connection of its own, not on the link. The order of fields
//! and variants is the encoding, and must not change.

use super::common::{ServerId, SessionId, Zxid};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Query {
    BootstrapState,
    Status,
    SessionFacts,
    Watches(Listing),
    WatchedBy(SessionId, Listing),
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub filter: String,
    pub limit: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    BootstrapState(BootstrapState),
    /// Since Paddock 0.2 a `StatusExtension` follows, which 0.1 does not see.
    Status {
        role: String,
        status: Status,
    },
    SessionFacts(SessionFacts),
    Watches(Watches),
    WatchedBy(Vec<WatchedPath>),
}

#[derive(Serialize, Deserialize)]
pub enum BootstrapState {
    Preparing,
    Empty { members_hash: u64, seed: Option<(u32, Zxid)> },
    Bootstrapped,
    Running { term: u64, joining: bool, voters: Vec<ServerId> },
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub http_address: String,
    pub uptime_seconds: f64,
    pub serving: bool,
    pub zxid: Zxid,
    pub applied_index: u64,
    pub lag_entries: u64,
    pub diverged: bool,
    pub connections: usize,
    pub watches: usize,
    pub requests: u64,
    pub spans_dropped: u64,
    pub slowest_sync_seconds: f64,
    pub disk_free_bytes: u64,
    pub disk_total_bytes: u64,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct StatusExtension {
    pub cluster_version: u32,
    pub newest_cluster_version: u32,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub what: String,
    pub fix: String,
}

#[derive(Serialize, Deserialize)]
pub struct SessionFacts {
    pub silent_us: Vec<(SessionId, u64)>,
    pub watches: Vec<(SessionId, usize)>,
    pub lost_watches: Vec<(SessionId, usize)>,
}

#[derive(Serialize, Deserialize)]
pub struct Watches {
    pub total: usize,
    pub kinds: WatchCounts,
    pub fired: u64,
    pub mean_fanout: f64,
    pub mean_delivery_seconds: f64,
    pub top_sessions: Vec<WatchingSession>,
    pub top_paths: Vec<WatchedPath>,
}

#[derive(Serialize, Deserialize)]
pub struct WatchCounts {
    pub data: usize,
    pub child: usize,
    pub persistent: usize,
    pub recursive: usize,
}

#[derive(Serialize, Deserialize)]
pub struct WatchingSession {
    pub session: String,
    pub address: String,
    pub total: usize,
    pub kinds: WatchCounts,
}

#[derive(Serialize, Deserialize)]
pub struct WatchedPath {
    pub path: String,
    pub total: usize,
    pub kinds: WatchCounts,
}
