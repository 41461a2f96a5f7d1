//! Queues the replica's disk work, so that the `Driver` is never locked while the disk is busy.
//!
//! Invariants:
//! - Tasks run one at a time, in the order in which they were queued. `poll_job` moves the `Log`
//!   into a `DiskJob`, and no other job starts until the caller returns it with `handle_job_done`.
//! - A snapshot is written by a thread of its own, and is then published by a task in the queue.
//! - The queues have no limits of their own. Raft limits its unsynced bytes, and callers must check
//!   `has_room_for_block` before each `save`.

use super::layout::Layout;
use super::log::Log;
use super::{segment, snapshot};
use anyhow::Result;
use paddock_core::consensus::{Entry, LogWrite};
use paddock_core::format::ClusterVersion;
use paddock_core::replica::SnapshotPart;
use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use tempfile::TempPath;

const MAX_BLOCKS_IN_FLIGHT: usize = 4;

/// The result of disk work, for the driver.
pub enum DiskEvent {
    /// The writes up to the `LogWrite` with this `number` are on the disk.
    Synced {
        number: u64,
        took: Duration,
    },
    /// The snapshot thread has taken a block from its queue, which makes room for another.
    BlockTaken,
    /// A snapshot is synced and checked. The driver must pass it to `Writer::publish_snapshot`.
    SnapshotWritten {
        file: TempPath,
        index: u64,
    },
    /// A snapshot that reaches `index` is published, so recovery would start from it.
    SnapshotSaved {
        index: u64,
    },
    VersionSaved(ClusterVersion),
    /// The result of `Writer::read`. `entries` is empty if the entry at `index` cannot be read.
    LogRead {
        index: u64,
        entries: Vec<Entry>,
    },
    /// A snapshot could not be saved, and the server must stop.
    Failed(anyhow::Error),
}

enum Task {
    /// The writes that queue up during one sync share the next sync (group commit).
    Append(Vec<LogWrite>),
    Roll,
    SetVersion(ClusterVersion),
    Trim {
        through_index: u64,
    },
    Read {
        index: u64,
        term: u64,
        on_event: EventCallback,
    },
    Install {
        file: TempPath,
        index: u64,
    },
    PublishSnapshot {
        file: TempPath,
        index: u64,
    },
}

/// One task, together with the log that it works on.
pub struct DiskJob {
    log: Log,
    task: Task,
}

type EventCallback = Arc<dyn Fn(DiskEvent) + Send + Sync>;

pub struct Writer {
    layout: Layout,
    on_event: EventCallback,
    /// `None` while a job has the log.
    log: Option<Log>,
    tasks: VecDeque<Task>,
    /// The channel to the snapshot thread. Sending `None` completes the snapshot, and dropping the
    /// sender abandons it.
    blocks: Option<Sender<Option<Vec<u8>>>>,
    blocks_in_flight: usize,
}

impl Writer {
    /// `on_event` is called from the threads that write a snapshot or read the log.
    pub fn new(layout: Layout, log: Log, on_event: EventCallback) -> Self {
        Self {
            layout,
            on_event,
            log: Some(log),
            tasks: VecDeque::new(),
            blocks: None,
            blocks_in_flight: 0,
        }
    }

    pub fn append(&mut self, write: LogWrite) {
        match self.tasks.back_mut() {
            Some(Task::Append(writes)) => writes.push(write),
            _ => self.tasks.push_back(Task::Append(vec![write])),
        }
    }

    /// Queues a snapshot from the leader, and abandons any snapshot of this server's that is in
    /// progress.
    pub fn install(&mut self, file: TempPath, index: u64) {
        self.blocks = None;
        self.tasks.push_back(Task::Install { file, index });
    }

    pub fn publish_snapshot(&mut self, file: TempPath, index: u64) {
        self.tasks.push_back(Task::PublishSnapshot { file, index });
    }

    pub fn set_version(&mut self, version: ClusterVersion) {
        self.tasks.push_back(Task::SetVersion(version));
    }

    pub fn trim(&mut self, through_index: u64) {
        self.tasks.push_back(Task::Trim { through_index });
    }

    pub fn read(&mut self, index: u64, term: u64) {
        self.tasks.push_back(Task::Read { index, term, on_event: self.on_event.clone() });
    }

    pub fn has_append_queued(&self) -> bool {
        matches!(self.tasks.front(), Some(Task::Append(_)))
    }

