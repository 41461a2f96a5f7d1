//! Finds out, for `paddock-agent check`, whether a job could use its directories.
//!
//! Permission bits do not tell whether a write will work, so this tries one: it makes a hidden
//! directory and removes it again. It changes nothing else, and is safe beside a running agent.

use super::dir::{Dir, PRIVATE_MODE};
use super::handle::{WORK_PREFIX, state_of};
use super::journal::Journal;
use super::mounts::{check_swappable, find_bind_mount, mounted_files};
use super::plan::walk;
use super::remembered::Remembered;
use crate::config::{Install, JobConfig, Origin, resolve};
use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{RenameFlags, renameat2};
use nix::unistd::{AccessFlags, eaccess};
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

/// Adds to `warnings` what fails only with some contents of the source.
pub fn check_dest(config: &JobConfig, state_dir: &Path, warnings: &mut Vec<String>) -> Result<()> {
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
        Install::Files => {
            check_mounted_files(config, warnings)?;
            Probe::new(&config.dest)?
        }
        Install::Swap => check_swap(&config.dest, is_first_apply, warnings)?,
    };
    let file = Dir::open(&probe.0)?.write("file", b"", None)?;
    let given = config.permissions.file("").apply_to(&file);
    let user = nix::unistd::geteuid();
    given.with_context(|| format!("user {user} cannot give files the configured owner and mode"))
}

fn check_mounted_files(config: &JobConfig, warnings: &mut Vec<String>) -> Result<()> {
    const ADVICE: &str = "mount its directory instead";
    let dest = resolve(&config.dest);
    let mounted = mounted_files(&dest);
    let complaint =
        |path: &Path| format!("{path:?} is a mount point, so it cannot be replaced; {ADVICE}");
    match &config.origin {
        Origin::Template { output, .. } => {
            let path = dest.join(output);
            ensure!(!mounted.contains(&path), complaint(&path));
            if let Some(bind) = find_bind_mount(&path) {
                warnings.push(format!("{path:?} {bind}, which keeps the old file; {ADVICE}"));
            }
        }
        Origin::Mirror { allow, .. } => {
            for path in mounted {
                let name = config.name_in_dest(&path).unwrap_or_default();
                if allow.as_ref().is_none_or(|allow| allow.iter().any(|glob| glob.is_match(&name)))
                {
                    warnings.push(complaint(&path));
                }
            }
        }
    }
    Ok(())
}

/// Returns a probe beside dest, where a swap stages.
fn check_swap(dest: &Path, is_first_apply: bool, warnings: &mut Vec<String>) -> Result<Probe> {
    let probe = match dest.canonicalize() {
        Ok(dest) if dest.is_dir() => {
            check_swappable(&dest)?;
            let probe = Probe::new(dest.parent().unwrap_or(&dest))?;
            check_copy(&dest, &probe)?;
            let inside = walk(&dest)?;
            let mut directories = inside.iter().filter(|(_, is_dir)| *is_dir);
            match directories.try_for_each(|(name, _)| check_copy(&dest.join(name), &probe)) {
                // A later swap discards a directory that the source does not have.
                Err(error) if !is_first_apply => warnings.push(format!("{error:#}")),
                copied => copied?,
            }
            if is_first_apply && inside.iter().any(|(_, is_dir)| !is_dir) {
                warnings.push(format!(
                    "{dest:?} has files that the agent does not own; unless they are exact copies \
                     of the source's files, empty it, or use install = \"files\""
                ));
            }
            probe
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

/// Fails unless a swap could make a directory like `original`, and fill it.
fn check_copy(original: &Path, probe: &Probe) -> Result<()> {
    let user = nix::unistd::geteuid();
    let cannot = |what: &str| {
        format!(r#"user {user} cannot {what} {original:?}, as a swap must; use install = "files""#)
    };
    let wanted = Dir::open(original).and_then(|found| found.attributes());
    let wanted = wanted.with_context(|| cannot("read"))?;
    let probe = Dir::open(&probe.0)?;
    let found = probe.make_private("copy")?.set_attributes(&wanted)?;
    probe.remove_if_empty("copy")?;
    if let Some(missing) = wanted.missing_from(&found) {
        bail!(cannot(&format!("keep the {missing} of")));
    }
    eaccess(original, AccessFlags::W_OK).with_context(|| cannot("write in"))
}
