//! Raises the cluster version, and acts on it once it has risen.
//!
//! Servers of two releases must start a cluster from the same first state, so a cluster of several
//! starts at version 1. Its first leader finalizes it as soon as it has heard from every member.
//! Any other cluster waits for `paddock cluster finalize`.

use super::{DiskTask, Replica};
use crate::format::ClusterVersion;
use crate::ids::ServerId;
use crate::store::command::{Control, Finalize};
use std::collections::BTreeMap;

/// No administrator waits for the outcome.
pub(super) const NO_TICKET: u64 = 0;

pub(super) struct Upgrade {
    /// The newest version that this server and every peer so far support. It is `Some` only if this
    /// process saw the cluster start. It is not saved, because an older release may run between two
    /// starts.
    first_version: Option<ClusterVersion>,
    is_first_version_proposed: bool,
    /// The last version that was sent to the driver in a `DiskTask::SetVersion`.
    announced_version: ClusterVersion,
    /// The last version that the driver has confirmed as saved.
    pub(crate) saved_version: ClusterVersion,
}

impl Upgrade {
    pub(crate) fn new(first_version: Option<ClusterVersion>, on_disk: ClusterVersion) -> Self {
        Self {
            first_version,
            is_first_version_proposed: false,
            announced_version: ClusterVersion::V1,
            saved_version: on_disk,
        }
    }

    pub(crate) fn handle_peer_version(&mut self, newest: ClusterVersion) {
        self.first_version = self.first_version.map(|version| version.min(newest));
    }

    /// A `Finalize` in the old outbox is lost with it, and must be proposed again.
    pub(crate) fn handle_new_outbox(&mut self) {
        self.is_first_version_proposed = false;
    }
}

impl Replica {
    /// Builds the control that raises the cluster version to `version`. The caller must have
    /// verified that each server in `checked` supports it.
    pub fn finalize(&self, version: ClusterVersion, checked: Vec<ServerId>) -> Finalize {
        Finalize { version, checked, listed: self.listed_clients(), ticket: NO_TICKET }
    }

    pub(super) fn finalize_new_cluster(&mut self) {
        let Some(version) = self.upgrade.first_version else { return };
        if version <= self.store.state.version {
            self.upgrade.first_version = None;
            return;
        }
        if self.upgrade.is_first_version_proposed || !self.consensus.is_leader() {
            return;
        }
        let members = self.all_members();
        if members.iter().all(|id| self.live_servers.contains(id)) {
            self.clients.outbox.control(Control::Finalize(self.finalize(version, members)));
            self.upgrade.is_first_version_proposed = true;
        }
    }

    /// Passes a raised cluster version on to consensus, the links and the disk. Call it whenever the
    /// store's version may have changed.
    pub(super) fn propagate_version(&mut self) {
        let version = self.store.state.version;
        if version > self.upgrade.announced_version {
            // Any new version is 2 or more, from which followers commit by themselves.
            self.consensus.enable_follower_commit();
            self.upgrade.announced_version = version;
            self.links.set_version(version);
            self.output.disk.push(DiskTask::SetVersion(version));
            self.list_client_addresses();
        }
    }

    pub fn handle_version_saved(&mut self, version: ClusterVersion) {
        self.upgrade.saved_version = self.upgrade.saved_version.max(version);
    }

    fn listed_clients(&self) -> BTreeMap<ServerId, String> {
        self.settings.members.iter().map(|member| (member.id, member.client.clone())).collect()
    }

    /// Proposes a correction if this server's client address in `/zookeeper/config` differs from
    /// the one in its config.
    pub(super) fn list_client_addresses(&mut self) {
        let state = &self.store.state;
        if state.version < ClusterVersion::V2 || !self.forwarding.is_open {
            return;
        }
        let listed = self.listed_clients();
        let own = listed.get(&self.settings.id);
        if own.is_some() && own != state.members.listed_client(self.settings.id) {
            self.clients.outbox.control(Control::ListClientAddresses { listed });
        }
    }
}
