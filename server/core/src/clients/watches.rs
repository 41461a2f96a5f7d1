//! The watches of this server's connections. Setting, firing and removing one each take constant
//! time, however many share a path or a connection.

use crate::store::widen;
use crate::view::WatchCounts;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

/// Past this, with each watch counted as its path plus `WATCH_BYTES`, new ones are refused.
const MAX_BYTES: usize = 1 << 30;
const WATCH_BYTES: usize = 128;
const MAX_NEW_PATHS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    Data,
    Child,
    Persistent,
    Recursive,
}

impl WatchKind {
    pub const ALL: [Self; 4] = [Self::Data, Self::Child, Self::Persistent, Self::Recursive];

    pub fn name(self) -> &'static str {
        ["data", "child", "persistent", "recursive"][self as usize]
    }

    pub fn is_one_shot(self) -> bool {
        matches!(self, Self::Data | Self::Child)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counts(pub [u32; 4]);

impl Counts {
    pub fn total(self) -> usize {
        self.0.iter().map(|&count| count as usize).sum()
    }
}

impl From<Counts> for WatchCounts {
    fn from(counts: Counts) -> Self {
        let [data, child, persistent, recursive] = counts.0.map(|count| count as usize);
        Self { data, child, persistent, recursive }
    }
}

/// A watch that has fired or been removed.
pub struct Watch {
    pub slot: u32,
    pub path: Arc<str>,
    pub kind: WatchKind,
    pub set_us: u64,
}

/// One connection's watches on one path: when each kind was set, or 0.
struct Watcher {
    slot: u32,
    set_us: [u64; 4],
}

struct Watched {
    path: Arc<str>,
    watchers: Vec<Watcher>,
    counts: Counts,
}

#[derive(Default)]
struct Owned {
    /// From a key of `Watches::watched` to a place in its `watchers`.
    places: HashMap<u32, u32>,
    counts: Counts,
}

#[derive(Default)]
pub struct Watches {
    /// Each key of `watched` with its path's hash, so that growing this touches no path.
    keys: HashTable<(u32, u32)>,
    hasher: RandomState,
    watched: Slab<Watched>,
    by_slot: Vec<Owned>,
    counts: Counts,
    bytes: usize,
    /// Paths that have gained their first data watch, for finding who waits for a lock.
    pub newly_watched: Vec<Arc<str>>,
}

impl Watches {
    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn counts_of(&self, slot: u32) -> Counts {
        self.by_slot.get(slot as usize).map_or(Counts::default(), |owned| owned.counts)
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn paths(&self) -> impl Iterator<Item = (&Arc<str>, Counts)> {
        self.watched.iter().map(|(_, watched)| (&watched.path, watched.counts))
    }

    /// How many different paths are watched.
    pub fn path_count(&self) -> usize {
        self.watched.len()
    }

    /// Every watched path has a key below this. A path keeps its key for as long as it is watched.
    pub fn path_key_limit(&self) -> usize {
        self.watched.capacity()
    }

    /// The watched paths whose keys are in `keys`, so that a scan can go a slice at a time.
    pub fn paths_in(&self, keys: Range<usize>) -> impl Iterator<Item = (usize, &Arc<str>, Counts)> {
        keys.filter_map(|key| {
            let watched = self.watched.get(key)?;
            Some((key, &watched.path, watched.counts))
        })
    }

    /// The watches that one connection has on the path with this key, if it has any.
    pub fn watches_of_on(&self, slot: u32, key: usize) -> Option<Counts> {
        let place = *self.by_slot.get(slot as usize)?.places.get(&u32::try_from(key).ok()?)?;
        let set_us = self.watched[key].watchers[place as usize].set_us;
        Some(Counts(set_us.map(|set_us| u32::from(set_us != 0))))
    }

    pub fn paths_of(&self, slot: u32) -> impl Iterator<Item = (&Arc<str>, Counts)> {
        let places = self.by_slot.get(slot as usize).into_iter().flat_map(|owned| &owned.places);
        places.map(|(&key, &place)| {
            let watched = &self.watched[key as usize];
            let set_us = watched.watchers[place as usize].set_us;
            (&watched.path, Counts(set_us.map(|set_us| u32::from(set_us != 0))))
        })
    }

    pub fn slots_watching(&self, path: &str, kind: WatchKind) -> impl Iterator<Item = u32> {
        let watchers = self.key(path).map(|key| &self.watched[key as usize].watchers);
        watchers.into_iter().flatten().filter(move |w| w.set_us[kind as usize] != 0).map(|w| w.slot)
    }

    pub fn add(&mut self, slot: u32, path: &str, kind: WatchKind, now_us: u64) {
        let key = self.key(path).unwrap_or_else(|| {
            let (hash, watchers) = (self.hash(path), Vec::with_capacity(1));
            let watched = Watched { path: path.into(), watchers, counts: Counts::default() };
            let key = self.watched.insert(watched) as u32;
            self.keys.insert_unique(widen(hash), (key, hash), |&(_, hash)| widen(hash));
            key
        });
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize_with(slot as usize + 1, Owned::default);
        }
        let (watched, owned) = (&mut self.watched[key as usize], &mut self.by_slot[slot as usize]);
        let place = *owned.places.entry(key).or_insert_with(|| {
            watched.watchers.push(Watcher { slot, set_us: [0; 4] });
            watched.watchers.len() as u32 - 1
        });
        let set_us = &mut watched.watchers[place as usize].set_us[kind as usize];
        if *set_us != 0 {
            return;
        }
        *set_us = now_us.max(1);
        for counts in [&mut watched.counts, &mut owned.counts, &mut self.counts] {
            counts.0[kind as usize] += 1;
        }
        self.bytes += path.len() + WATCH_BYTES;
        let first = kind == WatchKind::Data && watched.counts.0[kind as usize] == 1;
        if first && self.newly_watched.len() < MAX_NEW_PATHS {
            self.newly_watched.push(watched.path.clone());
        }
    }

    pub fn has(&self, slot: u32, path: &str, kinds: &[WatchKind]) -> bool {
        self.locate(slot, path).is_some_and(|(key, place)| {
            let watcher = &self.watched[key as usize].watchers[place as usize];
            kinds.iter().any(|&kind| watcher.set_us[kind as usize] != 0)
        })
    }

    pub fn remove(&mut self, slot: u32, path: &str, kinds: &[WatchKind], out: &mut Vec<Watch>) {
        if let Some((key, place)) = self.locate(slot, path) {
            self.take(key, place, kinds, |_| true, out);
        }
    }

    /// Removes a connection's watches on up to `most` paths, and returns on how many it did.
    pub fn remove_some(&mut self, slot: u32, most: usize, out: &mut Vec<Watch>) -> usize {
        let Some(owned) = self.by_slot.get(slot as usize) else { return 0 };
        let places: Vec<_> = owned.places.iter().take(most).map(|(&k, &p)| (k, p)).collect();
        for &(key, place) in &places {
            self.take(key, place, &WatchKind::ALL, |_| true, out);
        }
        if places.len() < most {
            self.by_slot[slot as usize] = Owned::default();
        }
        places.len()
    }

    /// Uses up the one-shot watches among those it finds.
    pub fn fire(&mut self, path: &str, kinds: &[WatchKind], out: &mut Vec<Watch>) {
        let Some(key) = self.key(path) else { return };
        let watched = &self.watched[key as usize];
        if kinds.iter().any(|&kind| watched.counts.0[kind as usize] > 0) {
            // From the end, so that a removal moves only a watcher that has been seen.
            for place in (0..watched.watchers.len() as u32).rev() {
                self.take(key, place, kinds, WatchKind::is_one_shot, out);
            }
        }
    }

    fn hash(&self, path: &str) -> u32 {
        self.hasher.hash_one(path) as u32
    }

    fn key(&self, path: &str) -> Option<u32> {
        let is_it = |&(key, _): &(u32, u32)| *self.watched[key as usize].path == *path;
        self.keys.find(widen(self.hash(path)), is_it).map(|&(key, _)| key)
    }

    fn locate(&self, slot: u32, path: &str) -> Option<(u32, u32)> {
        let key = self.key(path)?;
        Some((key, *self.by_slot.get(slot as usize)?.places.get(&key)?))
    }

    fn take(
        &mut self,
        key: u32,
        place: u32,
        kinds: &[WatchKind],
        ends: impl Fn(WatchKind) -> bool,
        out: &mut Vec<Watch>,
    ) {
        let watched = &mut self.watched[key as usize];
        let watcher = &mut watched.watchers[place as usize];
        let slot = watcher.slot;
        let owned = &mut self.by_slot[slot as usize];
        for &kind in kinds {
            let set_us = watcher.set_us[kind as usize];
            if set_us == 0 {
                continue;
            }
            out.push(Watch { slot, path: watched.path.clone(), kind, set_us });
            if ends(kind) {
                watcher.set_us[kind as usize] = 0;
                for counts in [&mut watched.counts, &mut owned.counts, &mut self.counts] {
                    counts.0[kind as usize] -= 1;
                }
                self.bytes -= watched.path.len() + WATCH_BYTES;
            }
        }
        if watcher.set_us != [0; 4] {
            return;
        }
        owned.places.remove(&key);
        watched.watchers.swap_remove(place as usize);
        if let Some(moved) = watched.watchers.get(place as usize) {
            self.by_slot[moved.slot as usize].places.insert(key, place);
        } else if watched.watchers.is_empty() {
            let path = self.watched.remove(key as usize).path;
            if let Ok(entry) = self.keys.find_entry(widen(self.hash(&path)), |e| e.0 == key) {
                entry.remove();
            }
        }
    }
}
