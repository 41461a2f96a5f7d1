//! ZooKeeper's snapshot and transaction log, imported and then served from. The pieces get right
//! checksums.

use crate::bench::Bench;
use crate::client_frames::requests;
use crate::{Target, jute, piece, pieces, recorded};
use paddock_core::consensus::Recovered;
use paddock_core::ids::Zxid;
use paddock_core::replica::Image;
use paddock_core::store::members::Member;
use paddock_server::import::{log, rebuild::Rebuild, snapshot};

pub const TARGET: Target = Target { name: "zookeeper_files", run, seeds };

/// The tags of pieces.
const SNAPSHOT: u8 = 0;
const RECORD: u8 = 1;
const RAW_SNAPSHOT: u8 = 2;
const RAW_LOG: u8 = 3;
/// The zxid in the snapshot's name.
const BASE: u8 = 4;
/// For the server that starts from the import.
const REQUEST: u8 = 5;
const TAGS: u8 = 6;

fn run(input: &[u8]) -> bool {
    let mut saved = Vec::new();
    let mut logged = jute!(&b"ZKLG"[..], 2, 0i64);
    let mut base = Zxid(1);
    let mut requests = Vec::new();
    for (tag, bytes) in pieces(input) {
        let checksum = || i64::from(simd_adler32::adler32(&bytes));
        match tag % TAGS {
            SNAPSHOT => saved = jute!(bytes, checksum(), "/"),
            RECORD => logged.extend(jute!(checksum(), bytes.len() as i32, bytes, &b"B"[..])),
            RAW_SNAPSHOT => saved = bytes.into(),
            RAW_LOG => logged.extend(bytes),
            // A file whose name holds a negative zxid is not read.
            BASE => base = Zxid(bytes.try_into().map_or(0, i64::from_be_bytes).max(0)),
            _ => requests.push(bytes),
        }
    }
    let mut rebuild = Rebuild::new(base, 0);
    let imported = (snapshot::decompress(saved))
        .and_then(|bytes| snapshot::load(&bytes, &mut rebuild))
        .and_then(|()| log::read(&logged[..], |record| rebuild.replay(record)))
        .and_then(|()| rebuild.finish());
    let Ok(store) = imported else { return false };
    let image = Image::adopt(store).bootstrap(&[Member::default()]);
    Bench::recovering(image, Recovered::default()).is_some_and(|mut bench| bench.serve(&requests))
}

fn seeds() -> Vec<Vec<u8>> {
    [written_seeds(), recorded_seeds()].concat()
}

fn recorded_seeds() -> Vec<Vec<u8>> {
    /// A checksum and the path "/".
    const SEAL_BYTES: usize = 13;
    let mut records = Vec::new();
    for file in recorded::contents(recorded::ZOOKEEPER, "log.") {
        let read = log::read(&file[..], |record| {
            records.extend(piece(RECORD, record));
            Ok(())
        });
        read.expect("ZooKeeper's log is sound");
    }
    let mut seeds = Vec::new();
    for (name, file) in recorded::files(recorded::ZOOKEEPER, "snapshot.") {
        let zxid = name.split('.').nth(1).and_then(|hex| i64::from_str_radix(hex, 16).ok());
        let base = piece(BASE, &jute!(zxid.expect("a snapshot is named for its zxid")));
        seeds.push([&base[..], &piece(RAW_SNAPSHOT, &file)].concat());
        if !name.ends_with(".gz") {
            // The nodes have the first seal. The digest after it has another, and is not read.
            let is_sealed = |&end: &usize| {
                let seal = &file[end..end + SEAL_BYTES];
                seal == jute!(i64::from(simd_adler32::adler32(&&file[..end])), "/")
            };
            let end = (0..=file.len() - SEAL_BYTES).find(is_sealed).expect("it has a checksum");
            seeds.push([&base[..], &piece(SNAPSHOT, &file[..end]), &records].concat());
        }
    }
    seeds
}

/// Small, and with the kinds of node and record that the recordings lack.
fn written_seeds() -> Vec<Vec<u8>> {
    let open = &jute!(1, 31, "world", "anyone")[..];
    let node = |path: &str, owner: i64| {
        jute!(path, "data", 1i64, 1i64, 1i64, 0i64, 0i64, 0, 1, 0, owner, 1i64)
    };
    let nodes = [node("", 0), node("/a", 0), node("/a/_c_1-lock-0000000000", 7)].concat();
    let saved = jute!(&b"ZKSN"[..], 2, -1i64, 1, 7i64, 4000, 1, 1i64, open, &nodes[..], "/");
    let deletion = jute!("/b");
    let bodies = [
        (-10, jute!(4000)),
        (1, jute!("/b", "data", open, true, 2)),
        (19, jute!("/c", "data", open, 3)),
        (21, jute!("/t", "data", open, 4, 100i64)),
        (5, jute!("/a", "new", 1)),
        (7, jute!("/a", 1, 1, "ip", "10.0.0.0/8", 1)),
        (14, jute!(1, 2, deletion.len() as i32, &deletion[..])),
        (-11, jute!(0)),
    ];
    let record = |((kind, body), zxid): (&(i32, Vec<u8>), i64)| {
        piece(RECORD, &jute!(8i64, 0, zxid, 0i64, *kind, &body[..]))
    };
    let records: Vec<_> = bodies.iter().zip(2..).flat_map(record).collect();
    let saved = piece(SNAPSHOT, &saved);
    let served = |request: &Vec<u8>| [&saved[..], &piece(REQUEST, request)].concat();
    requests().iter().map(served).chain([[&saved[..], &records].concat()]).collect()
}
