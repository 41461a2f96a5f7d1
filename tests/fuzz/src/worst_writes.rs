//! Writes that admission lets through, each held to the bounds on work and allocation that `limits`
//! promises. Eight bytes describe a request of up to a megabyte, or a run of many requests.

use crate::Target;
use crate::requests::*;
use crate::store_bench::Bench;
use paddock_core::format::ClusterVersion;
use paddock_core::ids::SessionId;
use paddock_core::limits;
use paddock_core::store::acl::{Identity, Scheme};
use paddock_core::store::work;
use paddock_core::wire::{Op, path};
use std::hint::black_box;
use std::sync::LazyLock;

pub const TARGET: Target = Target { name: "worst_writes", run, seeds };

/// What the requests of one input may add up to.
const BUDGET_BYTES: usize = limits::DEFAULT_REQUEST_BYTES;
/// A request counts as at least this, or a run of small ones would take very long.
const LEAST_REQUEST_BYTES: usize = 512;
const MOST_DEPTH: usize = 1000;
const MOST_ACL_ENTRIES: usize = 20_000;
const MOST_REPEATS: usize = 5000;

/// The bits of `Step::shape`.
const IN_MULTI: u8 = 1;
/// The multi ends with a check that fails, so it is all undone.
const UNDONE: u8 = 1 << 1;
/// Each repeat is one level deeper than the last.
const DESCENDING: u8 = 1 << 2;
const NUMBERED: u8 = 1 << 3;
const BELOW_QUOTAS: u8 = 1 << 4;
const NAMED_AS_LIMITS: u8 = 1 << 5;

/// The values of `Step::action`.
const CREATE: u8 = 0;
const CREATE_EPHEMERAL: u8 = 1;
const SET_DATA: u8 = 2;
const SET_ACL: u8 = 3;
const CHECK: u8 = 4;
const DELETE: u8 = 5;
const CREATE_AND_DELETE: u8 = 6;
/// `repeats` says how many identities the new session has, and `scheme` how long they are.
const REOPEN_SESSION: u8 = 7;
const ACTIONS: u8 = 8;

/// The values of `Step::scheme`.
const WORLD: u8 = 0;
const AUTH: u8 = 1;
/// Each repeat has an ACL that the others do not.
const DISTINCT_AUTH: u8 = 2;
const IP: u8 = 3;
const SASL: u8 = 4;
const SCHEMES: u8 = 5;

/// As many digests as a connection may have beside its address, in three lengths.
static DIGESTS: LazyLock<[Vec<Identity>; 3]> = LazyLock::new(|| {
    [1, 200, 4000].map(|bytes| {
        let digest = |number| Identity::digest(format!("{number:0bytes$}:secret").as_bytes());
        (1..limits::MAX_IDENTITIES).map(digest).collect()
    })
});

struct Step {
    action: u8,
    shape: u8,
    scheme: u8,
    depth: usize,
    name_bytes: usize,
    data_bytes: usize,
    acl_entries: usize,
    repeats: usize,
}

/// From 1 to `most`. Most bytes give small sizes, so that most runs are quick.
fn size(byte: u8, most: usize) -> usize {
    const SKEW: i32 = 4;
    (most as f64).powf((f64::from(byte) / f64::from(u8::MAX)).powi(SKEW)) as usize
}

impl Step {
    fn new([action, shape, scheme, depth, name, data, entries, repeats]: [u8; 8]) -> Self {
        Self {
            action: action % ACTIONS,
            shape,
            scheme: scheme % SCHEMES,
            depth: size(depth, MOST_DEPTH),
            name_bytes: size(name, BUDGET_BYTES / MOST_DEPTH),
            data_bytes: size(data, BUDGET_BYTES / 2),
            acl_entries: size(entries, MOST_ACL_ENTRIES),
            repeats: size(repeats, MOST_REPEATS),
        }
    }

    fn has(&self, bit: u8) -> bool {
        self.shape & bit != 0
    }

