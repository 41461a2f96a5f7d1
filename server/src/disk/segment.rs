//! One file of the log.
//!
//! Invariants:
//! - It has its full length when made, so that a sync has no length to update, and it is zeros
//!   after its last frame.
//! - Each frame is one sync, and the next is not written until that has returned. So only the last
//!   frame can be torn.

use super::layout::{self, Layout};
use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use paddock_core::consensus::{Entry, HardState, LogWrite};
use paddock_core::convert_struct;
use paddock_core::format::file::{self as frame, FRAME_HEAD_BYTES, FrameReader, LOG_MAGIC};
use paddock_core::format::tail::FINGERPRINT_FRAMES;
use paddock_core::format::{self, ClusterVersion, Convert, torn};
use paddock_core::ids::ServerId;
use serde::Serialize;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub const SEGMENT_BYTES: u64 = 8 << 20;
const KEPT_BUFFER_BYTES: usize = 512 << 10;
const CHUNK_BYTES: usize = 64 << 10;

/// The first frame. Every other is a list of writes.
#[derive(Clone, Copy)]
pub struct Head {
    pub server: ServerId,
    pub hard_state: HardState,
}

convert_struct!(Head as format::log::SegmentHead { server, hard_state });

/// What the log remembers of each segment.
#[derive(Clone, Default)]
pub struct Summary {
    /// 0 if it holds no entry.
    pub highest_index: u64,
    /// See `TailRecord::fingerprint`.
    pub fingerprint: Vec<u32>,
}

impl Summary {
    fn note_frame(&mut self, payload: &[u8]) {
        if self.fingerprint.len() < FINGERPRINT_FRAMES {
            self.fingerprint.push(format::tail::fingerprint_of(payload));
        }
    }

    fn note_entries(&mut self, writes: &[LogWrite]) {
        for last in writes.iter().filter_map(|write| write.entries.last()) {
            self.highest_index = self.highest_index.max(last.index);
        }
    }
}

/// What reading a segment found.
pub struct Extent {
    pub head: Head,
    pub version: ClusterVersion,
    pub summary: Summary,
    /// Where the last sound frame begins.
    pub last_frame_offset: u64,
    /// Where the sound frames end.
    pub length: u64,
    /// What follows them, up to the last byte that is not zero. It may be a torn write.
    pub unreadable: Vec<u8>,
    pub file_bytes: u64,
}

pub struct Segment {
    pub number: u64,
    /// All of it is synced.
    pub length: u64,
    pub summary: Summary,
    path: PathBuf,
    file: File,
    buffer: Vec<u8>,
}

impl Segment {
    pub fn create(
        layout: &Layout,
        number: u64,
        head: Head,
        version: ClusterVersion,
    ) -> Result<Self> {
        let (file, unfinished) = layout::unfinished(&layout.logs, "log")?.into_parts();
        let mut segment = Self {
            number,
            length: frame::HEADER_BYTES as u64,
            summary: Summary::default(),
            path: layout.segment(number),
            file,
            buffer: Vec::new(),
        };
        segment.attempt(|file| {
            allocate(file)?;
            file.write_all_at(&frame::header(LOG_MAGIC, version), 0)
        })?;
        segment.append_frame(&head.to_format())?;
        layout::publish(unfinished, &segment.path)?;
        Ok(segment)
    }

    /// Erases what is unreadable, and makes sure that all after `synced_bytes` is on the disk.
    pub fn reopen(
        layout: &Layout,
        number: u64,
        extent: &Extent,
        synced_bytes: u64,
    ) -> Result<Self> {
        let path = layout.segment(number);
        let file = File::options().read(true).write(true).open(&path);
        let segment = Self {
            number,
            length: extent.length,
            summary: extent.summary.clone(),
            file: file.with_context(|| format!("cannot write {}", path.display()))?,
            path,
            buffer: Vec::new(),
        };
        segment.attempt(|file| {
            if extent.file_bytes < SEGMENT_BYTES {
                allocate(file)?;
            }
            rewrite(file, synced_bytes, extent.length)?;
            file.write_all_at(&vec![0; extent.unreadable.len()], extent.length)?;
            file.sync_all()
        })?;
        Ok(segment)
    }

    pub fn is_full(&self) -> bool {
        self.length >= SEGMENT_BYTES
    }

    /// Returns once the writes are on the disk.
    pub fn append(&mut self, writes: &[LogWrite]) -> Result<()> {
        self.append_frame(&writes.iter().map(LogWrite::to_format).collect::<Vec<_>>())?;
        self.summary.note_entries(writes);
        Ok(())
    }

