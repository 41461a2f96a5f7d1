//! The log's segments, and which snapshot they follow. One thread at a time has this, and the
//! files on the disk are a whole state after every step.

use super::layout::{self, Layout, SnapshotName};
use super::recover::Files;
use super::segment::{Head, Segment};
use super::snapshot;
use anyhow::{Context, Result, ensure};
use paddock_core::consensus::{HardState, LogWrite};
use paddock_core::format::{ClusterVersion, Convert};
use paddock_core::ids::ServerId;
use paddock_core::replica::Image;
use std::collections::BTreeMap;
use std::path::PathBuf;
use tempfile::TempPath;

pub struct Log {
    layout: Layout,
    head: Head,
    /// In the header of each new segment.
    version: ClusterVersion,
    snapshot: SnapshotName,
    /// The highest index written in each segment.
    highest: BTreeMap<u64, u64>,
    number: u64,
    segment: Segment,
}

impl Log {
    /// Starts an empty directory: with the cluster's first state, or with none if it joins.
    pub fn create(
        layout: Layout,
        server: ServerId,
        hard_state: HardState,
        first: Option<&mut Image>,
    ) -> Result<Self> {
        for number in layout.segments()? {
            remove(&layout.segment(number))?;
        }
        let head = Head { server, hard_state };
        let version = first.as_ref().map(|image| image.version()).unwrap_or_default();
        let segment = Segment::create(&layout, 1, head, version)?;
        let snapshot = SnapshotName { index: 0, first_segment: 1 };
        let highest = BTreeMap::new();
        let mut log = Self { layout, head, version, snapshot, highest, number: 1, segment };
        if let Some(image) = first {
            let file = snapshot::write(&log.layout, version, image.blocks())?;
            log.adopt(file, image.position.index)?;
        }
        Ok(log)
    }

    pub fn reopen(layout: Layout, id: ServerId, files: Files, state: HardState) -> Result<Self> {
        let Files { snapshot, highest, last_segment: number, extent } = files;
        let server = extent.head.server;
        ensure!(
            server == id,
            "{} holds the data of server {server}, and this is server {id}; correct the id, or \
             move that data away",
            layout.logs.display()
        );
        let segment = Segment::reopen(&layout, number, &extent)?;
        layout
            .superseded_by(snapshot, snapshot.first_segment)?
            .iter()
            .try_for_each(|path| remove(path))?;
        let head = Head { server, hard_state: state };
        Ok(Self { layout, head, version: extent.version, snapshot, highest, number, segment })
    }

    pub fn append(&mut self, writes: &[LogWrite]) -> Result<()> {
        self.segment.append(&writes.iter().map(LogWrite::to_format).collect::<Vec<_>>())?;
        let highest = self.highest.entry(self.number).or_default();
        for write in writes {
            self.head.hard_state = write.hard_state;
            *highest = write.entries.last().map_or(0, |entry| entry.index).max(*highest);
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.segment.is_full()
    }

    /// Kept apart from `append` so that its writes are acknowledged first.
    pub fn roll(&mut self) -> Result<()> {
        self.segment = Segment::create(&self.layout, self.number + 1, self.head, self.version)?;
        self.number += 1;
        Ok(())
    }

    pub fn set_version(&mut self, version: ClusterVersion) -> Result<()> {
        if version <= self.version {
            return Ok(());
        }
        self.version = version;
        self.roll()
    }

    /// The segments that may hold this entry, oldest first.
    pub fn segments_holding(&self, index: u64) -> Vec<PathBuf> {
        let reaching = self.highest.iter().filter(|&(_, &highest)| highest >= index);
        reaching.map(|(&number, _)| self.layout.segment(number)).collect()
    }

    /// Replaces everything with the leader's snapshot.
    pub fn install(&mut self, file: TempPath, index: u64) -> Result<()> {
        self.roll()?;
        self.highest.clear();
        self.adopt(file, index)?;
        self.trim(index)
    }

    /// Makes `file` the snapshot that a start begins from, unless a later one is.
    pub fn adopt(&mut self, file: TempPath, index: u64) -> Result<()> {
        if index <= self.snapshot.index {
            return Ok(());
        }
        let needed = self.highest.iter().find(|&(_, &highest)| highest > index);
        let first_segment = needed.map_or(self.number, |(&number, _)| number);
        let name = SnapshotName { index, first_segment };
        layout::publish(file, &self.layout.snapshot(name))?;
        self.snapshot = name;
        Ok(())
    }

    /// Deletes older snapshots, and the segments that neither a start nor a follower needs.
    pub fn trim(&mut self, through_index: u64) -> Result<()> {
        let needed = self.highest.iter().find(|&(_, &highest)| highest > through_index);
        let first_needed = needed.map_or(self.number, |(&number, _)| number);
        let first_kept = first_needed.min(self.snapshot.first_segment);
        self.highest = self.highest.split_off(&first_kept);
        let superseded = self.layout.superseded_by(self.snapshot, first_kept)?;
        if !superseded.is_empty() {
            // Freeing a large file takes long. What is missed here goes with the next snapshot.
            std::thread::Builder::new().name("trim".into()).spawn(move || {
                for path in superseded {
                    let _ = remove(&path);
                }
            })?;
        }
        Ok(())
    }
}

fn remove(path: &std::path::Path) -> Result<()> {
    std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
}
