//! Long work is done in slices: no step is large, and no client can tell where the slices end.

use crate::requests::*;
use crate::server::{EVENT_XID, Message, Server};
use paddock_core::clients::CloseReason;
use paddock_core::format::ClusterVersion;
use paddock_core::format::snapshot::FirstBlock;
use paddock_core::history::{self, Scope, Selection};
use paddock_core::ids::ConnectionId;
use paddock_core::replica::{ImageLoader, SnapshotPart};
use paddock_core::wire::Op;

const SHORT_TIMEOUT_MS: i32 = 4000;
const LONG_TIMEOUT_MS: i32 = 40_000;
const UNLIMITED: usize = usize::MAX / 2;
const LOCKS: usize = 60;
const NO_NODE: i32 = -101;
const NODE_EXISTS: i32 = -110;

fn contender(lock: usize) -> Request {
    create_with(&format!("/locks/{lock}/lock-"), b"me", &open_acl(), EPHEMERAL_SEQUENTIAL)
}

fn holder_of(lock: usize) -> String {
    format!("/locks/{lock}/lock-0000000000")
}

/// Returns a session that holds `LOCKS` locks, half of which it took in one multi.
fn hold_locks(server: &mut Server, timeout_ms: i32) -> ConnectionId {
    let owner = server.open_session(timeout_ms);
    server.ok(owner, [create("/locks", b""), create("/other", b"")]);
    server.ok(owner, (0..LOCKS).map(|lock| create(&format!("/locks/{lock}"), b"")));
    server.ok(owner, [multi(&Vec::from_iter((0..LOCKS / 2).map(contender)))]);
    server.ok(owner, (LOCKS / 2..LOCKS).map(contender));
    owner
}

/// Everything that can be seen of a session's expiry, and of the end of idle waits after it.
fn observe_expiry(slice_work: usize) -> (Vec<String>, usize) {
    let mut server = Server::new(slice_work);
    let owner = hold_locks(&mut server, SHORT_TIMEOUT_MS);
    let [waiter, watcher] = [(); 2].map(|()| server.open_session(LONG_TIMEOUT_MS));
    server.ok(waiter, (0..LOCKS).map(contender));
    server.ok(waiter, (0..LOCKS).map(|lock| watch(Op::Exists, &holder_of(lock))));
    let singles = || (0..LOCKS).map(|lock| ephemeral(&format!("/locks/single-{lock}")));
    server.ok(waiter, singles());
    for without_node in [owner, watcher] {
        assert_eq!(server.call(without_node, singles()), [NODE_EXISTS; LOCKS]);
    }
    server.ok(watcher, [watch_subtree("/"), watch(Op::GetChildren, "/locks/7")]);
    (server.records, server.largest_step) = Default::default();

    server.pass_seconds(8);
    let events = [waiter, watcher].map(|connection| server.messages(connection));
    assert_eq!(events.each_ref().map(Vec::len), [LOCKS, LOCKS + 1]);
    assert!(events.iter().flatten().all(|event| event.zxid == events[0][0].zxid));
    // For each lock a hold ends and one begins, and two sessions give up on each single one.
    assert_eq!(server.records.len(), 4 * LOCKS + 1);

    server.replica.flush_history();
    let all = Selection { path: "/".into(), scope: Scope::Subtree, with_data: true };
    let blocks = server.history.try_iter().filter(|block| !block.bytes.is_empty());
    let recorded = blocks.flat_map(|block| history::decode(&block.bytes, &all).unwrap().events);
    let mut seen: Vec<_> = recorded.map(|event| format!("{event:?}")).collect();
    seen.sort();
    seen.extend(events.iter().flatten().map(|event| format!("{event:?}")));
    seen.extend(server.records.iter().map(|record| format!("{record:?}")));
    seen.push(server.replica.store().digest().to_string());
    (seen, server.largest_step)
}

