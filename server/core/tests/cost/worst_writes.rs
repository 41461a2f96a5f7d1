//! Whatever admission lets through, apply does with work and memory in proportion to its size.

use crate::bench::Bench;
use crate::requests::*;
use fastrand::Rng;
use paddock_core::ids::SessionId;
use paddock_core::limits::{self, Limit};
use paddock_core::store::acl::{Identity, Scheme};
use paddock_core::store::work;
use paddock_core::wire::reply::Status;
use paddock_core::wire::{ErrorCode, Op, path};

const SEEDS: u64 = 4;
const REQUESTS_PER_SEED: usize = 150;
const DEPTH: usize = 1500;
const LARGE_NODES: usize = 16;
const MEGABYTE: usize = 1_000_000;

/// Applies the request, and fails the test if that costs more than `counted_bytes` allow.
fn apply_bounded(
    bench: &mut Bench,
    session: SessionId,
    request: &Request,
    counted_bytes: usize,
) -> Status {
    let most_bytes =
        limits::max_apply_allocation_bytes(counted_bytes, bench.store.tree.node_count());
    let mut status = Ok(());
    let mut work = 0;
    let allocation = allocation_counter::measure(|| {
        work = work::measure(|| status = bench.apply(session, request));
    });
    let what = format!("a {:?} of {counted_bytes} bytes", request.op);
    let allocated = allocation.bytes_total as usize;
    assert!(allocated <= most_bytes, "{what} allocated {allocated} bytes");
    assert!(work <= limits::max_apply_work(counted_bytes), "{what} did {work} units of work");
    status
}

/// An address, and as many digests as a connection may have.
fn identities(id_bytes: usize) -> Vec<Identity> {
    let digest = |number| Identity::digest(format!("{number:0id_bytes$}:secret").as_bytes());
    let address = Identity::new(Scheme::Ip, "10.0.78.31");
    (1..limits::MAX_IDENTITIES).map(digest).chain([address]).collect()
}

fn auth_acl(permissions: std::ops::Range<i32>) -> Vec<Entry> {
    permissions.map(|permissions| (permissions, "auth", String::new())).collect()
}

/// Fills the store with what makes small requests costly, and returns those nodes' paths. It
/// skips admission, so it includes what only an older program would have stored.
fn store_costly_nodes(bench: &mut Bench) -> Vec<String> {
    let session = bench.open_session(Vec::new());
    let mut store = |request| assert_eq!(bench.apply(session, &request), Ok(()));
    let mut paths = ["/ip", "/named", "/limited"].map(String::from).to_vec();

    let address = |n: i32| (ALL_PERMISSIONS, "ip", format!("10.0.{}.{}", n / 256, n % 256));
    store(create_with("/ip", b"", &(0..20_000).map(address).collect::<Vec<_>>(), PERSISTENT));
    let last_digest = identities(4000).into_iter().nth_back(1).unwrap().id;
    let user = |n| (ALL_PERMISSIONS, "sasl", format!("user{n}"));
    let mut named: Vec<_> = (0..20_000).map(user).collect();
    named.push((ALL_PERMISSIONS, "digest", last_digest.into()));
    store(create_with("/named", b"", &named, PERSISTENT));

    for number in 0..LARGE_NODES {
        paths.push(format!("/large{number}"));
        store(create(&format!("/large{number}"), &vec![0; MEGABYTE]));
    }
    for depth in 1..=DEPTH {
        store(create(&"/d".repeat(depth), b""));
        store(create(&[path::QUOTA, &"/d".repeat(depth)].concat(), b""));
    }
    paths.push("/d".repeat(DEPTH));
    store(create("/zookeeper/quota/d/zookeeper_limits", b"count=1"));
    store(create("/limited", b""));
    store(create("/zookeeper/quota/limited", b""));
    store(create("/zookeeper/quota/limited/zookeeper_limits", &vec![b','; MEGABYTE]));
    // The first write below a quota parses its text.
    store(create("/limited/first", b""));
    paths
}

/// From 1 to `most`, with small and large numbers equally likely.
fn size(random: &mut Rng, most: usize) -> usize {
    (most as f64).powf(random.f64() * 1.2).min(most as f64) as usize
}

fn random_acl(random: &mut Rng) -> Vec<Entry> {
    let first = random.i32(1..1000);
    let count = size(random, 2000) as i32;
    match random.u8(..5) {
        0 => auth_acl(first..first + count),
        1 => auth_acl(first..first + 1),
        2 => (0..count).map(|n| (ALL_PERMISSIONS, "ip", format!("{n:x}::/16"))).collect(),
        _ => open_acl(),
    }
}

