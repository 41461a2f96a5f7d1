//! A disk that keeps only what was synced, and only what has not been trimmed.

use paddock_core::consensus::{Entry, HardState, LogWrite, Recovered};
use paddock_core::format::ClusterVersion;
use paddock_core::replica::{Image, ImageLoader};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// How many entries one read gives.
const RUN_ENTRIES: usize = 20;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub index: u64,
    pub version: ClusterVersion,
    pub blocks: Rc<Vec<Vec<u8>>>,
}

impl Snapshot {
    pub fn of(mut image: Image) -> Self {
        let index = image.position.index;
        Self { index, version: image.version(), blocks: Rc::new(image.blocks().collect()) }
    }

    pub fn load(&self) -> Image {
        let Some((first, rest)) = self.blocks.split_first() else { return Image::default() };
        let mut loader = ImageLoader::new(self.version, first).unwrap();
        rest.iter().for_each(|block| loader.add_block(block).unwrap());
        loader.finish().unwrap()
    }
}

#[derive(Clone)]
pub enum Task {
    Append(LogWrite),
    /// The leader's, which replaces the log.
    Install(Snapshot),
    Save(Snapshot),
    SetVersion(ClusterVersion),
    Trim {
        through_index: u64,
    },
    Read {
        index: u64,
    },
}

pub enum Done {
    Synced(u64),
    Saved(u64),
    VersionSaved(ClusterVersion),
    Read(u64, Vec<Entry>),
}

#[derive(Clone, Default)]
pub struct Disk {
    /// False until the server has started a cluster or joined one.
    pub has_data: bool,
    pub version: ClusterVersion,
    pub snapshot: Snapshot,
    pub hard_state: HardState,
    pub entries: BTreeMap<u64, Entry>,
    pub unsynced: VecDeque<Task>,
}

impl Disk {
    pub fn last_index(&self) -> u64 {
        self.entries.keys().next_back().map_or(0, |&index| index).max(self.snapshot.index)
    }

    /// Makes the oldest tasks last.
    pub fn sync(&mut self, tasks: usize) -> Vec<Done> {
        let tasks: Vec<_> = self.unsynced.drain(..tasks).collect();
        tasks.into_iter().filter_map(|task| self.perform(task)).collect()
    }

    fn perform(&mut self, task: Task) -> Option<Done> {
        match task {
            Task::Append(write) => {
                self.hard_state = write.hard_state;
                if let Some(first) = write.entries.first() {
                    self.entries.split_off(&first.index);
                }
                self.entries.extend(write.entries.into_iter().map(|entry| (entry.index, entry)));
                assert!(
                    self.hard_state.commit <= self.last_index(),
                    "a start would refuse this log"
                );
                Some(Done::Synced(write.number))
            }
            Task::Install(snapshot) => {
                self.version = self.version.max(snapshot.version);
                self.snapshot = snapshot;
                self.entries.clear();
                None
            }
            Task::Save(snapshot) => {
                let index = snapshot.index;
                if index > self.snapshot.index {
                    self.snapshot = snapshot;
                }
                Some(Done::Saved(index))
            }
            Task::SetVersion(version) => {
                self.version = self.version.max(version);
                Some(Done::VersionSaved(version))
            }
            Task::Trim { through_index } => {
                assert!(
                    through_index <= self.snapshot.index,
                    "the log is trimmed past its snapshot"
                );
                self.entries = self.entries.split_off(&(through_index + 1));
                None
            }
            Task::Read { index } => {
                let run = self.entries.range(index..).take(RUN_ENTRIES);
                Some(Done::Read(index, run.map(|(_, entry)| entry.clone()).collect()))
            }
        }
    }

    pub fn recover(&self) -> (Image, Recovered) {
        let entries = self.entries.range(self.snapshot.index + 1..).map(|(_, entry)| entry.clone());
        let write = LogWrite { number: 0, hard_state: self.hard_state, entries: entries.collect() };
        let mut recovered = Recovered::default();
        assert!(recovered.replay(self.snapshot.index, write), "the log has a gap");
        (self.snapshot.load(), recovered)
    }
}
