//! What clients send, taken all the way through the log and into the tree.

use crate::bench::{Bench, handshake};
use crate::{Target, jute, piece, pieces};
use paddock_core::replica::{ImageLoader, SnapshotPart};

pub const TARGET: Target = Target { name: "client_frames", run, seeds };

/// The bits of a piece's tag. Connections 0 and 1 have a session, and 2 and 3 have sent nothing.
const CONNECTION: u8 = 0b11;
const UNFRAMED: u8 = 1 << 2;
const PIPELINED: u8 = 1 << 3;
const THEN_WAIT: u8 = 1 << 4;
const THEN_HANG_UP: u8 = 1 << 5;

fn run(input: &[u8]) -> bool {
    let mut bench = Bench::serving(1);
    let connections =
        [bench.open_session(), bench.open_session(), bench.connect(), bench.connect()];
    for (tag, bytes) in pieces(input) {
        let connection = connections[usize::from(tag & CONNECTION)];
        match tag & UNFRAMED {
            0 => bench.send_frame(connection, bytes),
            _ => bench.send(connection, bytes),
        }
        if tag & THEN_HANG_UP != 0 {
            let (clients, context) = bench.replicas[0].clients_mut();
            clients.handle_disconnect(connection, context);
        }
        if tag & PIPELINED == 0 {
            bench.pass(if tag & THEN_WAIT == 0 { 0 } else { 4 });
        }
    }
    bench.settle();

    // Whatever state the clients reached must load again.
    let blocks = snapshot(&mut bench);
    let mut loader = ImageLoader::new(bench.replicas[0].store().state.version, &blocks[0])
        .expect("the first block loads");
    blocks[1..].iter().for_each(|block| loader.add_block(block).expect("each block loads"));
    loader.finish().expect("the tree is the one that was saved");
    let (clients, _) = bench.replicas[0].clients_mut();
    !clients.is_finished(connections[0])
}

pub fn snapshot(bench: &mut Bench) -> Vec<Vec<u8>> {
    let replica = &mut bench.replicas[0];
    replica.want_snapshot();
    let blocks = std::iter::from_fn(|| match replica.poll_snapshot_part()? {
        SnapshotPart::Begin { block, .. } | SnapshotPart::Block(block) => Some(block),
        SnapshotPart::End => None,
    });
    blocks.collect()
}

/// One of nearly every request, each with its xid and opcode.
pub fn requests() -> Vec<Vec<u8>> {
    let open = &jute!(1, 31, "world", "anyone")[..];
    let create = |path: &str, flags: i32| jute!(path, "data", open, flags);
    let limits = "count=1,bytes=9=;byteHardLimit=99;countHardLimit=9";
    let bodies = [
        (1, create("/a", 0)),
        (15, create("/a/_c_1-lock-", 3)),
        (1, create("/a/1__rlock__", 3)),
        (19, create("/c", 4)),
        (21, jute!(&create("/t", 5)[..], 100i64)),
        (1, create("/zookeeper/quota/a", 0)),
        (1, jute!("/zookeeper/quota/a/zookeeper_limits", limits, open, 0)),
        (100, jute!(0, "digest", "bob:secret")),
        (7, jute!("/t", 2, 31, "auth", "", 1, "ip", "10.0.0.0/8", -1)),
        (3, jute!("/b", true)),
        (4, jute!("/a", true)),
        (12, jute!("/a", true)),
        (106, jute!("/", 1)),
        (5, jute!("/a", "new", -1)),
        (6, jute!("/a")),
        (14, jute!(1, false, -1, &create("/b", 1)[..], 13, false, -1, "/a", 7, -1, true, -1)),
        (22, jute!(4, false, -1, "/a", false, 8, false, -1, "/", false, -1, true, -1)),
        (2, jute!("/c", -1)),
        (9, jute!("/")),
        (105, jute!(0i64, 1, "/a", 1, "/x", 1, "/a", 1, "/p", 1, "/")),
        (17, jute!("/a", 3)),
        (18, jute!("/a", 3)),
        (103, jute!("/")),
        (104, jute!("/")),
        (107, Vec::new()),
        (16, jute!("server.4=h:1:2:observer;3", "0", -1, -1i64)),
        (102, jute!("")),
    ];
    bodies.map(|(op, body)| jute!(1, op, &body[..])).into()
}

fn seeds() -> Vec<Vec<u8>> {
    let all: Vec<_> = requests().iter().map(|request| piece(0, request)).collect();
    let proof = r#"username="bob",realm="r",cnonce="c",digest-uri="u",response=0,authzid="a""#;
    let others = [
        piece(2, &handshake()),
        piece(2 | UNFRAMED, b"ruok"),
        [piece(1, &jute!(1, 102, "")), piece(1, &jute!(1, 102, proof))].concat(),
        piece(1, &jute!(1, -11)),
    ];
    let after_a_create = all.iter().map(|one| [&all[0][..], one].concat());
    after_a_create.chain([all.concat()]).chain(others).collect()
}
