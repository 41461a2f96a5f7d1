//! Writes a plan's files in a private directory on dest's filesystem, then renames them into place.
//!
//! A file has its bytes and attributes, and is synced, before it is renamed. So a reader of dest
//! never sees a partly written file.

use super::attributes::{Attributes, Kind};
use super::candidate::Candidate;
use super::dir::{Dir, MAX_SINGLE_SYNCS, PRIVATE_MODE};
use super::handle::Disk;
use super::journal::Record;
use super::plan::{Plan, Write};
use crate::config::Install;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat, renameat2};
use paddock_client::fleet::directories;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// A private directory that holds the candidate. It is removed on drop, which blocks.
pub struct Staged {
    work: PathBuf,
    /// The new files, laid out as they will be in dest.
    pub candidate: PathBuf,
    /// Whether the directory is kept, if empty, for the next apply. Creating directories is much of
    /// the cost of a small apply.
    is_reusable: bool,
    /// What the new files got, to be remembered if they are installed.
    attributes: Vec<(String, Attributes)>,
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
        let candidate = work.join("candidate");
        let mut staged = Staged { candidate, work, is_reusable, attributes: Vec::new() };
        let root = if is_reusable && is_empty(&staged.candidate) {
            Dir::open(&staged.candidate)
        } else {
            // This fails if the directory exists. Near dest, another user could have created it.
            let created = fs::DirBuilder::new().mode(PRIVATE_MODE).create(&staged.work);
            created.and_then(|()| Dir::open(&staged.work)?.make_private("candidate"))
        };
        let root = root.with_context(|| format!("cannot stage in {}", staged.work.display()))?;
        let dest = self.open_dest()?;
        let remembered = &self.remembered();
        let candidate =
            Candidate { config: &self.config, remembered, dest, root, path: &staged.candidate };
        candidate.copy_attributes(".").with_context(|| self.cannot("stage a copy of", ""))?;

        let swap = self.config.install == Install::Swap;
        let one_by_one = plan.writes.len() <= MAX_SINGLE_SYNCS;
        for (name, write) in &plan.writes {
            let written = self.stage_one(&candidate, name, write, one_by_one);
            let attributes = written.with_context(|| self.cannot("stage", name))?;
            if goal.generation.files.contains_key(name) {
                staged.attributes.extend(attributes.map(|attributes| (name.clone(), attributes)));
            }
        }
        if whole || swap {
            let added = candidate.add_unchanged(goal, plan);
            added.with_context(|| self.cannot("stage a copy of", ""))?;
        }
        if !one_by_one {
            candidate.root.sync_filesystem()?;
        } else if swap {
            let names = goal.generation.files.keys().flat_map(|name| directories(name));
            sync_directories(&candidate.root, names.collect())?;
        }
        Ok(staged)
    }

    /// For a regular file, returns the attributes that it got.
    fn stage_one(
        &self,
        candidate: &Candidate,
        name: &str,
        write: &Write,
        sync: bool,
    ) -> Result<Option<Attributes>> {
        let bytes = self.store.get(write.entry)?;
        candidate.make_parent(name)?;
        match &write.attributes {
            Some(link) if link.kind == Kind::Symlink => {
                candidate.add_link_for_check(name.as_ref(), OsStr::from_bytes(&bytes).as_ref())?;
            }
            Some(directory) if directory.kind == Kind::Directory => {
                candidate.root.make_private(name)?.set_attributes(directory)?;
            }
            _ => {
                let (file, attributes) = candidate.write_file(name, &bytes, write)?;
                if sync {
                    file.sync_all()?;
                }
                return Ok(Some(attributes));
            }
        }
        Ok(None)
    }

    pub fn install(&self, plan: &Plan, staged: Staged) -> Result<()> {
        self.restore_links(plan, &staged)?;
        let mut remembered = self.remembered();
        for (name, attributes) in &staged.attributes {
            remembered.set(name, attributes);
        }
        remembered.save(&self.journal)?;
        drop(remembered);
        match self.config.install {
            Install::Files => self.install_files(plan, &staged),
            Install::Swap => self.swap(&staged).with_context(|| self.cannot("exchange", "")),
        }
    }

    /// Gives the links that were staged for the check the targets that they must have in dest.
    fn restore_links(&self, plan: &Plan, staged: &Staged) -> Result<()> {
        for (name, write) in &plan.writes {
            let Some(link) = &write.attributes else { continue };
            if link.kind == Kind::Symlink {
                let target = self.store.get(write.entry)?;
                let candidate = Dir::open(&staged.candidate)?;
                candidate.remove_file(name)?;
                candidate
                    .symlink(name, &target, link)
                    .with_context(|| self.cannot("link", name))?;
            }
        }
        Ok(())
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
            let restored = made.and_then(|made| self.remembered().restore_directory(&made, name));
            restored.with_context(|| self.cannot("make", name))?;
        }
        for name in plan.writes.keys() {
            let renamed = candidate.parent(name).and_then(|(from, leaf)| {
                let to = dest.parent(name)?.0;
                match renameat(&from, leaf, &to, leaf) {
                    Err(Errno::EISDIR) => to.remove_if_empty(leaf)?,
                    Err(Errno::ENOTDIR) => to.remove_file(leaf)?,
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
        renameat2(AT_FDCWD, &staged.candidate, AT_FDCWD, &dest, RenameFlags::RENAME_EXCHANGE)?;
        Ok(Dir::open(dest.parent().unwrap_or(&dest))?.sync()?)
    }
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
