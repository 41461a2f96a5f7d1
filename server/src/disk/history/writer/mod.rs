//! The `history` thread: appends blocks to segments, and deletes the oldest ones.
//!
//! Invariants:
//! - A part of the log is stored once. Blocks that a replay of the log records again are dropped.
//! - Appends are not synced, so that they never delay a sync of the log. What a power cut loses is
//!   found at the next start, and then replayed, copied from a peer, or shown as a gap.

mod load;
mod retention;
mod rewrite;

use super::catalog::Segment;
use super::directory::{Directory, write_block, write_header};
use super::health::{Health, Trouble};
use super::queue::{Job, Queue};
use super::{HistoryFiles, SharedCatalog};
use crate::clock;
use crate::disk::layout::Layout;
use paddock_core::format::history::HEADER_BYTES;
use paddock_core::history::{Block, Header, Mark, PurgeMark, Settings, Span, Stream};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// How often an idle writer looks for segments that are too old, and a busy one at the free space.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// A purge goes a segment at a time, between this many jobs, so that neither holds up the other.
const JOBS_PER_ERASURE: usize = 256;
/// A segment covers at most one part in this many of `max_age`, so that none is kept much longer.
const AGE_PARTS: u64 = 16;

pub(super) struct Writer {
    settings: Settings,
    directory: Directory,
    layout: Layout,
    queue: Arc<Queue>,
    shared: Arc<SharedCatalog>,
    health: Arc<Health>,
    log_end: u64,
    /// Known once the directory has been read.
    cluster_id: Option<u64>,
    last_number: u64,
    /// For each stream, the number and the file of the segment that was last appended to.
    open: [Option<(u64, File)>; Stream::COUNT],
    /// `max_bytes`, or less if the disk is nearly full.
    budget_bytes: u64,
    space_checks: clock::Throttle,
}

impl Writer {
    pub fn new(files: &HistoryFiles, log_end: u64) -> Self {
        Self {
            settings: files.settings,
            directory: files.directory.clone(),
            layout: files.layout.clone(),
            queue: files.queue.clone(),
            shared: files.shared.clone(),
            health: files.health.clone(),
            log_end,
            cluster_id: None,
            last_number: 0,
            open: Default::default(),
            budget_bytes: files.settings.max_bytes,
            space_checks: clock::Throttle::default(),
        }
    }

    pub fn run(mut self, jobs: &Receiver<Job>) {
        let mut wait = UPKEEP_PERIOD;
        loop {
            let first = jobs.recv_timeout(wait).ok();
            for job in first.into_iter().chain(jobs.try_iter().take(JOBS_PER_ERASURE)) {
                self.queue.handle_taken(&job);
                self.health.busy_since_us.store(clock::steady_us(), Relaxed);
                match job {
                    Job::Write { cluster_id, blocks, head } => self.write(cluster_id, blocks, head),
                    Job::Repair(segment) => self.repair(&segment),
                    Job::Fill { gap, header, bytes, done } => {
                        let _ = done.send(self.fill(gap, &header, &bytes));
                    }
                    Job::Reload { cluster_id, log_end, done } => {
                        self.reload(cluster_id, log_end);
                        let _ = done.send(());
                    }
                    Job::Erase => {}
                    Job::Stop => return,
                }
            }
            self.delete_oldest();
            wait = if self.erase_one() { Duration::ZERO } else { UPKEEP_PERIOD };
            self.health.busy_since_us.store(0, Relaxed);
        }
    }

    fn write(&mut self, cluster_id: u64, blocks: Vec<Block>, head: Option<Mark>) {
        if self.cluster_id.is_none() {
            self.load(cluster_id);
        }
        for block in blocks {
            let bytes = block.bytes.len() as u64;
            let stream = block.stream;
            if self.cluster_id.is_none() {
                self.health.dropped_bytes.fetch_add(bytes, Relaxed);
            } else if let Err(error) = self.append(cluster_id, block) {
                self.open[stream as usize] = None;
                self.health.dropped_bytes.fetch_add(bytes, Relaxed);
                self.note_failure(&self.directory.0, &error);
            }
        }
        if self.space_checks.allow(UPKEEP_PERIOD) {
            self.measure_space();
        }
        self.delete_oldest();
        if let Some(head) = head {
            self.shared.lock().head = head;
            self.shared.head_moved.notify_all();
        }
    }

