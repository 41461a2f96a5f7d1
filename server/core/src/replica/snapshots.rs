//! When to take a snapshot, who waits for it, and taking one in from the leader.

use super::image::{self, Image};
use super::{DiskTask, Replica};
use crate::format::ClusterVersion;
use crate::ids::{SECOND_US, ServerId};
use crate::store::Store;
use crate::store::node::NodeId;
use std::collections::BTreeMap;

/// How long a follower that has been sent a snapshot gets to acknowledge it.
const ACKNOWLEDGE_WITHIN_US: u64 = 5 * SECOND_US;
const RETRY_AFTER_US: u64 = SECOND_US / 2;
/// About what a log record and a stored node cost beside their data.
const OVERHEAD_BYTES: u64 = 48;

#[derive(Debug)]
pub enum SnapshotPart {
    /// Abandons any snapshot that has not ended.
    Begin {
        index: u64,
        version: ClusterVersion,
        block: Vec<u8>,
    },
    Block(Vec<u8>),
    /// To be answered with `handle_snapshot_saved`.
    End,
}

/// Send the newest saved snapshot, then call `handle_transfer_ended`.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub to: ServerId,
    pub term: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Idle,
    Capturing,
    Saving,
}

enum Recipient {
    Waiting { index: u64 },
    Receiving,
    Acknowledging { until_us: u64 },
}

pub(super) struct Snapshots {
    progress: Progress,
    saved_index: u64,
    wanted_index: u64,
    saved_bytes: u64,
    log_bytes: u64,
    recipients: BTreeMap<ServerId, Recipient>,
}

fn estimated_bytes(store: &Store) -> u64 {
    store.tree[NodeId::ROOT].subtree_bytes() + store.tree.node_count() as u64 * OVERHEAD_BYTES
}

impl Snapshots {
    pub fn new(saved_index: u64, store: &Store) -> Self {
        Self {
            progress: Progress::Idle,
            saved_index,
            wanted_index: 0,
            saved_bytes: estimated_bytes(store),
            log_bytes: 0,
            recipients: BTreeMap::new(),
        }
    }

    pub fn note_log_bytes(&mut self, bytes: usize) {
        self.log_bytes += bytes as u64 + OVERHEAD_BYTES;
    }

    pub fn want_for(&mut self, follower: ServerId, index: u64) {
        self.wanted_index = index;
        // One transfer at a time: Raft asks again if that one does not do.
        if !matches!(self.recipients.get(&follower), Some(Recipient::Receiving)) {
            self.recipients.insert(follower, Recipient::Waiting { index });
        }
    }
}

impl Replica {
    /// Asks for a snapshot of the state as it is now or later, and returns the index it will reach.
    pub fn want_snapshot(&mut self) -> u64 {
        self.snapshots.wanted_index = self.consensus.applied().index;
        self.snapshots.wanted_index
    }

    pub fn saved_snapshot_index(&self) -> u64 {
        self.snapshots.saved_index
    }

    pub fn has_snapshot_part(&self) -> bool {
        let snapshots = &self.snapshots;
        let threshold = self.settings.snapshot_after_bytes.max(snapshots.saved_bytes / 2);
        match snapshots.progress {
            Progress::Idle => {
                snapshots.log_bytes > threshold || snapshots.wanted_index > snapshots.saved_index
            }
            Progress::Capturing => true,
            Progress::Saving => false,
        }
    }

    /// The driver calls this when its writer has room, which sets the pace.
    pub fn poll_snapshot_part(&mut self) -> Option<SnapshotPart> {
        if !self.has_snapshot_part() {
            return None;
        }
        if self.snapshots.progress == Progress::Idle {
            self.snapshots.progress = Progress::Capturing;
            (self.snapshots.log_bytes, self.snapshots.saved_bytes) =
                (0, estimated_bytes(&self.store));
            let position = self.consensus.applied();
            let block = image::first_block(position, &mut self.store, &self.monitor);
            return Some(SnapshotPart::Begin {
                index: position.index,
                version: self.store.state.version,
                block,
            });
        }
        Some(self.store.tree.next_block().map_or_else(
            || {
                self.snapshots.progress = Progress::Saving;
                SnapshotPart::End
            },
            SnapshotPart::Block,
        ))
    }

    pub fn handle_snapshot_saved(&mut self, index: u64) {
        self.snapshots.saved_index = self.snapshots.saved_index.max(index);
        if self.snapshots.progress == Progress::Saving {
            self.snapshots.progress = Progress::Idle;
        }
        self.output.disk.push(DiskTask::Trim { through_index: index });
        self.retry_transfers();
    }

    pub fn handle_transfer_ended(&mut self, to: ServerId, delivered: bool) {
        let until_us =
            self.now.steady_us + if delivered { ACKNOWLEDGE_WITHIN_US } else { RETRY_AFTER_US };
        self.snapshots.recipients.insert(to, Recipient::Acknowledging { until_us });
    }

    pub(super) fn retry_transfers(&mut self) {
        let saved_index = self.snapshots.saved_index;
        self.snapshots.recipients.retain(|&to, recipient| match *recipient {
            Recipient::Receiving => true,
            _ if !self.consensus.is_leader() || !self.consensus.awaits_snapshot(to) => false,
            Recipient::Waiting { index } if index <= saved_index => {
                self.output.transfers.push(Transfer { to, term: self.consensus.term() });
                *recipient = Recipient::Receiving;
                true
            }
            Recipient::Acknowledging { until_us } if until_us <= self.now.steady_us => {
                self.consensus.give_up_snapshot(to);
                false
            }
            Recipient::Waiting { .. } | Recipient::Acknowledging { .. } => true,
        });
    }

    /// Returns the image that is no longer needed, which may take a while to free: the old state
    /// if this one was taken, and a `DiskTask::Install` then follows.
    pub fn handle_snapshot(
        &mut self,
        from: ServerId,
        term: u64,
        mut image: Image,
    ) -> (bool, Image) {
        // What Raft has queued belongs before the snapshot.
        while self.consensus.has_work() {
            self.advance();
        }
        let taken = self.consensus.handle_snapshot(from, term, &image.position);
        if taken {
            std::mem::swap(&mut self.store, &mut image.store);
            std::mem::swap(&mut self.monitor, &mut image.monitor);
            self.snapshots = Snapshots::new(image.position.index, &self.store);
            self.digests.clear();
            self.output.disk.push(DiskTask::Install);
            self.restart_stream();
        }
        self.follow_leadership();
        self.advance();
        (taken, image)
    }
}