    /// Returns the next job, or `None` if there is nothing to do or a job is still running.
    pub fn poll_job(&mut self) -> Option<DiskJob> {
        let is_full = self.log.as_ref()?.is_full();
        let task = if is_full { Task::Roll } else { self.tasks.pop_front()? };
        Some(DiskJob { log: self.log.take()?, task })
    }

    pub fn handle_job_done(&mut self, log: Log) {
        self.log = Some(log);
    }

    /// Closes the log, blocking on the disk. Call it after the last job of a clean stop.
    pub fn close(&mut self) -> Result<()> {
        self.log.take().map_or(Ok(()), Log::close)
    }

    pub fn has_room_for_block(&self) -> bool {
        self.blocks_in_flight < MAX_BLOCKS_IN_FLIGHT
    }

    pub fn handle_block_taken(&mut self) {
        self.blocks_in_flight -= 1;
    }

    /// Passes the next part of a snapshot to the snapshot thread, which the first part starts.
    pub fn save(&mut self, part: SnapshotPart) -> Result<()> {
        let block = match part {
            SnapshotPart::Begin { index, version, block } => {
                self.start_snapshot_thread(index, version)?;
                Some(block)
            }
            SnapshotPart::Block(block) => Some(block),
            SnapshotPart::End => None,
        };
        if self.blocks.as_ref().is_some_and(|blocks| blocks.send(block).is_ok()) {
            self.blocks_in_flight += 1;
        }
        Ok(())
    }

    fn start_snapshot_thread(&mut self, index: u64, version: ClusterVersion) -> Result<()> {
        let (blocks, receiver) = mpsc::channel();
        let layout = self.layout.clone();
        let on_event = self.on_event.clone();
        self.blocks = Some(blocks);
        let save = move || {
            let _span = tracing::info_span!("snapshot", index).entered();
            let mut ended = false;
            let blocks = receiver.iter().map_while(|block: Option<_>| {
                on_event(DiskEvent::BlockTaken);
                ended = block.is_none();
                block
            });
            let written = snapshot::write_blocks(&layout.snapshots, version, blocks);
            let is_abandoned = written.is_ok() && !ended;
            if is_abandoned {
                return;
            }
            match written.and_then(snapshot::read_back) {
                Ok(file) => on_event(DiskEvent::SnapshotWritten { file, index }),
                Err(error) => on_event(DiskEvent::Failed(error)),
            }
        };
        std::thread::Builder::new().name("snapshot".into()).spawn(save)?;
        Ok(())
    }
}

impl DiskJob {
    pub fn is_append(&self) -> bool {
        matches!(self.task, Task::Append(_))
    }

    /// Does the task, blocking on the disk. After a failure the log is dropped, so that nothing
    /// more is written to it.
    pub fn run(self) -> Result<(Log, Option<DiskEvent>)> {
        let Self { mut log, task } = self;
        let began = Instant::now();
        let event = match task {
            Task::Append(writes) => {
                log.append(&writes)?;
                writes
                    .last()
                    .map(|last| DiskEvent::Synced { number: last.number, took: began.elapsed() })
            }
            Task::Roll => {
                log.roll()?;
                None
            }
            Task::SetVersion(version) => {
                log.set_version(version)?;
                Some(DiskEvent::VersionSaved(version))
            }
            Task::Trim { through_index } => {
                log.trim(through_index)?;
                None
            }
            Task::Read { index, term, on_event } => {
                let segments = log.segments_holding(index);
                // The read gets a thread of its own, so that no sync waits for it.
                std::thread::Builder::new().name("read log".into()).spawn(move || {
                    on_event(DiskEvent::LogRead {
                        index,
                        entries: read_run(&segments, index, term),
                    });
                })?;
                None
            }
            Task::Install { file, index } => {
                log.install(file, index)?;
                None
            }
            Task::PublishSnapshot { file, index } => {
                log.publish_snapshot(file, index)?;
                Some(DiskEvent::SnapshotSaved { index })
            }
        };
        Ok((log, event))
    }
}

fn read_run(segments: &[PathBuf], index: u64, term: u64) -> Vec<Entry> {
    for path in segments {
        match File::open(path).map_err(Into::into).and_then(|f| segment::read_run(f, index, term)) {
            Ok(run) if run.is_empty() => {}
            Ok(run) => return run,
            Err(error) => {
                tracing::warn!("cannot read {} for a follower: {error:#}", path.display())
            }
        }
    }
    Vec::new()
}
