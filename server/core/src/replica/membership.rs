//! Brings Raft's voters in line with the members in the store, and records in the log how far each
//! voter has synced.
//!
//! The reply to a `reconfig` is held back while a removed server still votes, because the client
//! may stop that server as soon as it has the reply.

use super::Replica;
use crate::clients::CloseReason;
use crate::format::ClusterVersion;
use crate::ids::{ConnectionId, SECOND_US, ServerId};
use crate::store::command::Control;
use std::collections::BTreeMap;

/// How long the answer to a `reconfig` waits for the voters to change.
const RECONFIG_TIMEOUT_US: u64 = 10 * SECOND_US;

impl Replica {
    /// Whether the server still votes although it has been removed or made an observer.
    pub fn is_leaving(&self, id: ServerId) -> bool {
        let wanted = self.store.state.members.get(id);
        self.voters().contains(&id) && wanted.is_none_or(|member| member.observer)
    }

    pub(crate) fn has_leaving_voter(&self) -> bool {
        self.voters().iter().any(|&id| self.is_leaving(id))
    }

    /// On the leader: proposes the next change that moves Raft's configuration towards the members
    /// in the store.
    pub(super) fn propose_membership_change(&mut self) {
        let members = &self.store.state.members;
        let voters: Vec<_> = members.voters().collect();
        let observers: Vec<_> = members.iter().filter(|m| m.observer).map(|m| m.id).collect();
        let live: Vec<_> = self.live_followers().chain([self.settings.id]).collect();
        self.consensus.propose_next_change(&voters, &observers, &live);
    }

    /// Holds back the reply to a `reconfig` until Raft's voters have changed, because the client
    /// may stop a server as soon as it has the reply.
    pub(super) fn hold_reconfig_reply(&mut self, connection: ConnectionId) {
        self.clients.hold_output(connection, true);
        self.held_reconfigs.entry(connection).or_insert(self.now.steady_us + RECONFIG_TIMEOUT_US);
    }

    pub(super) fn release_reconfig_replies(&mut self) {
        if self.held_reconfigs.is_empty() {
            return;
        }
        let is_leaving = self.has_leaving_voter();
        let is_promoting = (self.store.state.members.voters())
            .any(|id| self.live_servers.contains(&id) && !self.voters().contains(&id));
        self.held_reconfigs.retain(|&connection, &mut deadline_us| {
            if (is_leaving || is_promoting) && self.now.steady_us < deadline_us {
                return true;
            }
            if is_leaving {
                // The outcome is still unknown, and ZooKeeper's protocol can say that only by
                // closing the connection.
                self.clients.close(connection, CloseReason::NotServing);
            } else {
                self.clients.hold_output(connection, false);
            }
            false
        });
    }

    /// On the leader: proposes a `RecordSynced` if a voter has synced more of the log. That record
    /// is itself an entry, so only other entries make a new one due. Otherwise an idle cluster
    /// would write for ever.
    pub(super) fn record_synced_indexes(&mut self) {
        let state = &self.store.state;
        if state.version < ClusterVersion::V2 || self.voters().len() < 2 {
            return;
        }
        let mut indexes = BTreeMap::new();
        let mut is_due = false;
        for &voter in self.voters() {
            let recorded = state.synced_indexes.get(&voter).copied().unwrap_or_default();
            let synced = self.consensus.synced_index_of(voter).max(recorded);
            is_due |= synced > recorded && recorded < self.last_change_index;
            indexes.insert(voter, synced);
        }
        if is_due {
            self.clients.outbox.control(Control::RecordSynced { indexes });
        }
    }
}
