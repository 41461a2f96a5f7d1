//! Finds tables whose files could get in each other's way on this host.
//!
//! Paths are compared with their links resolved. None of this stops an agent from starting, because
//! whether two mirrors do collide depends on the names in their sources.

use super::file::Install;
use super::job::{JobConfig, Origin};
use crate::glob::Glob;
use std::path::{Component, Path, PathBuf};

pub enum Overlap {
    /// The tables write to the same place.
    Conflict(String),
    /// One writes in the other's dest, which is fine unless that one's source has those names too.
    Possible(String),
}

/// `path` with its links and `..` resolved. Its end need not exist.
pub fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(step);
            // `canonicalize` would look at every earlier step again, and each apply resolves many paths.
            if resolved.is_relative() || resolved.is_symlink() {
                resolved = resolved.canonicalize().unwrap_or(resolved);
            }
        }
    }
    resolved
}

impl JobConfig {
    /// Whether this job replaces `path` when it swaps.
    pub fn swaps_away(&self, path: &Path) -> bool {
        self.install == Install::Swap && resolve(path).starts_with(resolve(&self.dest))
    }

    /// Whether this is a mirror whose source could name a file in `directory`.
    pub fn may_write_below(&self, directory: &Path) -> bool {
        let Origin::Mirror { allow, .. } = &self.origin else { return false };
        let Some(name) = self.name_in_dest(&resolve(directory)) else { return false };
        allow.as_ref().is_none_or(|allow| allow.iter().any(|glob| glob.may_match_below(&name)))
    }

    /// `path` must be resolved.
    pub fn name_in_dest(&self, path: &Path) -> Option<String> {
        Some(path.strip_prefix(resolve(&self.dest)).ok()?.to_string_lossy().into_owned())
    }

    pub fn overlap(&self, other: &Self) -> Option<Overlap> {
        let both = format!("{} and {}", other.name, self.name);
        if self.swaps_away(&other.dest) || other.swaps_away(&self.dest) {
            let reason = format!(r#"{both} share a directory; that needs install = "files""#);
            return Some(Overlap::Conflict(reason));
        }
        let dest = resolve(&self.dest);
        let other_dest = resolve(&other.dest);
        let (allow, other_allow) = match (&self.origin, &other.origin) {
            (Origin::Mirror { allow, .. }, Origin::Mirror { allow: other, .. }) => (allow, other),
            (Origin::Template { output, .. }, Origin::Template { output: other, .. }) => {
                let path = dest.join(output);
                let other_path = other_dest.join(other);
                let collide = path.starts_with(&other_path) || other_path.starts_with(&path);
                let reason = format!("{both} write the same path; give each its own dest");
                return collide.then_some(Overlap::Conflict(reason));
            }
            (Origin::Template { output, .. }, Origin::Mirror { allow, .. }) => {
                let path = dest.join(output);
                if other_dest.starts_with(&path) {
                    let reason = format!("{both} have the same dest; a template's dest is a file");
                    return Some(Overlap::Conflict(reason));
                }
                let name = other.name_in_dest(&path)?;
                let Some(allow) = allow else {
                    return Some(Overlap::Possible(format!(
                        "{both} would undo each other if the source had a file {name:?}; set allow \
                         on the mirror, so that it cannot write that file"
                    )));
                };
                let reason = format!("{both} may both write {name:?}; take it out of allow");
                let collide = allow.iter().any(|glob| glob.is_match(&name));
                return collide.then_some(Overlap::Conflict(reason));
            }
            (Origin::Mirror { .. }, Origin::Template { .. }) => return other.overlap(self),
        };
        if dest == other_dest && may_share_a_name(allow.as_deref(), other_allow.as_deref()) {
            return Some(Overlap::Conflict(format!(
                "{both} have the same dest {dest:?}, and would undo each other's files; give each \
                 its own dest, or allow lists that cannot match the same name"
            )));
        }
        let is_inside = |inner: &Path, outer: &Path| inner != outer && inner.starts_with(outer);
        let is_nested = (is_inside(&dest, &other_dest) && other_allow.is_none())
            || (is_inside(&other_dest, &dest) && allow.is_none());
        is_nested.then(|| {
            Overlap::Possible(format!(
                "the dests of {both} nest; set allow on the outer one, so that it cannot write the \
                 other's files"
            ))
        })
    }
}

fn may_share_a_name(allow: Option<&[Glob]>, other: Option<&[Glob]>) -> bool {
    let Some((allow, other)) = allow.zip(other) else { return true };
    allow.iter().any(|glob| other.iter().any(|other| glob.may_overlap(other)))
}
