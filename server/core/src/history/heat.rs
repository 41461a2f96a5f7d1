//! Decides, in fixed memory, which changes are routine traffic and which may be thinned.
//!
//! The tables forget a path when another one takes its slot. A forgotten path counts as quiet, so a
//! mistake keeps too much and never too little. Only sets and ordinary holds are ever thinned.

use super::coverage::Stream;
use super::settings::Settings;
use crate::ids::{MILLISECOND_US, SECOND_US, SessionId};
use crate::store::effects::ChangeKind;
use crate::store::flood::{EARLY_REPEAT_SETS, REPEATED_SETS, WORTH_COUNTING_BYTES, excess_sets};
use crate::store::images::Image;
use crate::wire::path;
use xxhash_rust::xxh3::xxh3_64;

const SLOTS: usize = 4096;
const MINUTE_US: u64 = 60 * SECOND_US;
/// About what a change takes in a block, apart from its path and data.
const OVERHEAD_BYTES: u64 = 48;
const SEQUENCE_DIGITS: usize = 10;

/// Beyond this, the changes of a node, or of the children of a queue, go to `Stream::Busy`.
const BUSY: Rate = Rate::each(MINUTE_US, 100);
/// Large changes reach that burst sooner: once they fill one part in this many of the history.
const BUSY_BURST_PARTS: u64 = 32;
/// Beyond this, the sets of a node are thinned.
const VERY_HOT: Rate = Rate::each(SECOND_US / 10, 1000);
/// A session that writes less than this is probably a person, and is never thinned.
const BUSY_SESSION: Rate = Rate::each(SECOND_US, 100);
/// Beyond this, the ordinary holds of a lock are thinned.
const BUSY_LOCK: Rate = Rate::each(SECOND_US / 20, 5000);
/// The bytes of all repeated sets together: 0.5 MB a second, and 8 MB at once.
const REPEATED_SET_BYTES: Rate = Rate { each_ns: 2000, burst: 8 << 20 };
/// Their number, since recording a small set takes about as long as applying it.
const REPEATED_SET_COUNT: Rate = Rate::each(MILLISECOND_US, 4000);
/// Beyond this many early repeats among the children of one parent, they count as repeated sets.
const BUSY_SIBLINGS: Rate = Rate::each(SECOND_US / 100, 1000);
/// While `Stream::Changes` fills too fast, a node is busy if it has this many `excess_sets`. This
/// finds busy nodes that are too many for the table.
const MANY_SETS: i64 = 32;
/// `REPEATED_SETS` are enough for that if the node's last set was among this many transactions.
const CLOSE_TRANSACTIONS: i64 = 256;

#[derive(Clone, Copy)]
struct Rate {
    each_ns: u64,
    burst: u64,
}

impl Rate {
    const fn each(period_us: u64, burst: u64) -> Self {
        Self { each_ns: period_us * 1000, burst }
    }
}

/// A leaky bucket, kept as the time at which it will be empty.
#[derive(Clone, Copy, Default)]
struct Bucket {
    empty_at_ns: u64,
}

impl Bucket {
    fn brim_ns(rate: Rate, now_ns: u64) -> u64 {
        now_ns.saturating_add(rate.each_ns.saturating_mul(rate.burst))
    }

    fn is_over(&self, rate: Rate, now_ns: u64) -> bool {
        self.empty_at_ns > Self::brim_ns(rate, now_ns)
    }

    /// Returns whether it overflows. It fills to two additions above its brim, so it goes on
    /// overflowing while they come too fast, and stops soon after.
    fn add(&mut self, count: u64, rate: Rate, now_ns: u64) -> bool {
        let added_ns = rate.each_ns.saturating_mul(count);
        let most_ns = Self::brim_ns(rate, now_ns).saturating_add(added_ns.saturating_mul(2));
        self.empty_at_ns = self.empty_at_ns.max(now_ns).saturating_add(added_ns).min(most_ns);
        self.is_over(rate, now_ns)
    }
}

/// A hash table in which a key replaces whichever had its slot.
struct Table<T>(Vec<(u64, T)>);

impl<T: Copy + Default> Table<T> {
    fn new() -> Self {
        Self(vec![(0, T::default()); SLOTS])
    }

