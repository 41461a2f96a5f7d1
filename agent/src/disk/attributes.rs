//! What a file has besides its bytes: its type, owner, mode, ACLs and labels.
//!
//! The agent replaces a file by renaming a new one over it, so it must copy all of these itself.
//! ACLs and security labels are extended attributes. The names of fields and variants here are part
//! of the journal's format.

use crate::config::Access;
use nix::unistd::{getegid, geteuid};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, Result};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use xattr::FileExt;

/// The part of `st_mode` that chmod sets.
pub const MODE_BITS: u32 = 0o7777;
pub const SETGID: u32 = 0o2000;
const SETUID: u32 = 0o4000;
const GROUP_AND_WORLD_WRITE: u32 = 0o022;
const ROOT: u32 = 0;
const ACCESS_ACL: &str = "system.posix_acl_access";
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

    /// Whether [`Self::for_new_bytes`] would drop something.
    pub fn is_privileged(&self) -> bool {
        self.clone().for_new_bytes() != *self
    }

    /// What a file gets that replaces `link`, whose target has these. Whoever made the link chose
    /// the target, and must not choose through it who can write the new file.
    pub fn inherited_through(mut self, link: &Self) -> Self {
        if link.uid != self.uid && link.uid != ROOT {
            self.uid = geteuid().as_raw();
            self.gid = getegid().as_raw();
        }
        self.mode &= !GROUP_AND_WORLD_WRITE;
        if let Some(acl) = self.xattrs.get_mut(ACCESS_ACL) {
            drop_shared_write(acl);
        }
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
            if_allowed(file.remove_xattr(name))?;
        }
        // In reverse, so that `user.*` is set before an ACL takes the write permission away.
        for (name, value) in self.xattrs.iter().rev() {
            if before.xattrs.get(name) != Some(value) {
                if_allowed(file.set_xattr(name, value))?;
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

/// Changes an ACL as `chmod go-w` would, so that it agrees with the mode.
fn drop_shared_write(acl: &mut [u8]) {
    // After a header, each entry has a tag and permissions of two bytes each, and an id.
    const HEADER_BYTES: usize = 4;
    const ENTRY_BYTES: usize = 8;
    const MASK_TAG: u8 = 0x10;
    const OTHER_TAG: u8 = 0x20;
    const WRITE: u8 = 2;
    for entry in acl.get_mut(HEADER_BYTES..).unwrap_or_default().chunks_mut(ENTRY_BYTES) {
        if let [MASK_TAG | OTHER_TAG, _, permissions, ..] = entry {
            *permissions &= !WRITE;
        }
    }
}

fn read_xattrs(file: &File) -> Result<BTreeMap<String, Vec<u8>>> {
    let names = match file.list_xattr() {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(BTreeMap::new()),
        names => names?,
    };
    let mut xattrs = BTreeMap::new();
    for name in names.filter_map(|name| name.into_string().ok()) {
        if !OVERLAY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && let Some(value) = file.get_xattr(&name)?
        {
            xattrs.insert(name, value);
        }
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
