//! File operations relative to an open directory.
//!
//! A name is resolved one component at a time and never through a symlink. So neither a znode's
//! name nor a local user can lead the agent outside the directory.

use super::attributes::{Attributes, Kind, MODE_BITS, if_allowed};
use crate::config::Access;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, SFlag, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, fchownat, linkat, symlinkat, unlinkat};
use std::fs::{File, Permissions};
use std::io::{Read, Result, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Larger than anything the agent writes.
const MAX_READ_BYTES: u64 = 64 << 20;
/// Above this many files, one sync of the whole filesystem is quicker than a sync of each.
pub const MAX_SINGLE_SYNCS: usize = 128;
/// For directories that only the agent may enter.
pub const PRIVATE_MODE: u32 = 0o700;
/// What programs ask for when they create a file or a directory. A default ACL then narrows it.
const OPEN_FILE_MODE: u32 = 0o666;
const OPEN_DIRECTORY_MODE: u32 = 0o777;
/// Where there is no default ACL these apply, whatever the umask that the agent was started with.
const DEFAULT_FILE_MODE: u32 = 0o644;
const DEFAULT_DIRECTORY_MODE: u32 = 0o755;

pub struct Dir(File);

pub enum Found {
    Nothing,
    /// A regular file or a symlink.
    File {
        bytes: Vec<u8>,
        attributes: Attributes,
    },
    Directory,
    /// Something that the agent cannot keep a copy of: a device, or a huge or unreadable file.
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
            SFlag::S_IFLNK => {
                let attributes = Attributes {
                    kind: Kind::Symlink,
                    uid: stat.st_uid,
                    gid: stat.st_gid,
                    mode: stat.st_mode & MODE_BITS,
                    xattrs: [].into(),
                };
                return Ok(Found::File { bytes: readlinkat(self, name)?.into_vec(), attributes });
            }
            _ => return Ok(Found::Other),
        }
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = match openat(self, name, flags, Mode::empty()) {
            Err(Errno::EACCES) => return Ok(Found::Other),
            file => File::from(file?),
        };
        let mut bytes = Vec::with_capacity(stat.st_size as usize);
        (&file).take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
        Ok(Found::File { bytes, attributes: Attributes::of(&file)? })
    }

    /// Makes a new file with the attributes that its directory gives it, or that `inherit_from`
    /// would give it. It is not private, so call this only below a private directory.
    pub fn write(&self, name: &str, bytes: &[u8], inherit_from: Option<&Dir>) -> Result<File> {
        let (parent, leaf) = self.parent(name)?;
        let mut file = match inherit_from.map(|origin| origin.create_at(&parent, leaf)) {
            Some(Ok(file)) => file,
            // Some filesystems cannot make a file without a name.
            None | Some(Err(_)) => parent.create(leaf, OFlag::O_CREAT | OFlag::O_EXCL)?,
        };
        file.write_all(bytes)?;
        Ok(file)
    }

    fn create(&self, name: &str, flags: OFlag) -> Result<File> {
        let flags = flags | OFlag::O_WRONLY | OFlag::O_CLOEXEC;
        let file = File::from(openat(self, name, flags, Mode::from_bits_truncate(OPEN_FILE_MODE))?);
        if !self.attributes()?.has_default_acl() {
            file.set_permissions(Permissions::from_mode(DEFAULT_FILE_MODE))?;
        }
        Ok(file)
    }

    /// Makes a file without a name here, and gives it a name in `parent`.
    fn create_at(&self, parent: &Dir, name: &str) -> Result<File> {
        let file = self.create(".", OFlag::O_TMPFILE)?;
        let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
        linkat(AT_FDCWD, unnamed.as_str(), parent, name, AtFlags::AT_SYMLINK_FOLLOW)?;
        Ok(file)
    }

    pub fn symlink(&self, name: &str, target: &[u8], attributes: &Attributes) -> Result<()> {
        let (parent, leaf) = self.parent(name)?;
        symlinkat(target, &parent, leaf)?;
        let uid = Some(attributes.uid.into());
        let gid = Some(attributes.gid.into());
        let owned = fchownat(&parent, leaf, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW);
        if_allowed(owned.map_err(Into::into))
    }

    /// Makes `name` and the directories above it, where they are missing.
    pub fn make(&self, name: &str, access: Access) -> Result<Self> {
        name.split('/').try_fold(self.child(".")?, |dir, component| match dir.child(component) {
            Err(Errno::ENOENT) => {
                let inherits_mode = dir.attributes()?.has_default_acl();
                let default = if inherits_mode { None } else { Some(DEFAULT_DIRECTORY_MODE) };
                let mode = access.mode.or(default);
                // With its mode from the start, in case the agent dies before the next call.
                let initial = Mode::from_bits_truncate(mode.unwrap_or(OPEN_DIRECTORY_MODE));
                mkdirat(&dir, component, initial)?;
                let child = dir.child(component)?;
                Access { mode, ..access }.apply_to(&child.0)?;
                Ok(child)
            }
            child => Ok(child?),
        })
    }

    pub fn make_private(&self, name: &str) -> Result<Self> {
        self.make(name, Access { mode: Some(PRIVATE_MODE), ..Access::default() })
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

    pub fn attributes(&self) -> Result<Attributes> {
        Attributes::of(&self.0)
    }

    /// See [`Attributes::apply_to`].
    pub fn set_attributes(&self, attributes: &Attributes) -> Result<Attributes> {
        attributes.apply_to(&self.0)
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync_all()
    }

    pub fn sync_filesystem(&self) -> Result<()> {
        Ok(nix::unistd::syncfs(self)?)
    }
}
