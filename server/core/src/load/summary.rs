//! Counts the heaviest of any number of keys in a fixed number of rows. This is the Space-Saving
//! algorithm, with evictions in batches and with several measures at once.
//!
//! Invariants, for each measure and apart from the error of sampling:
//! - The true value of a key that has a row is between its count and its count plus `uncounted`.
//! - The true value of any other key is at most `floor`.
//!
//! Both still hold after summaries are merged, which is how time buckets and servers are added up.

use crate::format::load::MEASURES;
use crate::ids::SessionId;
use crate::view::load::{Counts, Measure};
use crate::{convert_struct, format};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use prefetch_index::prefetch_index;
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

/// A margin includes this many standard deviations of the sampling error.
const DEVIATIONS: f32 = 3.0;
/// One in this many of the rows that survive a trim is kept for the clients that have the fewest
/// rows. So one client that touches a million paths does not push out the paths of all others.
const ROWS_PER_RESERVED_ROW: usize = 4;

/// The parts that a summary does not tell apart have their default values.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub(crate) session: SessionId,
    pub(crate) address: Option<IpAddr>,
    pub(crate) path: Option<Arc<str>>,
}

impl Key {
    pub(crate) fn client(&self) -> (SessionId, Option<IpAddr>) {
        (self.session, self.address)
    }
}

#[derive(Clone)]
pub(super) struct Row {
    pub(crate) key: Key,
    pub(crate) counts: Counts,
    /// The most that the key can have had while it had no row. Indexed by `Measure`.
    uncounted: [u64; MEASURES],
    /// Of the sampling error.
    variance: [f32; MEASURES],
}

impl Row {
    fn at_most(&self, measure: Measure) -> u64 {
        measure.of(&self.counts).saturating_add(self.uncounted[measure as usize])
    }

    /// How far the true value may be from the count.
    pub(crate) fn margin(&self, measure: Measure) -> u64 {
        let sampling = DEVIATIONS * self.variance[measure as usize].sqrt();
        self.uncounted[measure as usize].saturating_add(sampling.ceil() as u64)
    }

    /// The count less one standard deviation. Any path in a flood may be sampled once and then
    /// stand for many requests, but for such a path this is 0.
    pub(crate) fn probably_at_least(&self, measure: Measure) -> u64 {
        let deviation = self.variance[measure as usize].sqrt().ceil() as u64;
        measure.of(&self.counts).saturating_sub(deviation)
    }

    /// Whether the row has more of `measure` than one sample can explain. A sample of many bytes leaves
    /// some of them after one deviation, so the requests decide too.
    pub(crate) fn is_significant(&self, measure: Measure) -> bool {
        self.probably_at_least(measure) > 0 && self.probably_at_least(Measure::Requests) > 0
    }

    fn add(&mut self, amount: &Amount) {
        self.counts.add(amount.counts);
        for (sum, more) in self.variance.iter_mut().zip(amount.variance) {
            *sum += more;
        }
    }
}

/// What is added to a row.
pub(super) struct Amount {
    pub(crate) counts: Counts,
    variance: [f32; MEASURES],
}

impl Amount {
    pub(crate) fn exact(counts: Counts) -> Self {
        Self { counts, variance: [0.0; MEASURES] }
    }

