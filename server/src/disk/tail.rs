//! The tail file, which records how far the log reaches, so that recovery notices lost segments and
//! frames.
//!
//! Invariants:
//! - The record is a lower bound: the log may reach further, but never less far.
//! - Callers record only what is already synced. Every earlier record is therefore still true, so
//!   the file needs no sync while the server runs, and Paddock 0.1 may append to the log without
//!   updating it.

use super::layout::{self, Layout};
use anyhow::{Context, Result};
use paddock_core::format::tail::TailRecord;
use paddock_core::format::torn::SECTOR_BYTES;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// What `read` found in place of the tail file.
pub enum Found {
    /// There is no such file, as in a directory that only Paddock 0.1 has used.
    Missing,
    Damaged,
    Valid(TailRecord),
}

pub fn read(layout: &Layout) -> Result<Found> {
    let path = layout.tail();
    let mut bytes = Vec::new();
    match File::open(&path).and_then(|f| f.take(SECTOR_BYTES as u64).read_to_end(&mut bytes)) {
        Ok(_) => Ok(TailRecord::from_file(&bytes).map_or(Found::Damaged, Found::Valid)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Found::Missing),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub struct TailFile {
    path: PathBuf,
    file: File,
}

impl TailFile {
    /// Opens or creates the file, and returns once `record` is on the disk.
    pub fn open(layout: &Layout, record: &TailRecord) -> Result<Self> {
        let path = layout.tail();
        let unwritable = || format!("cannot write {}", path.display());
        if !path.exists() {
            let mut new = layout::unfinished(&layout.logs, "tail")?;
            new.write_all(&record.to_file()).with_context(unwritable)?;
            new.as_file().sync_all().with_context(unwritable)?;
            layout::publish(new.into_temp_path(), &path)?;
        }
        let file = File::options().write(true).open(&path).with_context(unwritable)?;
        let tail = Self { path, file };
        tail.write(record)?;
        tail.sync()?;
        Ok(tail)
    }

    /// Overwrites the record without a sync. The new record survives a crash of the process at
    /// once, and a power loss once the kernel has written it back.
    pub fn write(&self, record: &TailRecord) -> Result<()> {
        let written = self.file.write_all_at(&record.to_file(), 0);
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
