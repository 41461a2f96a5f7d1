//! Builds the candidate: a private directory laid out as dest will be.
//!
//! Each of its directories has the attributes of the one in dest that it stands for. So a new file
//! inherits the group, ACL and label that it would get in dest, and a swap loses none of them.

use super::attributes::{Attributes, SETGID};
use super::dir::{Dir, PRIVATE_MODE};
use super::journal::Record;
use super::plan::{Plan, Write, walk};
use super::remembered::Remembered;
use crate::config::{Install, JobConfig};
use anyhow::{Result, bail};
use paddock_client::fleet::directories;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use tracing::warn;

pub struct Candidate<'a> {
    pub config: &'a JobConfig,
    pub remembered: &'a Remembered,
    pub dest: Dir,
    pub root: Dir,
    /// The path of `root`.
    pub path: &'a Path,
}

impl Candidate<'_> {
    fn is_swap(&self) -> bool {
        self.config.install == Install::Swap
    }

    /// Gives the candidate's directory `name` the attributes that it has in dest.
    pub fn copy_attributes(&self, name: &str) -> Result<()> {
        let mut wanted = self.dest.open_subdir(name)?.attributes()?;
        if !self.is_swap() {
            // This copy is never installed, and the agent must be able to fill and remove it.
            wanted.mode |= PRIVATE_MODE;
        }
        let found = self.root.open_subdir(name)?.set_attributes(&wanted)?;
        if self.is_swap()
            && let Some(missing) = wanted.missing_from(&found)
        {
            let path: PathBuf = self.config.dest.join(name).components().collect();
            bail!(r#"a swap cannot keep the {missing} of {path:?}; use install = "files""#);
        }
        Ok(())
    }

    fn make_directory(&self, name: &str) -> Result<()> {
        for name in directories(name).chain([name]) {
            if self.root.open_subdir(name).is_ok() {
                continue;
            }
            if self.dest.open_subdir(name).is_ok() {
                self.root.make_private(name)?;
                self.copy_attributes(name)?;
            } else {
                let made = self.root.make(name, self.config.permissions.directory())?;
                self.remembered.restore_directory(&made, name)?;
            }
        }
        Ok(())
    }

    pub fn make_parent(&self, name: &str) -> Result<()> {
        directories(name).next_back().map_or(Ok(()), |parent| self.make_directory(parent))
    }

    /// Returns the new file and the attributes that it got.
    pub fn write_file(
        &self,
        name: &str,
        bytes: &[u8],
        write: &Write,
    ) -> Result<(File, Attributes)> {
        let file = self.root.write(name, bytes, self.setgid_parent(name).as_ref())?;
        if let Some(wanted) = &write.attributes
            && let Some(missing) = wanted.missing_from(&wanted.apply_to(&file)?)
        {
            let path = self.config.dest.join(name);
            warn!(mirror = self.config.name, "the agent may not give {path:?} its {missing}");
        }
        write.configured.apply_to(&file)?;
        let attributes = Attributes::of(&file)?;
        Ok((file, attributes))
    }

    /// The setgid directory of dest from which `name` inherits its group. Only an agent that is not
    /// root needs this: it cannot give the candidate's directories a group that it is not in.
    fn setgid_parent(&self, name: &str) -> Option<Dir> {
        if nix::unistd::geteuid().is_root() {
            return None;
        }
        let mut parents = directories(name).rev().chain(["."]);
        let parent = parents.find_map(|parent| self.dest.open_subdir(parent).ok())?;
        parent.attributes().is_ok_and(|found| found.mode & SETGID != 0).then_some(parent)
    }

    /// Adds a link that leads where `target` leads from dest. It is for the check, not for dest.
    pub fn add_link_for_check(&self, name: &Path, target: &Path) -> Result<()> {
        let target = relocate(&self.config.dest.canonicalize()?, name, target);
        Ok(std::os::unix::fs::symlink(target, self.path.join(name))?)
    }

    /// Adds everything in dest that `plan` leaves as it is.
    pub fn add_unchanged(&self, goal: &Record, plan: &Plan) -> Result<()> {
        for name in &goal.generation.empty_dirs {
            self.make_directory(name)?;
        }
        for (name, is_dir) in walk(&self.config.dest)? {
            let text = name.to_string_lossy();
            let stays = if self.is_swap() {
                !is_dir && goal.has_file(&text)
            } else if is_dir {
                !plan.old_dirs.contains(&*text)
            } else {
                !plan.removals.contains(&*text)
            };
            if !stays || plan.writes.contains_key(&*text) {
                continue;
            }
            if is_dir {
                self.make_directory(&text)?;
                continue;
            }
            self.make_parent(&text)?;
            let original = self.config.dest.join(&name);
            if self.is_swap() {
                link_or_copy(&original, &self.path.join(&name))?;
            } else if let Ok(target) = original.read_link() {
                // If this or the next fails, the file is only missing from what the check sees.
                let _ = self.add_link_for_check(&name, &target);
            } else {
                let _ = link_or_copy(&original, &self.path.join(&name));
            }
        }
        Ok(())
    }
}

/// The target for a copy of the link `dest/name` in the candidate. A link that leads out of dest
/// becomes absolute, since the candidate has other neighbours. One that leads into dest becomes
/// relative, so that it finds the new files.
fn relocate(dest: &Path, name: &Path, target: &Path) -> PathBuf {
    let mut resolved = dest.join(name);
    resolved.pop();
    let mut steps = target.components().filter(|step| *step != Component::CurDir).peekable();
    // Only a leading `..` is resolved here. A later one may follow a name that is itself a link.
    while steps.next_if_eq(&Component::ParentDir).is_some() {
        resolved.pop();
    }
    resolved.extend(steps);
    match resolved.strip_prefix(dest) {
        Ok(inside) if !inside.components().any(|step| step == Component::ParentDir) => {
            let up: PathBuf = name.components().skip(1).map(|_| Component::ParentDir).collect();
            Path::new(".").join(up).join(inside).components().collect()
        }
        _ => resolved,
    }
}

/// Copies a regular file if it cannot be hard-linked, as when it is on another mount.
fn link_or_copy(from: &Path, to: &Path) -> std::io::Result<()> {
    let Err(error) = fs::hard_link(from, to) else { return Ok(()) };
    if error.kind() == ErrorKind::AlreadyExists || !from.symlink_metadata()?.is_file() {
        return Err(error);
    }
    fs::copy(from, to)?;
    Attributes::of(&File::open(from)?)?.apply_to(&File::open(to)?).map(drop)
}

#[test]
fn a_relocated_link_leads_to_the_same_file() {
    for (name, target, expected) in [
        ("a", "b", "./b"),
        ("on/a", "../all/a", "./../all/a"),
        ("on/a", "/etc/app/all/a", "./../all/a"),
        ("a", "../app/b", "./b"),
        ("a", "./../shared/b", "/etc/shared/b"),
        ("on/a", "../../../../b", "/b"),
        ("a", "d/../../b", "/etc/app/d/../../b"),
        ("a", "/usr/b", "/usr/b"),
    ] {
        let found = relocate(Path::new("/etc/app"), Path::new(name), Path::new(target));
        assert_eq!(found, Path::new(expected), "{name} -> {target}");
    }
}