    fn path(&self, repeat: usize) -> String {
        let root = if self.has(BELOW_QUOTAS) { path::QUOTA } else { "" };
        let level = ["/", &"d".repeat(self.name_bytes)].concat();
        let depth = self.depth + if self.has(DESCENDING) { repeat } else { 0 };
        let mut path = [root, &level.repeat(depth)].concat();
        if self.has(NUMBERED) {
            path += &format!("/{repeat}");
        }
        if self.has(NAMED_AS_LIMITS) {
            path += "/zookeeper_limits";
        }
        path
    }

    fn data(&self) -> Vec<u8> {
        let mut data = if self.has(NAMED_AS_LIMITS) { b"count=1".into() } else { Vec::new() };
        data.resize(data.len() + self.data_bytes, b',');
        data
    }

    fn acl(&self, repeat: usize) -> Vec<Entry> {
        let entry = |number: usize| match self.scheme {
            AUTH => (number as i32, "auth", String::new()),
            DISTINCT_AUTH => ((number + repeat) as i32, "auth", String::new()),
            IP => (ALL_PERMISSIONS, "ip", format!("10.0.{}.{}", number / 256, number % 256)),
            _ => (ALL_PERMISSIONS, "sasl", format!("user{number}")),
        };
        if self.scheme == WORLD {
            return open_acl();
        }
        // Only the last entry lets the session in.
        let own = (ALL_PERMISSIONS, "ip", ADDRESS.into());
        (1..=self.acl_entries).map(entry).chain([own]).collect()
    }

    fn operation(&self, repeat: usize) -> Request {
        let pairs = if self.action == CREATE_AND_DELETE { 2 } else { 1 };
        let path = self.path(repeat / pairs);
        let create = |path: &str, flags| create_with(path, &self.data(), &self.acl(repeat), flags);
        match self.action {
            CREATE => create(&path, PERSISTENT),
            CREATE_EPHEMERAL => create(&format!("{path}/"), EPHEMERAL_SEQUENTIAL),
            SET_DATA => set_data(&path, &self.data()),
            SET_ACL => set_acl(&path, &self.acl(repeat)),
            CHECK => check(&path),
            CREATE_AND_DELETE if repeat.is_multiple_of(pairs) => create(&path, PERSISTENT),
            _ => delete(&path),
        }
    }

    /// As many as fit in the budget.
    fn requests(&self, budget_bytes: &mut usize) -> Vec<Request> {
        /// A multi's header for each operation, rounded up.
        const HEADER_BYTES: usize = 16;
        let least_bytes = if self.has(IN_MULTI) { 0 } else { LEAST_REQUEST_BYTES };
        let mut operations = Vec::new();
        for repeat in 0..self.repeats {
            let operation = self.operation(repeat);
            let bytes = (operation.body.len() + HEADER_BYTES).max(least_bytes);
            *budget_bytes = budget_bytes.saturating_sub(bytes);
            if *budget_bytes == 0 {
                break;
            }
            operations.push(operation);
        }
        if !self.has(IN_MULTI) {
            return operations;
        }
        operations.extend(self.has(UNDONE).then(|| check("/missing")));
        vec![multi(&operations)]
    }
}

const ADDRESS: &str = "10.255.0.1";

struct Session {
    id: SessionId,
    /// Of all its admitted requests, which pay for its end.
    request_bytes: usize,
}

impl Session {
    fn open(bench: &mut Bench, digests: &[Identity]) -> Self {
        let identities = [digests, &[Identity::new(Scheme::Ip, ADDRESS)]].concat();
        Self { id: bench.open_session(identities), request_bytes: 0 }
    }

    fn close(self, bench: &mut Bench) {
        let close = Request { op: Op::CloseSession, body: Vec::new() };
        apply_bounded(bench, self.id, &close, self.request_bytes);
    }
}

