//! The log entries that have left memory but are still on the disk. They are read back, one run of
//! consecutive entries at a time, for a follower that is far behind or has just received a
//! snapshot.
//!
//! Only applied entries are archived, so a new leader never replaces one.

use raft::eraftpb;
use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

/// The most runs that are cached. A run is at most one segment of the log. If more followers than
/// this are behind, their runs evict each other.
const MAX_RUNS: usize = 4;

pub(super) struct Archive {
    /// The disk holds every entry after this index.
    released_index: u64,
    /// Pairs of a term and the index of its first archived entry. The first pair covers
    /// `released_index`.
    terms: VecDeque<(u64, u64)>,
    runs: VecDeque<Vec<eraftpb::Entry>>,
    /// An entry that Raft has asked for and that is in no run. It is a `Cell` because
    /// `raft::Storage` takes `&self`.
    wanted: Cell<Option<u64>>,
    /// The first index of the read that is in progress.
    reading: Option<u64>,
}

impl Archive {
    /// An empty archive that starts after the entry with this index and term.
    pub(crate) fn new(index: u64, term: u64) -> Self {
        Self {
            released_index: index,
            terms: VecDeque::from([(term, index)]),
            runs: VecDeque::new(),
            wanted: Cell::new(None),
            reading: None,
        }
    }

    pub(crate) fn released_index(&self) -> u64 {
        self.released_index
    }

    /// Notes the term of an entry that is leaving memory.
    pub(crate) fn push(&mut self, entry: &eraftpb::Entry) {
        if self.terms.back().is_none_or(|&(term, _)| term != entry.term) {
            self.terms.push_back((entry.term, entry.index));
        }
    }

    /// Forgets the entries up to this index, because the disk may delete them.
    pub(crate) fn release(&mut self, index: u64) {
        self.released_index = self.released_index.max(index);
        while self.terms.get(1).is_some_and(|&(_, first)| first <= self.released_index) {
            self.terms.pop_front();
        }
    }

    pub(crate) fn term(&self, index: u64) -> Option<u64> {
        let later = self.terms.partition_point(|&(_, first)| first <= index);
        Some(self.terms.get(later.checked_sub(1)?)?.0)
    }

    /// The cached entries from `index` on. If there are none, returns `None` and schedules a read.
    pub(crate) fn entries_from(&self, index: u64) -> Option<&[eraftpb::Entry]> {
        let Some(run) = self.runs.iter().find(|run| indexes(run).contains(&index)) else {
            self.wanted.set(Some(index));
            return None;
        };
        Some(&run[(index - indexes(run).start) as usize..])
    }

    pub(crate) fn wants_read(&self) -> bool {
        self.reading.is_none() && self.wanted.get().is_some()
    }

    /// The index and term of the entry to read next. One read is in progress at a time.
    pub(crate) fn poll_read(&mut self) -> Option<(u64, u64)> {
        if self.reading.is_some() {
            return None;
        }
        let index = self.wanted.take().filter(|&index| index > self.released_index)?;
        let term = self.term(index)?;
        self.reading = Some(index);
        Some((index, term))
    }

    /// Caches the result of a read from `index`. A file can still hold entries that a later leader
    /// replaced, so the run ends at the first entry with the wrong term.
    pub(crate) fn handle_read(
        &mut self,
        index: u64,
        entries: impl Iterator<Item = eraftpb::Entry>,
    ) {
        if self.reading.take_if(|reading| *reading == index).is_none() {
            return;
        }
        let is_right = |(entry, index): &(eraftpb::Entry, u64)| {
            entry.index == *index && self.term(*index) == Some(entry.term)
        };
        let run: Vec<_> =
            entries.zip(index..).take_while(is_right).map(|(entry, _)| entry).collect();
        if run.is_empty() {
            // The entry cannot be read. Releasing it makes Raft send the follower a snapshot
            // instead.
            return self.release(index);
        }
        if self.runs.len() == MAX_RUNS {
            self.runs.pop_front();
        }
        self.runs.push_back(run);
        self.wanted.set(None);
    }

    /// Frees the runs that hold no index for which `is_needed` is true.
    pub(crate) fn retain_runs(&mut self, is_needed: impl Fn(Range<u64>) -> bool) {
        self.runs.retain(|run| is_needed(indexes(run)));
    }
}

fn indexes(run: &[eraftpb::Entry]) -> Range<u64> {
    let first = run.first().map_or(0, |entry| entry.index);
    first..first + run.len() as u64
}
