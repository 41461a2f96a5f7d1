//! What the store holds, and the questions that are asked of it between commands.

use super::acl::{AclId, Identity, Permission};
use super::command::{BatchId, Settings};
use super::ending::Ending;
use super::members::{Member, Members};
use super::passwords::Passwords;
use super::purges::Purges;
use super::restrictions::Restrictions;
use super::revocations::Revocations;
use super::session::Sessions;
use super::tree::Tree;
use crate::format::ClusterVersion;
use crate::ids::{ServerId, SessionId, Zxid};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Store {
    pub tree: Tree,
    pub state: State,
    /// The end of a session that is partly applied.
    pub(crate) ending: Option<Ending>,
}

/// All of the replicated state except the tree.
#[derive(Default)]
pub struct State {
    pub version: ClusterVersion,
    /// Zero until the first server has logged its `Open`.
    pub cluster_id: u64,
    /// A hash of the cluster's first state. It is equal on servers that were bootstrapped with the
    /// same members and data.
    pub genesis: u64,
    pub last_zxid: Zxid,
    /// The Raft term of the last transaction. A transaction in another term starts a new zxid
    /// epoch.
    pub(super) last_term: u64,
    pub sessions: Sessions,
    pub members: Members,
    pub settings: Settings,
    pub(super) origins: BTreeMap<ServerId, OriginProgress>,
    /// How far each voter had synced the log, according to the last `Control::RecordSynced`.
    pub synced_indexes: BTreeMap<ServerId, u64>,
    pub(crate) restrictions: Restrictions,
    pub purges: Purges,
    pub passwords: Passwords,
    pub revocations: Revocations,
}

/// How far one server's batches have been applied. Each start of a server is a new boot.
#[derive(Clone, Copy, Default)]
pub struct OriginProgress {
    pub(crate) boot: u64,
    /// Tells apart two starts that both asked for this boot number.
    pub(crate) nonce: u64,
    pub(super) next_sequence: u64,
}

impl Store {
    pub(crate) fn origin(&self, server: ServerId) -> OriginProgress {
        self.state.origins.get(&server).copied().unwrap_or_default()
    }

    /// Returns whether this batch is the next one from its origin, and if so records it as applied.
    /// Duplicate and stale batches are refused, so each batch applies exactly once and in order.
    pub(crate) fn accept_batch(&mut self, batch: BatchId) -> bool {
        let origin = self.state.origins.entry(batch.origin).or_default();
        let is_next = if batch.sequence == 0 {
            batch.boot == origin.boot + 1
        } else {
            batch.boot == origin.boot && batch.sequence == origin.next_sequence
        };
        if is_next {
            origin.boot = batch.boot;
            origin.next_sequence = batch.sequence + 1;
        }
        is_next
    }

    #[inline]
    pub(crate) fn permits(&self, acl: AclId, wanted: Permission, identities: &[Identity]) -> bool {
        self.tree.acls[acl].permits(wanted, identities) || self.state.settings.skip_acl
    }

    pub(super) fn session_permits(
        &self,
        acl: AclId,
        wanted: Permission,
        session: SessionId,
    ) -> bool {
        // Most ACLs are open to everyone, so checking without identities first usually saves
        // looking up the session.
        self.permits(acl, wanted, &[]) || self.permits(acl, wanted, self.identities(session))
    }

    pub(super) fn identities(&self, session: SessionId) -> &[Identity] {
        self.state.sessions.get(session).map_or(&[], |session| &session.identities)
    }

    /// A hash of the tree, the session ids and the last zxid. It is equal on replicas that have
    /// applied the same entries.
    pub fn digest(&self) -> u64 {
        self.tree.digest() ^ self.state.sessions.digest() ^ self.state.last_zxid.0 as u64
    }

    /// Prepares a state that was restored from a backup. After the backup was taken, clients may
    /// have seen higher zxids and taken other locks. So the restored sessions expire at once, and
    /// zxids, which clients use as fencing tokens, skip far ahead.
    pub fn prepare_restore(&mut self) {
        const SKIPPED_EPOCHS: i64 = 4096;
        self.state.last_zxid.0 = self.state.last_zxid.0.saturating_add(SKIPPED_EPOCHS << 32);
        self.state.sessions.invalidate_all();
        self.state.passwords = Passwords::default();
    }

    /// Forgets the cluster that this state came from, so that it can start one of `members`.
    pub(crate) fn leave_cluster(&mut self, members: &[Member]) {
        self.state.cluster_id = 0;
        self.state.last_term = 0;
        self.state.origins.clear();
        self.state.members = Members::first(members, self.state.version);
        self.state.synced_indexes.clear();
        self.state.sessions.forget_connections();
    }
}
