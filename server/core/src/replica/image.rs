//! An `Image` is a replica's whole state at one log position. This module converts it to and from
//! the blocks of a snapshot.
//!
//! The first block holds everything except the tree's nodes, and the other blocks hold the nodes. A
//! loader must get the first block first, and only its `finish` or `finish_check` shows that the
//! snapshot was complete.

use crate::consensus::Position;
use crate::consensus::Recovered;
use crate::format::snapshot::{FirstBlockV2, TreeSummary};
use crate::format::{self, ClusterVersion, Convert};
use crate::ids::SessionId;
use crate::observe::Monitor;
use crate::store::Stamp;
use crate::store::command::{Batch, Command};
use crate::store::effects::Effects;
use crate::store::members::{Member, Members};
use crate::store::snapshot::TreeLoader;
use crate::store::{State, Store};
use crate::wire::jute::Malformed;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default)]
pub struct Image {
    pub position: Position,
    pub store: Store,
    pub monitor: Monitor,
}

impl Image {
    /// Makes this state the start of a new cluster.
    pub fn bootstrap(self, members: &[Member]) -> Self {
        self.bootstrap_with_version(members, ClusterVersion::NEWEST)
    }

    /// Like `bootstrap`, for a release that supports cluster versions up to `newest`. All members
    /// of a new cluster must begin with the same state, whichever release they run, so only a
    /// cluster of one starts at `newest`.
    pub fn bootstrap_with_version(mut self, members: &[Member], newest: ClusterVersion) -> Self {
        if members.len() == 1 && self.store.state.version < newest {
            self.store.state.version = newest;
            self.monitor.recognise_again(&self.store);
        }
        let ids = |observer| {
            let mut ids: Vec<_> =
                members.iter().filter(|m| m.observer == observer).map(|m| m.id).collect();
            ids.sort_unstable();
            ids
        };
        self.position = Position {
            index: 1,
            term: 1,
            voters: ids(false),
            learners: ids(true),
            term_starts: Vec::new(),
        };
        self.store.leave_cluster(members);
        let identity = format::encode(&(self.position.to_format(), self.store.digest()));
        self.store.state.genesis = xxh3_64(&identity).max(1);
        self
    }

    /// Makes an image from a store that was built elsewhere, such as by an import, and finds the
    /// locks in its tree.
    pub fn adopt(store: Store) -> Self {
        let mut monitor = Monitor::default();
        let owned =
            |(id, _): (SessionId, _)| store.tree.ephemerals_of(id).map(move |node| (node, id));
        let mut nodes: Vec<_> = store.state.sessions.iter().flat_map(owned).collect();
        nodes.sort_by_cached_key(|&(node, _)| (store.tree[node].czxid(), store.tree.path(node)));
        for (node, session) in nodes {
            monitor.adopt(&store, node, session);
        }
        monitor.recognise_again(&store);
        Self { position: Position::default(), store, monitor }
    }

    pub fn version(&self) -> ClusterVersion {
        self.store.state.version
    }

    /// The blocks of a snapshot of this image, in the format of its cluster version.
    pub fn blocks(&mut self) -> impl Iterator<Item = Vec<u8>> {
        let mut writer = FirstBlockWriter::new(self.position.clone(), &self.store);
        let first = writer.write_some(usize::MAX, &mut self.store, &self.monitor);
        first.into_iter().chain(std::iter::from_fn(|| self.store.tree.next_block()))
    }
}

/// Encodes a snapshot's first block, a `format::snapshot::FirstBlock`, some locks at a time. No
/// entry may be applied until it is done.
pub(super) struct FirstBlockWriter {
    position: Position,
    block: Vec<u8>,
    next_lock_key: usize,
}

impl FirstBlockWriter {
    pub(super) fn new(position: Position, store: &Store) -> Self {
        let block = format::encode(&(position.to_format(), store.state.to_format()));
        Self { position, block, next_lock_key: 0 }
    }

