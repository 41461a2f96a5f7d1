//! The load over some time, on one server or on several, and the rankings that are made from it.
//!
//! Invariant: reports are merged before they are ranked, so a path or an address that is heavy only
//! in sum over the servers is found.

use super::summary::{Row, Summary};
use crate::format::load::SUBJECTS;
use crate::view::load::{ClientLoad, Counts, Group, Measure, PathLoad, Ranking};
use crate::{convert_enum, convert_struct, format};
use foldhash::HashMap;
use std::cmp::Reverse;

const PATHS_PER_CLIENT: usize = 5;

/// What the keys of a summary are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Path,
    Session,
    Address,
    SessionPath,
    AddressPath,
}

impl Subject {
    pub(crate) const ALL: [Self; SUBJECTS] =
        [Self::Path, Self::Session, Self::Address, Self::SessionPath, Self::AddressPath];

    fn of(group: Group) -> (Self, Self) {
        match group {
            Group::Session => (Self::Session, Self::SessionPath),
            Group::Address => (Self::Address, Self::AddressPath),
        }
    }
}

/// Which rankings a report must be good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Paths,
    Clients,
}

impl Scope {
    pub(super) fn covers(self, subject: Subject) -> bool {
        (self == Self::Paths) == (subject == Subject::Path)
    }
}

#[derive(Clone, Default)]
pub struct Report {
    pub(super) seconds: f64,
    pub(super) total: Counts,
    /// Indexed by `Subject`.
    pub(super) summaries: [Summary; SUBJECTS],
}

impl Report {
    pub fn merge(parts: &[&Self], scope: Scope) -> Self {
        let mut total = Counts::default();
        parts.iter().for_each(|part| total.add(part.total));
        let merge = |subject: Subject| {
            let parts = parts.iter().filter(|_| scope.covers(subject));
            Summary::merge(parts.map(|part| &part.summaries[subject as usize]))
        };
        Self {
            seconds: parts.iter().map(|part| part.seconds).fold(0.0, f64::max),
            total,
            summaries: Subject::ALL.map(merge),
        }
    }

    /// How far back it goes.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    pub fn total(&self) -> &Counts {
        &self.total
    }

    /// Every path that has some of `by`, the heaviest first.
    pub fn paths(&self, by: Measure) -> (Ranking, Vec<PathLoad>) {
        let paths = self.ranked(Subject::Path, by).into_iter().map(|row| path_load(row, by));
        (self.ranking(Subject::Path, by), paths.collect())
    }

    /// Every client that has some of `by`, the heaviest first.
    pub fn clients(&self, group: Group, by: Measure) -> (Ranking, Vec<ClientLoad>) {
        let (clients, their_paths) = Subject::of(group);
        let paths_by = if by == Measure::Connects { Measure::Requests } else { by };
        let mut hottest = HashMap::<_, Vec<PathLoad>>::default();
        for row in self.ranked(their_paths, paths_by) {
            let paths = hottest.entry(row.key.client()).or_default();
            if paths.len() < PATHS_PER_CLIENT && row.is_significant(paths_by) {
                paths.push(path_load(row, paths_by));
            }
        }
        let describe = |row: &Row| {
            let mut paths = hottest.remove(&row.key.client()).unwrap_or_default();
            // An exact count of the client bounds the estimates for its paths.
            if row.margin(paths_by) == 0 {
                for path in &mut paths {
                    path.counts = path.counts.zip(row.counts, u64::min);
                    path.margin = path.margin.min(paths_by.of(&row.counts));
                }
            }
            ClientLoad {
                session: (group == Group::Session).then(|| row.key.session.to_string()),
                address: row.key.address.map(|address| address.to_string()).unwrap_or_default(),
                counts: row.counts,
                margin: row.margin(by),
                paths,
                ..ClientLoad::default()
            }
        };
        (self.ranking(clients, by), self.ranked(clients, by).into_iter().map(describe).collect())
    }

    fn ranked(&self, subject: Subject, by: Measure) -> Vec<&Row> {
        let rows = self.summaries[subject as usize].rows.iter();
        let mut rows: Vec<_> = rows.filter(|row| by.of(&row.counts) > 0).collect();
        rows.sort_unstable_by_key(|&row| (Reverse(row.probably_at_least(by)), &row.key));
        rows
    }

    fn ranking(&self, subject: Subject, by: Measure) -> Ranking {
        Ranking {
            seconds: self.seconds,
            by,
            total: self.total,
            unlisted_at_most: self.summaries[subject as usize].floor[by as usize],
            ..Ranking::default()
        }
    }
}

fn path_load(row: &Row, by: Measure) -> PathLoad {
    let path = row.key.path.as_deref().unwrap_or_default().to_owned();
    PathLoad { path, hidden: false, counts: row.counts, margin: row.margin(by) }
}

convert_enum!(Scope as format::load::Scope { Paths, Clients });
convert_struct!(Report as format::load::Report { seconds, total, summaries });
