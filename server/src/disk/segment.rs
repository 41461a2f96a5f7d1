//! One file of the log: a file header, then checksummed frames.
//!
//! Invariants:
//! - A segment is allocated at its full length when it is created, so that a sync has no file
//!   length to update. All bytes after its last frame are zero.
//! - Each frame is synced before the next is written, so only the last frame can be torn.

use super::appender::Appender;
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
use std::path::{Path, PathBuf};

/// The length that a segment is created with. Its last frame may extend past this.
pub const SEGMENT_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: usize = 64 << 10;
static ZEROS: [u8; 4096] = [0; _];

/// The content of a segment's first frame. Every later frame is a list of writes.
#[derive(Clone, Copy)]
pub struct Head {
    pub server: ServerId,
    pub hard_state: HardState,
}

convert_struct!(Head as format::log::SegmentHead { server, hard_state });

/// What the log remembers of each segment.
#[derive(Clone, Default)]
pub struct Summary {
    /// 0 if the segment holds no entry.
    pub highest_index: u64,
    /// The checksums of the first frames. See `TailRecord::fingerprint`.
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
pub struct SegmentInfo {
    pub head: Head,
    pub version: ClusterVersion,
    pub summary: Summary,
    /// The offset at which the last valid frame begins.
    pub last_frame_offset: u64,
    /// The offset at which the valid frames end.
    pub length: u64,
    /// The bytes after the valid frames, up to the last that is not zero. They may be a torn write.
    pub unreadable: Vec<u8>,
    pub file_bytes: u64,
}

/// The segment that is open for appending.
pub struct Segment {
    pub number: u64,
    pub summary: Summary,
    path: PathBuf,
    appender: Appender,
}

impl Segment {
    pub fn create(
        layout: &Layout,
        number: u64,
        head: Head,
        version: ClusterVersion,
    ) -> Result<Self> {
        let (file, unfinished) = layout::unfinished(&layout.logs, "log")?.into_parts();
        let path = layout.segment(number);
        let begin = || {
            allocate(&file)?;
            Appender::new(file, 0, SEGMENT_BYTES)
        };
        let appender = begin().with_context(|| unwritable(&path))?;
        let summary = Summary::default();
        let mut segment = Self { number, summary, path, appender };
        segment.append_frame(&frame::header(LOG_MAGIC, version), &head.to_format())?;
        layout::publish(unfinished, &segment.path)?;
        Ok(segment)
    }

    /// Opens the last segment after recovery. Zeroes its unreadable end, and writes the frames
    /// after `synced_bytes` again, because they may be only in the page cache.
    pub fn reopen(
        layout: &Layout,
        number: u64,
        extent: &SegmentInfo,
        synced_bytes: u64,
    ) -> Result<Self> {
        let path = layout.segment(number);
        let repair = || {
            let file = File::options().read(true).write(true).open(&path)?;
            if extent.file_bytes < SEGMENT_BYTES {
                allocate(&file)?;
            }
            rewrite(&file, synced_bytes, extent.length)?;
            file.write_all_at(&vec![0; extent.unreadable.len()], extent.length)?;
            file.sync_all()?;
            Appender::new(file, extent.length, SEGMENT_BYTES)
        };
        let appender = repair().with_context(|| unwritable(&path))?;
        Ok(Self { number, summary: extent.summary.clone(), path, appender })
    }

    /// The offset at which the next frame is written. Everything before it is synced.
    pub fn length(&self) -> u64 {
        self.appender.length()
    }

    pub fn is_full(&self) -> bool {
        self.length() >= SEGMENT_BYTES
    }

    /// Returns once the writes are on the disk.
    pub fn append(&mut self, writes: &[LogWrite]) -> Result<()> {
        self.append_frame(&[], &writes.iter().map(LogWrite::to_format).collect::<Vec<_>>())?;
        self.summary.note_entries(writes);
        Ok(())
    }

    /// The first frame has the file's header as its `prefix`, so that both take one sync.
    fn append_frame(&mut self, prefix: &[u8], payload: &impl Serialize) -> Result<()> {
        let offset = self.length() + prefix.len() as u64;
        let appended = self.appender.append(|bytes| {
            bytes.extend_from_slice(prefix);
            let start = bytes.len();
            bytes.extend([0; FRAME_HEAD_BYTES]);
            format::encode_into(payload, bytes);
            let (head, payload) = bytes[start..].split_at_mut(FRAME_HEAD_BYTES);
            head.copy_from_slice(&frame::frame_head(offset, payload));
            self.summary.note_frame(payload);
        });
        appended.with_context(|| unwritable(&self.path))
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Extends a file to `SEGMENT_BYTES`. The file must not be longer than that already.
fn allocate(file: &File) -> io::Result<()> {
    match fallocate(file, FallocateFlags::empty(), 0, SEGMENT_BYTES as _) {
        // This filesystem cannot reserve space. A sparse file reads as zeros just the same.
        Err(Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EINVAL) => file.set_len(SEGMENT_BYTES),
        allocated => Ok(allocated?),
    }
}

/// Writes a range of the file over itself. When a sync fails, Linux marks its pages clean: they can
/// still be read from the cache, but no later sync writes them unless they are written again.
fn rewrite(file: &File, start: u64, end: u64) -> io::Result<()> {
    let mut buffer = Vec::new();
    for offset in (start..end).step_by(CHUNK_BYTES) {
        buffer.resize(CHUNK_BYTES.min((end - offset) as usize), 0);
        file.read_exact_at(&mut buffer, offset)?;
        file.write_all_at(&buffer, offset)?;
    }
    Ok(())
}

/// Reads a segment and passes each write to `replay`. The first write holds only the head's hard
/// state. A last frame that may be torn is returned in `SegmentInfo::unreadable`; other damage is an
/// error.
pub fn read(
    source: impl Read + Seek,
    mut replay: impl FnMut(LogWrite) -> Result<()>,
) -> Result<SegmentInfo> {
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
    Ok(SegmentInfo { head, version, summary, last_frame_offset, length, unreadable, file_bytes })
}

/// Returns the entry with this index and term, and the consecutive entries written after it. The
/// result is empty if the segment lacks that entry. The segment may be the one that is being
/// written.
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
    loop {
        let chunk = source.fill_buf()?;
        let length = chunk.len().min(ZEROS.len());
        if length == 0 || chunk[..length] != ZEROS[..length] {
            return Ok(length == 0);
        }
        source.consume(length);
    }
}