#[test]
fn the_size_of_slices_changes_no_event_record_or_history() {
    let (whole, largest_step) = observe_expiry(UNLIMITED);
    assert!(largest_step > 4 * LOCKS);
    for slice_work in [1, 7, 40] {
        let (sliced, largest_step) = observe_expiry(slice_work);
        assert_eq!(sliced, whole, "in slices of {slice_work}");
        assert!(largest_step <= slice_work + 3, "{largest_step} in a slice of {slice_work}");
    }
}

/// Returns the answer, if it comes within one step.
fn ask(server: &mut Server, connection: ConnectionId, request: &Request) -> Option<Message> {
    server.send(connection, request);
    server.step();
    server.messages(connection).into_iter().find(|message| message.xid != EVENT_XID)
}

#[test]
fn while_a_session_ends_reads_show_none_of_it_or_wait_for_all_of_it() {
    let (first, last) = (holder_of(LOCKS - 1), holder_of(0));
    let first_parent = format!("/locks/{}", LOCKS - 1);
    let answered = [
        read(Op::Exists, "/"),
        read(Op::GetChildren, "/locks"),
        read(Op::GetData, "/other"),
        read(Op::Exists, "/other/missing"),
        read(Op::Exists, &first_parent),
        read(Op::GetData, &first_parent),
    ];
    let delayed = [
        read(Op::Exists, &first),
        read(Op::GetData, &last),
        read(Op::GetChildren, &first_parent),
        read(Op::GetChildren2, "/locks/0"),
        read(Op::GetAllChildrenNumber, "/"),
        Request { op: Op::MultiRead, ..multi(&[answered[2].clone(), read(Op::GetData, &last)]) },
        watch_subtree("/other"),
    ];
    let mut server = Server::new(1);
    let owner = hold_locks(&mut server, LONG_TIMEOUT_MS);
    let [bystander, woken] = [(); 2].map(|()| server.open_session(LONG_TIMEOUT_MS));
    let readers = delayed.each_ref().map(|_| server.open_session(LONG_TIMEOUT_MS));
    server.ok(woken, [watch(Op::Exists, &first)]);
    let before = answered.each_ref().map(|request| ask(&mut server, bystander, request).unwrap());

    server.send(owner, &close());
    while server.messages(woken).is_empty() {
        assert!(server.step());
    }
    for (request, before) in answered.iter().zip(&before) {
        assert_eq!(ask(&mut server, bystander, request).as_ref(), Some(before));
    }
    let waiting = || readers.into_iter().zip(&delayed).chain([(woken, &answered[4])]);
    for (reader, request) in waiting() {
        assert_eq!(ask(&mut server, reader, request), None, "{:?}", request.op);
    }
    assert!(server.replica.store().is_ending_session() && server.messages(owner).is_empty());

    server.settle();
    assert_eq!(server.messages(owner)[0].zxid, before[0].zxid + 1);
    assert_eq!(ask(&mut server, bystander, &delayed[1]).unwrap().error, NO_NODE);
    for (reader, request) in waiting() {
        let after = ask(&mut server, bystander, request).unwrap();
        assert_eq!(server.messages(reader), [after], "{:?}", request.op);
    }
}

/// A server that halts closes all connections, and never finishes the end of the session.
#[test]
fn a_closed_connection_that_waited_for_the_end_of_a_session_leaves_no_work() {
    let mut server = Server::new(1);
    let owner = hold_locks(&mut server, LONG_TIMEOUT_MS);
    let reader = server.open_session(LONG_TIMEOUT_MS);
    server.send(owner, &close());
    while server.replica.store().tree.ephemeral_count() == LOCKS {
        assert!(server.step());
    }
    assert_eq!(ask(&mut server, reader, &read(Op::Exists, &holder_of(0))), None);
    let (clients, _) = server.replica.clients_mut();
    clients.close_all(CloseReason::NotServing);
    clients.take_dirty(&mut Vec::new());
    assert!(!clients.has_dirty());
}

