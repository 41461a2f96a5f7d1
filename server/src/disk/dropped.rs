//! Keeps a copy of the unreadable bytes that recovery drops from the end of the log, in case they
//! were an acknowledged write.
//!
//! Invariants: callers save the copy before they change the log, and only the newest `MAX_COPIES`
//! copies are kept.

use super::layout::{self, Layout};
use crate::clock;
use anyhow::{Context, Result};
use std::io::Write;
use std::path::PathBuf;

const MAX_COPIES: usize = 8;

/// Writes and syncs the copy, and returns its path.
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
