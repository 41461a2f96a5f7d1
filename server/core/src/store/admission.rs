//! Decides whether a write may enter the log. Once it is there, every server must apply it, at
//! every restart too, so this is the only place where a costly write can be stopped.
//!
//! Only limits are checked here. Any other fault is left for apply to report, in ZooKeeper's order.

use super::acl::Identity;
use super::create::is_ephemeral;
use super::quota;
use super::state::Store;
use super::tree::EphemeralUsage;
use crate::ids::SessionId;
use crate::limits::{self, Limit, Refusal};
use crate::wire::Op;
use crate::wire::jute::Reader;
use crate::wire::reply::{Status, put_failed_multi};
use crate::wire::request::{AclList, MultiOps, Write};
use std::collections::BTreeSet;

/// A write that may not enter the log, and the reply to it.
#[derive(Debug)]
pub struct RefusedWrite {
    pub refusal: Refusal,
    pub(crate) status: Status,
    pub(crate) body: Vec<u8>,
}

impl From<Refusal> for RefusedWrite {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, status: Err(refusal.limit.error()), body: Vec::new() }
    }
}

/// Whether this write can break no limit, whatever the store holds.
#[inline(always)]
pub(crate) fn is_always_admitted(op: Op, body: &[u8]) -> bool {
    matches!(op, Op::Delete | Op::Sync | Op::CloseSession)
        || (op == Op::SetData && body.len() <= limits::MAX_QUOTA_BYTES)
}

impl Store {
    /// `identities` are those that the session will hold when the write is applied.
    pub fn admit_write(
        &self,
        session: SessionId,
        identities: &[Identity],
        op: Op,
        body: &[u8],
    ) -> Result<(), RefusedWrite> {
        let cost = || Cost {
            store: self,
            session,
            identities,
            request_bytes: body.len(),
            expanded_acls: BTreeSet::new(),
            expansion_bytes: 0,
            new_ephemerals: EphemeralUsage::default(),
        };
        match op {
            _ if is_always_admitted(op, body) => Ok(()),
            Op::Reconfig => Ok(Limit::ReconfigText.check(body.len(), limits::MAX_RECONFIG_BYTES)?),
            Op::Multi => cost().add_multi(body),
            _ => match Write::parse(op, &mut Reader(body)) {
                Ok(write) => Ok(cost().add(&write)?),
                Err(_) => Ok(()),
            },
        }
    }
}

/// The running cost of the operations in one request.
struct Cost<'a> {
    store: &'a Store,
    session: SessionId,
    identities: &'a [Identity],
    request_bytes: usize,
    expanded_acls: BTreeSet<&'a [u8]>,
    expansion_bytes: usize,
    new_ephemerals: EphemeralUsage,
}

impl<'a> Cost<'a> {
    /// A refused multi is answered like any failed one, with the error on the operation at fault.
    fn add_multi(&mut self, body: &'a [u8]) -> Result<(), RefusedWrite> {
        let mut op_count = 0;
        let mut refused = None;
        for write in MultiOps::new(Reader(body), Write::parse) {
            // Apply runs no part of a malformed multi.
            let Ok(write) = write else { return Ok(()) };
            if refused.is_none()
                && let Err(refusal) = self.add(&write)
            {
                refused = Some((op_count, refusal));
            }
            op_count += 1;
        }
        let Some((position, refusal)) = refused else { return Ok(()) };
        let mut body = Vec::new();
        put_failed_multi(&mut body, op_count, position, refusal.limit.error());
        Err(RefusedWrite { refusal, status: Ok(()), body })
    }

    fn add(&mut self, write: &Write<'a>) -> Result<(), Refusal> {
        match write {
            Write::Create(create) => {
                check_quota_text(&create.path, create.data)?;
                if is_ephemeral(create) {
                    self.add_ephemeral(&create.path)?;
                }
                self.add_acl(create.acl)
            }
            Write::SetData(set) => check_quota_text(&set.path, set.data),
            Write::SetAcl { acl, .. } => self.add_acl(*acl),
            Write::Delete { .. } | Write::Check { .. } => Ok(()),
        }
    }

    fn add_ephemeral(&mut self, path: &str) -> Result<(), Refusal> {
        self.new_ephemerals.count += 1;
        self.new_ephemerals.path_bytes += path.len();
        let owned = self.store.tree.ephemeral_usage_of(self.session);
        let count = owned.count + self.new_ephemerals.count;
        let path_bytes = owned.path_bytes + self.new_ephemerals.path_bytes;
        Limit::SessionEphemerals.check(count, limits::MAX_SESSION_EPHEMERALS)?;
        Limit::SessionEphemeralPaths.check(path_bytes, limits::MAX_SESSION_EPHEMERAL_PATH_BYTES)
    }

    fn add_acl(&mut self, acl: AclList<'a>) -> Result<(), Refusal> {
        if acl.auth_count() == 0 || !self.expanded_acls.insert(acl.encoded()) {
            return Ok(());
        }
        let authenticated = self.identities.iter().filter(|held| held.scheme.is_authenticated());
        let each_bytes: usize =
            authenticated.map(|held| limits::ACL_ENTRY_OVERHEAD_BYTES + held.id.len()).sum();
        self.expansion_bytes += acl.auth_count() * each_bytes;
        let most = limits::max_auth_expansion_bytes(self.request_bytes);
        Limit::AuthExpansion.check(self.expansion_bytes, most)
    }
}

fn check_quota_text(path: &str, data: Option<&[u8]>) -> Result<(), Refusal> {
    if !quota::is_limits_path(path) {
        return Ok(());
    }
    Limit::QuotaText.check(data.map_or(0, <[u8]>::len), limits::MAX_QUOTA_BYTES)
}
