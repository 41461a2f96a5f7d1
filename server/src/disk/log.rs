//! The log on the disk: its segments, the snapshot that they follow, and the tail file.
//!
//! Invariants:
//! - One thread at a time owns the `Log`. Its methods block on the disk.
//! - The files hold a recoverable state after every step, so a crash may come at any point.
//! - The tail record is written only after what it describes is synced.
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
    /// The version that is written in the header of each new segment.
    version: ClusterVersion,
    snapshot: SnapshotName,
    /// The segments before the one that is being written.
    earlier_segments: BTreeMap<u64, Summary>,
    segment: Segment,
    tail: TailFile,
}

impl Log {
    /// Starts a log in a directory that has no snapshot. `first` is the cluster's first state, or
    /// `None` if the server joins a running cluster.
    pub fn create(
        layout: Layout,
        server: ServerId,
        hard_state: HardState,
        first: Option<&mut Image>,
    ) -> Result<Self> {
        // An interrupted first start may have left files. The tail file is removed first and then
        // the segments, newest first, so that a crash here leaves nothing that refers to a deleted
        // file.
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
        let earlier_segments = BTreeMap::new();
        let tail = TailFile::open(&layout, &tail_record(snapshot, &earlier_segments, &segment))?;
        let mut log = Self { layout, head, version, snapshot, earlier_segments, segment, tail };
        if let Some(image) = first {
            let file = snapshot::write(&log.layout.snapshots, image)?;
            log.publish_snapshot(file, image.position.index)?;
        }
        Ok(log)
    }

    /// Opens the log that `recover` has read, repairs its end, and deletes superseded files.
    pub fn reopen(layout: Layout, id: ServerId, files: Files, state: HardState) -> Result<Self> {
        let Files { snapshot, summaries: mut earlier_segments, last_segment, extent, .. } = files;
        let server = extent.head.server;
        ensure!(
            server == id,
            "{} holds the data of server {server}, and this is server {id}; correct the id, or \
             move that data away",
            layout.logs.display()
        );
        let superseded = layout.superseded_by(snapshot, snapshot.first_segment)?;
        if !superseded.is_empty() {
            // Check the snapshot on the disk before older files are deleted. Paddock 0.1 may have
            // written it without reading it back, and recovery may have loaded it from the cache.
            snapshot::check(&layout.snapshot(snapshot))?;
        }
        for warning in &files.warnings {
            tracing::warn!("{warning}");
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
        earlier_segments.remove(&last_segment);
        let tail = TailFile::open(&layout, &tail_record(snapshot, &earlier_segments, &segment))?;
        superseded.iter().try_for_each(|path| layout::remove(path))?;
        let head = Head { server, hard_state: state };
        Ok(Self {
            layout,
            head,
            version: extent.version,
            snapshot,
            earlier_segments,
            segment,
            tail,
        })
    }

    /// Appends `writes` as one frame, and returns once it is synced.
    pub fn append(&mut self, writes: &[LogWrite]) -> Result<()> {
        // The tail record is updated before the append, so it marks where the last write of entries
        // begins. Recovery uses that to tell a torn write from a larger loss.
        if writes.iter().any(|write| !write.entries.is_empty()) {
            self.record_tail()?;
        }
        self.segment.append(writes)?;
        if let Some(last) = writes.last() {
            self.head.hard_state = last.hard_state;
        }
        Ok(())
    }

    /// Records that the whole log is synced, so that recovery refuses any later loss of its end.
    pub fn close(self) -> Result<()> {
        self.record_tail()?;
        self.tail.sync()
    }

    pub fn is_full(&self) -> bool {
        self.segment.is_full()
    }

    /// Starts a new segment. This is separate from `append`, so that the writes which filled the
    /// old segment are acknowledged without waiting for it.
    pub fn roll(&mut self) -> Result<()> {
        let next = Segment::create(&self.layout, self.segment.number + 1, self.head, self.version)?;
        let full = std::mem::replace(&mut self.segment, next);
        self.earlier_segments.insert(full.number, full.summary);
        self.record_tail()
    }

    /// Raises the cluster version. That takes a new segment, because the version is in the header.
    pub fn set_version(&mut self, version: ClusterVersion) -> Result<()> {
        if version <= self.version {
            return Ok(());
        }
        self.version = version;
        self.roll()
    }

    /// Lists the segments that may hold the entry at `index`, oldest first.
    pub fn segments_holding(&self, index: u64) -> Vec<PathBuf> {
        let all =
            self.earlier_segments.iter().chain([(&self.segment.number, &self.segment.summary)]);
        let reaching = all.filter(|(_, summary)| summary.highest_index >= index);
        reaching.map(|(&number, _)| self.layout.segment(number)).collect()
    }

    /// Replaces the whole log and the old snapshot with a snapshot from the leader.
    pub fn install(&mut self, file: TempPath, index: u64) -> Result<()> {
        self.roll()?;
        self.earlier_segments.clear();
        self.publish_snapshot(file, index)?;
        self.trim(index)
    }

    /// Publishes `file` as the snapshot that recovery starts from, unless the current one is at
    /// least as new. The caller must have read the file back.
    pub fn publish_snapshot(&mut self, file: TempPath, index: u64) -> Result<()> {
        if index <= self.snapshot.index {
            return Ok(());
        }
        let name = SnapshotName { index, first_segment: self.first_segment_after(index) };
        layout::publish(file, &self.layout.snapshot(name))?;
        self.snapshot = name;
        self.record_tail()
    }

    /// Deletes older snapshots, and the segments that hold no entry after `through_index` and that
    /// recovery does not need.
    pub fn trim(&mut self, through_index: u64) -> Result<()> {
        let first_kept = self.first_segment_after(through_index).min(self.snapshot.first_segment);
        self.earlier_segments = self.earlier_segments.split_off(&first_kept);
        let superseded = self.layout.superseded_by(self.snapshot, first_kept)?;
        if !superseded.is_empty() {
            // Deleting a large file is slow, so it gets a thread. A file that cannot be deleted now
            // is tried again by the next trim.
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
        let found = self.earlier_segments.iter().find(|(_, summary)| summary.highest_index > index);
        found.map_or(self.segment.number, |(&number, _)| number)
    }

    fn record_tail(&self) -> Result<()> {
        self.tail.write(&tail_record(self.snapshot, &self.earlier_segments, &self.segment))
    }
}

fn tail_record(
    snapshot: SnapshotName,
    earlier_segments: &BTreeMap<u64, Summary>,
    last: &Segment,
) -> TailRecord {
    let first = earlier_segments.get(&snapshot.first_segment).unwrap_or(&last.summary);
    TailRecord {
        snapshot_index: snapshot.index,
        first_segment: snapshot.first_segment,
        fingerprint: first.fingerprint.clone(),
        last_segment: last.number,
        synced_bytes: last.length(),
    }
}
