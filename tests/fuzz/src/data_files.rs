//! A snapshot and a log, loaded and then served from. The pieces get right checksums, or the
//! fuzzer would never get past them.

use crate::bench::Bench;
use crate::client_frames::requests;
use crate::{Target, piece, pieces, recorded};
use paddock_core::consensus::{HardState, Recovered};
use paddock_core::format::file::{self as frame, FrameReader, LOG_MAGIC, Magic, SNAPSHOT_MAGIC};
use paddock_core::format::log::SegmentHead;
use paddock_core::format::{ClusterVersion, Convert, encode};
use paddock_server::disk::{self, segment};
use std::io::Cursor;

pub const TARGET: Target = Target { name: "data_files", run, seeds };

/// The bits of a piece's tag.
const IN_LOG: u8 = 1;
const UNFRAMED: u8 = 1 << 1;
/// The piece is in neither file, but is for the server that starts from them.
const REQUEST: u8 = 1 << 2;
/// This counts only in the first piece.
const VERSION_1: u8 = 1 << 3;

fn run(input: &[u8]) -> bool {
    let is_old = pieces(input).next().is_some_and(|(tag, _)| tag & VERSION_1 != 0);
    let version = if is_old { ClusterVersion::V1 } else { ClusterVersion::NEWEST };
    let mut saved = frame::header(SNAPSHOT_MAGIC, version);
    let mut logged = frame::header(LOG_MAGIC, version);
    let mut requests = Vec::new();
    for (tag, bytes) in pieces(input) {
        if tag & REQUEST != 0 {
            requests.push(bytes);
            continue;
        }
        let file = if tag & IN_LOG == 0 { &mut saved } else { &mut logged };
        if tag & UNFRAMED == 0 {
            file.extend(frame::frame_head(file.len() as u64, bytes));
        }
        file.extend(bytes);
    }
    let Ok(image) = disk::snapshot::read(&saved[..]) else { return false };
    let mut log = Recovered::default();
    let mut is_whole = true;
    let read = segment::read(Cursor::new(&logged), |write| {
        is_whole &= log.replay(image.position.index, write);
        Ok(())
    });
    read.is_ok()
        && is_whole
        && Bench::recovering(image, log).is_some_and(|mut bench| bench.serve(&requests))
}

fn seeds() -> Vec<Vec<u8>> {
    const REQUESTS_PER_SEED: usize = 3;
    let requests = requests();
    let mut seeds = golden_seeds();
    for (number, logged) in requests.chunks(REQUESTS_PER_SEED).enumerate() {
        let saved = &requests[..number * REQUESTS_PER_SEED];
        let is_old = number % 2 == 1;
        seeds.push([files_after(saved, logged, is_old), piece(REQUEST, &logged[0])].concat());
    }
    seeds
}

fn segment_head() -> Vec<u8> {
    let head = SegmentHead { server: 0, hard_state: HardState::default().to_format() };
    piece(IN_LOG, &encode(&head))
}

fn files_after(saved: &[Vec<u8>], logged: &[Vec<u8>], is_old: bool) -> Vec<u8> {
    let mut bench = Bench::alone(if is_old { ClusterVersion::V1 } else { ClusterVersion::NEWEST });
    let connection = bench.open_session();
    let send = |bench: &mut Bench, requests: &[Vec<u8>]| {
        for request in requests {
            bench.send_frame(connection, request);
            bench.settle();
        }
    };
    send(&mut bench, saved);
    let tag = if is_old { VERSION_1 } else { 0 };
    let blocks = bench.snapshot().into_iter().filter(|block| !block.is_empty());
    let snapshot = blocks.chain([Vec::new()]).flat_map(|block| piece(tag, &block)).collect();
    bench.logged.clear();
    send(&mut bench, logged);
    [snapshot, segment_head(), piece(IN_LOG, &encode(&bench.logged.to_format()))].concat()
}

/// The last release's snapshot with all of its log, and its backup with none.
fn golden_seeds() -> Vec<Vec<u8>> {
    let log = golden_pieces("log.paddock", LOG_MAGIC, IN_LOG);
    vec![
        [golden_pieces("snapshot.paddock", SNAPSHOT_MAGIC, VERSION_1), log].concat(),
        [golden_pieces("backup.paddock", SNAPSHOT_MAGIC, VERSION_1), segment_head()].concat(),
    ]
}

fn golden_pieces(name: &str, magic: Magic, tag: u8) -> Vec<u8> {
    let mut pieces = Vec::new();
    for file in recorded::contents(recorded::GOLDEN, name) {
        let mut frames = FrameReader::new(&file[..], magic).expect("a golden file has a header");
        while let Ok(Some(frame)) = frames.next_frame() {
            pieces.extend(piece(tag, frame));
        }
    }
    pieces
}
