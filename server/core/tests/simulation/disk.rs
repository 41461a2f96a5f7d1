//! A disk that keeps only what was synced.

use paddock_core::consensus::{HardState, LogWrite, Recovered};
use paddock_core::format::ClusterVersion;
use paddock_core::replica::{Image, ImageLoader};
use std::collections::VecDeque;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub index: u64,
    pub version: ClusterVersion,
    pub blocks: Vec<Vec<u8>>,
}

impl Snapshot {
    pub fn of(mut image: Image) -> Self {
        Self {
            index: image.position.index,
            version: image.version(),
            blocks: image.blocks().collect(),
        }
    }

    pub fn load(&self) -> Image {
        let Some((first, rest)) = self.blocks.split_first() else { return Image::default() };
        let mut loader = ImageLoader::new(self.version, first).unwrap();
        rest.iter().for_each(|block| loader.add_block(block).unwrap());
        loader.finish().unwrap()
    }
}

pub enum Task {
    Append(LogWrite),
    /// The leader's, which replaces the log.
    Install(Snapshot),
    Save(Snapshot),
}

pub enum Done {
    Synced(u64),
    Saved(u64),
}

#[derive(Default)]
pub struct Disk {
    pub snapshot: Snapshot,
    pub hard_state: HardState,
    log: Vec<LogWrite>,
    pub unsynced: VecDeque<Task>,
}

impl Disk {
    /// Makes the oldest tasks last.
    pub fn sync(&mut self, tasks: usize) -> Vec<Done> {
        let mut done = Vec::new();
        for task in self.unsynced.drain(..tasks) {
            match task {
                Task::Append(write) => {
                    done.push(Done::Synced(write.number));
                    self.hard_state = write.hard_state;
                    self.log.push(write);
                }
                Task::Install(snapshot) => (self.snapshot, self.log) = (snapshot, Vec::new()),
                Task::Save(snapshot) => {
                    done.push(Done::Saved(snapshot.index));
                    if snapshot.index > self.snapshot.index {
                        self.snapshot = snapshot;
                    }
                }
            }
        }
        done
    }

    pub fn recover(&self) -> (Image, Recovered) {
        let mut recovered = Recovered { hard_state: self.hard_state, entries: Vec::new() };
        for write in &self.log {
            assert!(recovered.replay(self.snapshot.index, write.clone()), "the log has a gap");
        }
        (self.snapshot.load(), recovered)
    }
}
