//! The log's segments, and which snapshot they follow.
//!
//! Invariants:
//! - One thread at a time has this, and the files on the disk are a whole state after every step.
//! - The tail record is written after what it describes is synced.
//! - A file is deleted only after the snapshot that replaces it has been read back from the disk.

use super::layout::{self, Layout, SnapshotName};
use super::recover::Files;
use super::segment::{Head, Segment, Summary};
use super::tail::TailFile;
use super::{dropped, snapshot};
use anyhow::{Result, ensure};
use paddock_core::consensus::{HardState, LogWrite};
use paddock_core::format::ClusterVersion;
use paddock_core::format::tail::TailRecord;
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
    /// The segments before the one that is being written.
    earlier: BTreeMap<u64, Summary>,
    segment: Segment,
    tail: TailFile,
}

impl Log {
    /// Starts an empty directory: with the cluster's first state, or with none if it joins.
    pub fn create(
        layout: Layout,
        server: ServerId,
        hard_state: HardState,
        first: Option<&mut Image>,
    ) -> Result<Self> {
        // In this order a crash leaves neither a record nor a segment whose forerunner is gone.
        if layout.tail().exists() {
            layout::remove(&layout.tail())?;
        }
        for number in layout.segments()?.into_iter().rev() {
            layout::remove(&layout.segment(number))?;
        }
        let head = Head { server, hard_state };
        let version = first.as_ref().map(|image| image.version()).unwrap_or_default();
        let snapshot = SnapshotName::NONE;
        let segment = Segment::create(&layout, snapshot.first_segment, head, version)?;
        let earlier = BTreeMap::new();
        let tail = TailFile::open(&layout, &tail_record(snapshot, &earlier, &segment))?;
        let mut log = Self { layout, head, version, snapshot, earlier, segment, tail };
        if let Some(image) = first {
            let file = snapshot::write(&log.layout.snapshots, image)?;
            log.adopt(file, image.position.index)?;
        }
        Ok(log)
    }

    pub fn reopen(layout: Layout, id: ServerId, files: Files, state: HardState) -> Result<Self> {
        let Files { snapshot, summaries: mut earlier, last_segment, extent, .. } = files;
        let server = extent.head.server;
        ensure!(
            server == id,
            "{} holds the data of server {server}, and this is server {id}; correct the id, or \
             move that data away",
            layout.logs.display()
        );
        let superseded = layout.superseded_by(snapshot, snapshot.first_segment)?;
        if !superseded.is_empty() {
            // Paddock 0.1 may have written it, and what was loaded may have come from the cache.
            snapshot::check(&layout.snapshot(snapshot))?;
        }
        for doubt in &files.doubts {
            tracing::warn!("{doubt}");
        }
        if !extent.unreadable.is_empty() {
            let copy = dropped::keep(&layout, &extent.unreadable)?;
            tracing::warn!(
                "dropped those {} bytes from the log; a copy is in {}",
                extent.unreadable.len(),
                copy.display()
            );
        }
        let segment = Segment::reopen(&layout, last_segment, &extent, files.synced_bytes)?;
        // The last run may have ended between a rename and the sync of its directory.
        layout.sync()?;
        earlier.remove(&last_segment);
        let tail = TailFile::open(&layout, &tail_record(snapshot, &earlier, &segment))?;
        superseded.iter().try_for_each(|path| layout::remove(path))?;
        let head = Head { server, hard_state: state };
        Ok(Self { layout, head, version: extent.version, snapshot, earlier, segment, tail })
    }

    pub fn append(&mut self, writes: &[LogWrite]) -> Result<()> {
        // The record trails by one write, so that it says where a crash may have torn the log.
        if writes.iter().any(|write| !write.entries.is_empty()) {
            self.record_tail()?;
        }
        self.segment.append(writes)?;
        if let Some(last) = writes.last() {
            self.head.hard_state = last.hard_state;
        }
        Ok(())
    }

    /// Records that all of the log is synced, so that any later loss of its end is refused.
    pub fn close(self) -> Result<()> {
        self.record_tail()?;
        self.tail.sync()
    }

    pub fn is_full(&self) -> bool {
        self.segment.is_full()
    }

    /// Kept apart from `append` so that its writes are acknowledged first.
    pub fn roll(&mut self) -> Result<()> {
        let next = Segment::create(&self.layout, self.segment.number + 1, self.head, self.version)?;
        let full = std::mem::replace(&mut self.segment, next);
        self.earlier.insert(full.number, full.summary);
        self.record_tail()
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
        let all = self.earlier.iter().chain([(&self.segment.number, &self.segment.summary)]);
        let reaching = all.filter(|(_, summary)| summary.highest_index >= index);
        reaching.map(|(&number, _)| self.layout.segment(number)).collect()
    }

    /// Replaces everything with the leader's snapshot.
    pub fn install(&mut self, file: TempPath, index: u64) -> Result<()> {
        self.roll()?;
        self.earlier.clear();
        self.adopt(file, index)?;
        self.trim(index)
    }

    /// Makes `file` the snapshot that a start begins from, unless a later one is. The caller has
    /// read it back.
    pub fn adopt(&mut self, file: TempPath, index: u64) -> Result<()> {
        if index <= self.snapshot.index {
            return Ok(());
        }
        let name = SnapshotName { index, first_segment: self.first_segment_after(index) };
        layout::publish(file, &self.layout.snapshot(name))?;
        self.snapshot = name;
        self.record_tail()
    }

    /// Deletes older snapshots, and the segments that neither a start nor a follower needs.
    pub fn trim(&mut self, through_index: u64) -> Result<()> {
        let first_kept = self.first_segment_after(through_index).min(self.snapshot.first_segment);
        self.earlier = self.earlier.split_off(&first_kept);
        let superseded = self.layout.superseded_by(self.snapshot, first_kept)?;
        if !superseded.is_empty() {
            // Freeing a large file takes long. What is missed here goes with the next snapshot.
            std::thread::Builder::new().name("trim".into()).spawn(move || {
                for path in superseded {
                    let _ = layout::remove(&path);
                }
            })?;
        }
        Ok(())
    }

    /// The first segment that holds, or will hold, an entry after `index`.
    fn first_segment_after(&self, index: u64) -> u64 {
        let found = self.earlier.iter().find(|(_, summary)| summary.highest_index > index);
        found.map_or(self.segment.number, |(&number, _)| number)
    }

    fn record_tail(&self) -> Result<()> {
        self.tail.write(&tail_record(self.snapshot, &self.earlier, &self.segment))
    }
}

fn tail_record(
    snapshot: SnapshotName,
    earlier: &BTreeMap<u64, Summary>,
    last: &Segment,
) -> TailRecord {
    let first = earlier.get(&snapshot.first_segment).unwrap_or(&last.summary);
    TailRecord {
        snapshot_index: snapshot.index,
        first_segment: snapshot.first_segment,
        fingerprint: first.fingerprint.clone(),
        last_segment: last.number,
        synced_bytes: last.length,
    }
}
