//! Clients that reconnect set their watches again a part at a time, and miss no change meanwhile.

use crate::requests::*;
use crate::server::{EVENT_XID, Message, Server};
use paddock_core::replica::DEFAULT_SLICE_WORK;
use paddock_core::wire::jute::Reader;
use paddock_core::wire::{ErrorCode, Op};

const TIMEOUT_MS: i32 = 10_000;
const MOST_WATCHES_IN_A_STEP: usize = 10_000;

fn paths(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("/{number}")).collect()
}

fn watch_count(server: &Server) -> usize {
    server.replica.clients().watches.counts().total()
}

fn set_budget(server: &mut Server, bytes: usize) {
    let mut settings = server.replica.settings().clone();
    settings.clients.budget_bytes = bytes;
    server.replica.set_settings(settings);
}

/// The path of each event, and the error of each reply, in the order in which they came.
fn outline(messages: &[Message]) -> Vec<Result<String, i32>> {
    let path_of = |event: &Message| Reader(&event.body[8..]).text().unwrap().into_owned();
    let outline_of =
        |one: &Message| if one.xid == EVENT_XID { Ok(path_of(one)) } else { Err(one.error) };
    messages.iter().map(outline_of).collect()
}

#[test]
fn no_step_sets_many_watches_whether_one_client_lists_them_or_many() {
    for (client_count, watches_each) in [(1, 60_000), (200, 300)] {
        let mut server = Server::new(DEFAULT_SLICE_WORK);
        let bystander = server.open_session(TIMEOUT_MS);
        let clients = server.open_sessions(client_count, TIMEOUT_MS);
        let request = set_watches(0, [&[], &paths(watches_each), &[]]);
        clients.iter().for_each(|&client| server.send(client, &request));

        let mut before = 0;
        while before < client_count * watches_each {
            server.send(bystander, &read(Op::Exists, "/"));
            let has_more_to_do = server.step();
            assert_eq!(outline(&server.messages(bystander)), [Err(0)]);
            let now = watch_count(&server);
            assert!((1..=MOST_WATCHES_IN_A_STEP).contains(&(now - before)), "{before} to {now}");
            assert!(has_more_to_do || now == client_count * watches_each);
            before = now;
        }
        server.settle();
        assert!(clients.iter().all(|&client| outline(&server.messages(client)) == [Err(0)]));
    }
}

#[test]
fn a_change_between_two_parts_gives_one_event_before_any_later_reply() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let (client, writer) = (server.open_session(TIMEOUT_MS), server.open_session(TIMEOUT_MS));
    let paths = paths(60_000);
    let changed = [&paths[0], &paths[paths.len() - 1]];
    server.send(client, &set_watches(0, [&[], &paths, &[]]));
    server.send(client, &read(Op::Exists, changed[1]));
    changed.iter().for_each(|path| server.send(writer, &create(path, b"")));
    while server.replica.store().tree.get(changed[1]).is_none() {
        assert!(server.step());
    }
    assert!(watch_count(&server) < paths.len() / 2, "the change came after the last part");
    server.settle();

    let [first, last] = changed.map(|path| Ok(path.clone()));
    assert_eq!(outline(&server.messages(client)), [first, last, Err(0), Err(0)]);
    assert_eq!(watch_count(&server), paths.len() - changed.len());
}

#[test]
fn watches_are_set_after_an_earlier_write_and_before_a_later_one() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let client = server.open_session(TIMEOUT_MS);
    let paths = paths(20_000);
    let (earlier, later) = (&paths[0], &paths[paths.len() - 1]);
    let watches = set_watches(0, [&[], &paths, &[]]);
    for request in [create(earlier, b""), watches, create(later, b""), delete(later)] {
        server.send(client, &request);
    }
    server.settle();

    let expected = [Err(0), Ok(earlier.clone()), Err(0), Ok(later.clone()), Err(0), Err(0)];
    assert_eq!(outline(&server.messages(client)), expected);
}

#[test]
fn a_request_that_is_cut_short_sets_no_watch() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let client = server.open_session(TIMEOUT_MS);
    let mut request = set_watches(0, [&[], &paths(1000), &[]]);
    request.body.pop();

    assert_eq!(server.call(client, [request]), [ErrorCode::Marshalling as i32]);
    assert_eq!(watch_count(&server), 0);
}