    fn append_frame(&mut self, payload: &impl Serialize) -> Result<()> {
        let mut frame = std::mem::take(&mut self.buffer);
        frame.clear();
        frame.resize(FRAME_HEAD_BYTES, 0);
        format::encode_into(payload, &mut frame);
        let (head, payload) = frame.split_at_mut(FRAME_HEAD_BYTES);
        head.copy_from_slice(&frame::frame_head(self.length, payload));
        self.attempt(|file| {
            file.write_all_at(&frame, self.length).and_then(|()| file.sync_data())
        })?;
        self.length += frame.len() as u64;
        self.summary.note_frame(&frame[FRAME_HEAD_BYTES..]);
        if frame.capacity() <= KEPT_BUFFER_BYTES {
            self.buffer = frame;
        }
        Ok(())
    }

    fn attempt(&self, act: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        act(&self.file).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// For a file that is shorter than a segment.
fn allocate(file: &File) -> io::Result<()> {
    match fallocate(file, FallocateFlags::empty(), 0, SEGMENT_BYTES as _) {
        // This filesystem cannot reserve space. A sparse file reads as zeros just the same.
        Err(Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EINVAL) => file.set_len(SEGMENT_BYTES),
        allocated => Ok(allocated?),
    }
}

/// When a sync fails, Linux marks its pages clean. They can still be read from the cache, but no
/// later sync writes them unless they are written again.
fn rewrite(file: &File, start: u64, end: u64) -> io::Result<()> {
    let mut buffer = Vec::new();
    for offset in (start..end).step_by(CHUNK_BYTES) {
        buffer.resize(CHUNK_BYTES.min((end - offset) as usize), 0);
        file.read_exact_at(&mut buffer, offset)?;
        file.write_all_at(&buffer, offset)?;
    }
    Ok(())
}

/// Gives each write to `replay`, beginning with one that holds only the head's hard state.
pub fn read(
    source: impl Read + Seek,
    mut replay: impl FnMut(LogWrite) -> Result<()>,
) -> Result<Extent> {
    let mut source = BufReader::with_capacity(CHUNK_BYTES, source);
    let mut frames = FrameReader::new(&mut source, LOG_MAGIC)?;
    let damaged = |offset| anyhow!("it is damaged at byte {offset}");
    let mut summary = Summary::default();
    let mut last_frame_offset = frames.offset;
    let first = frames.next_frame()?.ok_or_else(|| damaged(last_frame_offset))?;
    summary.note_frame(first);
    let head = Head::from_format(format::decode(first).map_err(|_| damaged(last_frame_offset))?);
    replay(LogWrite { hard_state: head.hard_state, ..LogWrite::default() })?;
    let version = frames.version;
    let mut length = frames.offset;
    while let Some(frame) = frames.next_frame()? {
        let writes =
            Vec::<LogWrite>::from_format(format::decode(frame).map_err(|_| damaged(length))?);
        summary.note_frame(frame);
        summary.note_entries(&writes);
        writes.into_iter().try_for_each(&mut replay)?;
        last_frame_offset = length;
        length = frames.offset;
    }

    let mut unreadable = Vec::new();
    source.seek(SeekFrom::Start(length))?;
    if !is_all_zero(&mut source)? {
        source.seek(SeekFrom::Start(length))?;
        source.read_to_end(&mut unreadable)?;
        ensure!(!torn::is_damaged(length, &unreadable), damaged(length));
        let last = unreadable.iter().rposition(|&byte| byte != 0);
        unreadable.truncate(last.map_or(0, |last| last + 1));
    }
    let file_bytes = source.seek(SeekFrom::End(0))?;
    Ok(Extent { head, version, summary, last_frame_offset, length, unreadable, file_bytes })
}

/// The entry of this index and term, and those written straight after it. Empty if it is not here.
/// The segment may be the one that is being written.
pub fn read_run(source: impl Read, index: u64, term: u64) -> Result<Vec<Entry>> {
    let mut frames = FrameReader::new(BufReader::with_capacity(CHUNK_BYTES, source), LOG_MAGIC)?;
    let _head = frames.next_frame()?;
    let mut run = Vec::new();
    while let Some(frame) = frames.next_frame()? {
        let writes = Vec::<LogWrite>::from_format(format::decode(frame)?);
        for entry in writes.into_iter().flat_map(|write| write.entries) {
            let is_next = entry.index == index + run.len() as u64;
            if is_next && (!run.is_empty() || entry.term == term) {
                run.push(entry);
            }
        }
    }
    Ok(run)
}

fn is_all_zero(source: &mut impl BufRead) -> io::Result<bool> {
    static ZEROS: [u8; 4096] = [0; _];
    loop {
        let chunk = source.fill_buf()?;
        let length = chunk.len().min(ZEROS.len());
        if length == 0 || chunk[..length] != ZEROS[..length] {
            return Ok(length == 0);
        }
        source.consume(length);
    }
}
