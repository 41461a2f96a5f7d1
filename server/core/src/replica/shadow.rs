//! A replica that copies Apache ZooKeeper: it has no clients, peers or Raft log, and is fed with
//! ZooKeeper's transactions. The monitor and the history see them as they see a server's commands.
//!
//! Invariants:
//! - A shadow never changes its tree by itself. Raft, expiry and sweeps do not run.
//! - A transaction's index in the history follows from its zxid alone, so it is the same after a
//!   restart.

use super::{Image, Replica};
use crate::history::{Mark, Recorder, Sink};
use crate::ids::{SessionId, Zxid};
use crate::store::Store;
use crate::store::command::Control;
use crate::store::foreign::{ForeignTransaction, TreeDigest};
use crate::timing::TICK_US;
use foldhash::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

const EPOCH_SHIFT_BITS: u32 = 32;
/// Each zxid has this many bits of serials for the contenders that it creates. Their span ids are
/// then not repeated after a restart.
const SERIAL_BITS: u32 = 8;

#[derive(Default)]
pub(super) struct Shadow {
    pub(super) is_serving: bool,
    has_served: bool,
    digest: TreeDigest,
    connected: Arc<HashSet<SessionId>>,
}

/// ZooKeeper's state at one zxid.
pub struct ShadowCopy {
    image: Image,
    digest: TreeDigest,
}

impl ShadowCopy {
    /// It takes a pass over the tree.
    pub fn new(store: Store) -> Self {
        Self { digest: TreeDigest::of(&store.tree), image: Image::adopt(store) }
    }

    pub fn matches(&self, digest: u64) -> bool {
        self.digest.matches(digest)
    }
}

/// The place of a transaction in a shadow's history. Index 0 stands for the beginning of time.
pub fn shadow_index(zxid: Zxid) -> u64 {
    zxid.0.max(0) as u64 + 1
}

fn epoch(zxid: Zxid) -> u64 {
    (zxid.0 >> EPOCH_SHIFT_BITS) as u64
}

impl Replica {
    /// Call it on a new replica with no data, before its first step.
    pub fn become_shadow(&mut self, history: Box<dyn Sink>) {
        self.shadow = Some(Box::default());
        self.record_shadow(history);
    }

    pub fn is_shadow(&self) -> bool {
        self.shadow.is_some()
    }

    /// A shadow answers questions about the tree only once it has caught up.
    pub fn set_shadow_serving(&mut self, is_serving: bool) {
        if let Some(shadow) = &mut self.shadow {
            shadow.is_serving = is_serving;
            shadow.has_served |= is_serving;
        }
    }

    /// Whether a copy has the same znodes and sessions as this replica, whatever their zxids.
    pub fn has_state_of(&self, copy: &ShadowCopy) -> bool {
        self.shadow.as_ref().is_some_and(|shadow| shadow.digest == copy.digest)
            && self.store.has_same_sessions(&copy.image.store)
    }

    /// Replaces the state. Returns the old one, which may take a while to free.
    pub fn install_shadow(&mut self, copy: ShadowCopy) -> Image {
        let ShadowCopy { mut image, digest } = copy;
        self.flush_history();
        std::mem::swap(&mut self.store, &mut image.store);
        std::mem::swap(&mut self.monitor, &mut image.monitor);
        // The records that wait to be exported stay.
        std::mem::swap(&mut self.monitor.history, &mut image.monitor.history);
        if let Some(shadow) = &mut self.shadow {
            shadow.digest = digest;
        }
        if let Some(recorder) = self.recorder.take() {
            self.record_shadow(recorder.into_sink());
        }
        image
    }

    fn record_shadow(&mut self, sink: Box<dyn Sink>) {
        let zxid = self.store.state.last_zxid;
        let mark = Mark { index: shadow_index(zxid), zxid, time_us: self.now.unix_us };
        self.recorder = Some(Recorder::new(sink, mark, epoch(zxid), &self.store));
    }

    /// Returns whether the tree then matches the transaction's digest, if it has one. Unless it
    /// `is_new`, it has been seen before or is from before the first start, and is neither counted
    /// nor exported.
    pub fn apply_foreign(&mut self, foreign: &ForeignTransaction, is_new: bool) -> Option<bool> {
        let shadow = self.shadow.as_mut()?;
        let recorder = self.recorder.as_mut()?;
        let time_us = foreign.time_us();
        let index = shadow_index(foreign.zxid);
        if epoch(foreign.zxid) > recorder.term() {
            recorder.handle_term(epoch(foreign.zxid), None, index, time_us);
        }
        recorder.begin_entry(index, time_us);
        self.effects.images.are_wanted = recorder.is_on();
        self.store.apply_foreign(foreign, &mut shadow.digest, &mut self.effects);
        recorder.handle_changes(foreign.session == SessionId::NONE, &self.effects, &self.store);
        self.monitor.skip_serials(index << SERIAL_BITS);
        self.monitor.handle_effects(&self.effects, &self.store, time_us, &mut self.records);
        self.monitor.resume(usize::MAX, &self.store, &mut self.records);
        for record in self.records.drain(..).map(Arc::new) {
            recorder.handle_record(&record);
            if is_new || !shadow.has_served {
                let is_exported = is_new && self.settings.exports_spans;
                let dropped = self.monitor.history.push(&record, is_exported);
                self.output.spans_dropped += u64::from(dropped);
            }
            if is_new {
                self.output.records.push(record);
            }
        }
        recorder.end_entry(&self.store);
        foreign.digest.map(|logged| shadow.digest.matches(logged))
    }

    /// Takes the connections that the ZooKeeper server has now. If it `is_alone`, a session that it
    /// had before and has no longer is disconnected; in an ensemble it may have moved.
    pub fn handle_connections(&mut self, connections: &[(SessionId, SocketAddr)], is_alone: bool) {
        let Some(shadow) = &mut self.shadow else { return };
        let connected: HashSet<_> = connections.iter().map(|&(id, _)| id).collect();
        for &gone in shadow.connected.difference(&connected).filter(|_| is_alone) {
            self.store.note_disconnection(gone, self.now.unix_us);
        }
        shadow.connected = Arc::new(connected);
        for &(id, address) in connections {
            if self.store.note_connection(id, address, self.settings.id)
                && let Some(recorder) = &mut self.recorder
            {
                recorder.forget_author(id);
            }
        }
    }

    /// On a shadow: the sessions that are known to be connected.
    pub fn shadow_connections(&self) -> Option<Arc<HashSet<SessionId>>> {
        Some(self.shadow.as_ref()?.connected.clone())
    }

    /// What a shadow does in place of `step`.
    pub(super) fn step_shadow(&mut self) {
        self.timers.next_tick_us = self.now.steady_us + TICK_US;
        let exported = Control::Exported { serial: self.timers.exported_serial };
        self.monitor.handle_control(&exported, &self.store, self.now.unix_us, &mut self.records);
        if let Some(recorder) = &mut self.recorder {
            recorder.flush_if_due(&self.store, self.now.steady_us);
        }
    }
}
