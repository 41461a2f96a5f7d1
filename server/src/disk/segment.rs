//! One file of the log. It is allocated whole when made, so that a sync has no length to update.
//! Each frame is one sync, and the next is not written until that has returned: so only the last
//! can be torn, and a bad frame with a good one after it is damage.

use super::layout::{self, Layout};
use anyhow::{Context, Result, anyhow, ensure};
use paddock_core::consensus::{Entry, HardState, LogWrite};
use paddock_core::convert_struct;
use paddock_core::format::file::{self as frame, FRAME_HEAD_BYTES, FrameReader, LOG_MAGIC};
use paddock_core::format::{self, ClusterVersion, Convert};
use paddock_core::ids::ServerId;
use serde::Serialize;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const SEGMENT_BYTES: u64 = 8 << 20;
const KEPT_BUFFER_BYTES: usize = 512 << 10;

/// The first frame. Every other is a list of writes.
#[derive(Clone, Copy)]
pub struct Head {
    pub server: ServerId,
    pub hard_state: HardState,
}

convert_struct!(Head as format::log::SegmentHead { server, hard_state });

/// What reading a segment found.
pub struct Extent {
    pub head: Head,
    pub version: ClusterVersion,
    pub length: u64,
    pub is_torn: bool,
}

pub struct Segment {
    path: PathBuf,
    file: File,
    length: u64,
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
        let (path, length) = (layout.segment(number), frame::HEADER_BYTES as u64);
        let mut segment = Self { path, file, length, buffer: Vec::new() };
        segment.attempt(|file| {
            allocate(file)?;
            file.write_all_at(&frame::header(LOG_MAGIC, version), 0)
        })?;
        segment.append(&head.to_format())?;
        layout::publish(unfinished, &segment.path)?;
        Ok(segment)
    }

    pub fn reopen(layout: &Layout, number: u64, extent: &Extent) -> Result<Self> {
        let path = layout.segment(number);
        let file = File::options().write(true).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let segment = Self { path, file, length: extent.length, buffer: Vec::new() };
        // What was read may be only in the page cache, and is about to be acknowledged.
        segment.attempt(|file| {
            if extent.is_torn {
                file.set_len(extent.length)?;
                allocate(file)?;
            }
            file.sync_all()
        })?;
        Ok(segment)
    }

    pub fn is_full(&self) -> bool {
        self.length >= SEGMENT_BYTES
    }

    /// Returns once the frame is on the disk.
    pub fn append(&mut self, payload: &impl Serialize) -> Result<()> {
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
        if frame.capacity() <= KEPT_BUFFER_BYTES {
            self.buffer = frame;
        }
        Ok(())
    }

    fn attempt(&self, act: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        act(&self.file).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn allocate(file: &File) -> io::Result<()> {
    Ok(nix::fcntl::posix_fallocate(file, 0, SEGMENT_BYTES as i64)?)
}

/// Gives each write to `replay`, beginning with one that holds only the head's hard state.
pub fn read(
    source: impl Read + Seek,
    mut replay: impl FnMut(LogWrite) -> Result<()>,
) -> Result<Extent> {
    let mut source = BufReader::with_capacity(64 << 10, source);
    let mut frames = FrameReader::new(&mut source, LOG_MAGIC)?;
    let damaged = |offset| anyhow!("it is damaged at byte {offset}");
    let head =
        frames.next_frame()?.and_then(|frame| format::decode(frame).ok()).map(Head::from_format);
    let head = head.ok_or_else(|| damaged(frame::HEADER_BYTES as u64))?;
    replay(LogWrite { hard_state: head.hard_state, ..LogWrite::default() })?;
    let version = frames.version;
    let mut length = frames.offset;
    while let Some(frame) = frames.next_frame()? {
        let writes =
            Vec::<LogWrite>::from_format(format::decode(frame).map_err(|_| damaged(length))?);
        writes.into_iter().try_for_each(&mut replay)?;
        length = frames.offset;
    }

    source.seek(SeekFrom::Start(length))?;
    let is_torn = !is_all_zero(&mut source)?;
    if is_torn {
        let mut tail = Vec::new();
        source.seek(SeekFrom::Start(length + 1))?;
        source.read_to_end(&mut tail)?;
        ensure!(!frame::holds_a_frame(length + 1, &tail), damaged(length));
    }
    Ok(Extent { head, version, length, is_torn })
}

/// The entry of this index and term, and those written straight after it. Empty if it is not here.
/// The segment may be the one that is being written.
pub fn read_run(source: impl Read, index: u64, term: u64) -> Result<Vec<Entry>> {
    let mut frames = FrameReader::new(BufReader::with_capacity(64 << 10, source), LOG_MAGIC)?;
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
