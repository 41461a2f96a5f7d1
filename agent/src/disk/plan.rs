//! Compares dest with a goal and lists what must change.
//!
//! Planning changes no file in dest, so an obstacle fails the apply before anything is installed.
//! It copies every file that would be overwritten into the store, for a revert.

use super::dir::{Dir, Found};
use super::handle::{Disk, WORK_PREFIX};
use super::journal::Record;
use crate::config::{Access, Install};
use anyhow::{Context, Result, bail, ensure};
use paddock_client::fleet::{Body, Entry, directories};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Debug, Default)]
pub struct Plan {
    pub writes: BTreeMap<String, (Entry, Access)>,
    pub removals: BTreeSet<String>,
    pub new_dirs: BTreeSet<String>,
    pub old_dirs: BTreeSet<String>,
    /// Files that the agent did not write and now takes over. Their bodies are in the store.
    pub displaced: BTreeMap<String, (Entry, Access)>,
    /// Whether the content of a file changes, so that a reload is needed. False if only owners,
    /// modes or empty directories change.
    pub changes_bytes: bool,
    /// For a swap, how many entries in dest are not part of the goal and will be lost.
    pub strays: usize,
}

impl Plan {
    pub fn changes(&self) -> usize {
        let dirs = self.new_dirs.len() + self.old_dirs.len();
        self.writes.len() + self.removals.len() + self.strays + dirs
    }
}

impl Disk {
    /// Compares only `names`: the caller knows that dest matches `goal` everywhere else. `is_ours`
    /// says whether the agent wrote the file of that name.
    pub fn plan(
        &self,
        goal: &Record,
        names: &BTreeSet<String>,
        is_ours: impl Fn(&str) -> bool,
    ) -> Result<Plan> {
        let dest = self.open_dest()?;
        let mut plan = Plan::default();
        let mut obstacles = Vec::new();
        for name in names {
            let found = dest.find(name).with_context(|| self.cannot("read", name))?;
            let wanted = match goal.generation.files.get(name) {
                Some(entry) => Some((*entry, self.config.permissions.file(name))),
                None => goal.undo.displaced.get(name).copied(),
            };
            let Some((entry, access)) = wanted else {
                if is_ours(name) && matches!(found, Found::File { .. } | Found::Other) {
                    plan.removals.insert(name.clone());
                }
                continue;
            };
            let mut same_bytes = false;
            match found {
                Found::File { bytes, access: found } => {
                    let body = Body::new(bytes);
                    same_bytes = body.entry == entry;
                    // The agent's own files are saved too, in case the store has lost them.
                    self.store.put(&body)?;
                    if !is_ours(name) {
                        plan.displaced.insert(name.clone(), (body.entry, found));
                    }
                    if same_bytes && access.is_met_by(found) {
                        continue;
                    }
                }
                Found::Directory => obstacles.push(name.clone()),
                Found::Blocked(above) => obstacles.push(above),
                Found::Nothing | Found::Other => {}
            }
            plan.changes_bytes |= !same_bytes;
            plan.writes.insert(name.clone(), (entry, access));
        }
        self.plan_directories(&dest, goal, &mut plan)?;
        match self.config.install {
            Install::Files => {
                obstacles.iter().try_for_each(|name| self.check_obstacle(name, &plan))?
            }
            Install::Swap => plan.strays = self.count_strays(goal, &plan)?,
        }
        plan.changes_bytes |= !plan.removals.is_empty() || plan.strays > 0;
        Ok(plan)
    }

    fn plan_directories(&self, dest: &Dir, goal: &Record, plan: &mut Plan) -> Result<()> {
        let needed = goal.directories();
        let written: BTreeSet<&str> = plan.writes.keys().flat_map(|n| directories(n)).collect();
        for name in &needed {
            if !written.contains(name) && !goal.generation.empty_dirs.contains(*name) {
                continue;
            }
            let can_create = match dest.find(name).with_context(|| self.cannot("read", name))? {
                Found::Directory => continue,
                Found::Nothing => true,
                _ => written.contains(name) || plan.removals.contains(*name),
            };
            if can_create {
                let missing = directories(name).filter(|above| dest.open_subdir(above).is_err());
                plan.new_dirs.extend(missing.chain([*name]).map(str::to_owned));
            }
        }
        let unneeded = goal.made_dirs.iter().filter(|name| !needed.contains(name.as_str()));
        plan.old_dirs = unneeded.filter(|name| dest.open_subdir(name).is_ok()).cloned().collect();
        Ok(())
    }

    /// `name` is a file where a directory is needed, or the reverse. Fails unless the plan removes
    /// it anyway.
    fn check_obstacle(&self, name: &str, plan: &Plan) -> Result<()> {
        let is_removed = |name: &str| plan.removals.contains(name) || plan.old_dirs.contains(name);
        let path = self.config.dest.join(name);
        let mut clear = is_removed(name);
        if path.symlink_metadata()?.is_dir() {
            let inside = walk(&path).with_context(|| self.cannot("read", name))?;
            let all_removed =
                inside.iter().all(|(below, _)| is_removed(&format!("{name}/{}", below.display())));
            clear = all_removed && (clear || inside.is_empty());
        }
        ensure!(clear, "{path:?} is in the way and the agent did not write it; move it");
        Ok(())
    }

    fn count_strays(&self, goal: &Record, plan: &Plan) -> Result<usize> {
        let needed = goal.directories();
        let stray = |(name, is_dir): &&(PathBuf, bool)| match name.to_str() {
            Some(name) if *is_dir => !needed.contains(name) && !plan.old_dirs.contains(name),
            Some(name) => !goal.has_file(name) && !plan.removals.contains(name),
            None => true,
        };
        Ok(walk(&self.config.dest)
            .with_context(|| self.cannot("read", ""))?
            .iter()
            .filter(stray)
            .count())
    }

    /// A swap discards everything in dest. So the first one is refused unless dest holds only files
    /// that the agent would have written itself.
    pub fn check_takeover(&self, plan: &Plan) -> Result<()> {
        let differs = |(name, (found, _)): (&String, &(Entry, Access))| {
            plan.writes.get(name).is_some_and(|(entry, _)| entry != found)
        };
        if self.config.install == Install::Swap
            && (plan.strays > 0 || plan.displaced.iter().any(differs))
        {
            let dest = self.config.dest.display();
            bail!(
                r#"{dest} has files that the agent does not own; empty it, or use install = "files""#
            );
        }
        Ok(())
    }
}

/// Everything below `root`, parents first, and whether each is a directory. It follows no symlink
/// and skips directories that the agent may not read.
pub(super) fn walk(root: &Path) -> std::io::Result<Vec<(PathBuf, bool)>> {
    let mut found = Vec::new();
    let mut to_visit = vec![PathBuf::new()];
    while let Some(directory) = to_visit.pop() {
        let entries = match std::fs::read_dir(root.join(&directory)) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let name = directory.join(entry.file_name());
            let is_dir = entry.file_type()?.is_dir();
            if entry.file_name().to_string_lossy().starts_with(WORK_PREFIX) {
                continue;
            }
            if is_dir {
                to_visit.push(name.clone());
            }
            found.push((name, is_dir));
        }
    }
    Ok(found)
}
