//! What arrives on the links of a leader or a follower, in a running cluster of three.
//!
//! The cluster is started once. A run starts only the server under test, and replays to it what it
//! heard then. The input plays its peers from there on.

use crate::bench::Bench;
use crate::client_frames::requests;
use crate::pool::Pool;
use crate::{Target, piece, pieces, recorded};
use paddock_core::format::link::{Acknowledgement, FrameKind, put_frame, take_frame};
use paddock_core::format::{ClusterVersion, encode};
use paddock_core::ids::ServerId;
use paddock_core::links::NewLink;
use paddock_core::store::command::Control;
use std::sync::LazyLock;

pub const TARGET: Target = Target { name: "peer_messages", run, seeds };

const SIZE: u64 = 3;
const LEADER: ServerId = 0;
const FOLLOWER: ServerId = 1;
/// It has a link, as a server that was removed may.
const STRANGER: ServerId = SIZE;
const VERSIONS: [ClusterVersion; 2] = [ClusterVersion::V1, ClusterVersion::NEWEST];

/// The bits of a piece's tag.
const SENDER: u8 = 0b11;
const KIND_SHIFT: u8 = 2;
const KINDS: [FrameKind; 4] =
    [FrameKind::Message, FrameKind::Fragment, FrameKind::LastFragment, FrameKind::Acknowledgement];
const UNFRAMED: u8 = 1 << 4;
const THEN_TICK: u8 = 1 << 5;
/// These two count only in the first piece.
const TO_FOLLOWER: u8 = 1 << 6;
const NEWEST_VERSION: u8 = 1 << 7;

#[derive(Clone)]
enum Event {
    Tick,
    Bytes { from: ServerId, bytes: Vec<u8> },
}

/// For each version and each server, what happened to it until the cluster served.
static STARTS: LazyLock<[Vec<Vec<Event>>; 2]> =
    LazyLock::new(|| VERSIONS.map(|version| Cluster::serving(version).heard));

thread_local! {
    /// For each version, of the leader and of the follower.
    static POOLS: [[Pool; 2]; 2] = Default::default();
}

/// Accepted if every piece leaves its link open.
fn run(input: &[u8]) -> bool {
    let Some((first_tag, _)) = pieces(input).next() else { return false };
    let id = if first_tag & TO_FOLLOWER == 0 { LEADER } else { FOLLOWER };
    let age = usize::from(first_tag & NEWEST_VERSION != 0);
    let mut bench = POOLS.with(|pools| pools[age][id as usize].take(|| started(id, age)));

    let mut is_accepted = true;
    for (tag, content) in pieces(input) {
        let mut bytes = Vec::new();
        let kind = KINDS[usize::from(tag >> KIND_SHIFT) % KINDS.len()];
        match tag & UNFRAMED {
            0 => put_frame(&mut bytes, kind, |out| out.extend(content)),
            _ => bytes.extend(content),
        }
        // A server has no link to itself, so its id stands for the next one.
        let from = Some(u64::from(tag & SENDER)).filter(|&from| from != id).unwrap_or(id + 1);
        is_accepted &= handle(&mut bench, &Event::Bytes { from, bytes }, |_, _| {});
        if tag & THEN_TICK != 0 {
            handle(&mut bench, &Event::Tick, |_, _| {});
        }
    }
    is_accepted
}

fn started(id: ServerId, age: usize) -> Bench {
    let mut bench = linked(id, VERSIONS[age]);
    for event in &STARTS[age][id as usize] {
        handle(&mut bench, event, |_, _| {});
    }
    assert!(bench.replica.is_serving(), "the start replays");
    assert_eq!(bench.replica.store().state.version, VERSIONS[age]);
    bench
}

fn linked(id: ServerId, version: ClusterVersion) -> Bench {
    let mut bench = Bench::first_member(id, SIZE, version);
    for peer in (0..=STRANGER).filter(|&peer| peer != id) {
        let link = NewLink { peer, dialled_by: peer.max(id), peer_newest_version: version };
        bench.replica.handle_new_link(link);
    }
    bench
}

/// Gives `send` what the server says in return. Returns whether it kept its links.
fn handle(bench: &mut Bench, event: &Event, mut send: impl FnMut(ServerId, &[u8])) -> bool {
    if let Event::Bytes { from, bytes } = event {
        bench.replica.handle_link_input(*from, bytes);
    }
    let has_kept_links = bench.replica.output.closed_links.is_empty();
    bench.pass(u64::from(matches!(event, Event::Tick)));
    for peer in 0..=STRANGER {
        while let bytes @ [_, ..] = bench.replica.link_output(peer) {
            let length = bytes.len();
            send(peer, bytes);
            bench.replica.handle_link_sent(peer, length);
        }
    }
    has_kept_links
}