#[test]
fn a_client_that_leaves_between_two_parts_leaves_no_watch() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let client = server.open_session(TIMEOUT_MS);
    server.send(client, &set_watches(0, [&[], &paths(60_000), &[]]));
    server.step();
    assert!((1..60_000).contains(&watch_count(&server)));

    let (clients, context) = server.replica.clients_mut();
    clients.handle_disconnect(client, context);
    server.settle();
    assert_eq!(watch_count(&server), 0);
}

#[test]
fn every_part_of_every_list_is_compared_with_what_the_client_has_seen() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let client = server.open_session(TIMEOUT_MS);
    let paths = paths(5000);
    server.ok(client, paths.iter().map(|path| create(path, b"")));
    let seen = server.replica.store().state.last_zxid.0;
    let (changed, parent) = (&paths[4000], &paths[4500]);
    let child = format!("{parent}/child");
    server.ok(client, [set_data(changed, b"new"), create(&child, b"")]);

    server.send(client, &set_watches(seen, [&paths, std::slice::from_ref(&child), &paths]));
    server.settle();
    let expected = [Ok(changed.clone()), Ok(child), Ok(parent.clone()), Err(0)];
    assert_eq!(outline(&server.messages(client)), expected);
    assert_eq!(server.replica.clients().watches.counts().0, [4999, 4999, 0, 0]);
}

#[test]
fn one_request_is_finished_before_the_next_begins_and_clients_take_turns() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let clients = [(); 3].map(|()| server.open_session(TIMEOUT_MS));
    let paths = paths(20_000);
    for client in clients {
        for half in paths.chunks(10_000) {
            server.send(client, &set_watches(0, [&[], half, &[]]));
        }
    }

    let mut answered = Vec::new();
    let mut has_more_to_do = true;
    while has_more_to_do {
        has_more_to_do = server.step();
        for (number, client) in clients.into_iter().enumerate() {
            let replies = server.messages(client);
            answered.extend(replies.iter().map(|_| (number, watch_count(&server) / 10_000)));
        }
    }
    assert_eq!(answered, [(0, 1), (1, 2), (2, 3), (0, 4), (1, 5), (2, 6)]);
}

#[test]
fn requests_that_wait_do_not_fill_the_client_buffers() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    set_budget(&mut server, 1 << 20);
    let clients = server.open_sessions(200, TIMEOUT_MS);
    let request = set_watches(0, [&[], &paths(1200), &[]]);
    clients.iter().for_each(|&client| server.send(client, &request));
    server.settle();

    assert!(clients.iter().all(|&client| outline(&server.messages(client)) == [Err(0)]));
}

#[test]
fn a_large_read_and_a_few_watches_do_not_wait_for_the_watches_of_a_crowd() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let [crowd, reader, watcher] = [(); 3].map(|()| server.open_session(TIMEOUT_MS));
    server.ok(reader, [create("/large", &[0; 100_000])]);
    server.send(crowd, &set_watches(0, [&[], &paths(60_000), &[]]));
    server.send(reader, &read(Op::GetData, "/large"));
    server.send(watcher, &set_watches(0, [&[], &paths(10), &[]]));
    server.step();
    server.step();

    let reply_counts = [crowd, reader, watcher].map(|client| server.messages(client).len());
    assert_eq!(reply_counts, [0, 1, 1]);
}

#[test]
fn missed_events_wait_for_their_client_to_read_although_memory_is_short() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    set_budget(&mut server, 2 << 20);
    let client = server.open_session(TIMEOUT_MS);
    let deleted = paths(100_000);
    server.send(client, &set_watches(0, [&deleted, &[], &[]]));
    server.settle();

    let expected: Vec<_> = deleted.into_iter().map(Ok).chain([Err(0)]).collect();
    assert!(outline(&server.messages(client)) == expected);
}

#[test]
fn watches_are_set_although_reads_leave_almost_none_of_each_step() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let [client, reader] = [(); 2].map(|()| server.open_session(TIMEOUT_MS));
    // Each of these counts as 256 bytes of work, and has a reply of 81.
    let reads = Request { op: Op::MultiRead, ..multi(&vec![read(Op::GetData, "/"); 6200]) };
    server.send(client, &set_watches(0, [&[], &paths(10_000), &[]]));
    (0..100).for_each(|_| server.send(reader, &reads));
    for _ in 0..80 {
        server.step();
    }

    assert_eq!(outline(&server.messages(client)), [Err(0)]);
    assert!(server.messages(reader).len() < 100, "the reads had ended");
}
