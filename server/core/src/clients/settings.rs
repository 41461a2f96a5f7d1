//! The part of a server's config that governs its client connections. It is local: nothing here
//! may influence how a committed write is applied.

use super::auth::AuthSettings;
use crate::limits;

#[derive(Clone, Debug)]
pub struct ClientSettings {
    pub min_timeout_ms: u32,
    pub max_timeout_ms: u32,
    pub max_request_bytes: usize,
    /// The memory for the buffers of all connections together.
    pub budget_bytes: usize,
    /// The most connections from one IP address, or 0 for no limit.
    pub max_per_address: u32,
    pub read_only_mode: bool,
    pub auth: AuthSettings,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            min_timeout_ms: 4_000,
            max_timeout_ms: 40_000,
            max_request_bytes: limits::DEFAULT_REQUEST_BYTES,
            budget_bytes: limits::DEFAULT_CLIENT_BUFFER_BYTES,
            max_per_address: 0,
            read_only_mode: false,
            auth: AuthSettings::default(),
        }
    }
}