#[test]
fn sessions_that_expire_together_go_a_few_at_a_step() {
    let mut server = Server::new(10);
    for number in 0..100 {
        let session = server.open_session(SHORT_TIMEOUT_MS);
        server.ok(session, [ephemeral(&format!("/member-{number}"))]);
    }
    server.pass_seconds(5);
    assert_eq!(server.replica.store().state.sessions.count(), 0);
    assert!((2..=10).contains(&server.largest_step), "{}", server.largest_step);
}

#[test]
fn a_slice_takes_fewer_creates_than_sets() {
    fn most_replies_in_a_step(server: &mut Server, request: impl Fn(usize) -> Request) -> usize {
        let session = server.open_session(LONG_TIMEOUT_MS);
        (0..400).for_each(|number| server.send(session, &request(number)));
        let mut counts = Vec::new();
        while counts.iter().sum::<usize>() < 400 {
            server.step();
            counts.push(server.messages(session).iter().filter(|reply| reply.error == 0).count());
            assert!(counts.len() < 1000, "a write failed");
        }
        counts.into_iter().max().unwrap()
    }
    let mut server = Server::new(100);
    let creates = most_replies_in_a_step(&mut server, |number| create(&format!("/{number}"), b""));
    let sets =
        most_replies_in_a_step(&mut server, |number| set_data(&format!("/{number}"), b"new"));
    assert!(4 * creates <= sets && sets <= 100, "{creates} creates, {sets} sets");
}

#[test]
fn a_sweep_takes_several_ticks_and_misses_no_container() {
    const CONTAINERS: usize = 6000;
    let mut server = Server::new(UNLIMITED);
    let nodes_before = server.replica.store().tree.node_count();
    let owner = server.open_session(LONG_TIMEOUT_MS);
    let pair = |number| [container(&format!("/{number}")), ephemeral(&format!("/{number}/e"))];
    server.ok(owner, (0..CONTAINERS).flat_map(pair).chain([close()]));
    assert_eq!(server.replica.store().tree.node_count(), nodes_before + CONTAINERS);
    server.pass_seconds(2);
    assert_eq!(server.replica.store().tree.node_count(), nodes_before);
}

#[test]
fn a_snapshot_waits_for_the_entry_and_then_takes_its_locks_a_few_at_a_time() {
    let mut server = Server::new(4);
    let owner = hold_locks(&mut server, LONG_TIMEOUT_MS);
    let waiter = server.open_session(LONG_TIMEOUT_MS);
    server.ok(waiter, (0..LOCKS).map(contender));
    server.send(owner, &close());
    while !server.replica.is_mid_entry() {
        assert!(server.step());
    }
    let wanted_index = server.replica.want_snapshot();
    while server.replica.is_mid_entry() {
        assert!(server.replica.poll_snapshot_part().is_none());
        server.step();
    }

    server.send(waiter, &close());
    let mut calls = 0;
    let (index, block) = loop {
        calls += 1;
        if let Some(SnapshotPart::Begin { index, block, .. }) = server.replica.poll_snapshot_part()
        {
            break (index, block);
        }
        server.step();
    };
    assert!(calls >= LOCKS / 4 && index == wanted_index);
    let stored: FirstBlock = paddock_core::format::decode(&block).unwrap();
    assert_eq!((stored.monitor.locks.by_path.len(), stored.state.sessions.live.len()), (LOCKS, 1));

    server.settle();
    assert_eq!(server.replica.store().tree.ephemeral_count(), 0);
    let mut loader = ImageLoader::new(ClusterVersion::NEWEST, &block).unwrap();
    while let Some(SnapshotPart::Block(block)) = server.replica.poll_snapshot_part() {
        loader.add_block(&block).unwrap();
    }
    assert_eq!(loader.finish().unwrap().store.tree.ephemeral_count(), LOCKS);
}