/// Honest servers on a perfect network.
struct Cluster {
    servers: Vec<Bench>,
    heard: Vec<Vec<Event>>,
}

impl Cluster {
    fn serving(version: ClusterVersion) -> Self {
        const MOST_TICKS: usize = 20;
        let servers = (0..SIZE).map(|id| linked(id, version)).collect();
        let mut cluster = Self { servers, heard: vec![Vec::new(); SIZE as usize] };
        let is_ready = |bench: &Bench| {
            bench.replica.is_serving() && bench.replica.store().state.version == version
        };
        for _ in 0..MOST_TICKS {
            cluster.tick();
            if cluster.servers.iter().all(is_ready) {
                return cluster;
            }
        }
        let state = |Bench { replica, .. }: &Bench| {
            (replica.role().name(), replica.is_serving(), replica.store().state.version)
        };
        let states: Vec<_> = cluster.servers.iter().map(state).collect();
        panic!("an honest cluster of version {version} does not start: {states:?}");
    }

    /// Returns when the servers have nothing more to say.
    fn tick(&mut self) {
        let mut pending: Vec<_> = (0..SIZE).map(|id| (id, Event::Tick)).collect();
        while !pending.is_empty() {
            let (id, event) = pending.remove(0);
            handle(&mut self.servers[id as usize], &event, |to, bytes| {
                if to != STRANGER {
                    pending.push((to, Event::Bytes { from: id, bytes: bytes.into() }));
                }
            });
            self.heard[id as usize].push(event);
        }
    }

    /// What one server has heard, as an input.
    fn input_of(&self, id: ServerId, first_tag: u8) -> Vec<u8> {
        let mut frames: Vec<(u8, &[u8])> = Vec::new();
        for event in &self.heard[id as usize] {
            let Event::Bytes { from, bytes } = event else { continue };
            let mut rest = &bytes[..];
            while let Ok(Some((kind, payload))) = take_frame(&mut rest) {
                frames.push((first_tag | *from as u8 | kind_tag(kind), payload));
            }
        }
        frames.into_iter().flat_map(|(tag, payload)| piece(tag, payload)).collect()
    }
}

fn kind_tag(kind: FrameKind) -> u8 {
    (kind as u8) << KIND_SHIFT
}

fn seeds() -> Vec<Vec<u8>> {
    let acknowledgement = encode(&Acknowledgement { total_bytes: 1, arrived_us: 1 });
    let mut seeds = Vec::new();
    for (version, version_tag) in VERSIONS.into_iter().zip([0, NEWEST_VERSION]) {
        for (id, tag) in [(LEADER, version_tag), (FOLLOWER, version_tag | TO_FOLLOWER)] {
            seeds.extend(honest_seeds(version, id, tag));
            for message in recorded::contents(recorded::GOLDEN_PEERS, "link-") {
                seeds.push(piece(tag, &message));
                let (start, end) = message.split_at(message.len() / 2);
                let fragments = [
                    piece(tag | kind_tag(FrameKind::Fragment), start),
                    piece(tag | kind_tag(FrameKind::Acknowledgement), &acknowledgement),
                    piece(tag | kind_tag(FrameKind::LastFragment), end),
                ];
                seeds.extend((version_tag == NEWEST_VERSION).then(|| fragments.concat()));
            }
        }
    }
    seeds
}

/// What honest peers go on to say from the same start.
fn honest_seeds(version: ClusterVersion, id: ServerId, tag: u8) -> Vec<Vec<u8>> {
    const REQUESTS_PER_SEED: usize = 3;
    let seed = |act: &dyn Fn(&mut Cluster)| {
        let mut cluster = Cluster::serving(version);
        cluster.heard.iter_mut().for_each(Vec::clear);
        act(&mut cluster);
        cluster.tick();
        cluster.input_of(id, tag)
    };
    let third = SIZE as usize - 1;
    let mut seeds = vec![
        seed(&|cluster| assert!(cluster.servers[third].replica.hand_over(Some(FOLLOWER)))),
        seed(&|cluster| {
            let replica = &mut cluster.servers[third].replica;
            let finalize = replica.finalize(ClusterVersion::NEWEST, (0..SIZE).collect());
            assert!(replica.submit_admin(Control::Finalize(finalize)));
        }),
    ];
    for requests in requests().chunks(REQUESTS_PER_SEED) {
        seeds.push(seed(&|cluster| {
            let connection = cluster.servers[third].open_session();
            cluster.tick();
            requests.iter().for_each(|one| cluster.servers[third].send_frame(connection, one));
        }));
    }
    seeds
}