/// Gives the operations of one request. They are alike, since one failure would end a multi.
fn random_ops(random: &mut Rng, paths: &[String]) -> impl FnMut(usize) -> Request + use<> {
    let path =
        if random.bool() { &paths[random.usize(..3)] } else { random.choice(paths).unwrap() };
    let path = if random.u8(..6) == 0 { "/d".repeat(DEPTH) } else { path.clone() };
    let acl = random_acl(random);
    let data = vec![1; size(random, 100)];
    let kind = random.u8(..6);
    move |number| match kind {
        0 => check(&path),
        1 => set_data(&format!("/large{}", number % LARGE_NODES), &data),
        2 => create_with(&format!("{path}/"), &data, &acl, EPHEMERAL_SEQUENTIAL),
        3 => {
            let acl = auth_acl(number as i32..number as i32 + 1);
            create_with(&format!("{path}/"), &data, &acl, EPHEMERAL_SEQUENTIAL)
        }
        4 => delete(&format!("/large{number}")),
        _ if number % 2 == 0 => create_with(&format!("{path}/brief"), &data, &acl, PERSISTENT),
        _ => delete(&format!("{path}/brief")),
    }
}

fn random_request(random: &mut Rng, paths: &[String]) -> Request {
    if random.u8(..8) == 0 {
        return set_acl("/d", &[random_acl(random), open_acl()].concat());
    }
    let mut op = random_ops(random, paths);
    let first = op(0);
    if first.op == Op::Create && random.u8(..3) == 0 {
        return first;
    }
    let most = limits::DEFAULT_REQUEST_BYTES / 4 / (first.body.len() + 16);
    let mut ops: Vec<_> = (0..size(random, most.max(1))).map(op).collect();
    // Undoing has its own costs, and it keeps the large nodes for the next request.
    if first.op != Op::Create || random.bool() {
        ops.push(check("/missing"));
    }
    multi(&ops)
}

#[test]
fn every_admitted_write_costs_in_proportion_to_its_size() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mut bench = Bench::default();
        let paths = store_costly_nodes(&mut bench);
        let mut refused = 0;
        for _ in 0..REQUESTS_PER_SEED {
            let mut held = identities(*random.choice(&[1, 200, 4000]).unwrap());
            held.drain(..*random.choice(&[0, 0, 60, 62]).unwrap());
            let session = bench.open_session(held);
            let request = random_request(&mut random, &paths);
            if bench.accept_batch(session, &request).is_err() {
                refused += 1;
                continue;
            }
            let _ = apply_bounded(&mut bench, session, &request, request.body.len());
            let close = Request { op: Op::CloseSession, body: Vec::new() };
            assert_eq!(apply_bounded(&mut bench, session, &close, request.body.len()), Ok(()));
        }
        assert!((1..REQUESTS_PER_SEED / 2).contains(&refused), "{refused} were refused");
    }
}

#[test]
fn a_denied_create_that_an_older_program_logged_expands_nothing() {
    let mut bench = Bench::default();
    let session = bench.open_session(identities(4000));
    let read_only = [(1, "world", "anyone".into())];
    assert_eq!(bench.apply(session, &create_with("/shut", b"", &read_only, PERSISTENT)), Ok(()));
    let request = create_with("/shut/a", b"", &auth_acl(0..2000), PERSISTENT);
    assert_eq!(
        bench.accept_batch(session, &request).unwrap_err().refusal.limit,
        Limit::AuthExpansion
    );
    let status = apply_bounded(&mut bench, session, &request, request.body.len());
    assert_eq!(status, Err(ErrorCode::NoAuth));
}

#[test]
fn a_session_cannot_own_more_than_its_end_can_delete() {
    let mut bench = Bench::default();
    let session = bench.open_session(Vec::new());
    let parent = format!("/{}", "x".repeat(MEGABYTE));
    assert_eq!(bench.apply(session, &create(&parent, b"")), Ok(()));
    let request = create_with(&format!("{parent}/"), b"", &open_acl(), EPHEMERAL_SEQUENTIAL);
    for _ in 0..limits::MAX_SESSION_EPHEMERAL_PATH_BYTES / MEGABYTE {
        assert!(bench.accept_batch(session, &request).is_ok());
        assert_eq!(bench.apply(session, &request), Ok(()));
    }
    let refused = bench.accept_batch(session, &request).unwrap_err();
    assert_eq!(refused.refusal.limit, Limit::SessionEphemeralPaths);
    assert_eq!(bench.apply(session, &delete(&format!("{parent}/0000000000"))), Ok(()));
    assert!(bench.accept_batch(session, &request).is_ok());
}
