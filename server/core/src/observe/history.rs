//! Recent records, kept for the HTTP API and until the trace collector has received them.
//!
//! Every queue is bounded and drops its oldest record when full. Records are numbered in the order
//! of apply, so a new leader can continue the export where the old one stopped.

use super::encoded_queue::EncodedQueue;
use super::record::Record;
use crate::format::{self, Convert};
use crate::ids::SessionId;
use crate::wire::jute::Malformed;
use std::collections::VecDeque;
use std::sync::Arc;

/// Cleanly closed sessions are limited separately from expired and evicted ones, so that they never
/// push out the sessions that an operator will ask about.
const MAX_SESSIONS_OF_A_KIND: usize = 1000;
const MAX_HOLDS: usize = 4096;
const MAX_UNEXPORTED: usize = 65_536;

#[derive(Default)]
pub struct History {
    closed: VecDeque<Arc<Record>>,
    /// Sessions that expired or were evicted.
    cut_short: VecDeque<Arc<Record>>,
    holds: VecDeque<Arc<Record>>,
    /// Records that the collector has not confirmed. The last one has the serial `next_serial - 1`.
    /// They are kept as a snapshot encodes them, which takes less than half the memory.
    unexported: EncodedQueue,
    next_serial: u64,
    /// Reused to save allocations.
    buffer: Vec<u8>,
}

/// Records to export, which another thread can decode.
pub struct Unexported {
    encoded: Vec<u8>,
    decoded_bytes: usize,
    /// The serial of the first.
    pub first_serial: u64,
}

/// Records are decoded one at a time, because that makes each several times as large.
impl Iterator for Unexported {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let mut rest = &self.encoded[self.decoded_bytes..];
        let record = format::take(&mut rest).ok()?;
        self.decoded_bytes = self.encoded.len() - rest.len();
        Some(Record::from_format(record))
    }
}

impl History {
    /// Returns whether an older record was dropped before it could be exported.
    pub(crate) fn push(&mut self, record: &Arc<Record>, exporting: bool) -> bool {
        use crate::store::session::EndReason::Closed;
        match &**record {
            Record::SessionResumed => return false,
            Record::SessionEnded(ended) => {
                let kept =
                    if ended.reason == Closed { &mut self.closed } else { &mut self.cut_short };
                push_bounded(kept, record.clone(), MAX_SESSIONS_OF_A_KIND);
            }
            Record::HoldEnded { .. } => {
                push_bounded(&mut self.holds, record.clone(), MAX_HOLDS);
            }
            Record::SessionOpened { .. } | Record::WaitEnded { .. } => {}
        }
        self.next_serial += 1;
        if !exporting {
            self.unexported = EncodedQueue::default();
            return false;
        }
        self.push_unexported(&Record::to_format(record));
        let is_too_long = self.unexported.len() > MAX_UNEXPORTED;
        if is_too_long {
            self.unexported.drop_oldest(1);
        }
        is_too_long
    }

    fn push_unexported(&mut self, record: &format::monitor::Record) {
        self.buffer.clear();
        format::encode_into(record, &mut self.buffer);
        self.unexported.push(&self.buffer);
    }

    fn first_unexported(&self) -> u64 {
        self.next_serial.saturating_sub(self.unexported.len() as u64)
    }

    /// Up to `limit` records from `serial` on.
    pub fn unexported(&self, serial: u64, limit: usize) -> Unexported {
        let first_serial = serial.clamp(self.first_unexported(), self.next_serial);
        let skipped = (first_serial - self.first_unexported()) as usize;
        let mut encoded = Vec::new();
        self.unexported.copy(skipped..skipped.saturating_add(limit), &mut encoded);
        Unexported { encoded, decoded_bytes: 0, first_serial }
    }

    /// How many of the records that are kept for export are below `serial`.
    pub(crate) fn unexported_below(&self, serial: u64) -> usize {
        (serial.saturating_sub(self.first_unexported()) as usize).min(self.unexported.len())
    }

    pub(super) fn handle_exported(&mut self, serial: u64) {
        self.unexported.drop_oldest(self.unexported_below(serial));
        self.unexported.shrink();
    }

    pub fn sessions(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.closed.iter().chain(&self.cut_short)
    }

    pub(super) fn was_closed(&self, session: SessionId) -> bool {
        let is_it =
            |record: &Record| matches!(record, Record::SessionEnded(ended) if ended.id == session);
        self.closed.iter().rev().any(|record| is_it(record))
    }

    /// The holds that have ended, newest first.
    pub fn holds(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.holds.iter().rev()
    }

    /// The time up to which ended holds may have been dropped. `None` if none has been.
    pub fn holds_dropped_until_us(&self) -> Option<u64> {
        dropped_until_us(&self.holds, MAX_HOLDS)
    }

    /// Likewise for the sessions that expired or were evicted and, if asked, those that closed.
    pub fn sessions_dropped_until_us(&self, with_closed: bool) -> Option<u64> {
        let closed = dropped_until_us(&self.closed, MAX_SESSIONS_OF_A_KIND).filter(|_| with_closed);
        closed.max(dropped_until_us(&self.cut_short, MAX_SESSIONS_OF_A_KIND))
    }
}

fn dropped_until_us(records: &VecDeque<Arc<Record>>, limit: usize) -> Option<u64> {
    match &**records.front().filter(|_| records.len() >= limit)? {
        Record::SessionEnded(ended) => Some(ended.ended_us),
        Record::HoldEnded { ended_us, .. } => Some(*ended_us),
        _ => None,
    }
}

fn push_bounded<T>(records: &mut VecDeque<T>, record: T, limit: usize) {
    if records.len() >= limit {
        records.pop_front();
    }
    records.push_back(record);
}

/// These write and read a `format::monitor::History`.
impl History {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let Self { closed, cut_short, holds, unexported, next_serial, buffer: _ } = self;
        for records in [closed, cut_short, holds] {
            format::encode_into(&records.to_format(), out);
        }
        format::encode_into(&unexported.len(), out);
        unexported.copy(0..unexported.len(), out);
        format::encode_into(next_serial, out);
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let mut history = Self::default();
        for records in [&mut history.closed, &mut history.cut_short, &mut history.holds] {
            *records = Convert::from_format(format::take(bytes)?);
        }
        for _ in 0..format::take::<usize>(bytes)? {
            history.push_unexported(&format::take(bytes)?);
        }
        history.next_serial = format::take(bytes)?;
        Ok(history)
    }
}