    fn append(&mut self, cluster_id: u64, mut block: Block) -> io::Result<()> {
        let catalog = self.shared.lock();
        let newest = catalog.segments(block.stream).last().copied();
        let purges = catalog.purges.clone();
        drop(catalog);
        let covered = newest.map_or(Mark::default(), |newest| newest.header.span.to);
        let span = block.span.within(Span { from: covered, to: block.span.to });
        if span.is_empty() {
            return Ok(());
        }
        block.narrow(span);
        if !block.bytes.is_empty() && purges.reaches(block.oldest_zxid) {
            let erased = purges.erase(&block.bytes).map_err(io::Error::other)?;
            block.bytes = erased.unwrap_or(block.bytes);
        }
        let continued =
            newest.filter(|newest| self.may_continue(&newest.header, span, &block, purges.mark));
        let (mut segment, mut file) = match continued.and_then(|newest| self.reopen(newest)) {
            Some(opened) => opened,
            None => {
                let span = Span { from: span.from, to: span.from };
                let bytes = HEADER_BYTES as u64;
                let stream = block.stream;
                self.create(Header { cluster_id, stream, bytes, purged: purges.mark, span })?
            }
        };
        let old = segment.header;
        segment.header.span.to = span.to;
        let mut written = Ok(());
        if !block.bytes.is_empty() {
            written = write_block(&mut file, &mut segment.header, &block.bytes);
        }
        if let Err(error) = written.and_then(|()| write_header(&mut file, &segment.header)) {
            // Half a block would be out of the reach of a purge.
            let _ = file.set_len(old.bytes);
            if old.span.is_empty() {
                self.remove_file(&self.directory.path(&segment));
            }
            return Err(error);
        }
        self.open[block.stream as usize] = Some((segment.number, file));
        self.shared.lock().put(segment);
        Ok(())
    }

    fn may_continue(&self, header: &Header, span: Span, block: &Block, purged: PurgeMark) -> bool {
        let is_blank = header.bytes == HEADER_BYTES as u64 && block.bytes.is_empty();
        let age_us = span.to.time_us.saturating_sub(header.span.from.time_us);
        header.span.to.index == span.from.index
            && header.purged == purged
            && header.bytes < self.settings.segment_bytes()
            && (is_blank || age_us <= self.settings.max_age_us / AGE_PARTS)
    }

    /// A segment that cannot be opened is left for a reader to report.
    fn reopen(&mut self, segment: Segment) -> Option<(Segment, File)> {
        match self.open[segment.header.stream as usize].take() {
            Some((number, file)) if number == segment.number => Some((segment, file)),
            _ => Some((segment, self.directory.open(&segment).ok()?)),
        }
    }

    fn create(&mut self, header: Header) -> io::Result<(Segment, File)> {
        let segment = self.new_segment(header);
        self.measure_space();
        match self.directory.create(&segment) {
            Ok(file) => Ok((segment, file)),
            Err(error) => {
                let _ = fs::remove_file(self.directory.path(&segment));
                Err(error)
            }
        }
    }

    fn new_segment(&mut self, header: Header) -> Segment {
        self.last_number += 1;
        Segment { number: self.last_number, header }
    }

    fn remove_segment_file(&mut self, segment: &Segment) {
        self.open[segment.header.stream as usize].take_if(|(number, _)| *number == segment.number);
        self.remove_file(&self.directory.path(segment));
    }

    fn remove_file(&self, path: &Path) {
        if let Err(error) = fs::remove_file(path)
            && error.kind() != ErrorKind::NotFound
        {
            self.note_failure(path, &error);
        }
    }

    fn note_failure(&self, path: &Path, error: &io::Error) {
        self.health.note(Trouble::Unwritable, format!("{}: {error}", path.display()));
    }
}