    fn slot(&mut self, key: &[u8]) -> &mut T {
        let hash = xxh3_64(key);
        let slot = &mut self.0[hash as usize % SLOTS];
        if slot.0 != hash {
            *slot = (hash, T::default());
        }
        &mut slot.1
    }
}

#[derive(Clone, Copy, Default)]
struct NodeHeat {
    busy: Bucket,
    very_hot: Bucket,
}

#[derive(Clone, Copy, Default)]
struct ParentHeat {
    creates: Bucket,
    /// Creates that follow a delete. A queue has many, and a subtree that is built and later
    /// removed has none.
    refills: Bucket,
    was_last_a_delete: bool,
    early_repeats: Bucket,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Keep(Stream),
    /// Count it, and keep only the last one of its node in the block.
    Thin,
    /// Leave it out: too many nodes are hot to count for each.
    Skip,
}

pub(super) struct Heat {
    nodes: Table<NodeHeat>,
    parents: Table<ParentHeat>,
    /// The creates and deletes of each path.
    names: Table<Bucket>,
    sessions: Table<Bucket>,
    locks: Table<Bucket>,
    repeated_set_bytes: Bucket,
    repeated_set_count: Bucket,
    changes_bytes: Bucket,
    /// The rate at which `Stream::Changes` fills its share in the time that it should cover.
    changes_rate: Rate,
    /// A change counts once more towards `BUSY` for each this many bytes.
    unit_bytes: u64,
}

impl Heat {
    pub(super) fn new(settings: &Settings) -> Self {
        let burst = settings.max_bytes / BUSY_BURST_PARTS;
        let share_bytes = (settings.max_bytes / 100 * Stream::Changes.share_percent()).max(1);
        let each_ns = (settings.max_age_us.saturating_mul(1000) / share_bytes).max(1);
        Self {
            nodes: Table::new(),
            parents: Table::new(),
            names: Table::new(),
            sessions: Table::new(),
            locks: Table::new(),
            repeated_set_bytes: Bucket::default(),
            repeated_set_count: Bucket::default(),
            changes_bytes: Bucket::default(),
            changes_rate: Rate { each_ns, burst },
            unit_bytes: (burst / BUSY.burst).max(1),
        }
    }

    pub(super) fn is_lock_busy(&mut self, lock: &str, time_us: u64) -> bool {
        self.locks.slot(lock.as_bytes()).add(1, BUSY_LOCK, time_us.saturating_mul(1000))
    }

    pub(super) fn judge(&mut self, change: &Candidate) -> Verdict {
        let now_ns = change.time_us.saturating_mul(1000);
        let bytes = change.bytes();
        let weight = if bytes < self.unit_bytes { 1 } else { bytes / self.unit_bytes };
        let is_ephemeral = change.image.lifetime.owner().is_some();
        let session = self.sessions.slot(&change.session.0.to_le_bytes());
        let is_session_busy = session.add(1, BUSY_SESSION, now_ns);
        let is_filling = self.changes_bytes.is_over(self.changes_rate, now_ns);
        let is_busy = match change.kind {
            ChangeKind::Created { .. } | ChangeKind::Deleted => {
                is_ephemeral || self.is_turnover(change, weight, is_filling, now_ns)
            }
            ChangeKind::AclChanged => {
                is_ephemeral || self.nodes.slot(change.path.as_bytes()).busy.add(1, BUSY, now_ns)
            }
            ChangeKind::DataChanged => {
                let node = self.nodes.slot(change.path.as_bytes());
                let is_very_hot = node.very_hot.add(1, VERY_HOT, now_ns);
                let is_busy = node.busy.add(weight, BUSY, now_ns)
                    || is_ephemeral
                    || (is_filling && change.is_often_set());
                if is_session_busy
                    && (is_busy || change.is_repeated() || self.are_siblings_busy(change, now_ns))
                    && let Some(verdict) = self.thin(is_very_hot, change, now_ns)
                {
                    return verdict;
                }
                is_busy
            }
        };
        if is_busy {
            return Verdict::Keep(Stream::Busy);
        }
        self.changes_bytes.add(bytes, self.changes_rate, now_ns);
        let is_bulk = is_filling && change.may_be_routine(is_session_busy);
        Verdict::Keep(if is_bulk { Stream::Bulk } else { Stream::Changes })
    }

