//! Keeps a set's metadata from being a way round the ACL of its source.

use crate::Stat;
use crate::zk::{Acl, AuthId, Permission};

pub fn allows_anyone(acl: &[Acl], permission: Permission) -> bool {
    acl.iter().any(|entry| entry.permission().has(permission) && entry.scheme() == "world")
}

/// A server hides the hash of a digest id from those without ADMIN, who so cannot copy the entry.
pub fn is_masked(entry: &Acl) -> bool {
    entry.scheme() == "digest" && entry.id().ends_with(":x")
}

/// The ACL of a status: agents are among the source's readers, and each must write its own.
pub fn for_status(source: &[Acl]) -> Vec<Acl> {
    let readers = source.iter().filter(|entry| entry.permission().has(Permission::READ));
    let known = readers.filter(|entry| !is_masked(entry));
    known.map(|entry| Acl::new(Permission::ALL, entry.auth_id().clone())).collect()
}

/// Whether a write of head must also set the source's own znode, in the same multi.
///
/// Anyone who can create a znode can give it any ACL, so head's ACL does not say who wrote it.
/// A zxid shared with the source does.
pub fn needs_seal(source: &[Acl]) -> bool {
    !allows_anyone(source, Permission::WRITE)
}

/// Why a head must be ignored, given its ACL and Stat and those of the source.
pub fn distrust(head: (&[Acl], &Stat), source: (&[Acl], &Stat)) -> Option<String> {
    if !needs_seal(source.0) {
        return None;
    }
    let writers = |acl: &[Acl]| -> Vec<String> {
        let writes = |p: Permission| p.has(Permission::WRITE) || p.has(Permission::ADMIN);
        acl.iter().filter(|entry| writes(entry.permission())).map(|e| who(e.auth_id())).collect()
    };
    let allowed = writers(source.0);
    if let Some(intruder) = writers(head.0).into_iter().find(|id| !allowed.contains(id)) {
        return Some(format!("{intruder} can write it but not the source"));
    }
    (head.1.mzxid != source.1.mzxid).then(|| "it was not written together with the source".into())
}

fn who(id: &AuthId) -> String {
    match (id.scheme(), id.id().split_once(':')) {
        ("digest", Some((user, _hash))) => format!("digest:{user}"),
        (scheme, _) => format!("{scheme}:{}", id.id()),
    }
}
