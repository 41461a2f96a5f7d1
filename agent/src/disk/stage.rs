//! Builds a plan's files out of sight on dest's filesystem, then renames them into place.

use super::dir::Dir;
use super::plan::walk;
use super::{Disk, Plan, Record, SYNCS_ONE_BY_ONE};
use crate::config::{Access, Install};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat, renameat2};
use paddock_client::fleet::directories;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// No mirrored name may start with this.
pub const WORK_PREFIX: &str = ".paddock-";

/// A private directory that holds the candidate. It is removed on drop, which blocks.
pub struct Staged {
    work: PathBuf,
    /// Stands in for dest.
    pub candidate: PathBuf,
    /// Left for the next apply, since making directories is much of a small one's cost.
    is_kept: bool,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !(self.is_kept && is_empty(&self.candidate)) {
            let _ = fs::remove_dir_all(&self.work);
        }
    }
}

fn is_empty(directory: &Path) -> bool {
    fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none())
}

impl Disk {
    /// With `whole`, the candidate also has what the plan leaves alone, as a check needs.
    pub fn stage(&self, goal: &Record, plan: &Plan, whole: bool) -> Result<Staged> {
        let work = self.work_directory()?;
        let is_kept = work == self.state.join("work") && self.config.install == Install::Files;
        let staged = Staged { candidate: work.join("candidate"), work, is_kept };
        let access = self.config.permissions.directory();
        let candidate = match is_kept && is_empty(&staged.candidate) {
            true => Dir::open(&staged.candidate),
            // Never one that exists: near dest, someone else could have made it.
            false => (fs::DirBuilder::new().mode(0o700).create(&staged.work))
                .and_then(|()| Dir::open(&staged.work)?.make("candidate", access)),
        };
        let candidate =
            candidate.with_context(|| format!("cannot stage in {}", staged.work.display()))?;

        let swap = self.config.install == Install::Swap;
        let one_by_one = plan.writes.len() <= SYNCS_ONE_BY_ONE;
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
            let linked = self.link_the_rest(goal, plan, &candidate, &staged.candidate);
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

    fn link_the_rest(&self, goal: &Record, plan: &Plan, to: &Dir, path: &Path) -> Result<()> {
        let (dest, access) = (&self.config.dest, self.config.permissions.directory());
        let swap = self.config.install == Install::Swap;
        for name in &goal.generation.empty_dirs {
            to.make(name, access)?;
        }
        for (name, is_dir) in walk(dest)? {
            let text = name.to_string_lossy();
            let stays = match (swap, is_dir) {
                (true, _) => !is_dir && goal.has_file(&text),
                (false, true) => !plan.old_dirs.contains(&*text),
                (false, false) => !plan.removals.contains(&*text),
            };
            if !stays || plan.writes.contains_key(&*text) {
                continue;
            }
            let above = directories(&text).next_back().unwrap_or(".");
            to.make(if is_dir { &text } else { above }, access)?;
            let (from, link) = (dest.join(&name), path.join(&name));
            // Another mount cannot be linked to. A neighbour that cannot be copied either is left
            // for the check to miss.
            let copy = |error| match from.symlink_metadata()?.is_file() {
                true => fs::copy(&from, &link).map(drop),
                false => Err(error),
            };
            if !is_dir
                && let Err(error) = fs::hard_link(&from, &link).or_else(copy)
                && swap
            {
                return Err(error.into());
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
        let (dest, candidate) = (self.open_dest()?, Dir::open(&staged.candidate)?);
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
            Access { uid: Some(old.uid()), gid: Some(old.gid()), mode: old.mode() & 0o7777 };
        Dir::open(&staged.candidate)?.grant(access)?;
        renameat2(AT_FDCWD, &staged.candidate, AT_FDCWD, &dest, RenameFlags::RENAME_EXCHANGE)?;
        Ok(Dir::open(dest.parent().unwrap_or(&dest))?.sync()?)
    }

    /// In the state directory if a rename reaches dest from there; else hidden in or beside dest.
    fn work_directory(&self) -> Result<PathBuf> {
        let near = self.work_near_dest().with_context(|| self.cannot("open", ""))?;
        // The kernel compares the mounts before it looks for the file.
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

    /// Removes what a crash left.
    pub(super) fn clear_work(&self) {
        for work in [self.state.join("work")].into_iter().chain(self.work_near_dest()) {
            let _ = fs::remove_dir_all(work);
        }
    }

    /// An empty directory over which a candidate can be mounted.
    pub fn mount_point(&self) -> PathBuf {
        self.state.join("staged")
    }
}

/// Syncs `root`, and those of `names` that still exist.
fn sync_directories(root: &Dir, names: BTreeSet<&str>) -> std::io::Result<()> {
    if names.len() > SYNCS_ONE_BY_ONE {
        return root.sync_filesystem();
    }
    names.into_iter().filter_map(|name| root.below(name).ok()).try_for_each(|dir| dir.sync())?;
    root.sync()
}
