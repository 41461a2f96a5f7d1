//! The cheapest durable log: one file that is written over and over with direct I/O, so that a sync
//! never has a length, an extent or a cached page to deal with.

use nix::fcntl::OFlag;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const FILE_BYTES: usize = 16 << 20;
/// Direct I/O needs offsets, lengths and addresses that are multiples of this.
const BLOCK_BYTES: usize = 4096;

pub struct Log {
    file: File,
    position: usize,
    buffer: Vec<u8>,
}

impl Log {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).create(true).truncate(true).custom_flags(OFlag::O_DIRECT.bits());
        let mut log = Self { file: options.open(path)?, position: 0, buffer: Vec::new() };
        log.append(&vec![0; FILE_BYTES])?;
        log.buffer = Vec::new();
        Ok(log)
    }

    /// Returns once `bytes` are on the disk.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = bytes.len().next_multiple_of(BLOCK_BYTES);
        if self.position + length > FILE_BYTES {
            self.position = 0;
        }
        self.buffer.resize(self.buffer.len().max(length + BLOCK_BYTES), 0);
        let start = self.buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        let blocks = &mut self.buffer[start..start + length];
        blocks[..bytes.len()].copy_from_slice(bytes);
        self.file.write_all_at(blocks, self.position as u64)?;
        self.position += length;
        self.file.sync_data()
    }
}
