//! Compares dest with a goal and lists what must change. Whatever stands in the way is found
//! here, before anything is touched.

use super::dir::{Dir, Found};
use super::{Disk, Record};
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
    /// Someone else's files that the goal takes over. Their bodies are in the store.
    pub displaced: BTreeMap<String, (Entry, Access)>,
    /// Whether a reader would notice: more changes than owners, modes and empty directories.
    pub changes_bytes: bool,
    /// In a swap, everything now in dest that has no place in the goal.
    pub strays: usize,
}

impl Plan {
    pub fn changes(&self) -> usize {
        let dirs = self.new_dirs.len() + self.old_dirs.len();
        self.writes.len() + self.removals.len() + self.strays + dirs
    }
}

impl Record {
    pub(super) fn has_file(&self, name: &str) -> bool {
        self.generation.files.contains_key(name) || self.undo.displaced.contains_key(name)
    }

    pub fn directories(&self) -> BTreeSet<&str> {
        let generation = &self.generation;
        let names = generation.files.keys().chain(self.undo.displaced.keys());
        let above = names.chain(&generation.empty_dirs).flat_map(|name| directories(name));
        above.chain(generation.empty_dirs.iter().map(String::as_str)).collect()
    }
}

impl Disk {
    /// Looks at `names` only: at every other, dest is known to match `goal`. Of the files found
    /// there, `ours` says which the agent wrote.
    pub fn plan(
        &self,
        goal: &Record,
        names: &BTreeSet<String>,
        ours: impl Fn(&str) -> bool,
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
                if ours(name) && matches!(found, Found::File { .. } | Found::Other) {
                    plan.removals.insert(name.clone());
                }
                continue;
            };
            let mut same_bytes = false;
            match found {
                Found::File { bytes, access: found } => {
                    let body = Body::new(bytes);
                    same_bytes = body.entry == entry;
                    // Also where it is ours, so that a revert never lacks a body.
                    self.store.put(&body)?;
                    if !ours(name) {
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
            Install::Files => obstacles.iter().try_for_each(|name| self.check_way(name, &plan))?,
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
            let room = match dest.find(name).with_context(|| self.cannot("read", name))? {
                Found::Directory => continue,
                Found::Nothing => true,
                _ => written.contains(name) || plan.removals.contains(*name),
            };
            if room {
                let missing = directories(name).filter(|above| dest.below(above).is_err());
                plan.new_dirs.extend(missing.chain([*name]).map(str::to_owned));
            }
        }
        let spare = goal.made_dirs.iter().filter(|name| !needed.contains(name.as_str()));
        plan.old_dirs = spare.filter(|name| dest.below(name).is_ok()).cloned().collect();
        Ok(())
    }

    /// Fails unless the plan itself clears `name` away.
    fn check_way(&self, name: &str, plan: &Plan) -> Result<()> {
        let goes = |name: &str| plan.removals.contains(name) || plan.old_dirs.contains(name);
        let path = self.config.dest.join(name);
        let mut clear = goes(name);
        if path.symlink_metadata()?.is_dir() {
            let inside = walk(&path).with_context(|| self.cannot("read", name))?;
            let all_go =
                inside.iter().all(|(below, _)| goes(&format!("{name}/{}", below.display())));
            clear = all_go && (clear || inside.is_empty());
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

    /// A swap throws away all that is in dest, so it takes over only what it would have written.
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

    /// Makes dest if it is missing.
    pub(super) fn open_dest(&self) -> Result<Dir> {
        let (dest, access) = (&self.config.dest, self.config.permissions.directory());
        let opened = match (Dir::open(dest), dest.parent()) {
            (Err(error), Some(parent)) if error.kind() == std::io::ErrorKind::NotFound => {
                let mut builder = std::fs::DirBuilder::new();
                std::os::unix::fs::DirBuilderExt::mode(builder.recursive(true), 0o755);
                let leaf = dest.file_name().unwrap_or_default().to_string_lossy();
                builder.create(parent).and_then(|()| Dir::open(parent)?.make(&leaf, access))
            }
            (opened, _) => opened,
        };
        opened.with_context(|| self.cannot("open", ""))
    }

    pub(super) fn cannot(&self, verb: &str, name: &str) -> String {
        format!("cannot {verb} {:?}", self.config.dest.join(name))
    }
}

/// Everything below `root`, parents first, and whether each is a directory. It follows no symlink
/// and passes over directories that the agent may not read.
pub(super) fn walk(root: &Path) -> std::io::Result<Vec<(PathBuf, bool)>> {
    let (mut found, mut waiting) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(directory) = waiting.pop() {
        let entries = match std::fs::read_dir(root.join(&directory)) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let (name, is_dir) = (directory.join(entry.file_name()), entry.file_type()?.is_dir());
            if entry.file_name().to_string_lossy().starts_with(super::stage::WORK_PREFIX) {
                continue;
            }
            if is_dir {
                waiting.push(name.clone());
            }
            found.push((name, is_dir));
        }
    }
    Ok(found)
}
