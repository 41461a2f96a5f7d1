//! The queue of work for the `history` thread.
//!
//! Invariant: pushing never waits. A job that finds the queue full is dropped, and routine traffic
//! is dropped long before the rest.

use super::catalog::Segment;
use super::health::{Health, Trouble};
use super::{HistoryFiles, SharedCatalog};
use paddock_core::history::{Block, Header, Mark, PurgeList, Settings, Sink, Span, Stream};
use paddock_core::store::purges::Purge;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use tokio::sync::oneshot;

/// The queue takes no more once it holds this much.
const MAX_BYTES: usize = 64 << 20;
const MAX_ROUTINE_BYTES: usize = 16 << 20;
/// Blocks are held back until they have this size together, since waking the thread costs about as
/// much as writing one.
const HELD_BYTES: usize = 512 << 10;
/// What a job takes in memory apart from its blocks.
const JOB_BYTES: usize = 1024;

pub(super) enum Job {
    Write {
        cluster_id: u64,
        blocks: Vec<Block>,
        head: Option<Mark>,
    },
    Repair(Segment),
    Fill {
        gap: Span,
        header: Header,
        bytes: Vec<u8>,
        done: oneshot::Sender<bool>,
    },
    /// Read the directory again, and remove what is beyond `log_end`.
    Reload {
        cluster_id: u64,
        log_end: u64,
        done: Sender<()>,
    },
    /// The list of purges has changed.
    Erase,
    Stop,
}

impl Job {
    fn bytes(&self) -> usize {
        match self {
            Self::Write { blocks, .. } => {
                JOB_BYTES + blocks.iter().map(|block| block.bytes.capacity()).sum::<usize>()
            }
            Self::Fill { bytes, .. } => JOB_BYTES + bytes.capacity(),
            _ => JOB_BYTES,
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    sender: OnceLock<Sender<Job>>,
    bytes: AtomicUsize,
}

impl Queue {
    pub fn open(&self) -> Receiver<Job> {
        let (sender, receiver) = mpsc::channel();
        let _ = self.sender.set(sender);
        receiver
    }

    pub fn push(&self, job: Job) {
        let has_room =
            self.bytes.load(Relaxed) < MAX_BYTES || matches!(job, Job::Stop | Job::Reload { .. });
        if let Some(sender) = self.sender.get().filter(|_| has_room) {
            self.bytes.fetch_add(job.bytes(), Relaxed);
            let _ = sender.send(job);
        }
    }

    pub fn handle_taken(&self, job: &Job) {
        self.bytes.fetch_sub(job.bytes(), Relaxed);
    }
}

/// The replica's end of the queue.
pub(super) struct QueueSink {
    settings: Settings,
    queue: Arc<Queue>,
    shared: Arc<SharedCatalog>,
    health: Arc<Health>,
    /// They are queued with the next head at the latest.
    held: Vec<Block>,
}

impl QueueSink {
    pub fn new(files: &HistoryFiles) -> Self {
        Self {
            settings: files.settings,
            queue: files.queue.clone(),
            shared: files.shared.clone(),
            health: files.health.clone(),
            held: Vec::new(),
        }
    }
}

impl Sink for QueueSink {
    fn settings(&self) -> Settings {
        self.settings
    }

    fn stored_index(&self) -> u64 {
        self.shared.stored_index.load(Relaxed)
    }

    fn write(&mut self, cluster_id: u64, mut blocks: Vec<Block>, head: Option<Mark>) {
        let queued = self.queue.bytes.load(Relaxed);
        let has_no_room = |block: &mut Block| match block.stream {
            Stream::Busy | Stream::Bulk | Stream::Holds | Stream::Sessions
                if !block.bytes.is_empty() =>
            {
                queued >= MAX_ROUTINE_BYTES
            }
            _ => queued >= MAX_BYTES,
        };
        self.held.append(&mut blocks);
        let dropped: usize = self.held.extract_if(.., has_no_room).map(|b| b.bytes.len()).sum();
        if dropped > 0 {
            self.health.dropped_bytes.fetch_add(dropped as u64, Relaxed);
            self.health.note(Trouble::Lagging, "some records were dropped".into());
        }
        let held_bytes: usize = self.held.iter().map(|block| block.bytes.len()).sum();
        if head.is_some() || held_bytes >= HELD_BYTES {
            let blocks = std::mem::take(&mut self.held);
            self.queue.push(Job::Write { cluster_id, blocks, head });
        }
    }

    /// The list does not go through the queue, where it could be dropped or wait for a slow disk.
    fn purge(&mut self, purges: &[Purge]) {
        let purges = Arc::new(PurgeList::new(purges));
        self.shared.lock().purges = purges;
        self.queue.push(Job::Erase);
    }
}

impl Drop for QueueSink {
    fn drop(&mut self) {
        self.queue.push(Job::Stop);
    }
}
