//! The file `tail.paddock`, which records how far the log is known to reach. It is kept outside the
//! segments, so that a lost or truncated segment can be detected. The file is a header and one
//! frame.
//!
//! Invariants:
//! - The header always says version 1. Paddock 0.1 does not read the file, so no finalize concerns it.
//! - The file fits in one disk sector, so it is overwritten in place whole or not at all.

use super::ClusterVersion;
use super::file::{self, FrameReader, HEADER_BYTES, Magic};
use super::torn::SECTOR_BYTES;
use serde::{Deserialize, Serialize};

pub(crate) const TAIL_MAGIC: Magic = b"PADDTAIL";
/// The most checksums in `TailRecord::fingerprint`.
pub const FINGERPRINT_FRAMES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TailRecord {
    /// The index of the snapshot to start from, or 0 while a joining server has none.
    pub snapshot_index: u64,
    /// The first segment that a start from that snapshot reads.
    pub first_segment: u64,
    /// The checksums of that segment's first frames. They distinguish this log from a new one that
    /// Paddock 0.1, which does not update this file, may have created in the same directory.
    pub fingerprint: Vec<u32>,
    pub last_segment: u64,
    /// How much of the last segment is known to be synced. After a clean stop, that is all of it.
    pub synced_bytes: u64,
}

/// One frame's part of `TailRecord::fingerprint`.
pub fn fingerprint_of(payload: &[u8]) -> u32 {
    crc32fast::hash(payload)
}

impl TailRecord {
    pub fn to_file(&self) -> Vec<u8> {
        let mut payload = Vec::with_capacity(SECTOR_BYTES);
        super::encode_into(self, &mut payload);
        let mut bytes = Vec::with_capacity(SECTOR_BYTES);
        bytes.extend(file::header(TAIL_MAGIC, ClusterVersion::V1));
        bytes.extend(file::frame_head(HEADER_BYTES as u64, &payload));
        bytes.extend(payload);
        bytes
    }

    /// Ignores what follows the frame, which may be the end of a longer, earlier record.
    pub fn from_file(bytes: &[u8]) -> Option<Self> {
        let mut frames = FrameReader::new(bytes, TAIL_MAGIC).ok()?;
        super::decode(frames.next_frame().ok()??).ok()
    }
}

#[test]
fn the_largest_record_fits_a_sector_and_reads_back() {
    let record = TailRecord {
        snapshot_index: u64::MAX,
        first_segment: u64::MAX,
        fingerprint: vec![u32::MAX; FINGERPRINT_FRAMES],
        last_segment: u64::MAX,
        synced_bytes: u64::MAX,
    };
    let bytes = record.to_file();
    assert!(bytes.len() <= SECTOR_BYTES);
    assert_eq!(TailRecord::from_file(&[&bytes[..], b"left over"].concat()), Some(record));
}
