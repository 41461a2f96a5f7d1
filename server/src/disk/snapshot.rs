//! A snapshot file, which is also what a backup is: a frame for each block, then an empty one.
//!
//! Invariant: a snapshot is read back from the disk, and not from the page cache, before it is
//! published.

use super::layout::{self, Layout};
use anyhow::{Context, Result, anyhow};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use paddock_core::format::ClusterVersion;
use paddock_core::format::file::{self as frame, FrameReader, SNAPSHOT_MAGIC};
use paddock_core::replica::{Image, ImageLoader};
use paddock_core::wire::jute::Malformed;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use tempfile::{NamedTempFile, TempPath};

/// One big sync at the end would hold up the log's syncs behind it.
const SYNC_EVERY_BYTES: u64 = 2 << 20;

/// An unfinished file that is synced as it grows.
pub struct Spool {
    file: NamedTempFile,
    length: u64,
}

impl Spool {
    pub fn new(layout: &Layout) -> Result<Self> {
        Self::within(&layout.snapshots)
    }

    fn within(directory: &Path) -> Result<Self> {
        Ok(Self { file: layout::unfinished(directory, "snapshot")?, length: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let round = self.length / SYNC_EVERY_BYTES;
        self.length += bytes.len() as u64;
        let due = round != self.length / SYNC_EVERY_BYTES;
        self.attempt(|mut file| {
            file.write_all(bytes)?;
            if due { file.sync_data() } else { Ok(()) }
        })
    }

    /// The next read of the file comes from the disk.
    pub fn finish(self) -> Result<TempPath> {
        self.attempt(File::sync_all)?;
        evict_from_cache(self.file.as_file());
        Ok(self.file.into_temp_path())
    }

    fn attempt(&self, act: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        act(self.file.as_file())
            .with_context(|| format!("cannot write {}", self.file.path().display()))
    }
}

/// Only pages that are synced are evicted. A filesystem that cannot evict has nothing else to read.
fn evict_from_cache(file: &File) {
    let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

/// The file is synced and checked, and has yet to be published.
pub fn write(directory: &Path, image: &mut Image) -> Result<TempPath> {
    read_back(write_blocks(directory, image.version(), image.blocks())?)
}

/// The file is synced, and has yet to be given to `read_back`.
pub fn write_blocks(
    directory: &Path,
    version: ClusterVersion,
    blocks: impl Iterator<Item = Vec<u8>>,
) -> Result<TempPath> {
    let mut spool = Spool::within(directory)?;
    spool.write(&frame::header(SNAPSHOT_MAGIC, version))?;
    for block in blocks.filter(|block| !block.is_empty()).chain([Vec::new()]) {
        spool.write(&frame::frame_head(spool.length, &block))?;
        spool.write(&block)?;
    }
    spool.finish()
}

/// Gives a new snapshot back only if it is sound.
pub fn read_back(file: TempPath) -> Result<TempPath> {
    check(&file).map_err(|error| {
        anyhow!(
            "a new snapshot does not read back as it was written: {error:#}. It is discarded, and \
             the older files are kept. Check this machine's disk and memory"
        )
    })?;
    Ok(file)
}

/// Reads a synced snapshot from the disk, without building its tree.
pub fn check(path: &Path) -> Result<()> {
    let checked = File::open(path).map_err(Into::into).and_then(|file| {
        evict_from_cache(&file);
        read_with(BufReader::new(file), ImageLoader::checking, ImageLoader::finish_check)
    });
    checked.with_context(|| format!("cannot use {}", path.display()))
}

pub fn load(path: &Path) -> Result<Image> {
    let image = File::open(path).map_err(Into::into).and_then(|file| read(BufReader::new(file)));
    image.with_context(|| format!("cannot use {}", path.display()))
}

pub fn read(source: impl Read) -> Result<Image> {
    read_with(source, ImageLoader::new, ImageLoader::finish)
}

fn read_with<T>(
    source: impl Read,
    begin: fn(ClusterVersion, &[u8]) -> Result<ImageLoader, Malformed>,
    finish: fn(ImageLoader) -> Result<T, Malformed>,
) -> Result<T> {
    let mut frames = FrameReader::new(source, SNAPSHOT_MAGIC)?;
    let version = frames.version;
    let mut loader: Option<ImageLoader> = None;
    loop {
        let offset = frames.offset;
        let damaged = || anyhow!("it is damaged or cut short at byte {offset}");
        let block = frames.next_frame()?.ok_or_else(damaged)?;
        loader = Some(match loader {
            None => begin(version, block).map_err(|_| damaged())?,
            Some(loader) if block.is_empty() => return finish(loader).map_err(|_| damaged()),
            Some(mut loader) => loader.add_block(block).map(|()| loader).map_err(|_| damaged())?,
        });
    }
}
