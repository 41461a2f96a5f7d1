//! The admin token, which a server makes for itself unless it is given one.

use crate::disk::layout::directory_of;
use anyhow::{Context, Result, anyhow, ensure};
use std::io::Write;
use std::path::Path;

const MIN_LENGTH: usize = 16;

/// Whether `load_or_make` can succeed once `data_dir` has been made.
pub fn check(file: &Path, data_dir: &Path) -> Result<()> {
    if file.try_exists().with_context(|| format!("cannot read {}", file.display()))? {
        return load(file).map(drop);
    }
    let directory = directory_of(file);
    ensure!(
        directory.is_dir() || data_dir.starts_with(directory),
        "cannot write the admin token to {}; make its directory",
        file.display()
    );
    Ok(())
}

pub fn load_or_make(file: &Path) -> Result<String> {
    if !file.exists() {
        make(file).with_context(|| format!("cannot write {}", file.display()))?;
    }
    load(file)
}

fn load(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read the admin token in {}", file.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        token.len() >= MIN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one word of at least {MIN_LENGTH} characters; remove it to have one made",
        file.display()
    );
    Ok(token.to_owned())
}

fn make(file: &Path) -> Result<()> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| anyhow!("no random bytes: {error}"))?;
    // Only its owner can read a temporary file.
    let mut made = tempfile::NamedTempFile::new_in(directory_of(file))?;
    writeln!(made, "{}", hex::encode(random))?;
    made.as_file().sync_data()?;
    made.persist(file)?;
    Ok(())
}
