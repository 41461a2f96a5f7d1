//! File operations relative to an open directory.
//!
//! A name is resolved one component at a time and never through a symlink. So neither a znode's
//! name nor a local user can lead the agent outside the directory.

use crate::config::Access;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, SFlag, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use std::fs::{File, Permissions};
use std::io::{Read, Result, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

/// Larger than anything the agent writes.
const MAX_READ_BYTES: u64 = 64 << 20;
/// Above this many files, one sync of the whole filesystem is quicker than a sync of each.
pub const MAX_SINGLE_SYNCS: usize = 128;
/// The part of `st_mode` that chmod sets.
pub const MODE_BITS: u32 = 0o7777;
/// For directories that only the agent may enter.
pub const PRIVATE_MODE: u32 = 0o700;

pub struct Dir(File);

pub enum Found {
    Nothing,
    File {
        bytes: Vec<u8>,
        access: Access,
    },
    Directory,
    /// A symlink, a device, or a file too large to keep a copy of.
    Other,
    /// A parent of the name, given here, is not a directory.
    Blocked(String),
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Dir {
    /// `path` comes from the config, so symlinks in it are followed.
    pub fn open(path: &Path) -> Result<Self> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        Ok(Self(nix::fcntl::open(path, flags, Mode::empty())?.into()))
    }

    fn child(&self, name: &str) -> nix::Result<Self> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(Self(openat(self, name, flags, Mode::empty())?.into()))
    }

    /// The directory that holds `name`, and the last component of `name`.
    pub fn parent<'a>(&self, name: &'a str) -> Result<(Self, &'a str)> {
        let (above, leaf) = name.rsplit_once('/').unwrap_or((".", name));
        Ok((self.open_subdir(above)?, leaf))
    }

    pub fn open_subdir(&self, name: &str) -> Result<Self> {
        Ok(name.split('/').try_fold(self.child(".")?, |dir, component| dir.child(component))?)
    }

    pub fn find(&self, name: &str) -> Result<Found> {
        let Some((component, rest)) = name.split_once('/') else { return self.find_here(name) };
        Ok(match self.child(component) {
            Err(Errno::ENOENT) => Found::Nothing,
            Err(Errno::ENOTDIR | Errno::ELOOP) => Found::Blocked(component.to_owned()),
            child => match child?.find(rest)? {
                Found::Blocked(name) => Found::Blocked(format!("{component}/{name}")),
                found => found,
            },
        })
    }

    fn find_here(&self, name: &str) -> Result<Found> {
        let stat = match fstatat(self, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => return Ok(Found::Nothing),
            stat => stat?,
        };
        match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFDIR => return Ok(Found::Directory),
            SFlag::S_IFREG if stat.st_size as u64 <= MAX_READ_BYTES => {}
            _ => return Ok(Found::Other),
        }
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = match openat(self, name, flags, Mode::empty()) {
            Err(Errno::EACCES) => return Ok(Found::Other),
            file => File::from(file?),
        };
        let mut bytes = Vec::with_capacity(stat.st_size as usize);
        file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
        let access = Access {
            uid: Some(stat.st_uid),
            gid: Some(stat.st_gid),
            mode: stat.st_mode & MODE_BITS,
        };
        Ok(Found::File { bytes, access })
    }

    /// Makes a new file, which nobody else can open until it has its owner and mode.
    pub fn write(&self, name: &str, bytes: &[u8], access: Access) -> Result<File> {
        let (parent, leaf) = self.parent(name)?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(&parent, leaf, flags, Mode::empty())?);
        file.write_all(bytes)?;
        set_access(&file, access)?;
        Ok(file)
    }

    /// Makes `name` and the directories above it, where they are missing.
    pub fn make(&self, name: &str, access: Access) -> Result<Self> {
        name.split('/').try_fold(self.child(".")?, |dir, component| match dir.child(component) {
            Err(Errno::ENOENT) => {
                // With its mode from the start, in case the agent dies before the next call.
                mkdirat(&dir, component, Mode::from_bits_truncate(access.mode))?;
                let child = dir.child(component)?;
                set_access(&child.0, access)?;
                Ok(child)
            }
            child => Ok(child?),
        })
    }

    pub fn remove_file(&self, name: &str) -> Result<()> {
        self.remove(name, UnlinkatFlags::NoRemoveDir)
    }

    /// A directory that still holds something is left in place, and that is not an error.
    pub fn remove_if_empty(&self, name: &str) -> Result<()> {
        self.remove(name, UnlinkatFlags::RemoveDir)
    }

    fn remove(&self, name: &str, kind: UnlinkatFlags) -> Result<()> {
        use std::io::ErrorKind::{DirectoryNotEmpty, NotADirectory, NotFound};
        match self.parent(name).and_then(|(parent, leaf)| Ok(unlinkat(&parent, leaf, kind)?)) {
            Err(error) if [NotFound, NotADirectory, DirectoryNotEmpty].contains(&error.kind()) => {
                Ok(())
            }
            removed => removed,
        }
    }

    pub fn set_access(&self, access: Access) -> Result<()> {
        set_access(&self.0, access)
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync_all()
    }

    pub fn sync_filesystem(&self) -> Result<()> {
        Ok(nix::unistd::syncfs(self)?)
    }
}

fn set_access(file: &File, access: Access) -> Result<()> {
    if access.uid.is_some() || access.gid.is_some() {
        fchown(file, access.uid, access.gid)?;
    }
    file.set_permissions(Permissions::from_mode(access.mode))
}
