//! Decides which znodes a template may read.
//!
//! An agent may be able to read znodes that the author of a pushed template cannot. An error in the
//! status could show them. So by default a pushed template reads a znode only if everyone in the
//! source's ACL may read it too.

use paddock_client::fleet::acl;
use paddock_client::path;
use paddock_client::zk::{Acl, Permission};

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// Whatever the session may read.
    Anything,
    /// These znodes and those below them.
    Subtrees(Vec<String>),
    /// What everyone in this ACL may read.
    ReadableBy(Vec<Acl>),
}

impl Scope {
    pub fn needs_acls(&self) -> bool {
        matches!(self, Self::ReadableBy(_))
    }

    /// Why the znode may not be read, judged by its path.
    pub(crate) fn refuses_path(&self, znode: &str) -> Option<String> {
        let Self::Subtrees(roots) = self else { return None };
        if roots.iter().any(|root| path::relative(root, znode).is_some()) {
            return None;
        }
        Some(format!("{znode} is not in this mirror's `reads`"))
    }

    /// Why the znode may not be read, judged by its ACL.
    pub(crate) fn refuses_acl(&self, znode: &str, its_acl: &[Acl]) -> Option<String> {
        let Self::ReadableBy(audience) = self else { return None };
        let may_read = |entry: &Acl| {
            let mut readers = its_acl.iter().filter(|e| e.permission().has(Permission::READ));
            readers.any(|reader| is_same_id(reader, entry))
        };
        if acl::allows_anyone(its_acl, Permission::READ)
            || (!audience.is_empty() && audience.iter().all(may_read))
        {
            return None;
        }
        Some(format!(
            "not everyone in the source's ACL may read {znode}; to let a pushed template read it, \
             list it in the mirror's `reads`"
        ))
    }
}

/// If the server hides the hash of a digest id, only the user names can be compared.
fn is_same_id(a: &Acl, b: &Acl) -> bool {
    let user = |entry: &Acl| entry.id().split(':').next().map(str::to_owned);
    let is_masked = acl::is_masked(a) || acl::is_masked(b);
    a.scheme() == b.scheme() && (a.id() == b.id() || (is_masked && user(a) == user(b)))
}
