//! What clients send, taken all the way through the log and into the tree.

use crate::bench::{Bench, handshake};
use crate::pool::Pool;
use crate::{Target, jute, piece, pieces, recorded};
use paddock_core::format::ClusterVersion;
use paddock_core::replica::ImageLoader;
use paddock_core::wire::jute::Reader;

pub const TARGET: Target = Target { name: "client_frames", run, seeds };

/// The bits of a piece's tag. Connections 0 and 1 begin with a session, and 2 and 3 with nothing.
const CONNECTION: u8 = 0b11;
const FIRST_BARE_CONNECTION: u8 = 2;
const UNFRAMED: u8 = 1 << 2;
const PIPELINED: u8 = 1 << 3;
const THEN_WAIT: u8 = 1 << 4;
const THEN_HANG_UP: u8 = 1 << 5;
/// These two count only in the first piece.
const RELOAD_AT_END: u8 = 1 << 6;
const VERSION_1: u8 = 1 << 7;

const WAIT_TICKS: u64 = 4;

thread_local! {
    /// For the old version and the newest.
    static POOLS: [Pool; 2] = Default::default();
}

/// Accepted if the last piece is answered.
fn run(input: &[u8]) -> bool {
    let Some((first_tag, _)) = pieces(input).next() else { return false };
    let version =
        if first_tag & VERSION_1 == 0 { ClusterVersion::NEWEST } else { ClusterVersion::V1 };
    let age = usize::from(version == ClusterVersion::NEWEST);
    let mut bench = POOLS.with(|pools| pools[age].take(|| Bench::alone(version)));
    let mut connections = [None; CONNECTION as usize + 1];
    let mut last = None;
    for (tag, bytes) in pieces(input) {
        let number = tag & CONNECTION;
        let connection = *connections[usize::from(number)].get_or_insert_with(|| {
            if number < FIRST_BARE_CONNECTION { bench.open_session() } else { bench.connect() }
        });
        last = Some(connection);
        bench.answered.clear();
        match tag & UNFRAMED {
            0 => bench.send_frame(connection, bytes),
            _ => bench.send(connection, bytes),
        }
        if tag & THEN_HANG_UP != 0 {
            let (clients, context) = bench.replica.clients_mut();
            clients.handle_disconnect(connection, context);
            connections[usize::from(number)] = None;
        }
        if tag & PIPELINED == 0 {
            bench.pass(if tag & THEN_WAIT == 0 { 0 } else { WAIT_TICKS });
        }
        bench.replica.assert_invariants();
    }
    bench.settle();
    bench.replica.assert_invariants();
    bench.replica.assert_tree_invariants();
    if first_tag & RELOAD_AT_END != 0 {
        reload(&mut bench);
    }
    last.is_some_and(|last| bench.answered.contains(&last))
}

/// Whatever state the clients reached must load again.
fn reload(bench: &mut Bench) {
    let blocks = bench.snapshot();
    let mut loader = ImageLoader::new(bench.replica.store().state.version, &blocks[0])
        .expect("the first block loads");
    blocks[1..].iter().for_each(|block| loader.add_block(block).expect("each block loads"));
    loader.finish().expect("the tree is the one that was saved");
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

/// A real client's whole connection, and its handshake with each few of its requests.
fn recorded_seeds(stream: &[u8]) -> Vec<Vec<u8>> {
    const REQUESTS_PER_SEED: usize = 4;
    let mut stream = Reader(stream);
    let frames = std::iter::from_fn(|| stream.bytes().ok());
    let pieces: Vec<_> = frames.map(|frame| piece(FIRST_BARE_CONNECTION, frame)).collect();
    let (handshake, requests) = pieces.split_first().expect("a connection has a handshake");
    let parts = requests.chunks(REQUESTS_PER_SEED).chain([requests]);
    parts.map(|part| [&handshake[..], &part.concat()].concat()).collect()
}

fn seeds() -> Vec<Vec<u8>> {
    let requests = requests();
    let all: Vec<_> = requests.iter().map(|request| piece(0, request)).collect();
    let proof = r#"username="bob",realm="r",cnonce="c",digest-uri="u",response=0,authzid="a""#;
    let mut seeds = vec![
        piece(FIRST_BARE_CONNECTION, &handshake()),
        // The proof is wrong, which ends that connection but no other.
        [piece(1, &jute!(1, 102, "")), piece(1, &jute!(1, 102, proof)), all[0].clone()].concat(),
        piece(1, &jute!(1, -11)),
        [piece(RELOAD_AT_END | VERSION_1, &requests[0]), all[1..].concat()].concat(),
    ];
    let create = piece(RELOAD_AT_END, &requests[0]);
    seeds.extend(all.iter().map(|one| [&create[..], one].concat()));
    seeds.push([create, all[1..].concat()].concat());
    seeds.extend(recorded::contents(recorded::CLIENTS, "").flat_map(|one| recorded_seeds(&one)));
    seeds
}
