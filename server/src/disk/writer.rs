//! What waits to be written. The log is lent to whichever thread syncs it; a snapshot has a thread
//! of its own while it is saved.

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

pub enum DiskEvent {
    Synced {
        number: u64,
        took: Duration,
    },
    BlockTaken,
    /// To be given to `adopt`.
    SnapshotWritten {
        file: TempPath,
        index: u64,
    },
    SnapshotSaved {
        index: u64,
    },
    VersionSaved(ClusterVersion),
    /// No entries if the one at `index` cannot be read.
    LogRead {
        index: u64,
        entries: Vec<Entry>,
    },
    /// Nothing more will be written.
    Failed(anyhow::Error),
}

enum Task {
    /// Everything that queued up during one sync shares the next.
    Append(Vec<LogWrite>),
    Roll,
    SetVersion(ClusterVersion),
    Trim {
        through_index: u64,
    },
    Read {
        index: u64,
        term: u64,
        tell: Tell,
    },
    Install {
        file: TempPath,
        index: u64,
    },
    Adopt {
        file: TempPath,
        index: u64,
    },
}

/// One task, with the log that it needs.
pub struct Job {
    log: Log,
    task: Task,
}

type Tell = Arc<dyn Fn(DiskEvent) + Send + Sync>;

/// Its queues are bounded by their users: Raft stops at so many unsynced bytes, and a snapshot is
/// paced by `has_room_for_block`.
pub struct Writer {
    layout: Layout,
    tell: Tell,
    /// `None` while a job has it.
    log: Option<Log>,
    tasks: VecDeque<Task>,
    /// `None` ends a snapshot; dropping the sender abandons it.
    blocks: Option<Sender<Option<Vec<u8>>>>,
    blocks_in_flight: usize,
}

impl Writer {
    /// `tell` is called from the threads that write a snapshot or read the log.
    pub fn new(layout: Layout, log: Log, tell: Tell) -> Self {
        Self {
            layout,
            tell,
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

    pub fn install(&mut self, file: TempPath, index: u64) {
        self.blocks = None;
        self.tasks.push_back(Task::Install { file, index });
    }

    pub fn adopt(&mut self, file: TempPath, index: u64) {
        self.tasks.push_back(Task::Adopt { file, index });
    }

    pub fn set_version(&mut self, version: ClusterVersion) {
        self.tasks.push_back(Task::SetVersion(version));
    }

    pub fn trim(&mut self, through_index: u64) {
        self.tasks.push_back(Task::Trim { through_index });
    }

    pub fn read(&mut self, index: u64, term: u64) {
        self.tasks.push_back(Task::Read { index, term, tell: self.tell.clone() });
    }

    pub fn poll_job(&mut self) -> Option<Job> {
        let task =
            if self.log.as_ref()?.is_full() { Task::Roll } else { self.tasks.pop_front()? };
        Some(Job { log: self.log.take()?, task })
    }

    pub fn handle_job_done(&mut self, log: Log) {
        self.log = Some(log);
    }

    /// Comes after the last job of a clean stop. Waits for the disk.
    pub fn close(&mut self) -> Result<()> {
        self.log.take().map_or(Ok(()), Log::close)
    }

    pub fn has_room_for_block(&self) -> bool {
        self.blocks_in_flight < MAX_BLOCKS_IN_FLIGHT
    }

    pub fn handle_block_taken(&mut self) {
        self.blocks_in_flight -= 1;
    }

    pub fn save(&mut self, part: SnapshotPart) -> Result<()> {
        let block = match part {
            SnapshotPart::Begin { index, version, block } => {
                self.begin(index, version).map(|()| Some(block))?
            }
            SnapshotPart::Block(block) => Some(block),
            SnapshotPart::End => None,
        };
        if self.blocks.as_ref().is_some_and(|blocks| blocks.send(block).is_ok()) {
            self.blocks_in_flight += 1;
        }
        Ok(())
    }

    fn begin(&mut self, index: u64, version: ClusterVersion) -> Result<()> {
        let (blocks, waiting) = mpsc::channel();
        let layout = self.layout.clone();
        let tell = self.tell.clone();
        self.blocks = Some(blocks);
        let save = move || {
            let _span = tracing::info_span!("snapshot", index).entered();
            let mut ended = false;
            let blocks = waiting.iter().map_while(|block: Option<_>| {
                tell(DiskEvent::BlockTaken);
                ended = block.is_none();
                block
            });
            let written = snapshot::write_blocks(&layout.snapshots, version, blocks);
            let is_abandoned = written.is_ok() && !ended;
            if is_abandoned {
                return;
            }
            match written.and_then(snapshot::read_back) {
                Ok(file) => tell(DiskEvent::SnapshotWritten { file, index }),
                Err(error) => tell(DiskEvent::Failed(error)),
            }
        };
        Ok(std::thread::Builder::new().name("snapshot".into()).spawn(save).map(drop)?)
    }
}

impl Job {
    pub fn is_append(&self) -> bool {
        matches!(self.task, Task::Append(_))
    }

    /// Waits for the disk. After a failure the log is not given back.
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
            Task::Roll => log.roll().map(|()| None)?,
            Task::SetVersion(version) => {
                log.set_version(version).map(|()| Some(DiskEvent::VersionSaved(version)))?
            }
            Task::Trim { through_index } => log.trim(through_index).map(|()| None)?,
            Task::Read { index, term, tell } => {
                let segments = log.segments_holding(index);
                // On a thread of its own, so that no sync waits for it.
                std::thread::Builder::new().name("read log".into()).spawn(move || {
                    tell(DiskEvent::LogRead { index, entries: read_run(&segments, index, term) });
                })?;
                None
            }
            Task::Install { file, index } => log.install(file, index).map(|()| None)?,
            Task::Adopt { file, index } => {
                log.adopt(file, index).map(|()| Some(DiskEvent::SnapshotSaved { index }))?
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
