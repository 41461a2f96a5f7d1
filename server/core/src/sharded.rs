//! A hash table that never stalls the server, because it grows one small shard at a time.
//!
//! As with `hashbrown::HashTable`, the caller hashes the key and recognises its value, so that a
//! key which is stored elsewhere need not be stored here too.

use hashbrown::HashTable;
use prefetch_index::prefetch_index;

const SHARDS: usize = 256;

pub(crate) struct ShardedTable<V> {
    shards: Box<[HashTable<Slot<V>>; SHARDS]>,
}

/// A part of the hash is stored beside the value, so that growing a shard reads no key.
struct Slot<V> {
    value: V,
    hash: ShortHash,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct ShortHash([u8; 3]);

impl ShortHash {
    fn of(hash: u64) -> Self {
        let [first, second, third, ..] = hash.to_le_bytes();
        Self([first, second, third])
    }

    /// hashbrown takes the bucket from the lowest bits and the tag from the highest.
    fn widen(self) -> u64 {
        let [first, second, third] = self.0;
        u64::from_le_bytes([first, second, third, 0, 0, 0, 0, third])
    }
}

/// The last shard gets twice as many values as the first. Equal shards would all double at about
/// the same time, and the whole table would then be more than half empty.
fn shard_of(hash: u64) -> usize {
    const ONE: u64 = 1 << 16;
    let fraction = hash >> 48;
    (fraction * (4 * ONE - fraction) / 3 * SHARDS as u64 / (ONE * ONE)) as usize % SHARDS
}

impl<V> Default for ShardedTable<V> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<V> ShardedTable<V> {
    /// Reserves only what even the smallest shard will need.
    pub(crate) fn with_capacity(values: usize) -> Self {
        let each = values / SHARDS * 3 / 4;
        Self { shards: Box::new(std::array::from_fn(|_| HashTable::with_capacity(each))) }
    }

    #[inline]
    pub(crate) fn find(&self, hash: u64, mut is_it: impl FnMut(&V) -> bool) -> Option<&V> {
        let short = ShortHash::of(hash);
        let is_match = |slot: &Slot<V>| slot.hash == short && is_it(&slot.value);
        self.shards[shard_of(hash)].find(short.widen(), is_match).map(|slot| &slot.value)
    }

    /// Starts to load what `find` will read first.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        let shard = &self.shards[shard_of(hash)];
        let first_bucket = ShortHash::of(hash).widen() as usize & (shard.num_buckets() - 1);
        if let Some(slot) = shard.get_bucket(first_bucket) {
            prefetch_index(std::slice::from_ref(slot), 0);
        }
    }

    /// The table must not have the key yet.
    pub(crate) fn insert(&mut self, hash: u64, value: V) {
        let short = ShortHash::of(hash);
        let slot = Slot { value, hash: short };
        self.shards[shard_of(hash)].insert_unique(short.widen(), slot, |slot| slot.hash.widen());
    }

    pub(crate) fn remove(&mut self, hash: u64, mut is_it: impl FnMut(&V) -> bool) -> Option<V> {
        let short = ShortHash::of(hash);
        let is_match = |slot: &Slot<V>| slot.hash == short && is_it(&slot.value);
        let entry = self.shards[shard_of(hash)].find_entry(short.widen(), is_match).ok()?;
        Some(entry.remove().0.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_equally_full_at_every_size_and_grows_in_small_steps() {
        let hash = |number: u32| xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes());
        let mut table = ShardedTable::default();
        for number in 1..=120_000 {
            table.insert(hash(number), number);
            if number >= 50_000 && number % 10_000 == 0 {
                let capacities = table.shards.iter().map(HashTable::capacity);
                let per_value = capacities.clone().sum::<usize>() as f64 / f64::from(number);
                assert!((1.3..1.6).contains(&per_value), "{per_value} at {number}");
                assert!(capacities.max() < Some(number as usize / 50));
            }
        }
        assert_eq!(table.remove(hash(7), |&value| value == 7), Some(7));
        assert_eq!(table.find(hash(7), |&value| value == 7), None);
        assert_eq!(table.find(hash(8), |&value| value == 8), Some(&8));
    }
}
