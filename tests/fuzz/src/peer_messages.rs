//! What servers send each other, delivered inside a running cluster of three.

use crate::bench::Bench;
use crate::client_frames::requests;
use crate::{Target, piece, pieces};
use paddock_core::format::{Convert, decode, encode};

pub const TARGET: Target = Target { name: "peer_messages", run, seeds };

/// A piece's tag holds the sender, a stranger among them, and above it the receiver.
fn run(input: &[u8]) -> bool {
    let mut bench = Bench::serving(3);
    bench.open_session();
    let mut accepted = true;
    for (tag, bytes) in pieces(input) {
        let (from, to) = (u64::from(tag % 4), usize::from(tag / 4 % 3));
        match decode(bytes).map(Convert::from_format) {
            Ok(message) => bench.replicas[to].handle_message(from, message),
            Err(_) => accepted = false,
        }
        bench.settle();
    }
    bench.pass(1);
    accepted
}

/// What honest servers go on to say from the same start.
fn seeds() -> Vec<Vec<u8>> {
    let seed = |request: Option<&Vec<u8>>| {
        let mut bench = Bench::serving(3);
        let connection = bench.open_session();
        bench.heard.clear();
        match request {
            Some(request) => bench.send_frame(connection, request),
            None => drop(bench.replicas[1].hand_over(Some(2))),
        }
        bench.pass(1);
        let said = bench.heard.iter();
        said.flat_map(|(from, to, message)| {
            piece((from + to * 4) as u8, &encode(&message.to_format()))
        })
        .collect()
    };
    requests().iter().map(Some).chain([None]).map(seed).collect()
}
