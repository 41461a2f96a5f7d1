//! Large requests take turns, however many clients send them at once, and small ones go between.

use crate::requests::*;
use crate::server::Server;
use paddock_core::ids::ConnectionId;
use paddock_core::replica::DEFAULT_SLICE_WORK;
use paddock_core::wire::Op;

const TIMEOUT_MS: i32 = 10_000;
const MOST_REPLY_BYTES_IN_A_STEP: usize = 8 << 20;

/// Steps until nothing is left to do, while a bystander reads. Returns the sizes of the replies that
/// `clients` got in each step.
fn replies_by_step(server: &mut Server, clients: &[ConnectionId]) -> Vec<Vec<usize>> {
    let (&bystander, crowd) = clients.split_first().unwrap();
    let mut steps = Vec::new();
    loop {
        server.send(bystander, &read(Op::Exists, "/"));
        let has_more_to_do = server.step();
        assert_eq!(server.messages(bystander).len(), 1);
        let replies: Vec<_> = crowd.iter().flat_map(|&client| server.messages(client)).collect();
        assert!(replies.iter().all(|reply| reply.error == 0));
        steps.push(replies.iter().map(|reply| reply.body.len()).collect());
        if !has_more_to_do {
            return steps;
        }
    }
}

#[test]
fn no_step_builds_many_bytes_of_replies_whether_they_are_large_or_many() {
    for (data_bytes, client_count, reads_each) in [(1_000_000, 150, 1), (10_000, 100, 50)] {
        let mut server = Server::new(DEFAULT_SLICE_WORK);
        let clients = server.open_sessions(1 + client_count, TIMEOUT_MS);
        server.ok(clients[0], [create("/config", &vec![0; data_bytes])]);
        for &client in &clients[1..] {
            (0..reads_each).for_each(|_| server.send(client, &read(Op::GetData, "/config")));
        }

        let steps = replies_by_step(&mut server, &clients);
        assert_eq!(steps.concat().len(), client_count * reads_each);
        let most_bytes = steps.iter().map(|sizes| sizes.iter().sum::<usize>()).max().unwrap();
        assert!(most_bytes <= MOST_REPLY_BYTES_IN_A_STEP, "{most_bytes} with {data_bytes}");
    }
}

#[test]
fn a_step_that_finishes_a_long_multi_is_followed_by_one_that_does_not() {
    fn creates(client: usize) -> Request {
        multi(&Vec::from_iter((0..2000).map(|number| create(&format!("/{client}-{number}"), b""))))
    }
    fn reads(_: usize) -> Request {
        Request { op: Op::MultiRead, ..multi(&vec![read(Op::GetData, "/"); 20_000]) }
    }
    for request_of in [creates, reads] {
        let mut server = Server::new(DEFAULT_SLICE_WORK);
        let clients = server.open_sessions(6, TIMEOUT_MS);
        for (number, &client) in clients.iter().enumerate().skip(1) {
            server.send(client, &request_of(number));
        }

        let counts: Vec<_> = replies_by_step(&mut server, &clients).iter().map(Vec::len).collect();
        assert_eq!(counts.iter().sum::<usize>(), 5);
        assert!(counts.windows(2).all(|pair| pair[0] + pair[1] <= 1), "{counts:?}");
    }
}

#[test]
fn a_large_read_gets_its_turn_although_small_reads_fill_every_step() {
    let mut server = Server::new(DEFAULT_SLICE_WORK);
    let reader = server.open_session(TIMEOUT_MS);
    let pollers = server.open_sessions(240, TIMEOUT_MS);
    server.ok(reader, [create("/small", &[0; 16_000]), create("/large", &[0; 100_000])]);
    for _ in 0..10 {
        pollers.iter().for_each(|&poller| server.send(poller, &read(Op::GetData, "/small")));
        server.send(reader, &read(Op::GetData, "/large"));
        server.step();
        assert_eq!(server.messages(reader).len(), 1);
    }
}
