//! The last minute's counts, in buckets of ten seconds.
//!
//! Invariants:
//! - The window is the open bucket and the six before it. So it covers at least a minute, and what
//!   is older than 70 seconds is gone.
//! - A bucket has a fixed number of rows at most, and an empty one takes no memory.

use super::report::{Report, Scope, Subject};
use super::summary::{Amount, Key, Summary, Table};
use crate::format::load::SUBJECTS;
use crate::ids::{SECOND_US, seconds_between};
use crate::view::load::Counts;
use std::collections::VecDeque;
use std::sync::Arc;

const BUCKET_US: u64 = 10 * SECOND_US;
const CLOSED_BUCKETS: u64 = 6;
/// The rows of each summary in the report that a server sends to another.
const REPORTED_ROWS: usize = 4096;

/// The most rows that a subject has in the open bucket, and in a closed one.
fn capacities(subject: Subject) -> (usize, usize) {
    match subject {
        Subject::Path => (8192, 2048),
        Subject::Session | Subject::Address => (4096, 2048),
        Subject::SessionPath | Subject::AddressPath => (2048, 1024),
    }
}

#[derive(Default)]
pub(super) struct Window {
    /// When the first tick came.
    began_us: Option<u64>,
    /// The open bucket's number. Bucket n starts at n × `BUCKET_US`.
    number: u64,
    total: Counts,
    tables: [Table; SUBJECTS],
    closed: VecDeque<(u64, Arc<Report>)>,
}

/// The requests per second of the busiest one of each kind.
#[derive(Default)]
pub struct Busiest {
    pub session: f64,
    pub address: f64,
    pub path: f64,
}

impl Window {
    pub(crate) fn add(&mut self, subject: Subject, key: &Key, amount: &Amount) {
        self.tables[subject as usize].add(key, amount, capacities(subject).0);
    }

    pub(crate) fn add_all(&mut self, subject: Subject, amounts: &[(Key, Amount)]) {
        self.tables[subject as usize].add_all(amounts, capacities(subject).0);
    }

    pub(crate) fn add_to_total(&mut self, counts: Counts) {
        self.total.add(counts);
    }

    pub(crate) fn is_bucket_over(&self, now_us: u64) -> bool {
        self.began_us.is_none() || now_us / BUCKET_US > self.number
    }

    pub(crate) fn open_next_bucket(&mut self, now_us: u64) {
        let number = now_us / BUCKET_US;
        if self.began_us.is_none() {
            self.began_us = Some(now_us);
        } else if self.total != Counts::default() {
            let mut summaries = std::mem::take(&mut self.tables).map(|table| table.summary);
            for (summary, subject) in summaries.iter_mut().zip(Subject::ALL) {
                summary.trim(capacities(subject).1);
                summary.rows.shrink_to_fit();
            }
            let bucket = Report { seconds: 0.0, total: std::mem::take(&mut self.total), summaries };
            self.closed.push_back((self.number, Arc::new(bucket)));
        }
        self.number = number;
        self.closed.retain(|(closed, _)| closed + CLOSED_BUCKETS >= number);
    }

    /// Takes little time, because the closed buckets are shared.
    pub(crate) fn copy(&self, scope: Scope, now_us: u64) -> WindowCopy {
        let oldest_us = self.number.saturating_sub(CLOSED_BUCKETS) * BUCKET_US;
        let copy = |subject: Subject| {
            let table = &self.tables[subject as usize];
            if scope.covers(subject) { table.summary.clone() } else { Summary::default() }
        };
        let open = Report {
            seconds: seconds_between(oldest_us.max(self.began_us.unwrap_or(now_us)), now_us),
            total: self.total,
            summaries: Subject::ALL.map(copy),
        };
        let closed = self.closed.iter().map(|(_, bucket)| bucket.clone());
        WindowCopy { scope, buckets: closed.chain([Arc::new(open)]).collect() }
    }

    /// In the bucket before the open one.
    pub(crate) fn busiest(&self) -> Busiest {
        let Some((_, bucket)) = self.closed.back().filter(|(number, _)| number + 1 == self.number)
        else {
            return Busiest::default();
        };
        let rate = |subject: Subject| {
            let rows = bucket.summaries[subject as usize].rows.iter();
            let most = rows.map(|row| row.counts.requests).max().unwrap_or_default();
            most as f64 / seconds_between(0, BUCKET_US)
        };
        Busiest {
            session: rate(Subject::Session),
            address: rate(Subject::Address),
            path: rate(Subject::Path),
        }
    }
}

/// A window as it was at one moment, for another thread to add up.
pub struct WindowCopy {
    scope: Scope,
    buckets: Vec<Arc<Report>>,
}

impl WindowCopy {
    pub fn into_report(self) -> Report {
        let buckets: Vec<&Report> = self.buckets.iter().map(|bucket| &**bucket).collect();
        let mut report = Report::merge(&buckets, self.scope);
        report.summaries.iter_mut().for_each(|summary| summary.trim(REPORTED_ROWS));
        report
    }
}
