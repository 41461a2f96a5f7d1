//! Keeps a set's metadata from being a way round the ACL of its source.
//!
//! Agents obey a head only if it was written by someone who may also write the source.

use crate::Stat;
use crate::zk::{Acl, AuthId, Permission};

pub fn allows_anyone(acl: &[Acl], permission: Permission) -> bool {
    acl.iter().any(|entry| entry.permission().has(permission) && entry.scheme() == "world")
}

/// Whether the server hid the hash of a digest id, as it does from anyone without ADMIN. Such an
/// entry cannot be copied to another znode.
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
/// But if head and the source have the same mzxid, one multi wrote both, so its sender may write
/// the source.
pub fn must_write_with_source(source: &[Acl]) -> bool {
    !allows_anyone(source, Permission::WRITE)
}

/// Why a head must be ignored, given its ACL and Stat and those of the source.
pub fn reason_to_ignore(
    (head_acl, head_stat): (&[Acl], &Stat),
    (source_acl, source_stat): (&[Acl], &Stat),
) -> Option<String> {
    if !must_write_with_source(source_acl) {
        return None;
    }
    let writers = |acl: &[Acl]| -> Vec<String> {
        let writes = |p: Permission| p.has(Permission::WRITE) || p.has(Permission::ADMIN);
        acl.iter()
            .filter(|entry| writes(entry.permission()))
            .map(|e| display_id(e.auth_id()))
            .collect()
    };
    let allowed = writers(source_acl);
    if let Some(intruder) = writers(head_acl).into_iter().find(|id| !allowed.contains(id)) {
        return Some(format!("{intruder} can write it but not the source"));
    }
    if head_stat.mzxid != source_stat.mzxid {
        return Some("it was not written together with the source".into());
    }
    None
}

fn display_id(id: &AuthId) -> String {
    match (id.scheme(), id.id().split_once(':')) {
        ("digest", Some((user, _hash))) => format!("digest:{user}"),
        (scheme, _) => format!("{scheme}:{}", id.id()),
    }
}
