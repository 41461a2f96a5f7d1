//! Keeps a copy of the bytes that a start drops from the end of the log.
//!
//! Invariants: the copy is on the disk before the log is changed, and only the newest few are kept.

use super::layout::{self, Layout};
use crate::clock;
use anyhow::{Context, Result};
use std::io::Write;
use std::path::PathBuf;

const MAX_COPIES: usize = 8;

pub fn keep(layout: &Layout, bytes: &[u8]) -> Result<PathBuf> {
    let earlier = layout.dropped_times()?;
    for &unix_us in earlier.iter().rev().skip(MAX_COPIES - 1) {
        layout::remove(&layout.dropped(unix_us))?;
    }
    let path = layout.dropped(clock::now().unix_us);
    let mut file = layout::unfinished(&layout.logs, "dropped")?;
    let written = file.write_all(bytes).and_then(|()| file.as_file().sync_all());
    written.with_context(|| format!("cannot write {}", path.display()))?;
    layout::publish(file.into_temp_path(), &path)?;
    Ok(path)
}
