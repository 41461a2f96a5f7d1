//! Keeps the locks, and finds each by its key, its path or one of its nodes.
//!
//! A lock that has one holder and no waiter is packed once it has been quiet for a while, and is
//! unpacked when it changes. Which form a lock has makes no difference to any record or snapshot.

use super::packed::PackedLock;
use crate::format::{self, Convert};
use crate::ids::SessionId;
use crate::observe::lock::{ContenderState, Lock, Rank};
use crate::observe::recipes::ContenderRole;
use crate::observe::tally::LockKey;
use crate::sharded::ShardedTable;
use crate::view::LockKind;
use foldhash::fast::RandomState;
use slab::Slab;
use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

/// A lock is packed after this many later changes to locks that could be packed too. One that is
/// held only briefly is thus seldom packed. Unit tests have few locks, and must see both forms.
const CHANGES_BEFORE_PACKING: usize = if cfg!(test) { 2 } else { 512 };

enum Stored {
    Whole(Box<Lock>),
    Packed(PackedLock),
}

impl Stored {
    fn path(&self) -> &str {
        match self {
            Self::Whole(lock) => &lock.path,
            Self::Packed(packed) => packed.path(),
        }
    }
}

/// What can be said of a contender without unpacking its lock.
pub(super) struct Found<'a> {
    pub(super) key: LockKey,
    pub(super) rank: Rank,
    pub(super) kind: LockKind,
    pub(super) role: ContenderRole,
    pub(super) session: SessionId,
    /// Whether it holds the lock, other than by a downgrade that is not yet confirmed.
    pub(super) is_holding: bool,
    /// `None` if the lock is packed, in which case it has no other party.
    pub(super) whole: Option<&'a Lock>,
}

#[derive(Default)]
pub(super) struct LockTable {
    locks: Slab<Stored>,
    hasher: RandomState,
    by_path: ShardedTable<u32>,
    /// The contenders of the locks that are whole.
    by_node: ShardedTable<(Arc<str>, LockKey, Rank)>,
    packed_by_node: ShardedTable<u32>,
    /// The locks to pack, oldest first. A key may be listed twice, or be out of date.
    to_pack: VecDeque<LockKey>,
    /// Reused to save allocations.
    buffer: Vec<u8>,
}

impl LockTable {
    pub(super) fn len(&self) -> usize {
        self.locks.len()
    }

    /// Every lock has a key below this.
    pub(super) fn key_limit(&self) -> LockKey {
        self.locks.capacity()
    }

    pub(super) fn key_of(&self, path: &str) -> Option<LockKey> {
        let is_it = |&key: &u32| self.locks[key as usize].path() == path;
        self.by_path.find(self.hasher.hash_one(path), is_it).map(|&key| key as usize)
    }

