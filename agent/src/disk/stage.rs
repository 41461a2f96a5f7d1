//! Writes a plan's files in a private directory on dest's filesystem, then renames them into place.
//!
//! A file has its bytes, owner and mode, and is synced, before it is renamed. So a reader of dest
//! never sees a partly written file.

use super::dir::{Dir, MAX_SINGLE_SYNCS, MODE_BITS, PRIVATE_MODE};
use super::handle::Disk;
use super::journal::Record;
use super::plan::{Plan, walk};
use crate::config::{Access, Install};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat, renameat2};
use paddock_client::fleet::directories;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// A private directory that holds the candidate. It is removed on drop, which blocks.
pub struct Staged {
    work: PathBuf,
    /// The new files, laid out as they will be in dest.
    pub candidate: PathBuf,
    /// Whether the directory is kept, if empty, for the next apply. Creating directories is much of
    /// the cost of a small apply.
    is_reusable: bool,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !(self.is_reusable && is_empty(&self.candidate)) {
            let _ = fs::remove_dir_all(&self.work);
        }
    }
}

fn is_empty(directory: &Path) -> bool {
    fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none())
}

impl Disk {
    /// With `whole`, the candidate also gets the files that do not change, which a check needs.
    pub fn stage(&self, goal: &Record, plan: &Plan, whole: bool) -> Result<Staged> {
        let work = self.work_directory()?;
        let is_reusable = work == self.state.join("work") && self.config.install == Install::Files;
        let staged = Staged { candidate: work.join("candidate"), work, is_reusable };
        let access = self.config.permissions.directory();
        let candidate = if is_reusable && is_empty(&staged.candidate) {
            Dir::open(&staged.candidate)
        } else {
            // This fails if the directory exists. Near dest, another user could have created it.
            let created = fs::DirBuilder::new().mode(PRIVATE_MODE).create(&staged.work);
            created.and_then(|()| Dir::open(&staged.work)?.make("candidate", access))
        };
        let candidate =
            candidate.with_context(|| format!("cannot stage in {}", staged.work.display()))?;

        let swap = self.config.install == Install::Swap;
        let one_by_one = plan.writes.len() <= MAX_SINGLE_SYNCS;
        for (name, (entry, file_access)) in &plan.writes {
            let bytes = self.store.get(*entry)?;
            let above = directories(name).next_back().unwrap_or(".");
            let written = candidate.make(above, access).and_then(|_| {
                let file = candidate.write(name, &bytes, *file_access)?;
                if one_by_one { file.sync_all() } else { Ok(()) }
            });
            written.with_context(|| self.cannot("stage", name))?;
        }
        if whole || swap {
            let linked = self.link_unchanged(goal, plan, &candidate, &staged.candidate);
            linked.with_context(|| self.cannot("stage a copy of", ""))?;
        }
        if !one_by_one {
            candidate.sync_filesystem()?;
        } else if swap {
            let names = goal.generation.files.keys().flat_map(|name| directories(name));
            sync_directories(&candidate, names.collect())?;
        }
        Ok(staged)
    }

    fn link_unchanged(&self, goal: &Record, plan: &Plan, to: &Dir, path: &Path) -> Result<()> {
        let dest = &self.config.dest;
        let access = self.config.permissions.directory();
        let swap = self.config.install == Install::Swap;
        for name in &goal.generation.empty_dirs {
            to.make(name, access)?;
        }
        for (name, is_dir) in walk(dest)? {
            let text = name.to_string_lossy();
            let stays = if swap {
                !is_dir && goal.has_file(&text)
            } else if is_dir {
                !plan.old_dirs.contains(&*text)
            } else {
                !plan.removals.contains(&*text)
            };
            if !stays || plan.writes.contains_key(&*text) {
                continue;
            }
            let above = directories(&text).next_back().unwrap_or(".");
            to.make(if is_dir { &text } else { above }, access)?;
            if is_dir {
                continue;
            }
            let linked = link_or_copy(&dest.join(&name), &path.join(&name));
            // A swap would lose the file. Otherwise it is only missing from what the check sees.
            if swap {
                linked?;
            }
        }
        Ok(())
    }

    pub fn install(&self, plan: &Plan, staged: Staged) -> Result<()> {
        match self.config.install {
            Install::Files => self.install_files(plan, &staged),
            Install::Swap => self.swap(&staged).with_context(|| self.cannot("exchange", "")),
        }
    }

    fn install_files(&self, plan: &Plan, staged: &Staged) -> Result<()> {
        let dest = self.open_dest()?;
        let candidate = Dir::open(&staged.candidate)?;
        for name in &plan.removals {
            dest.remove_file(name).with_context(|| self.cannot("remove", name))?;
        }
        for name in plan.old_dirs.iter().rev() {
            dest.remove_if_empty(name).with_context(|| self.cannot("remove", name))?;
        }
        for name in &plan.new_dirs {
            let made = dest.make(name, self.config.permissions.directory());
            made.with_context(|| self.cannot("make", name))?;
        }
        for name in plan.writes.keys() {
            let renamed = candidate.parent(name).and_then(|(from, leaf)| {
                let to = dest.parent(name)?.0;
                match renameat(&from, leaf, &to, leaf) {
                    Err(Errno::EISDIR) => to.remove_if_empty(leaf)?,
                    renamed => return Ok(renamed?),
                }
                Ok(renameat(&from, leaf, &to, leaf)?)
            });
            renamed.with_context(|| self.cannot("replace", name))?;
        }
        let names = plan.writes.keys().chain(&plan.removals).chain(&plan.new_dirs);
        Ok(sync_directories(&dest, names.flat_map(|name| directories(name)).collect())?)
    }

    fn swap(&self, staged: &Staged) -> Result<()> {
        let dest = self.config.dest.canonicalize()?;
        // The directory itself keeps the owner and mode that it was given.
        let old = dest.metadata()?;
        let access =
            Access { uid: Some(old.uid()), gid: Some(old.gid()), mode: old.mode() & MODE_BITS };
        Dir::open(&staged.candidate)?.set_access(access)?;
        renameat2(AT_FDCWD, &staged.candidate, AT_FDCWD, &dest, RenameFlags::RENAME_EXCHANGE)?;
        Ok(Dir::open(dest.parent().unwrap_or(&dest))?.sync()?)
    }
}

/// Copies a regular file if it cannot be hard-linked, as when it is on another mount.
fn link_or_copy(from: &Path, to: &Path) -> std::io::Result<()> {
    let Err(error) = fs::hard_link(from, to) else { return Ok(()) };
    if !from.symlink_metadata()?.is_file() {
        return Err(error);
    }
    fs::copy(from, to).map(drop)
}

/// Syncs `root`, and those of `names` that still exist.
fn sync_directories(root: &Dir, names: BTreeSet<&str>) -> std::io::Result<()> {
    if names.len() > MAX_SINGLE_SYNCS {
        return root.sync_filesystem();
    }
    names
        .into_iter()
        .filter_map(|name| root.open_subdir(name).ok())
        .try_for_each(|dir| dir.sync())?;
    root.sync()
}
