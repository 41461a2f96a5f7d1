//! A snapshot and a log, loaded and then served from. The pieces get right checksums, or the
//! fuzzer would never get past them.

use crate::bench::Bench;
use crate::client_frames::{requests, snapshot};
use crate::{Target, piece, pieces};
use paddock_core::consensus::{HardState, Recovered};
use paddock_core::format::file::{self as frame, LOG_MAGIC, SNAPSHOT_MAGIC};
use paddock_core::format::{ClusterVersion, Convert, encode};
use paddock_server::disk::{self, segment};
use std::io::Cursor;

pub const TARGET: Target = Target { name: "data_files", run, seeds };

const IN_LOG: u8 = 1;
const UNFRAMED: u8 = 2;

fn run(input: &[u8]) -> bool {
    let mut files =
        [SNAPSHOT_MAGIC, LOG_MAGIC].map(|magic| frame::header(magic, ClusterVersion::V1));
    for (tag, bytes) in pieces(input) {
        let file = &mut files[usize::from(tag & IN_LOG)];
        if tag & UNFRAMED == 0 {
            file.extend(frame::frame_head(file.len() as u64, bytes));
        }
        file.extend(bytes);
    }
    let Ok(image) = disk::snapshot::read(&files[0][..]) else { return false };
    let (mut log, mut is_whole) = (Recovered::default(), true);
    let read = segment::read(Cursor::new(&files[1]), |write| {
        is_whole &= log.replay(image.position.index, write);
        Ok(())
    });
    let replica = (read.is_ok() && is_whole).then(|| Bench::replica(0, &[], image, Some(log)));
    let Some(Some(replica)) = replica else { return false };
    let mut bench = Bench::new(vec![replica]);
    bench.pass(1);
    let connection = bench.open_session();
    requests().iter().for_each(|request| bench.send_frame(connection, request));
    bench.pass(5);
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |before_snapshot: usize| {
        let (mut bench, requests) = (Bench::serving(1), requests());
        let connection = bench.open_session();
        requests[..before_snapshot].iter().for_each(|one| bench.send_frame(connection, one));
        bench.settle();
        let blocks = snapshot(&mut bench).into_iter().filter(|block| !block.is_empty());
        let mut input: Vec<_> = blocks.chain([Vec::new()]).flat_map(|b| piece(0, &b)).collect();
        bench.logged.clear();
        requests[before_snapshot..].iter().for_each(|one| bench.send_frame(connection, one));
        bench.settle();
        input.extend(piece(IN_LOG, &encode(&(0u64, HardState::default().to_format()))));
        [input, piece(IN_LOG, &encode(&bench.logged.to_format()))].concat()
    };
    [0, 3, 16].map(seed).into()
}
