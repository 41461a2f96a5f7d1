//! Fuzz targets. None may panic, hang or run out of memory, whatever its input.

mod bench;
mod client_frames;
mod configs;
mod data_files;
mod peer_handshakes;
mod peer_messages;
mod pool;
mod recorded;
mod worst_writes;
mod zookeeper_files;

// The property test of cost and `worst_writes` build and apply their requests in the same way.
#[path = "../../../server/core/tests/cost/requests.rs"]
#[allow(dead_code, reason = "the property test uses the rest")]
mod requests;
#[path = "../../../server/core/tests/cost/bench.rs"]
mod store_bench;

pub struct Target {
    pub name: &'static str,
    /// Whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 7] = [
    client_frames::TARGET,
    worst_writes::TARGET,
    peer_messages::TARGET,
    peer_handshakes::TARGET,
    data_files::TARGET,
    configs::TARGET,
    zookeeper_files::TARGET,
];

/// Splits an input into pieces: a byte that says what to do, two of length, and the content.
fn pieces(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, high, low], rest) = input.split_first_chunk()?;
        let length = usize::from(u16::from_be_bytes([high, low]));
        let content;
        (content, input) = rest.split_at(length.min(rest.len()));
        Some((tag, content))
    })
}

fn piece(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = u16::try_from(content.len()).expect("a piece is short");
    [&[tag][..], &length.to_be_bytes(), content].concat()
}

/// Writes its arguments one after another in ZooKeeper's encoding.
macro_rules! jute {
    ($($value:expr),* $(,)?) => { [$($crate::Jute::encode($value)),*].concat() };
}
use jute;

trait Jute {
    fn encode(self) -> Vec<u8>;
}

impl Jute for i32 {
    fn encode(self) -> Vec<u8> {
        self.to_be_bytes().into()
    }
}

impl Jute for i64 {
    fn encode(self) -> Vec<u8> {
        self.to_be_bytes().into()
    }
}

impl Jute for bool {
    fn encode(self) -> Vec<u8> {
        vec![self.into()]
    }
}

impl Jute for &str {
    fn encode(self) -> Vec<u8> {
        jute!(self.len() as i32, self.as_bytes())
    }
}

/// As it is, with no length.
impl Jute for &[u8] {
    fn encode(self) -> Vec<u8> {
        self.into()
    }
}

/// A seed that is refused would leave the fuzzer at the door of the code that matters.
#[test]
fn every_seed_is_accepted() {
    let mut refused = Vec::new();
    for target in &TARGETS {
        let seeds = (target.seeds)().into_iter().enumerate();
        refused
            .extend(seeds.filter(|(_, seed)| !(target.run)(seed)).map(|(n, _)| (target.name, n)));
    }
    assert_eq!(refused, []);
}

/// Otherwise the test above could not fail.
#[test]
fn every_target_refuses_nonsense() {
    for target in &TARGETS {
        assert!(!(target.run)(&piece(0, b"\xff=\xff")), "{} accepts it", target.name);
    }
}
