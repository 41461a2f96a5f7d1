//! A change of the lock patterns is applied to the existing znodes in slices.

use crate::requests::*;
use crate::server::Server;
use paddock_core::format::{self, Convert};
use paddock_core::ids::ConnectionId;
use paddock_core::store::command::LockPattern;
use paddock_core::view::LockKind;
use paddock_core::wire::Op;

const TIMEOUT_MS: i32 = 40_000;
const UNLIMITED: usize = usize::MAX / 2;
const NODE_EXISTS: i32 = -110;
const QUEUED_LOCKS: usize = 20;
/// More than one tick searches for watches.
const JOBS: usize = 1500;

fn job(number: usize) -> String {
    format!("/jobs/{number}")
}

/// Some locks are recognised from the start, and each of those has a waiter. The jobs are not.
fn server_with_jobs(slice_work: usize) -> (Server, ConnectionId) {
    let mut server = Server::new(slice_work);
    let [holder, other] = [(); 2].map(|()| server.open_session(TIMEOUT_MS));
    server.ok(holder, ["/jobs", "/locks"].map(|path| create(path, b"")));
    server.ok(holder, (0..JOBS).map(|number| ephemeral(&job(number))));
    for lock in (0..QUEUED_LOCKS).map(|number| format!("/locks/{number}")) {
        let contender =
            || create_with(&format!("{lock}/lock-"), b"", &open_acl(), EPHEMERAL_SEQUENTIAL);
        server.ok(holder, [create(&lock, b""), contender()]);
        server.ok(other, [contender()]);
    }
    server.ok(holder, [ephemeral("/locks/single")]);
    assert_eq!(server.call(other, [ephemeral("/locks/single")]), [NODE_EXISTS]);
    (server, other)
}

/// Returns once the first slice of the change has been applied.
fn declare_jobs_as_locks(server: &mut Server) {
    let mut settings = server.replica.settings().clone();
    let pattern = LockPattern { pattern: "/jobs/*".into(), kind: Some(LockKind::Mutex), limit: 1 };
    settings.shared.lock_patterns.push(pattern);
    server.replica.set_settings(settings);
    server.advance_clock_one_tick();
    while server.replica.store().state.settings.lock_patterns.is_empty() {
        server.step();
    }
}

fn held_and_awaited(server: &Server) -> (usize, usize) {
    let gauges = server.replica.monitor().lock_gauges(0).map(|(_, gauges)| gauges);
    gauges.fold((0, 0), |(held, awaited), one| (held + one.held, awaited + one.waiters))
}

#[test]
fn the_size_of_slices_does_not_change_which_locks_are_found() {
    let found = [UNLIMITED, 1, 100].map(|slice_work| {
        let (mut server, _) = server_with_jobs(slice_work);
        server.records.clear();
        declare_jobs_as_locks(&mut server);
        server.settle();
        assert_eq!(held_and_awaited(&server), (JOBS + QUEUED_LOCKS + 1, QUEUED_LOCKS + 1));
        assert!(server.records.is_empty());
        format::encode(&server.replica.monitor().to_format())
    });
    assert!(found[0] == found[1] && found[0] == found[2]);
}

#[test]
fn meanwhile_reads_are_answered_and_the_gauges_are_the_old_ones_or_the_new_ones() {
    let (mut server, reader) = server_with_jobs(100);
    let (held, awaited) = held_and_awaited(&server);
    declare_jobs_as_locks(&mut server);
    let mut gauges = Vec::new();
    while server.replica.is_mid_entry() {
        gauges.push(held_and_awaited(&server));
        server.send(reader, &read(Op::Exists, &job(0)));
        server.step();
        assert_eq!(server.messages(reader).len(), 1);
    }
    assert!(gauges.len() > JOBS / 10, "{} steps", gauges.len());
    gauges.dedup();
    assert_eq!(gauges, [(held, awaited), (held + JOBS, awaited)]);
}

#[test]
fn a_session_that_watched_a_znode_before_it_was_a_lock_becomes_its_waiter() {
    let (mut server, watcher) = server_with_jobs(100);
    server.ok(watcher, (0..JOBS).map(|number| watch(Op::Exists, &job(number))));
    server.pass_seconds(1);
    let (held, awaited) = held_and_awaited(&server);
    declare_jobs_as_locks(&mut server);
    server.pass_seconds(1);
    assert_eq!(held_and_awaited(&server), (held + JOBS, awaited + JOBS));
}

/// How many steps a change of the patterns takes, if one lock has this many waiters.
fn steps_with_waiters(contend: &Request, waiter_count: usize) -> usize {
    let mut server = Server::new(1);
    let holder = server.open_session(TIMEOUT_MS);
    server.ok(holder, [create("/locks", b""), contend.clone()]);
    for _ in 0..waiter_count {
        let waiter = server.open_session(TIMEOUT_MS);
        server.call(waiter, [contend.clone()]);
    }
    declare_jobs_as_locks(&mut server);
    let steps = std::iter::from_fn(|| server.step().then_some(())).count();
    assert_eq!(held_and_awaited(&server), (1, waiter_count));
    steps
}

#[test]
fn the_waiters_of_a_crowded_lock_are_kept_and_freed_one_at_a_step() {
    const WAITERS: usize = 200;
    let sequential = create_with("/locks/lock-", b"", &open_acl(), EPHEMERAL_SEQUENTIAL);
    // Each waiter is copied and freed. One that has a node is found first.
    for (contend, steps_each) in [(ephemeral("/locks/single"), 2), (sequential, 3)] {
        let steps = [0, WAITERS].map(|count| steps_with_waiters(&contend, count));
        assert!(steps[1] >= steps[0] + steps_each * WAITERS, "{steps:?}");
    }
}