/// Accepted if some write succeeds.
fn run(input: &[u8]) -> bool {
    let mut bench = Bench::default();
    bench.store.state.version = ClusterVersion::NEWEST;
    let mut session = Session::open(&mut bench, &[]);
    let mut budget_bytes = BUDGET_BYTES;
    let mut has_written = false;
    for &bytes in input.as_chunks().0 {
        if budget_bytes == 0 {
            break;
        }
        let step = Step::new(bytes);
        if step.action == REOPEN_SESSION {
            session.close(&mut bench);
            let digests = &DIGESTS[usize::from(step.scheme) % DIGESTS.len()];
            session = Session::open(&mut bench, &digests[..step.repeats.min(digests.len())]);
            continue;
        }
        for request in step.requests(&mut budget_bytes) {
            if bench.accept_batch(session.id, &request).is_ok() {
                session.request_bytes += request.body.len();
                has_written |= apply_bounded(&mut bench, session.id, &request, request.body.len());
            }
        }
    }
    session.close(&mut bench);
    has_written
}

/// Returns whether the request succeeded.
fn apply_bounded(bench: &mut Bench, session: SessionId, request: &Request, bytes: usize) -> bool {
    let most_allocated = limits::max_apply_allocation_bytes(bytes, bench.store.tree.node_count());
    let most_work = limits::max_apply_work(bytes);
    let mut status = Ok(());
    let mut work = 0;
    let allocation = allocation_counter::measure(|| {
        work = work::measure(|| status = bench.apply(session, request));
    });
    let allocated = allocation.bytes_total as usize;
    let op = request.op;
    assert!(allocated <= most_allocated, "a {op:?} of {bytes} bytes allocated {allocated}");
    assert!(work <= most_work, "a {op:?} of {bytes} bytes did {work} units of work");

    // libFuzzer keeps an input that makes a loop turn more often, so these draw it to the bounds.
    const STEPS_TO_BOUND: usize = 128;
    (0..allocated * STEPS_TO_BOUND / most_allocated).for_each(|turn| _ = black_box(turn));
    (0..work * STEPS_TO_BOUND / most_work).for_each(|turn| _ = black_box(turn));
    status.is_ok()
}

fn seeds() -> Vec<Vec<u8>> {
    /// As sizes: about the cube root of the most, and about its two-thirds power.
    const SOME: u8 = 195;
    const MANY: u8 = 230;
    let node = [CREATE, 0, WORLD, 0, 0, 0, 0, 0];
    let chain = |shape| [CREATE, DESCENDING | shape, WORLD, 0, 0, 0, 0, SOME];
    let digests = [REOPEN_SESSION, 0, 2, 0, 0, 0, 0, MANY];
    let seeds: [&[[u8; 8]]; 8] = [
        &[node, [SET_DATA, IN_MULTI | UNDONE, WORLD, 0, 0, SOME, 0, SOME]],
        &[node, [CREATE_EPHEMERAL, IN_MULTI, WORLD, 0, 0, 0, 0, MANY]],
        &[node, [CREATE_AND_DELETE, IN_MULTI | NUMBERED, SASL, 0, 0, 0, SOME, SOME]],
        &[[CREATE, 0, IP, 0, 0, 0, MANY, 0], [CHECK, IN_MULTI, WORLD, 0, 0, 0, 0, MANY]],
        &[node, digests, [SET_ACL, 0, AUTH, 0, 0, 0, MANY, 0]],
        &[node, digests, [CREATE, IN_MULTI | NUMBERED, DISTINCT_AUTH, 0, 0, 0, 0, SOME]],
        &[chain(0), [DELETE, DESCENDING, WORLD, 0, 0, 0, 0, SOME]],
        &[
            chain(BELOW_QUOTAS),
            [CREATE, BELOW_QUOTAS | NAMED_AS_LIMITS, WORLD, 0, 0, SOME, 0, 0],
            chain(0),
        ],
    ];
    seeds.map(|steps| steps.concat()).into()
}
