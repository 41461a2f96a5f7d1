//! ZooKeeper's snapshot and transaction log, imported and then served from. The pieces get right
//! checksums.

use crate::bench::Bench;
use crate::client_frames::requests;
use crate::{Target, jute, piece, pieces};
use paddock_core::ids::Zxid;
use paddock_core::replica::Image;
use paddock_core::store::members::Member;
use paddock_server::import::{log, rebuild::Rebuild, snapshot};

pub const TARGET: Target = Target { name: "zookeeper_files", run, seeds };

const SNAPSHOT: u8 = 0;
const RECORD: u8 = 1;
const RAW_SNAPSHOT: u8 = 2;

fn run(input: &[u8]) -> bool {
    let (mut saved, mut logged) = (Vec::new(), jute!(&b"ZKLG"[..], 2, 0i64));
    for (tag, bytes) in pieces(input) {
        let checksum = i64::from(simd_adler32::adler32(&bytes));
        match tag % 4 {
            SNAPSHOT => saved = jute!(bytes, checksum, "/"),
            RECORD => logged.extend(jute!(checksum, bytes.len() as i32, bytes, &b"B"[..])),
            RAW_SNAPSHOT => saved = bytes.into(),
            _ => logged.extend(bytes),
        }
    }
    let mut rebuild = Rebuild::new(Zxid(1), 0);
    let imported = (snapshot::decompress(saved))
        .and_then(|bytes| snapshot::load(&bytes, &mut rebuild))
        .and_then(|()| log::read(&logged[..], |record| rebuild.replay(record)))
        .and_then(|()| rebuild.finish());
    let Ok(store) = imported else { return false };
    let image = Image::adopt(store).bootstrap(&[Member::default()]);
    let mut bench = Bench::new(Bench::replica(0, &[], image, None).into_iter().collect());
    bench.pass(1);
    let connection = bench.open_session();
    requests().iter().for_each(|request| bench.send_frame(connection, request));
    bench.pass(5);
    true
}

fn seeds() -> Vec<Vec<u8>> {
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
    vec![piece(SNAPSHOT, &saved), [piece(SNAPSHOT, &saved), records].concat()]
}