    pub(super) fn get(&self, key: LockKey) -> Option<Cow<'_, Lock>> {
        Some(match self.locks.get(key)? {
            Stored::Whole(lock) => Cow::Borrowed(&**lock),
            Stored::Packed(packed) => Cow::Owned(packed.unpack()),
        })
    }

    /// Returns `None` for a packed lock too. A lock that has a waiter is always whole.
    pub(super) fn whole(&self, key: LockKey) -> Option<&Lock> {
        match self.locks.get(key)? {
            Stored::Whole(lock) => Some(lock),
            Stored::Packed(_) => None,
        }
    }

    pub(super) fn to_format(&self, key: LockKey) -> Option<format::monitor::Lock> {
        Some(match self.locks.get(key)? {
            Stored::Whole(lock) => lock.to_format(),
            Stored::Packed(packed) => packed.to_format(),
        })
    }

    /// Call `note_changed` afterwards.
    pub(super) fn get_mut(&mut self, key: LockKey) -> Option<&mut Lock> {
        if let Stored::Packed(packed) = self.locks.get(key)? {
            let lock = Box::new(packed.unpack());
            if let Some((rank, holder)) = lock.lone_holder() {
                let hash = self.hasher.hash_one(&*holder.node);
                self.packed_by_node.remove(hash, |&other| other as usize == key);
                self.by_node.insert(hash, (holder.node.clone(), key, rank));
            }
            self.locks[key] = Stored::Whole(lock);
        }
        match &mut self.locks[key] {
            Stored::Whole(lock) => Some(lock),
            Stored::Packed(_) => None,
        }
    }

    /// The caller must add the lock's nodes.
    pub(super) fn insert(&mut self, lock: Lock) -> LockKey {
        let hash = self.hasher.hash_one(&*lock.path);
        let key = self.locks.insert(Stored::Whole(Box::new(lock)));
        self.by_path.insert(hash, key as u32);
        key
    }

    /// The caller must take the lock's nodes, or add them to another lock.
    pub(super) fn remove(&mut self, key: LockKey) -> Option<Box<Lock>> {
        self.get_mut(key)?;
        let Stored::Whole(lock) = self.locks.remove(key) else { return None };
        self.by_path.remove(self.hasher.hash_one(&*lock.path), |&other| other as usize == key);
        Some(lock)
    }

    /// Frees one of a lock's contenders, or else the lock, and returns whether the lock is gone. This
    /// is for a table that is too large to drop at once, which is good for nothing else afterwards.
    pub(super) fn discard_some(&mut self, key: LockKey) -> bool {
        if let Some(Stored::Whole(lock)) = self.locks.get_mut(key)
            && let Some(node) = lock.discard_contender()
        {
            self.by_node.remove(self.hasher.hash_one(&*node), |(other, ..)| *other == node);
            return false;
        }
        self.locks.try_remove(key);
        true
    }

    /// Call it last, because it may pack any lock.
    pub(super) fn note_changed(&mut self, key: LockKey) {
        if self.whole(key).is_some_and(|lock| lock.lone_holder().is_some()) {
            self.to_pack.push_back(key);
        }
        if self.to_pack.len() > CHANGES_BEFORE_PACKING
            && let Some(oldest) = self.to_pack.pop_front()
            && let Some(Stored::Whole(lock)) = self.locks.get(oldest)
            && let Some(packed) = PackedLock::new(lock, &mut self.buffer)
        {
            let hash = self.hasher.hash_one(packed.node());
            self.by_node.remove(hash, |&(_, key, _)| key == oldest);
            self.packed_by_node.insert(hash, oldest as u32);
            self.locks[oldest] = Stored::Packed(packed);
        }
    }

    /// Notes that the node is a contender for this whole lock, and for no other.
    pub(super) fn add_node(&mut self, node: Arc<str>, key: LockKey, rank: Rank) {
        let hash = self.hasher.hash_one(&*node);
        self.by_node.remove(hash, |(other, ..)| *other == node);
        self.by_node.insert(hash, (node, key, rank));
    }

    /// Forgets a node, and returns its place. Its lock is whole afterwards.
    pub(super) fn take_node(&mut self, node: &str) -> Option<(LockKey, Rank)> {
        let hash = self.hasher.hash_one(node);
        if let Some((key, _)) = self.find_packed(hash, node) {
            self.get_mut(key);
        }
        let (_, key, rank) = self.by_node.remove(hash, |(other, ..)| **other == *node)?;
        Some((key, rank))
    }

    pub(super) fn contender(&self, node: &str) -> Option<Found<'_>> {
        let hash = self.hasher.hash_one(node);
        if let Some((key, packed)) = self.find_packed(hash, node) {
            let fields = packed.fields();
            return Some(Found {
                key,
                rank: fields.rank,
                kind: LockKind::from_format(fields.kind),
                role: ContenderRole::from_format(fields.role),
                session: SessionId(fields.session),
                is_holding: true,
                whole: None,
            });
        }
        let &(_, key, rank) = self.by_node.find(hash, |(other, ..)| **other == *node)?;
        let lock = self.whole(key)?;
        let contender = lock.contender(rank)?;
        Some(Found {
            key,
            rank,
            kind: lock.kind,
            role: contender.role,
            session: contender.party.session,
            is_holding: matches!(contender.state, ContenderState::Holding { .. }),
            whole: Some(lock),
        })
    }

    fn packed(&self, key: u32) -> Option<&PackedLock> {
        match self.locks.get(key as usize)? {
            Stored::Packed(packed) => Some(packed),
            Stored::Whole(_) => None,
        }
    }

    fn find_packed(&self, hash: u64, node: &str) -> Option<(LockKey, &PackedLock)> {
        let is_it = |&key: &u32| self.packed(key).is_some_and(|packed| packed.node() == node);
        let &key = self.packed_by_node.find(hash, is_it)?;
        Some((key as usize, self.packed(key)?))
    }
}
