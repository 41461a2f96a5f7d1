//! The admin token. A server generates one unless its token file exists already.
//!
//! Invariant: a generated file is readable only by its owner, and gets its name only once it is
//! complete.

use crate::disk::layout::directory_of;
use anyhow::{Context, Result, anyhow, ensure};
use std::io::Write;
use std::path::Path;

const MIN_LENGTH: usize = 16;
const RANDOM_BYTES: usize = 32;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Checks, without writing anything, that `load_or_make` can succeed once `data_dir` exists.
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
        generate(file).with_context(|| format!("cannot write {}", file.display()))?;
    }
    load(file)
}

fn load(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read the admin token in {}", file.display()))?;
    let token = text.trim_start_matches(BYTE_ORDER_MARK).trim();
    ensure!(
        token.len() >= MIN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one word of at least {MIN_LENGTH} characters; remove it to have one made",
        file.display()
    );
    Ok(token.to_owned())
}

fn generate(file: &Path) -> Result<()> {
    let mut random = [0; RANDOM_BYTES];
    getrandom::fill(&mut random).map_err(|error| anyhow!("no random bytes: {error}"))?;
    // A temporary file is created with mode 0600, and keeps that mode when it is renamed.
    let mut temporary = tempfile::NamedTempFile::new_in(directory_of(file))?;
    writeln!(temporary, "{}", hex::encode(random))?;
    temporary.as_file().sync_data()?;
    temporary.persist(file)?;
    Ok(())
}
