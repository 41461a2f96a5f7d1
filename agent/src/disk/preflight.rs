//! Finds out, for `paddock-agent check`, whether a job could use its directories.
//!
//! Permission bits do not tell whether a write will work, so this tries one: it makes a hidden
//! directory and removes it again. It changes nothing else, and is safe beside a running agent.

use super::dir::{Dir, PRIVATE_MODE};
use super::handle::{WORK_PREFIX, state_of};
use super::journal::Journal;
use super::mounts::check_swappable;
use super::plan::walk;
use super::remembered::Remembered;
use crate::config::{Install, JobConfig, Origin};
use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{RenameFlags, renameat2};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// The longest file name that Linux filesystems take.
const MAX_NAME_BYTES: usize = 255;

/// A hidden directory that is removed on drop.
struct Probe(PathBuf);

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Probe {
    /// In `directory`, or if that is missing, in the one where the agent would start to make it.
    fn new(directory: &Path) -> Result<Self> {
        let is_too_long = directory.iter().any(|name| name.len() > MAX_NAME_BYTES);
        ensure!(!is_too_long, "a name in it is over {MAX_NAME_BYTES} bytes; shorten it");
        let existing = directory.ancestors().find(|path| path.symlink_metadata().is_ok());
        let existing = existing.unwrap_or(directory);
        match existing.metadata() {
            Ok(found) => ensure!(found.is_dir(), "{existing:?} is not a directory; move it"),
            Err(error) => bail!("{existing:?} is a link that leads nowhere: {error}"),
        }
        let path = existing.join(format!("{WORK_PREFIX}check-{:x}", fastrand::u64(..)));
        let made = fs::DirBuilder::new().mode(PRIVATE_MODE).create(&path);
        let user = nix::unistd::geteuid();
        made.with_context(|| format!("user {user} cannot write in {existing:?}"))?;
        Ok(Self(path))
    }
}

pub fn check_state_dir(state_dir: &Path) -> Result<()> {
    Probe::new(state_dir).map(drop).with_context(|| format!("state_dir {state_dir:?}"))
}

pub fn check_dest(config: &JobConfig, state_dir: &Path) -> Result<()> {
    let state = state_of(config, state_dir);
    let mut is_first_apply = true;
    if state.is_dir() {
        Probe::new(&state)?;
        let journal = Journal::new(state);
        Remembered::load(&journal)?;
        let loaded = journal.load()?;
        is_first_apply = loaded.good.is_none() && loaded.next.is_none();
    }
    if let Origin::Template { output, .. } = &config.origin {
        let path = config.dest.join(output);
        match path.symlink_metadata() {
            Ok(found) if found.is_file() || found.is_symlink() => {}
            Ok(_) => bail!("{path:?} is not a regular file; dest must name the file to write"),
            Err(error) if error.kind() == ErrorKind::InvalidFilename => bail!("{path:?}: {error}"),
            Err(_) => {}
        }
    }
    let probe = match config.install {
        Install::Files => Probe::new(&config.dest)?,
        Install::Swap => check_swap(&config.dest, is_first_apply)?,
    };
    let file = Dir::open(&probe.0)?.write("file", b"", None)?;
    let given = config.permissions.file("").apply_to(&file);
    let user = nix::unistd::geteuid();
    given.with_context(|| format!("user {user} cannot give files the configured owner and mode"))
}

/// Returns a probe beside dest, where a swap stages.
fn check_swap(dest: &Path, is_first_apply: bool) -> Result<Probe> {
    let probe = match dest.canonicalize() {
        Ok(dest) if dest.is_dir() => {
            check_swappable(&dest)?;
            ensure!(
                !is_first_apply || walk(&dest)?.iter().all(|(name, _)| dest.join(name).is_dir()),
                "{dest:?} has files that the agent does not own, and a swap takes over only exact \
                 copies of the source's files; empty it, or use install = \"files\""
            );
            Probe::new(dest.parent().unwrap_or(&dest))?
        }
        _ => Probe::new(dest)?,
    };
    let directory = Dir::open(&probe.0)?;
    directory.make_private("a")?;
    directory.make_private("b")?;
    renameat2(&directory, "a", &directory, "b", RenameFlags::RENAME_EXCHANGE)
        .context(r#"its filesystem cannot swap directories; use install = "files""#)?;
    Ok(probe)
}
