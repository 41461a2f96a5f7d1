//! Opens a job's directories: its dest, its part of the state directory, and a place to stage.
//!
//! A [`Disk`] holds a lock on its state for as long as it lives, so two agents never run one job.

use super::dir::{Dir, PRIVATE_MODE};
use super::journal::Journal;
use super::remembered::Remembered;
use super::store::Store;
use crate::config::{Install, JobConfig};
use anyhow::{Context, Result};
use paddock_client::fleet::Hash;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Starts the name of a staging directory in or beside dest. No mirrored name may start with it.
pub const WORK_PREFIX: &str = ".paddock-";
/// For missing directories above dest.
const PARENT_MODE: u32 = 0o755;

fn tag_of(config: &JobConfig) -> String {
    Hash::of(format!("{}\0{}", config.name, config.dest.display()).as_bytes()).short()
}

/// The job's part of the state directory.
pub(super) fn state_of(config: &JobConfig, state_dir: &Path) -> PathBuf {
    state_dir.join(tag_of(config))
}

/// A job's dest and its part of the state directory.
pub struct Disk {
    pub(super) config: Arc<JobConfig>,
    /// A short hash that distinguishes this job from others that share `state_dir` or dest.
    tag: String,
    pub(super) state: PathBuf,
    pub store: Store,
    pub journal: Journal,
    remembered: Mutex<Remembered>,
    _lock: File,
}

impl Disk {
    /// Returns `None` while the state is locked, by another agent or by this job under the previous
    /// config.
    pub fn open(config: Arc<JobConfig>, state_dir: &Path) -> Result<Option<Self>> {
        let tag = tag_of(&config);
        let state = state_of(&config, state_dir);
        let make =
            |name| DirBuilder::new().recursive(true).mode(PRIVATE_MODE).create(state.join(name));
        let lock = make("objects").and(make("staged")).and_then(|()| File::open(&state));
        let lock = lock.with_context(|| format!("cannot use state_dir {}", state_dir.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(|| format!("cannot lock {}", state.display()))?,
        }
        let store = Store::new(state.join("objects"));
        let journal = Journal::new(state.clone());
        let remembered = Mutex::new(Remembered::load(&journal)?);
        let disk = Self { config, tag, state, store, journal, remembered, _lock: lock };
        disk.clear_work();
        Ok(Some(disk))
    }

    pub(super) fn remembered(&self) -> MutexGuard<'_, Remembered> {
        self.remembered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes dest if it is missing.
    pub(super) fn open_dest(&self) -> Result<Dir> {
        let dest = &self.config.dest;
        let access = self.config.permissions.directory();
        let opened = match (Dir::open(dest), dest.parent()) {
            (Err(error), Some(parent)) if error.kind() == std::io::ErrorKind::NotFound => {
                let mut builder = DirBuilder::new();
                builder.recursive(true).mode(PARENT_MODE);
                let leaf = dest.file_name().unwrap_or_default().to_string_lossy();
                builder.create(parent).and_then(|()| {
                    let made = Dir::open(parent)?.make(&leaf, access)?;
                    self.remembered().restore_directory(&made, ".").map(|()| made)
                })
            }
            (opened, _) => opened,
        };
        opened.with_context(|| self.cannot("open", ""))
    }

    /// The start of an error message about `name` in dest.
    pub(super) fn cannot(&self, verb: &str, name: &str) -> String {
        format!("cannot {verb} {:?}", self.config.dest.join(name))
    }

    /// Where to stage. A rename cannot cross mounts, so this is in the state directory only if that
    /// is on dest's mount. Otherwise it is a hidden directory in or beside dest.
    pub(super) fn work_directory(&self) -> Result<PathBuf> {
        let near = self.work_near_dest().with_context(|| self.cannot("open", ""))?;
        // Renaming a file that does not exist tests this: the kernel compares the mounts first,
        // so "not found" means that they are the same.
        let same_mount = fs::rename(self.state.join("absent"), &near)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        // A file takes its SELinux label from the directory it is made in.
        let labelled = Path::new("/sys/fs/selinux/enforce").exists();
        Ok(if same_mount && !labelled { self.state.join("work") } else { near })
    }

    fn work_near_dest(&self) -> std::io::Result<PathBuf> {
        let mut place = self.config.dest.canonicalize()?;
        if self.config.install == Install::Swap {
            place.pop();
        }
        Ok(place.join(format!("{WORK_PREFIX}{}", self.tag)))
    }

    /// Removes staging directories left by a crash.
    fn clear_work(&self) {
        for work in [self.state.join("work")].into_iter().chain(self.work_near_dest()) {
            let _ = fs::remove_dir_all(work);
        }
    }

    /// An empty directory over which a candidate can be mounted.
    pub fn mount_point(&self) -> PathBuf {
        self.state.join("staged")
    }
}
