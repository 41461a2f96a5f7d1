//! Finds the locks among the nodes that exist already, when the rules for recognising them change.
//!
//! That looks at every node, so it is done in small steps. The new table is built beside the old
//! one, which stays in use until the new one is complete.
//!
//! Invariants:
//! - The store does not change between the steps.
//! - The result depends only on replicated state, and not on where the tree keeps its nodes.
//! - A node that was a contender before keeps its party and its times.
//! - No record is made, because no client has acquired or released anything.

use super::table::Found;
use super::{CommandContext, Locks, identifier};
use crate::ids::{MILLISECOND_US, SessionId, Zxid};
use crate::observe::lock::{Contender, ContenderState, Lock, Place};
use crate::observe::recipes::{self, ContenderRole, Recipe};
use crate::observe::record::Party;
use crate::observe::tally::LockKey;
use crate::store::Store;
use crate::store::node::NodeId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Passing over this many other nodes takes about as long as handling one that may be a lock's.
const NODES_PASSED_IN_A_STEP: usize = 32;

pub(in crate::observe) struct Rebuild {
    stage: Stage,
    /// The new table while it is built, and then the old one while it is freed.
    other: Locks,
    found: BinaryHeap<Reverse<LockNode>>,
}

#[derive(Clone, Copy)]
enum Stage {
    FindingNodes { next_index: usize },
    AddingContenders,
    CopyingNodelessWaiters { key: LockKey, next_serial: u64 },
    FreeingOldLocks { key: LockKey },
    Done,
}

/// These sort in the order of their creation. The nodes of one multi have the same `czxid`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LockNode {
    czxid: Zxid,
    sequence: Option<u32>,
    path: String,
    id: NodeId,
}

impl Rebuild {
    pub(in crate::observe) fn new(old: &Locks) -> Self {
        let new =
            Locks { groups: old.groups.clone(), last_serial: old.last_serial, ..Locks::default() };
        Self { stage: Stage::FindingNodes { next_index: 0 }, other: new, found: BinaryHeap::new() }
    }

    /// Takes up to `most` steps, and returns whether it is done. One of them replaces `in_use`.
    pub(in crate::observe) fn advance(
        &mut self,
        most: usize,
        in_use: &mut Locks,
        store: &Store,
    ) -> bool {
        (0..most).any(|_| {
            self.stage = self.step(in_use, store);
            matches!(self.stage, Stage::Done)
        })
    }

    fn step(&mut self, in_use: &mut Locks, store: &Store) -> Stage {
        match self.stage {
            Stage::FindingNodes { next_index } => self.find_node(next_index, store),
            Stage::AddingContenders => match self.found.pop() {
                Some(Reverse(node)) => {
                    self.other.add_existing(&node, in_use, store);
                    Stage::AddingContenders
                }
                None => Stage::CopyingNodelessWaiters { key: 0, next_serial: 0 },
            },
            Stage::CopyingNodelessWaiters { key, next_serial } if key < in_use.key_limit() => {
                let old = in_use.table.whole(key);
                match old.and_then(|old| self.other.copy_nodeless_waiter(old, next_serial)) {
                    Some(serial) => Stage::CopyingNodelessWaiters { key, next_serial: serial + 1 },
                    None => Stage::CopyingNodelessWaiters { key: key + 1, next_serial: 0 },
                }
            }
            Stage::CopyingNodelessWaiters { .. } => {
                std::mem::swap(&mut self.other, in_use);
                Stage::FreeingOldLocks { key: 0 }
            }
            Stage::FreeingOldLocks { key } if key < self.other.key_limit() => {
                let old = &mut self.other;
                let is_gone = !old.discard_nodeless_waiter() && old.table.discard_some(key);
                Stage::FreeingOldLocks { key: key + usize::from(is_gone) }
            }
            Stage::FreeingOldLocks { .. } | Stage::Done => Stage::Done,
        }
    }

    /// Looks at a few nodes from `first_index` on, and stops after one that may be a lock's.
    fn find_node(&mut self, first_index: usize, store: &Store) -> Stage {
        let tree = &store.tree;
        let mut next_index = first_index;
        for entry in tree.slab_from(first_index).take(NODES_PASSED_IN_A_STEP) {
            next_index += 1;
            if let Some(id) = entry.filter(|&id| recipes::may_be_lock(&tree[id])) {
                let path = tree.path(id);
                if recipes::classify_existing(&path, id, store).is_some() {
                    let (czxid, sequence) = (tree[id].czxid(), recipes::split_sequence(&path).1);
                    self.found.push(Reverse(LockNode { czxid, sequence, path, id }));
                }
                break;
            }
        }
        if next_index == first_index {
            return Stage::AddingContenders;
        }
        Stage::FindingNodes { next_index }
    }
}

impl Locks {
    fn add_existing(&mut self, LockNode { path, id, .. }: &LockNode, old: &Self, store: &Store) {
        let Some(recipe) = recipes::classify_existing(path, *id, store) else { return };
        let node = &store.tree[*id];
        let mut context = CommandContext {
            store,
            session: node.details().lifetime.owner().unwrap_or(SessionId::NONE),
            time_us: (node.ctime_ms() as u64).saturating_mul(MILLISECOND_US),
            out: &mut Vec::new(),
        };
        let party = if let Some(found) = old.table.contender(path)
            && let Some(lock) = old.get(found.key)
            && let Some(known) = lock.contender(found.rank)
        {
            context.time_us = known.state.held_since_us().unwrap_or(known.party.queued_us);
            known.party.clone()
        } else {
            let party = self.party(context.session, &context);
            Party { identifier: identifier(Some(node), store), token: node.czxid(), ..party }
        };
        let Recipe { role, library, .. } = recipe;
        let state = ContenderState::Waiting;
        let contender = Contender { node: path.as_str().into(), party, role, library, state };
        self.add(&recipe, Box::new(contender), &mut context);
    }

    /// Copies the first waiter from `first_serial` on, and returns its serial. Returns `None` if
    /// there is none, or if `old` is no longer a single-node lock.
    fn copy_nodeless_waiter(&mut self, old: &Lock, first_serial: u64) -> Option<u64> {
        let (_, party, _) = old.parties_from(Place::Nodeless(first_serial)).next()?;
        let seen_us = old.nodeless_waiter(party.session)?.seen_us;
        let holder = self.table.contender(&old.path);
        let Some(Found { key, role: ContenderRole::Sole, .. }) = holder else { return None };
        self.update(key, &mut Vec::new(), |new, _| new.touch_nodeless(party.clone(), seen_us));
        self.nodeless.insert(party.session, key, seen_us);
        Some(party.serial)
    }
}
