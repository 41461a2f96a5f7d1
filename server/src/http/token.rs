//! The admin token, which a server makes for itself unless it is given one.

use anyhow::{Context, Result, anyhow, ensure};
use std::io::Write;
use std::path::Path;

const MIN_LENGTH: usize = 16;

pub fn load_or_make(file: &Path) -> Result<String> {
    if !file.exists() {
        make(file).with_context(|| format!("cannot write {}", file.display()))?;
    }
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
    let mut made = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    writeln!(made, "{}", hex::encode(random))?;
    made.as_file().sync_data()?;
    made.persist(file)?;
    Ok(())
}