    /// Returns `None` if there is room to keep a repeated set.
    fn thin(&mut self, is_very_hot: bool, set: &Candidate, now_ns: u64) -> Option<Verdict> {
        let is_overloaded = self.repeated_set_bytes.is_over(REPEATED_SET_BYTES, now_ns)
            || self.repeated_set_count.is_over(REPEATED_SET_COUNT, now_ns);
        if is_very_hot || (is_overloaded && set.data_bytes >= WORTH_COUNTING_BYTES) {
            return Some(Verdict::Thin);
        }
        if is_overloaded {
            return Some(Verdict::Skip);
        }
        self.repeated_set_bytes.add(set.bytes(), REPEATED_SET_BYTES, now_ns);
        self.repeated_set_count.add(1, REPEATED_SET_COUNT, now_ns);
        None
    }

    /// Finds a flood of sets that is spread over many nodes, before each of them is repeated.
    fn are_siblings_busy(&mut self, set: &Candidate, now_ns: u64) -> bool {
        set.excess_sets().is_some_and(|excess| excess >= EARLY_REPEAT_SETS) && {
            let (parent, _) = path::split(set.path).unwrap_or_default();
            self.parents.slot(parent.as_bytes()).early_repeats.add(1, BUSY_SIBLINGS, now_ns)
        }
    }

    /// Whether a create or a delete is that of a queue's item, or of a node that comes and goes.
    fn is_turnover(
        &mut self,
        change: &Candidate,
        weight: u64,
        is_filling: bool,
        now_ns: u64,
    ) -> bool {
        let (parent, name) = path::split(change.path).unwrap_or_default();
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let is_sequential = digits >= SEQUENCE_DIGITS;
        // One such node must not make its siblings look like the items of a queue.
        if !is_sequential && self.names.slot(change.path.as_bytes()).add(weight, BUSY, now_ns) {
            return true;
        }
        let parent = self.parents.slot(parent.as_bytes());
        let is_delete = change.kind == ChangeKind::Deleted;
        let follows_a_delete = std::mem::replace(&mut parent.was_last_a_delete, is_delete);
        if !is_delete {
            parent.creates.add(weight, BUSY, now_ns);
            if follows_a_delete {
                parent.refills.add(weight, BUSY, now_ns);
            }
        }
        // Many creates alone may be an import of config, so they count only if room is short.
        let may_be_item = is_sequential || (is_filling && !is_delete);
        parent.refills.is_over(BUSY, now_ns)
            || (may_be_item && parent.creates.is_over(BUSY, now_ns))
    }
}

/// A change that is to be judged.
pub(super) struct Candidate<'a> {
    pub(super) kind: ChangeKind,
    pub(super) path: &'a str,
    pub(super) image: &'a Image,
    pub(super) data_bytes: usize,
    pub(super) session: SessionId,
    pub(super) time_us: u64,
}

impl Candidate<'_> {
    fn bytes(&self) -> u64 {
        OVERHEAD_BYTES + (self.path.len() + self.data_bytes) as u64
    }

    fn excess_sets(&self) -> Option<i64> {
        let old = self.image.before.as_ref()?;
        let now_ms = (self.time_us / MILLISECOND_US) as i64;
        excess_sets(old.version, self.image.ctime_ms, old.mtime_ms, now_ms)
    }

    pub(super) fn is_repeated(&self) -> bool {
        self.excess_sets().is_some_and(|excess| excess >= REPEATED_SETS)
    }

    fn is_often_set(&self) -> bool {
        let (Some(old), Some(new)) = (&self.image.before, &self.image.after) else { return false };
        let is_close = new.mzxid.0.saturating_sub(old.mzxid.0) <= CLOSE_TRANSACTIONS;
        let enough = if is_close { REPEATED_SETS } else { MANY_SETS };
        self.excess_sets().is_some_and(|excess| excess >= enough)
    }

    /// A delete never counts, because it holds what is needed to get the node back.
    fn may_be_routine(&self, is_session_busy: bool) -> bool {
        match self.kind {
            ChangeKind::Created { .. } => is_session_busy,
            ChangeKind::DataChanged => {
                self.is_repeated() || (is_session_busy && self.excess_sets().is_some())
            }
            ChangeKind::AclChanged | ChangeKind::Deleted => false,
        }
    }
}