    /// Returns the block once it is complete, and then begins a capture of the tree. The other blocks
    /// come from `Tree::next_block`.
    pub(super) fn write_some(
        &mut self,
        most_locks: usize,
        store: &mut Store,
        monitor: &Monitor,
    ) -> Option<Vec<u8>> {
        if !monitor.encode_some(&mut self.next_lock_key, most_locks, &mut self.block) {
            return None;
        }
        format::encode_into(&store.tree.begin_capture(), &mut self.block);
        if store.state.version >= ClusterVersion::V2 {
            let of_state = store.state.to_format_v2(self.position.term_starts.clone());
            let lost_watches = monitor.lost_watches.to_format();
            format::encode_into(&FirstBlockV2 { lost_watches, ..of_state }, &mut self.block);
        }
        Some(std::mem::take(&mut self.block))
    }
}

pub struct ImageLoader {
    position: Position,
    state: State,
    monitor: Monitor,
    tree: TreeLoader,
}

impl ImageLoader {
    /// Begins to load a snapshot. Call `add_block` for each further block, then `finish`.
    pub fn new(version: ClusterVersion, first_block: &[u8]) -> Result<Self, Malformed> {
        Self::begin(version, first_block, true)
    }

    /// Begins to verify a snapshot, which `finish_check` completes. It keeps no nodes, so a running
    /// server can afford the memory.
    pub fn checking(version: ClusterVersion, first_block: &[u8]) -> Result<Self, Malformed> {
        Self::begin(version, first_block, false)
    }

    fn begin(version: ClusterVersion, mut block: &[u8], is_kept: bool) -> Result<Self, Malformed> {
        let mut position = Position::from_format(format::take(&mut block)?);
        let state = format::take(&mut block)?;
        let mut monitor = Monitor::decode(&mut block, is_kept)?;
        let (summary, mut v2) = format::decode_extended::<TreeSummary, FirstBlockV2>(block)?;
        position.term_starts = v2.as_ref().map(|v2| v2.term_starts.clone()).unwrap_or_default();
        if let Some(v2) = &mut v2 {
            monitor.lost_watches = Convert::from_format(std::mem::take(&mut v2.lost_watches));
        }
        let state = State::from_format(state, v2);
        if state.version != version || !position.is_valid() {
            return Err(Malformed);
        }
        let tree = if is_kept { TreeLoader::new(summary) } else { TreeLoader::checking(summary) };
        Ok(Self { position, state, monitor, tree })
    }

    pub fn members(&self) -> &Members {
        &self.state.members
    }

    pub fn add_block(&mut self, block: &[u8]) -> Result<(), Malformed> {
        self.tree.add_block(block)
    }

    pub fn finish(self) -> Result<Image, Malformed> {
        let store = Store { tree: self.tree.finish()?, state: self.state, ending: None };
        Ok(Image { position: self.position, store, monitor: self.monitor })
    }

    pub fn finish_check(self) -> Result<(), Malformed> {
        self.tree.finish_check()
    }
}

/// Applies a stopped server's whole log to its image, including entries that are not known to be
/// committed. Returns `None` if an entry cannot be read.
pub fn replay(mut image: Image, log: &Recovered) -> Option<Image> {
    let mut effects = Effects::default();
    let mut records = Vec::new();
    for entry in log.entries.iter().filter(|entry| !entry.changes_voters && !entry.data.is_empty())
    {
        let mut batch = Batch::parse(&entry.data).ok()?;
        if !image.store.accept_batch(batch.id) {
            continue;
        }
        let stamp = Stamp { batch: batch.id, term: entry.term, time_us: batch.time_us };
        while let Some(command) = batch.next_command().ok()? {
            image.store.apply(&command, &stamp, &mut effects);
            image.monitor.handle_effects(&effects, &image.store, stamp.time_us, &mut records);
            if let Command::Control(control) = &command {
                image.monitor.handle_control(control, &image.store, stamp.time_us, &mut records);
            }
            image.monitor.resume(usize::MAX, &image.store, &mut records);
            records.clear();
        }
    }
    Some(image)
}