    /// The estimate from one request that was picked with probability 1/`weight`.
    pub(crate) fn sampled(counts: Counts, weight: u64) -> Self {
        let spread = (weight * (weight - 1)) as f32;
        Self {
            counts: counts.zip(counts, |count, _| count.saturating_mul(weight)),
            variance: Measure::ALL.map(|measure| spread * (measure.of(&counts) as f32).powi(2)),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Summary {
    pub(crate) rows: Vec<Row>,
    /// Indexed by `Measure`.
    pub(crate) floor: [u64; MEASURES],
}

impl Summary {
    pub(crate) fn merge<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Table::default();
        let mut floor = [0u64; MEASURES];
        // A part that has a row for a key contributes that row's `uncounted`, and not its floor. So
        // `uncounted` first collects how much less than all the floors together a key can lack.
        for part in parts {
            for row in &part.rows {
                let sum = merged.row(merged.hasher.hash_one(&row.key), &row.key);
                sum.add(&Amount { counts: row.counts, variance: row.variance });
                for (measure, saved) in sum.uncounted.iter_mut().enumerate() {
                    let less = part.floor[measure].saturating_sub(row.uncounted[measure]);
                    *saved = saved.saturating_add(less);
                }
            }
            floor =
                std::array::from_fn(|measure| floor[measure].saturating_add(part.floor[measure]));
        }
        let mut rows = merged.summary.rows;
        for row in &mut rows {
            row.uncounted = std::array::from_fn(|m| floor[m].saturating_sub(row.uncounted[m]));
        }
        Self { rows, floor }
    }

    /// Drops rows until at most `most` are left, and keeps the heaviest by every measure.
    pub(crate) fn trim(&mut self, most: usize) {
        if self.rows.len() <= most {
            return;
        }
        let mut is_kept = vec![false; self.rows.len()];
        let reserved = most / ROWS_PER_RESERVED_ROW;
        let mut used = Measure::ALL.to_vec();
        used.retain(|measure| self.rows.iter().any(|row| measure.of(&row.counts) > 0));
        for &measure in &used {
            let rank =
                |row: &Row| (measure.of(&row.counts) > 0).then(|| Reverse(row.at_most(measure)));
            self.mark_first((most - reserved) / used.len(), rank, &mut is_kept);
        }
        let mut row_counts = HashMap::<_, u32>::default();
        for row in &self.rows {
            *row_counts.entry(row.key.client()).or_default() += 1;
        }
        let rank = |row: &Row| Some((row_counts[&row.key.client()], Reverse(row.counts.requests)));
        self.mark_first(reserved, rank, &mut is_kept);

        let mut is_kept = is_kept.into_iter();
        let floor = &mut self.floor;
        self.rows.retain(|row| {
            let is_kept = is_kept.next().unwrap_or_default();
            if !is_kept {
                *floor = Measure::ALL.map(|m| floor[m as usize].max(row.at_most(m)));
            }
            is_kept
        });
    }

    /// Marks the `count` rows that have the lowest ranks.
    fn mark_first<R: Ord>(
        &self,
        count: usize,
        rank: impl Fn(&Row) -> Option<R>,
        marks: &mut [bool],
    ) {
        let ranked = self.rows.iter().enumerate().filter_map(|(at, row)| Some((rank(row)?, at)));
        let mut ranked: Vec<_> = ranked.collect();
        if ranked.len() > count {
            ranked.select_nth_unstable(count);
        }
        for &(_, at) in ranked.iter().take(count) {
            marks[at] = true;
        }
    }
}

/// A summary that is still being counted into. It takes no memory until then.
#[derive(Default)]
pub(super) struct Table {
    pub(crate) summary: Summary,
    /// The hash of each key, and its place in `summary.rows`. Keys with the same 64-bit hash are
    /// taken as equal, because comparing paths would double the cache misses of a sample.
    index: HashTable<(u64, u32)>,
    hasher: RandomState,
}

impl Table {
    pub(crate) fn add(&mut self, key: &Key, amount: &Amount, capacity: usize) {
        self.add_hashed(self.hasher.hash_one(key), key, amount, capacity);
    }

    /// Like `add` for each. The rows are prefetched first, so that their cache misses overlap.
    pub(crate) fn add_all(&mut self, amounts: &[(Key, Amount)], capacity: usize) {
        let hashes: Vec<_> = amounts.iter().map(|(key, _)| self.hasher.hash_one(key)).collect();
        for place in hashes.iter().filter_map(|&hash| self.place_of(hash)) {
            // A row is longer than a cache line, and the next one starts where it ends.
            prefetch_index(&self.summary.rows, place);
            prefetch_index(&self.summary.rows, place + 1);
        }
        for (hash, (key, amount)) in hashes.into_iter().zip(amounts) {
            self.add_hashed(hash, key, amount, capacity);
        }
    }

    fn add_hashed(&mut self, hash: u64, key: &Key, amount: &Amount, capacity: usize) {
        self.row(hash, key).add(amount);
        if self.summary.rows.len() >= capacity {
            self.summary.trim(capacity / 2);
            self.index.clear();
            for place in 0..self.summary.rows.len() {
                self.index_row(self.hasher.hash_one(&self.summary.rows[place].key), place);
            }
        }
    }

    fn place_of(&self, hash: u64) -> Option<usize> {
        self.index.find(hash, |&(other, _)| other == hash).map(|&(_, place)| place as usize)
    }

    fn row(&mut self, hash: u64, key: &Key) -> &mut Row {
        let rows = &self.summary.rows;
        let place = self.place_of(hash).unwrap_or(rows.len());
        if place == rows.len() {
            self.summary.rows.push(Row {
                key: key.clone(),
                counts: Counts::default(),
                uncounted: self.summary.floor,
                variance: [0.0; MEASURES],
            });
            self.index_row(hash, place);
        }
        &mut self.summary.rows[place]
    }

    fn index_row(&mut self, hash: u64, place: usize) {
        self.index.insert_unique(hash, (hash, place as u32), |&(hash, _)| hash);
    }
}

convert_struct!(Key as format::load::Key { session, address, path });
convert_struct!(Row as format::load::Row { key, counts, uncounted, variance });
convert_struct!(Summary as format::load::Summary { rows, floor });
