//! A snapshot file, which is also what a backup is: a frame for each block, then an empty one.

use super::layout::{self, Layout};
use anyhow::{Context, Result, anyhow};
use paddock_core::format::ClusterVersion;
use paddock_core::format::file::{self as frame, FrameReader, SNAPSHOT_MAGIC};
use paddock_core::replica::{Image, ImageLoader};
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
        Ok(Self { file: layout::unfinished(&layout.snapshots, "snapshot")?, length: 0 })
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

    pub fn finish(self) -> Result<TempPath> {
        self.attempt(File::sync_all)?;
        Ok(self.file.into_temp_path())
    }

    fn attempt(&self, act: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        act(self.file.as_file())
            .with_context(|| format!("cannot write {}", self.file.path().display()))
    }
}

/// The file is synced, and has yet to be published.
pub fn write(
    layout: &Layout,
    version: ClusterVersion,
    blocks: impl Iterator<Item = Vec<u8>>,
) -> Result<TempPath> {
    let mut spool = Spool::new(layout)?;
    spool.write(&frame::header(SNAPSHOT_MAGIC, version))?;
    for block in blocks.filter(|block| !block.is_empty()).chain([Vec::new()]) {
        spool.write(&frame::frame_head(spool.length, &block))?;
        spool.write(&block)?;
    }
    spool.finish()
}

pub fn load(path: &Path) -> Result<Image> {
    let image = File::open(path).map_err(Into::into).and_then(|file| read(BufReader::new(file)));
    image.with_context(|| format!("cannot use {}", path.display()))
}

pub fn read(source: impl Read) -> Result<Image> {
    let mut frames = FrameReader::new(source, SNAPSHOT_MAGIC)?;
    let version = frames.version;
    let mut loader: Option<ImageLoader> = None;
    loop {
        let offset = frames.offset;
        let damaged = || anyhow!("it is damaged or cut short at byte {offset}");
        let block = frames.next_frame()?.ok_or_else(damaged)?;
        loader = Some(match loader {
            None => ImageLoader::new(version, block).map_err(|_| damaged())?,
            Some(loader) if block.is_empty() => return loader.finish().map_err(|_| damaged()),
            Some(mut loader) => loader.add_block(block).map(|()| loader).map_err(|_| damaged())?,
        });
    }
}
