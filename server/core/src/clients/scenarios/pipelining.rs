//! However a client's requests are pipelined, it gets what it would get by sending one at a time.

use super::{DEFAULT_TIMEOUT_MS, Server};
use crate::clients::ClientSettings;
use crate::limits::LARGE_BYTES;
use crate::scripts::requests::Request;
use fastrand::Rng;

const NAME: &str = "client";
const REQUEST_COUNT: usize = 1500;
/// Just holds the replies that cannot wait for memory. With less, the client would be closed.
const SMALL_BUDGET_BYTES: usize = 8 << 20;

fn random_request(random: &mut Rng, write_percent: u8) -> Request {
    let path = random.choice(["/a", "/b", "/a/c", "/missing"]).unwrap().to_owned();
    if random.u8(..100) >= write_percent {
        let watch = random.u8(..20) == 0;
        return match random.u8(..12) {
            0 => Request::Exists(path, watch),
            1 => Request::Children(path, watch),
            2 => Request::AddWatch(path, false),
            _ => Request::Get(path, watch),
        };
    }
    let data = random.u32(..1000).to_string();
    let bytes = (random.u8(..10) == 0).then_some(4 * LARGE_BYTES);
    let create = |path, bytes| {
        let (ephemeral, sequential) = (false, false);
        Request::Create { path, data: data.clone(), bytes, ephemeral, sequential, only: None }
    };
    match random.u8(..10) {
        0 => Request::Delete(path),
        // Admission refuses this, so its reply is ready before those of the requests ahead of it.
        1 => create("/zookeeper/quota/a/zookeeper_limits".to_owned(), Some(2000)),
        2 | 3 if path != "/missing" => create(path, bytes),
        _ => Request::Set { path, data, bytes, version: None },
    }
}

fn server_with_session(budget_bytes: usize) -> Server {
    let mut server = Server::default();
    let settings = ClientSettings { budget_bytes, ..ClientSettings::default() };
    server.clients.set_settings(settings, false);
    server.connect(NAME).send_handshake(DEFAULT_TIMEOUT_MS, false);
    finish(&mut server);
    server
}

/// Serves and applies until nothing is left to do, and returns what the client got.
fn finish(server: &mut Server) -> String {
    server.client(NAME).is_reading = true;
    let mut output = server.serve_sockets().unwrap();
    while !server.log.forward(&mut server.clients, false).unwrap().is_empty() {
        server.log.apply(&mut server.clients).unwrap();
        output += &server.serve_sockets().unwrap();
    }
    output
}

fn send_one_at_a_time(requests: &[Request]) -> String {
    let mut server = server_with_session(ClientSettings::default().budget_bytes);
    let send = |request| {
        server.client(NAME).send_request(request);
        finish(&mut server)
    };
    requests.iter().map(send).collect()
}

/// The bytes arrive in pieces of any size, the log lags, and at times the client does not read.
fn send_pipelined(requests: &[Request], random: &mut Rng) -> String {
    let budgets = [SMALL_BUDGET_BYTES, ClientSettings::default().budget_bytes];
    let budget_bytes = random.choice(budgets).unwrap();
    let mut server = server_with_session(budget_bytes);
    requests.iter().for_each(|request| server.client(NAME).send_request(request));
    let bytes = std::mem::take(&mut server.client(NAME).unsent);

    let (mut rest, mut output) = (&bytes[..], String::new());
    while !rest.is_empty() {
        let most_bytes = random.choice([30, 1000, 100_000]).unwrap();
        let piece = rest.split_off(..random.usize(1..=most_bytes).min(rest.len())).unwrap();
        server.client(NAME).unsent.extend_from_slice(piece);
        server.client(NAME).is_reading = random.bool();
        server.log.now.steady_us += random.u64(..2);
        output += &server.serve_sockets().unwrap();
        if random.u8(..4) == 0 {
            server.log.apply(&mut server.clients).unwrap();
        }
    }
    output + &finish(&mut server)
}

#[test]
fn pipelining_changes_no_reply_and_no_event() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let write_percent = [1, 10, 50][seed as usize % 3];
        let requests: Vec<_> =
            (0..REQUEST_COUNT).map(|_| random_request(&mut random, write_percent)).collect();

        let expected = send_one_at_a_time(&requests);
        assert_eq!(expected.matches("reply xid=").count(), REQUEST_COUNT);
        let actual = send_pipelined(&requests, &mut random);
        let difference = actual.lines().zip(expected.lines()).find(|(got, wanted)| got != wanted);
        assert_eq!((difference, actual.len()), (None, expected.len()), "seed {seed}");
    }
}

/// Returns a server whose budget has room for one more reply to the returned read, but not for two.
fn server_with_stalled_clients() -> (Server, Request) {
    let (mut server, bytes) = (server_with_session(1 << 20), Some(220_000));
    let (path, data, ephemeral, sequential) = ("/large".to_owned(), "x".to_owned(), false, false);
    let get = Request::Get(path.clone(), false);
    let create = Request::Create { path, data, bytes, ephemeral, sequential, only: None };
    server.client(NAME).send_request(&create);
    finish(&mut server);
    for name in ["stalled-1", "stalled-2", "stalled-3"] {
        server.connect(name).send_handshake(DEFAULT_TIMEOUT_MS, false);
        finish(&mut server);
        server.client(name).is_reading = false;
        server.client(name).send_request(&get);
        server.serve_sockets().unwrap();
    }
    (server, get)
}

#[test]
fn a_large_reply_counts_against_the_budget_before_the_next_read() {
    let path = "/missing".to_owned();
    // The reads are queued behind the first of these, and not behind the second.
    for first in [Request::Delete(path.clone()), Request::Exists(path, false)] {
        let (mut server, get) = server_with_stalled_clients();
        for request in [&first, &get, &get] {
            server.client(NAME).send_request(request);
        }
        let output = finish(&mut server);

        assert!(!output.contains("closed"), "{output}");
        assert_eq!(output.matches("reply xid=").count(), 3, "{output}");
    }
}
