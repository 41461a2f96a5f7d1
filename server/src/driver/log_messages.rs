//! Turns the replica's notices and records into log lines.
//!
//! Invariants:
//! - Text that comes from clients is escaped.
//! - Warnings that a client can cause at will are throttled.
//! - Each message names its subject in its text, because `journalctl` hides the fields by default.

use crate::clock::Throttle;
use crate::spans::Author;
use paddock_core::clients::CloseReason;
use paddock_core::ids::ServerId;
use paddock_core::limits::{Limit, Refusal};
use paddock_core::observe::record::Record;
use paddock_core::observe::views::address_text;
use paddock_core::replica::Notice;
use paddock_core::store::session::EndReason;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;
use tracing::{Span, field, info, info_span, warn};

/// The shortest time between two warnings of the same kind.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct LogMessages {
    /// The span of the election in progress. It is open while there is no leader.
    election: Option<Span>,
    /// The leader and term that were last logged.
    leader: Option<(ServerId, u64)>,
    quotas: Throttle,
    closes: [Throttle; CloseReason::NAMES.len()],
    refusals: HashMap<Limit, Throttle>,
}

impl LogMessages {
    pub fn note(&mut self, notice: &Notice, server: ServerId) {
        match *notice {
            Notice::Leader { leader: None, .. } => {
                let leader = field::Empty;
                let term = field::Empty;
                self.election.get_or_insert_with(|| info_span!("election", server, leader, term));
            }
            Notice::Leader { leader: Some(leader), term } => {
                if let Some(election) = self.election.take() {
                    election.record("leader", leader).record("term", term);
                }
                if self.leader.replace((leader, term)) != Some((leader, term)) {
                    info!(leader, term, "server {leader} leads");
                }
            }
            Notice::OverQuota { ref path } if self.quotas.allow(WARNING_PERIOD) => {
                warn!(?path, "{path:?} is over its quota");
            }
            _ => {}
        }
    }

    pub fn note_refusals(&mut self, refused: &[(Refusal, SocketAddr)]) {
        for (refusal, address) in refused {
            if self.refusals.entry(refusal.limit).or_default().allow(WARNING_PERIOD) {
                warn!(%address, "refused a request from {address}: {refusal}");
            }
        }
    }

    pub fn note_closes(&mut self, closed: &[(CloseReason, SocketAddr)]) {
        for &(reason, address) in closed {
            let why = match reason {
                CloseReason::TooMany => "there are too many from there; see maxClientCnxns",
                CloseReason::Malformed => "it does not speak ZooKeeper's protocol",
                CloseReason::Oversized => {
                    "its request is too large; see jute.maxbuffer or request_bytes"
                }
                CloseReason::Revoked => "its certificate has been revoked",
                CloseReason::Memory => "the client buffers were full; see client_buffer_bytes",
                CloseReason::Banned => "it is banned; see `paddock restrictions`",
                _ => continue,
            };
            if self.closes[reason as usize].allow(WARNING_PERIOD) {
                warn!(%address, "closed a connection from {address}: {why}");
            }
        }
    }
}

/// Logs the end of a session, unless its client closed it.
pub(super) fn note_record(record: &Record, author: &Author) {
    if let Record::SessionEnded(ended) = record
        && ended.reason != EndReason::Closed
    {
        let session = ended.id;
        let address = address_text(ended.address);
        let ephemerals = ended.ephemeral_count;
        let locks = ended.lock_count;
        let reason = ended.reason.name();
        let trace_id = author.session_span(ended.id).0;
        info!(
            %session, %address, ephemerals, locks, %trace_id,
            "session {session} from {address}: {reason}; locks lost: {locks}"
        );
    }
}
