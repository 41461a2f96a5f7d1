//! What a file has besides its bytes: its type, owner, mode, ACLs and labels.
//!
//! The agent replaces a file by renaming a new one over it, so it must copy all of these itself.
//! ACLs and security labels are extended attributes. The names of fields and variants here are part
//! of the journal's format.

use crate::config::Access;
use rustix::fs::{XattrFlags, fgetxattr, fgetxattr_query, flistxattr, flistxattr_query};
use rustix::fs::{fremovexattr, fsetxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, Result};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

/// The part of `st_mode` that chmod sets.
pub const MODE_BITS: u32 = 0o7777;
pub const SETGID: u32 = 0o2000;
const SETUID: u32 = 0o4000;
const DEFAULT_ACL: &str = "system.posix_acl_default";
/// These grant a privilege to particular bytes, or sign them, so new bytes must not get them.
const TIED_TO_CONTENT: [&str; 3] = ["security.capability", "security.evm", "security.ima"];
/// Overlayfs keeps its own records under these names. They describe one inode only.
const OVERLAY_PREFIXES: [&str; 2] = ["trusted.overlay.", "user.overlay."];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    File,
    /// Its body is its target.
    Symlink,
    /// Its body is empty.
    Directory,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    #[serde(default)]
    pub kind: Kind,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub xattrs: BTreeMap<String, Vec<u8>>,
}

impl Attributes {
    /// Those of an open file or directory.
    pub fn of(file: &File) -> Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            kind: if metadata.is_dir() { Kind::Directory } else { Kind::File },
            uid: metadata.uid(),
            gid: metadata.gid(),
            mode: metadata.mode() & MODE_BITS,
            xattrs: read_xattrs(file)?,
        })
    }

    /// The config wins wherever it says something.
    pub fn overridden_by(self, access: Access) -> Self {
        Self {
            uid: access.uid.unwrap_or(self.uid),
            gid: access.gid.unwrap_or(self.gid),
            mode: access.mode.unwrap_or(self.mode),
            ..self
        }
    }

    /// Drops what would let the writer of a znode make a privileged program.
    pub fn for_new_bytes(mut self) -> Self {
        self.mode &= !(SETUID | SETGID);
        self.xattrs.retain(|name, _| !TIED_TO_CONTENT.contains(&name.as_str()));
        self
    }

    pub fn has_default_acl(&self) -> bool {
        self.xattrs.contains_key(DEFAULT_ACL)
    }

    /// Gives `file` as many of these as the agent is allowed to, and returns what it then has.
    pub fn apply_to(&self, file: &File) -> Result<Self> {
        let before = Self::of(file)?;
        if before == *self {
            return Ok(before);
        }
        // Separately, because an agent that is not root may be able to set the group alone.
        if before.gid != self.gid {
            if_allowed(fchown(file, None, Some(self.gid)))?;
        }
        if before.uid != self.uid {
            if_allowed(fchown(file, Some(self.uid), None))?;
        }
        for name in before.xattrs.keys().filter(|name| !self.xattrs.contains_key(*name)) {
            if_allowed(fremovexattr(file, name).map_err(Into::into))?;
        }
        // In reverse, so that `user.*` is set before an ACL takes the write permission away.
        for (name, value) in self.xattrs.iter().rev() {
            if before.xattrs.get(name) != Some(value) {
                if_allowed(fsetxattr(file, name, value, XattrFlags::empty()).map_err(Into::into))?;
            }
        }
        // Last, because a change of owner or ACL changes the mode too.
        if file.metadata()?.mode() & MODE_BITS != self.mode {
            if_allowed(file.set_permissions(Permissions::from_mode(self.mode)))?;
        }
        Self::of(file)
    }

    /// Names the first of these that `found` does not have, for a message.
    pub fn missing_from(&self, found: &Self) -> Option<String> {
        if (self.uid, self.gid) != (found.uid, found.gid) {
            return Some(format!("owner {}:{}", self.uid, self.gid));
        }
        if self.mode != found.mode {
            return Some(format!("mode {:04o}", self.mode));
        }
        let lost = self.xattrs.iter().find(|(name, value)| found.xattrs.get(*name) != Some(value));
        lost.map(|(name, _)| format!("extended attribute {name:?}"))
    }
}

fn read_xattrs(file: &File) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut names = match flistxattr_query(file) {
        Ok(0) | Err(Errno::NOTSUP) => return Ok(BTreeMap::new()),
        size => vec![0; size?],
    };
    let size = flistxattr(file, &mut names[..])?;
    let names = names[..size].split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok());
    let mut xattrs = BTreeMap::new();
    for name in names.filter(|name| !name.is_empty()) {
        if OVERLAY_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            continue;
        }
        let mut value = match fgetxattr_query(file, name) {
            Err(Errno::NODATA) => continue,
            size => vec![0; size?],
        };
        let size = fgetxattr(file, name, &mut value[..])?;
        value.truncate(size);
        xattrs.insert(name.to_owned(), value);
    }
    Ok(xattrs)
}

/// Ignores a refusal. `InvalidInput` is an id that this user namespace does not map.
pub fn if_allowed(result: Result<()>) -> Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match result {
        Err(error) if [PermissionDenied, InvalidInput, Unsupported].contains(&error.kind()) => {
            Ok(())
        }
        result => result,
    }
}

#[test]
fn the_journal_of_release_0_1_still_loads() {
    let loaded: Attributes = serde_json::from_str(r#"{"uid":1,"gid":2,"mode":384}"#).unwrap();
    let xattrs = BTreeMap::new();
    assert_eq!(loaded, Attributes { kind: Kind::File, uid: 1, gid: 2, mode: 0o600, xattrs });
}
