//! Distinguishes a damaged last frame of the log from a torn write, which a crash cut short.
//!
//! A frame is written over zeros. A torn write therefore leaves zeros, either in whole sectors or
//! from some byte to the end of the frame. It never leaves a wrong byte that is not zero.
//!
//! Invariant: a frame is called damaged only on evidence that it was once written whole.

use super::file::{FRAME_HEAD_BYTES, frame_head, holds_a_frame};

/// The smallest unit that a disk writes.
pub const SECTOR_BYTES: usize = 512;
/// The reflected polynomial of CRC-32.
const POLYNOMIAL: u32 = 0xedb8_8320;
/// Up to these sizes, fewer than one torn frame in 4,000 looks by chance like a whole frame with one
/// wrong byte, or with one wrong bit.
const MAX_BYTES_TO_FIND_A_BYTE: usize = 4 << 10;
const MAX_BYTES_TO_FIND_A_BIT: usize = 128 << 10;

/// Returns whether the bytes after the last valid frame show damage, not a torn write. `rest` runs
/// from the end of that frame, at `offset`, to the end of the file.
pub fn is_damaged(offset: u64, rest: &[u8]) -> bool {
    let Some((&head, body)) = rest.split_first_chunk::<FRAME_HEAD_BYTES>() else { return false };
    // A frame is written only after the one before it is synced, so a later frame proves that this
    // one was once complete.
    if holds_a_frame(offset + 1, &rest[1..]) {
        return true;
    }
    if !holds_a_frame(offset, &head) {
        let wrong = wrong_byte_in_head(offset, head, body);
        return wrong.is_some_and(|place| !may_be_unwritten(offset, rest, place));
    }
    let Some(payload) = payload_of(head, body) else { return false };
    let frame = &rest[..FRAME_HEAD_BYTES + payload.len()];
    let is_unwritten = |place| may_be_unwritten(offset, frame, place);
    let mut one_in_each_sector = (0..frame.len()).step_by(SECTOR_BYTES).chain([frame.len() - 1]);
    if !one_in_each_sector.any(is_unwritten) {
        return true;
    }
    // The zeros may be real data, not unwritten space. They are real if a single wrong byte
    // elsewhere explains the bad checksum.
    let wrong = wrong_byte_in_payload(payload, word(head, 1));
    wrong.is_some_and(|place| !is_unwritten(FRAME_HEAD_BYTES + place))
}

fn word(head: [u8; FRAME_HEAD_BYTES], number: usize) -> u32 {
    u32::from_be_bytes(head.as_chunks().0[number])
}

fn payload_of(head: [u8; FRAME_HEAD_BYTES], body: &[u8]) -> Option<&[u8]> {
    body.get(..word(head, 0) as usize)
}

/// Whether `bytes` are zero throughout the sector of `place`, or from `place` on.
fn may_be_unwritten(offset: u64, bytes: &[u8], place: usize) -> bool {
    let into_sector = ((offset + place as u64) % SECTOR_BYTES as u64) as usize;
    let sector_end = bytes.len().min(place + SECTOR_BYTES - into_sector);
    let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    is_zero(&bytes[place.saturating_sub(into_sector)..sector_end]) || is_zero(&bytes[place..])
}

/// Finds a single byte of the head that could be changed to make the frame valid.
fn wrong_byte_in_head(offset: u64, head: [u8; FRAME_HEAD_BYTES], body: &[u8]) -> Option<usize> {
    (0..FRAME_HEAD_BYTES).find(|&place| {
        (0..=u8::MAX).any(|value| {
            let mut head = head;
            head[place] = value;
            holds_a_frame(offset, &head)
                && payload_of(head, body).is_some_and(|payload| frame_head(offset, payload) == head)
        })
    })
}

/// Finds a single wrong byte that explains the payload's bad checksum.
///
/// A CRC is linear, so the XOR of the actual and the expected checksum is the checksum of the
/// error. Running the CRC backwards from there leaves a value that fits in one byte when it reaches
/// the position of a single-byte error.
fn wrong_byte_in_payload(payload: &[u8], expected: u32) -> Option<usize> {
    if payload.len() > MAX_BYTES_TO_FIND_A_BIT {
        return None;
    }
    let mut error = crc32fast::hash(payload) ^ expected;
    for place in (0..payload.len()).rev() {
        for _ in 0..u8::BITS {
            error = if error >> 31 == 1 { (error ^ POLYNOMIAL) << 1 | 1 } else { error << 1 };
        }
        let is_convincing = error.is_power_of_two() || payload.len() <= MAX_BYTES_TO_FIND_A_BYTE;
        if error <= u8::MAX.into() && is_convincing {
            return Some(place);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame, and the zeros after it.
    fn written(offset: u64, payload: &[u8]) -> Vec<u8> {
        [&frame_head(offset, payload)[..], payload, &[0; SECTOR_BYTES]].concat()
    }

    #[test]
    fn any_flipped_bit_is_damage_even_among_zeros() {
        let payload = [&b"a znode"[..], &[0; 1100], b"more", &[0; 2]].concat();
        for place in 0..FRAME_HEAD_BYTES + payload.len() {
            let mut rest = written(100, &payload);
            rest[place] ^= 1 << (place % 8);
            assert!(is_damaged(100, &rest), "byte {place}");
        }
    }

    #[test]
    fn a_write_that_ends_at_any_byte_is_not_damage() {
        for end in 0..FRAME_HEAD_BYTES + 700 {
            let mut rest = written(100, &[7; 700]);
            assert!(!is_damaged(100, &rest[..end]), "a file of {end} bytes");
            rest[end..].fill(0);
            assert!(!is_damaged(100, &rest), "zeros from byte {end}");
        }
    }

    #[test]
    fn a_write_that_lacks_any_sector_is_not_damage() {
        for offset in 490..=SECTOR_BYTES {
            for sector in 0..5 {
                let whole = written(offset as u64, &[7; 1100]);
                let mut file = [&vec![1; offset][..], &whole].concat();
                file.chunks_mut(SECTOR_BYTES).nth(sector).into_iter().for_each(|s| s.fill(0));
                let rest = &file[offset..];
                assert!(rest == whole || !is_damaged(offset as u64, rest), "{offset}, {sector}");
            }
        }
    }
}
