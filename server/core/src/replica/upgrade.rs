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
const NO_TICKET: u64 = 0;

pub(super) struct Upgrade {
    /// If this process saw the cluster start: the newest version that every peer so far has spoken.
    /// It is kept in memory only, since an older program may run between two starts.
    first_version: Option<ClusterVersion>,
    is_first_version_proposed: bool,
    /// The version that the disk has been told of, and the one that it has saved.
    announced_version: ClusterVersion,
    pub saved_version: ClusterVersion,
}

impl Upgrade {
    pub fn new(first_version: Option<ClusterVersion>, on_disk: ClusterVersion) -> Self {
        Self {
            first_version,
            is_first_version_proposed: false,
            announced_version: ClusterVersion::V1,
            saved_version: on_disk,
        }
    }

    pub fn handle_peer_version(&mut self, newest: ClusterVersion) {
        self.first_version = self.first_version.map(|version| version.min(newest));
    }

    /// What the old outbox held is lost.
    pub fn handle_new_outbox(&mut self) {
        self.is_first_version_proposed = false;
    }
}

impl Replica {
    /// What raises the cluster version to `version`, given that each of `checked` has been seen to
    /// speak it.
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

    /// Called whenever the state may have a new version.
    pub(super) fn follow_version(&mut self) {
        let version = self.store.state.version;
        if version > self.upgrade.announced_version {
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

    /// Corrects this server's line in `/zookeeper/config`.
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
