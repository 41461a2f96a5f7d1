//! The threads that write: one for the log, and one for each snapshot while it is saved.

use super::layout::Layout;
use super::log::Log;
use super::snapshot;
use anyhow::Result;
use paddock_core::consensus::LogWrite;
use paddock_core::replica::SnapshotPart;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};
use tempfile::TempPath;

const MAX_BLOCKS_IN_FLIGHT: usize = 4;

pub enum DiskEvent {
    Synced {
        number: u64,
        took: Duration,
    },
    BlockTaken,
    SnapshotSaved {
        index: u64,
    },
    /// Nothing more will be written.
    Failed(anyhow::Error),
}

enum Task {
    Append(LogWrite),
    Install { file: TempPath, index: u64 },
    Adopt { file: TempPath, index: u64 },
    Stop,
}

type Tell = Arc<dyn Fn(DiskEvent) + Send + Sync>;

/// Its queues are bounded by their users: Raft stops at so many unsynced bytes, and a snapshot is
/// paced by `has_room_for_block`.
pub struct Writer {
    layout: Layout,
    tell: Tell,
    tasks: Sender<Task>,
    thread: JoinHandle<()>,
    /// `None` ends a snapshot; dropping the sender abandons it.
    blocks: Option<Sender<Option<Vec<u8>>>>,
    blocks_in_flight: usize,
}

impl Writer {
    pub fn start(layout: Layout, log: Log, tell: Tell) -> Result<Self> {
        let (tasks, waiting) = mpsc::channel();
        let thread = spawn("log", &tell, move |tell| write_log(log, &waiting, tell))?;
        Ok(Self { layout, tell, tasks, thread, blocks: None, blocks_in_flight: 0 })
    }

    pub fn append(&self, write: LogWrite) {
        let _ = self.tasks.send(Task::Append(write));
    }

    pub fn install(&mut self, file: TempPath, index: u64) {
        self.blocks = None;
        let _ = self.tasks.send(Task::Install { file, index });
    }

    pub fn has_room_for_block(&self) -> bool {
        self.blocks_in_flight < MAX_BLOCKS_IN_FLIGHT
    }

    pub fn handle_block_taken(&mut self) {
        self.blocks_in_flight -= 1;
    }

    pub fn save(&mut self, part: SnapshotPart) -> Result<()> {
        let block = match part {
            SnapshotPart::Begin { index, block } => self.begin(index).map(|()| Some(block))?,
            SnapshotPart::Block(block) => Some(block),
            SnapshotPart::End => None,
        };
        if self.blocks.as_ref().is_some_and(|blocks| blocks.send(block).is_ok()) {
            self.blocks_in_flight += 1;
        }
        Ok(())
    }

    fn begin(&mut self, index: u64) -> Result<()> {
        let (blocks, waiting) = mpsc::channel();
        let (layout, tasks) = (self.layout.clone(), self.tasks.clone());
        self.blocks = Some(blocks);
        let save = move |tell: &Tell| {
            let _span = tracing::info_span!("snapshot", index).entered();
            let mut ended = false;
            let blocks = waiting.iter().map_while(|block: Option<_>| {
                tell(DiskEvent::BlockTaken);
                ended = block.is_none();
                block
            });
            let file = snapshot::write(&layout, blocks)?;
            if ended {
                let _ = tasks.send(Task::Adopt { file, index });
            }
            Ok(())
        };
        spawn("snapshot", &self.tell, save).map(drop)
    }

    /// Returns once no file that a start reads will change again.
    pub fn stop(self) {
        let _ = self.tasks.send(Task::Stop);
        let _ = self.thread.join();
    }
}

fn spawn(
    name: &str,
    tell: &Tell,
    work: impl FnOnce(&Tell) -> Result<()> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let tell = tell.clone();
    let run = move || work(&tell).unwrap_or_else(|error| tell(DiskEvent::Failed(error)));
    Ok(Builder::new().name(name.into()).spawn(run)?)
}

/// Everything that queued up during one sync shares the next.
fn write_log(mut log: Log, waiting: &Receiver<Task>, tell: &Tell) -> Result<()> {
    let mut writes: Vec<LogWrite> = Vec::new();
    loop {
        let task = if writes.is_empty() { waiting.recv().ok() } else { waiting.try_recv().ok() };
        if let Some(Task::Append(write)) = task {
            writes.push(write);
            continue;
        }
        if let Some(&LogWrite { number, .. }) = writes.last() {
            let began = Instant::now();
            log.append(&writes)?;
            tell(DiskEvent::Synced { number, took: began.elapsed() });
            writes.clear();
            log.roll_if_full()?;
        } else if task.is_none() {
            return Ok(());
        }
        match task {
            Some(Task::Install { file, index }) => log.install(file, index)?,
            Some(Task::Adopt { file, index }) => {
                log.adopt(file, index)?;
                tell(DiskEvent::SnapshotSaved { index });
            }
            Some(Task::Stop) => return Ok(()),
            Some(Task::Append(_)) | None => {}
        }
    }
}
