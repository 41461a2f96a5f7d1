//! A replica's whole state at one position, and the blocks that a snapshot stores it as.

use crate::consensus::Position;
use crate::ids::SessionId;
use crate::observe::Monitor;
use crate::store::command::encode;
use crate::store::members::{Member, Members};
use crate::store::snapshot::{Preface, TreeLoader};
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
    /// Makes this state the start of a new cluster. Every founder must begin with the same.
    pub fn found(mut self, members: &[Member]) -> Self {
        let ids = |observer| {
            let mut ids: Vec<_> =
                members.iter().filter(|m| m.observer == observer).map(|m| m.id).collect();
            ids.sort_unstable();
            ids
        };
        self.position = Position { index: 1, term: 1, voters: ids(false), learners: ids(true) };
        self.store.leave_cluster();
        self.store.state.members = Members::founding(members);
        self.store.state.genesis = xxh3_64(&encode(&(&self.position, self.store.digest()))).max(1);
        self
    }

    /// For a tree that was built elsewhere: finds the locks in it.
    pub fn adopt(store: Store) -> Self {
        let mut monitor = Monitor::default();
        let owned =
            |(id, _): (SessionId, _)| store.tree.ephemerals_of(id).map(move |node| (node, id));
        let mut nodes: Vec<_> = store.state.sessions.iter().flat_map(owned).collect();
        nodes.sort_by_cached_key(|&(node, _)| (store.tree[node].czxid, store.tree.path(node)));
        for (node, session) in nodes {
            monitor.adopt(&store, node, session);
        }
        Self { position: Position::default(), store, monitor }
    }

    pub fn blocks(&mut self) -> impl Iterator<Item = Vec<u8>> {
        let first = first_block(&self.position, &mut self.store, &self.monitor);
        std::iter::once(first).chain(std::iter::from_fn(|| self.store.tree.next_block()))
    }
}

/// Begins a capture of the tree. The other blocks come from `Tree::next_block`.
pub(super) fn first_block(position: &Position, store: &mut Store, monitor: &Monitor) -> Vec<u8> {
    let preface = store.tree.begin_capture();
    encode(&(position, &store.state, monitor, preface))
}

pub struct ImageLoader {
    position: Position,
    state: State,
    monitor: Monitor,
    tree: TreeLoader,
}

impl ImageLoader {
    pub fn new(first_block: &[u8]) -> Result<Self, Malformed> {
        let (position, state, mut monitor, preface): (Position, State, Monitor, Preface) =
            postcard::from_bytes(first_block).map_err(|_| Malformed)?;
        monitor.reindex();
        position
            .is_sound()
            .then(|| Self { position, state, monitor, tree: TreeLoader::new(preface) })
            .ok_or(Malformed)
    }

    pub fn add_block(&mut self, block: &[u8]) -> Result<(), Malformed> {
        self.tree.add_block(block)
    }

    pub fn finish(self) -> Result<Image, Malformed> {
        let store = Store { tree: self.tree.finish()?, state: self.state };
        Ok(Image { position: self.position, store, monitor: self.monitor })
    }
}
