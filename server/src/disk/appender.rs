//! Appends to a file with direct I/O. The log is rarely read, so copying it into the page cache,
//! writing that back and freeing it again would only cost CPU time.
//!
//! Invariants:
//! - Direct I/O takes whole blocks, so an append writes the partly filled last block again, with
//!   the same bytes in the filled part.
//! - Only zeros are written after the appended bytes.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// Offsets, lengths and addresses in memory are multiples of this.
const BLOCK_BYTES: usize = 4096;
/// The buffer shrinks to this after an append, so that one large write does not pin its memory.
const KEPT_BUFFER_BYTES: usize = 512 << 10;
/// The first write to an allocated block changes the file's metadata, which makes that sync twice as
/// slow, or worse with a journal. So a small append that reaches such a block is followed by zeros, and
/// one sync pays for many.
const ZEROED_AHEAD_BYTES: usize = 256 << 10;
/// Larger appends would gain less than writing each block twice costs.
const MAX_SMALL_APPEND_BYTES: usize = 16 << 10;

/// It is never written to, so it takes no memory.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; ZEROED_AHEAD_BYTES + BLOCK_BYTES]);

pub(super) struct Appender {
    file: File,
    /// The offset at which the next byte is written.
    length: u64,
    /// How far zeros have been written after the appended bytes.
    zeroed_bytes: u64,
    /// Zeros never make the file longer than this.
    allocated_bytes: u64,
    /// Padding, and then the appended bytes of the block that holds `length`. The padding aligns
    /// that block in memory, unless the buffer has just moved.
    buffer: Vec<u8>,
}

impl Appender {
    /// Appends after the first `length` bytes of `file`, which must be synced. The rest must be
    /// zero.
    pub fn new(file: File, length: u64, allocated_bytes: u64) -> io::Result<Self> {
        let mut last_block = vec![0; length as usize % BLOCK_BYTES];
        let block_start = length - last_block.len() as u64;
        file.read_exact_at(&mut last_block, block_start)?;
        // A filesystem without direct I/O takes the same writes through the page cache.
        let _ = fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT));
        // A server that only starts and stops stays within the first block.
        let zeroed_bytes = BLOCK_BYTES as u64;
        Ok(Self { file, length, zeroed_bytes, allocated_bytes, buffer: last_block })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Appends what `encode` adds to the end of its argument, and returns once that is on the disk.
    /// After an error, nothing more may be appended.
    pub fn append(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let old_end = self.buffer.len();
        let kept_bytes = self.length as usize % BLOCK_BYTES;
        encode(&mut self.buffer);
        let new_bytes = self.buffer.len() - old_end;
        let filled_bytes = kept_bytes + new_bytes;

        let start = self.align_from(old_end - kept_bytes);
        self.buffer.resize(start + filled_bytes.next_multiple_of(BLOCK_BYTES), 0);
        write_blocks(&self.file, &self.buffer[start..], self.length - kept_bytes as u64)?;
        self.length += new_bytes as u64;

        self.buffer.truncate(start + filled_bytes);
        self.buffer.drain(start..start + filled_bytes / BLOCK_BYTES * BLOCK_BYTES);
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        if new_bytes <= MAX_SMALL_APPEND_BYTES && self.length > self.zeroed_bytes {
            self.zero_ahead()?;
        }
        // Direct I/O does not flush the disk's own cache, or the file's metadata.
        self.file.sync_data()
    }

    /// Moves the bytes from `start` on to an aligned address, and returns their new start. The
    /// buffer can then grow to the end of a block without moving.
    fn align_from(&mut self, start: usize) -> usize {
        self.buffer.reserve(2 * BLOCK_BYTES);
        let aligned = aligned_start(&self.buffer);
        if aligned != start {
            self.buffer.splice(..start, std::iter::repeat_n(0, aligned));
        }
        aligned
    }

    fn zero_ahead(&mut self) -> io::Result<()> {
        let start = self.length.next_multiple_of(BLOCK_BYTES as u64);
        let room_bytes = self.allocated_bytes.saturating_sub(start) as usize;
        let count = ZEROED_AHEAD_BYTES.min(room_bytes);
        self.zeroed_bytes = start + count as u64;
        write_blocks(&self.file, &ZEROS[aligned_start(&ZEROS)..][..count], start)
    }
}

fn aligned_start(buffer: &[u8]) -> usize {
    buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES
}

fn write_blocks(file: &File, blocks: &[u8], offset: u64) -> io::Result<()> {
    match file.write_all_at(blocks, offset) {
        // The disk has larger blocks, so the write was refused before any of it was made.
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            fcntl(file, FcntlArg::F_SETFL(OFlag::empty()))?;
            file.write_all_at(blocks, offset)
        }
        written => written,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_direct(appender: &Appender) -> bool {
        let flags = fcntl(&appender.file, FcntlArg::F_GETFL).unwrap();
        OFlag::from_bits_retain(flags).contains(OFlag::O_DIRECT)
    }

    #[test]
    fn the_file_holds_the_appends_and_then_zeros_whatever_their_sizes_and_across_a_reopening() {
        const ALLOCATED_BYTES: u64 = 4 << 20;
        let sizes = [1, 100, BLOCK_BYTES - 1, BLOCK_BYTES, 70_000, 2 * KEPT_BUFFER_BYTES + 5];
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let named = tempfile::NamedTempFile::new().unwrap();
            named.as_file().set_len(ALLOCATED_BYTES).unwrap();
            let mut expected = Vec::new();
            for _ in 0..3 {
                let file = named.reopen().unwrap();
                let mut appender =
                    Appender::new(file, expected.len() as u64, ALLOCATED_BYTES).unwrap();
                let was_direct = is_direct(&appender);
                for _ in 0..6 {
                    let bytes = vec![random.u8(1..); random.choice(sizes).unwrap()];
                    appender.append(|out| out.extend(&bytes)).unwrap();
                    expected.extend(bytes);
                }
                assert_eq!(appender.length(), expected.len() as u64);
                assert_eq!(is_direct(&appender), was_direct, "a write was not aligned");
            }
            let padded_bytes = expected.len().next_multiple_of(BLOCK_BYTES);
            expected.resize(padded_bytes.max(ALLOCATED_BYTES as usize), 0);
            assert!(std::fs::read(named.path()).unwrap() == expected, "seed {seed}");
        }
    }

    /// Any disk refuses three bytes, as one with larger blocks refuses `BLOCK_BYTES`.
    #[test]
    fn a_write_that_direct_io_refuses_goes_through_the_page_cache() {
        let named = tempfile::NamedTempFile::new().unwrap();
        let appender = Appender::new(named.reopen().unwrap(), 0, 0).unwrap();
        write_blocks(&appender.file, b"odd", 1).unwrap();
        assert_eq!(std::fs::read(named.path()).unwrap(), b"\0odd");
    }
}
