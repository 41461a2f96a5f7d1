//! A queue of encoded records in one buffer. Thousands are released at once, and freeing as many
//! allocations would hold up the server.

use std::collections::VecDeque;
use std::ops::Range;

/// The spare capacity that is kept when the queue shrinks.
const SPARE_RECORDS: usize = 1024;
const SPARE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct EncodedQueue {
    bytes: VecDeque<u8>,
    /// Where each record starts, counted from the first that was ever pushed.
    starts: VecDeque<u64>,
    dropped_bytes: u64,
}

impl EncodedQueue {
    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn push(&mut self, record: &[u8]) {
        self.starts.push_back(self.dropped_bytes + self.bytes.len() as u64);
        self.bytes.extend(record);
    }

    /// The place of a record in `bytes`. Past the last record, it is the end.
    fn offset_of(&self, index: usize) -> usize {
        let start = self.starts.get(index);
        start.map_or(self.bytes.len(), |start| (start - self.dropped_bytes) as usize)
    }

    /// Appends those of the records that exist to `out`.
    pub(super) fn copy(&self, records: Range<usize>, out: &mut Vec<u8>) {
        let (start, end) = (self.offset_of(records.start), self.offset_of(records.end));
        let (first, second) = self.bytes.as_slices();
        let split = first.len();
        out.extend_from_slice(&first[start.min(split)..end.min(split)]);
        out.extend_from_slice(&second[start.saturating_sub(split)..end.saturating_sub(split)]);
    }

    /// `count` must be at most `len`.
    pub(super) fn drop_oldest(&mut self, count: usize) {
        let byte_count = self.offset_of(count);
        self.bytes.drain(..byte_count);
        self.starts.drain(..count);
        self.dropped_bytes += byte_count as u64;
    }

    /// Shrinking may move every record, so it waits until most of the buffer is unused.
    pub(super) fn shrink(&mut self) {
        if self.bytes.capacity() > 4 * self.bytes.len() + SPARE_BYTES {
            self.bytes.shrink_to(2 * self.bytes.len() + SPARE_BYTES);
            self.starts.shrink_to(2 * self.starts.len() + SPARE_RECORDS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_run_of_records_reads_back_while_the_buffer_wraps_around() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut expected) = (EncodedQueue::default(), VecDeque::new());
        for step in 0..2000 {
            let record = vec![step as u8; random.usize(..40)];
            queue.push(&record);
            expected.push_back(record);
            if random.u8(..8) == 0 {
                let count = random.usize(..=queue.len());
                queue.drop_oldest(count);
                expected.drain(..count);
            }
            let (first, count) = (random.usize(..=queue.len()), random.usize(..20));
            let mut copied = Vec::new();
            queue.copy(first..first + count, &mut copied);
            assert!(copied.iter().eq(expected.iter().skip(first).take(count).flatten()));
        }
    }
}
