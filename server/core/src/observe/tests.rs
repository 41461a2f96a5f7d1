//! Bounds the work of changing and of reading locks, and checks the derived indexes.

use super::locks::CommandContext;
use super::record::{HoldEnd, Record};
use super::views::{
    Budget, ClusterFacts, Contents, DataScan, Listing, LockScan, MAX_LIST_BYTES, NodeScan, Reader,
    Scan, SessionDetailScan, Source, Target, WaitScan, WatchScan,
};
use super::{GroupGauges, Monitor};
use crate::clients::{ClientSettings, Clients};
use crate::format::Convert;
use crate::ids::{SECOND_US, SessionId, Zxid};
use crate::store::Store;
use crate::store::acl::AclId;
use crate::store::node::{Metadata, Node, NodeId};
use crate::store::session::{Attachment, EndReason, Session};
use crate::view::LockView;
use std::cell::Cell;
use std::collections::BTreeMap;

const SESSIONS: i64 = 6;
const LONG_QUEUE: usize = 20_000;
/// A step may list one lock's 1,000 holders and 1,000 waiters after its other work.
const MOST_VISITS_IN_A_STEP: usize = 2300;

thread_local! {
    static VISITS: Cell<usize> = const { Cell::new(0) };
}

/// A lock calls this for each contender that it looks at.
pub(super) fn count_visit() {
    VISITS.set(VISITS.get() + 1);
}

fn visits(work: impl FnOnce()) -> usize {
    VISITS.set(0);
    work();
    VISITS.get()
}

fn listing(filter: &str, limit: usize) -> Listing {
    Listing { filter: filter.into(), ..Listing::of(limit) }
}

fn lock_scan(listing: Listing) -> LockScan {
    LockScan::new(listing, Contents::Shown, ClusterFacts::default(), Default::default())
}

fn new_node(name: &str, data: Option<&[u8]>) -> Node {
    Node::new(name.as_bytes(), data, Zxid(1), Metadata::new(AclId::OPEN, Zxid(1), 0))
}

struct World {
    store: Store,
    monitor: Monitor,
    clients: Clients,
    now_us: u64,
    records: Vec<Record>,
}

impl World {
    fn new() -> Self {
        let mut store = Store::default();
        for id in 1..=SESSIONS {
            let session = Session {
                password: [0; 16],
                timeout_ms: 10_000,
                opened_us: 0,
                attachment: Attachment::default(),
                address: None,
                identities: Vec::new(),
                reconnects: 0,
                disconnected_us: None,
            };
            store.state.sessions.insert(SessionId(id), session);
        }
        let clients = Clients::new(ClientSettings::default(), [0; 32], false);
        Self {
            store,
            monitor: Monitor::default(),
            clients,
            now_us: 100 * SECOND_US,
            records: Vec::new(),
        }
    }

    fn act(
        &mut self,
        session: i64,
        action: impl FnOnce(&mut super::locks::Locks, &mut CommandContext),
    ) {
        let mut moment = CommandContext {
            store: &self.store,
            session: SessionId(session),
            time_us: self.now_us,
            out: &mut self.records,
        };
        action(&mut self.monitor.locks, &mut moment);
        while self.monitor.has_work() {
            self.monitor.resume(2, &self.store, &mut self.records);
        }
    }

    fn create(&mut self, session: i64, node: &str) {
        let sequential = super::recipes::split_sequence(node).1.is_some();
        self.act(session, |locks, moment| locks.handle_created(node, true, sequential, moment));
    }

    fn delete(&mut self, session: i64, node: &str) {
        self.act(session, |locks, moment| locks.handle_deleted(node, None, moment));
    }

    fn add_node(&mut self, parent: NodeId, name: &str) -> NodeId {
        self.store.tree.insert(parent, new_node(name, None))
    }

    fn step(&self, scan: &mut impl Scan) -> bool {
        let source = Source {
            store: &self.store,
            monitor: &self.monitor,
            clients: &self.clients,
            now_us: self.now_us,
        };
        let mut is_done = false;
        let visited =
            visits(|| is_done = scan.step(source, &mut Budget::for_one_step()).is_ready());
        assert!(visited <= MOST_VISITS_IN_A_STEP, "one step visited {visited} contenders");
        is_done
    }

    /// The result includes the number of steps that the scan took.
    fn run<S: Scan>(&self, mut scan: S) -> (S, usize) {
        let mut steps = 1;
        while !self.step(&mut scan) {
            steps += 1;
        }
        (scan, steps)
    }

    fn locks(&self) -> Vec<LockView> {
        self.run(lock_scan(listing("", 1000))).0.finish().items
    }

    /// One random thing that a client or the leader could do. `nodes` has each node's owner.
    fn act_at_random(
        &mut self,
        random: &mut fastrand::Rng,
        number: usize,
        nodes: &mut Vec<(i64, String)>,
    ) {
        const STEMS: [&str; 10] = [
            "/rw/_c_0-__WRIT__",
            "/rw/_c_0-__READ__",
            "/rw/_c_0-__READ__",
            "/rw/0123456789abcdef0123456789abcdef__lock__",
            "/pool/locks/_c_0-lock-",
            "/pool/leases/_c_0-lease-",
            "/pool-__lock__/0__lock__",
            "/vote/_c_0-latch-",
            "/locks/a/lock-",
            "/locks/b/lock-",
        ];
        let session = random.i64(1..=SESSIONS);
        let single = format!("/locks/single/{}", random.u8(..4));
        self.now_us += random.u64(..SECOND_US / 2);
        match random.u8(..20) {
            0..6 => {
                let node = format!("{}{number:010}", STEMS[random.usize(..STEMS.len())]);
                self.create(session, &node);
                nodes.push((session, node));
            }
            6..9 if nodes.iter().all(|(_, node)| *node != single) => {
                self.create(session, &single);
                nodes.push((session, single));
            }
            6..9 => self.act(session, |locks, moment| {
                locks.handle_waiting(&single, SessionId(session), moment)
            }),
            9..14 if !nodes.is_empty() => {
                let (owner, node) = nodes.remove(random.usize(..nodes.len()));
                self.delete(if random.bool() { owner } else { session }, &node);
            }
            14..17 if !nodes.is_empty() => {
                let (_, node) = &nodes[random.usize(..nodes.len())];
                self.act(session, |locks, moment| {
                    locks.handle_watching(node, SessionId(session), moment)
                });
            }
            17 => self.act(session, |locks, moment| {
                for (_, node) in nodes.extract_if(.., |(owner, _)| *owner == session) {
                    locks.handle_deleted(&node, Some(HoldEnd::Session(EndReason::Closed)), moment);
                }
                locks.handle_session_ended(moment);
            }),
            18 => self.now_us -= random.u64(..8 * SECOND_US).min(self.now_us),
            _ => self.act(0, |locks, moment| locks.forget_idle_waiters(moment)),
        }
    }
}

/// The expected result, computed from the locks themselves instead of the indexes.
fn plain_gauges(locks: &[LockView]) -> BTreeMap<String, GroupGauges> {
    let mut groups = BTreeMap::<_, GroupGauges>::new();
    for lock in locks {
        let gauges = groups.entry(lock.group.clone()).or_default();
        if lock.kind == crate::view::LockKind::Election {
            gauges.leaders += usize::from(!lock.holders.is_empty());
            continue;
        }
        gauges.held += usize::from(!lock.holders.is_empty());
        gauges.waiters += lock.waiters.len();
        for holder in &lock.holders {
            gauges.oldest_hold_seconds = gauges.oldest_hold_seconds.max(holder.seconds);
        }
    }
    groups
}

#[test]
fn the_tally_and_the_indexes_follow_from_the_locks() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new();
        let mut nodes = Vec::new();
        for number in 0..500 {
            world.act_at_random(&mut random, number, &mut nodes);
            let locks = world.locks();
            let kept = world.monitor.lock_gauges(world.now_us);
            let kept: BTreeMap<_, _> =
                kept.map(|(name, gauges)| (name.to_string(), gauges)).collect();
            assert_eq!(kept, plain_gauges(&locks), "seed {seed}");
            for session in (1..=SESSIONS).map(SessionId) {
                let holders = locks.iter().flat_map(|lock| &lock.holders);
                let holds = holders.filter(|holder| holder.session == session.to_string()).count();
                assert_eq!(world.monitor.locks.tally().holds_of(session), holds, "seed {seed}");
            }
            if number % 50 == 0 {
                world.monitor = Monitor::from_format(world.monitor.to_format());
                assert_eq!(format!("{:?}", world.locks()), format!("{locks:?}"), "seed {seed}");
            }
        }
    }
}

/// Replicas of two releases must derive the same records from one log, no matter when each
/// loaded a snapshot.
#[test]
fn random_contenders_give_the_records_and_the_snapshots_of_the_first_release() {
    const HASH_IN_THE_FIRST_RELEASE: u64 = 16_621_180_463_580_714_621;
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new();
        let mut nodes = Vec::new();
        for number in 0..1000 {
            world.act_at_random(&mut random, number, &mut nodes);
            hasher.update(&[u8::from(world.monitor.has_idle_waiters(world.now_us))]);
            for (session, node) in &nodes {
                let is_worth_logging =
                    world.monitor.is_worth_logging(node, SessionId(*session), world.now_us);
                hasher.update(&[u8::from(is_worth_logging)]);
            }
            if number % 100 == 99 {
                let mut snapshot = world.monitor.to_format();
                snapshot.locks.by_path.sort_by(|a, b| a.0.cmp(&b.0));
                hasher.update(&crate::format::encode(&snapshot));
                world.monitor = Monitor::from_format(snapshot);
            }
        }
        hasher.update(&crate::format::encode(&world.records.to_format()));
    }
    assert_eq!(hasher.digest(), HASH_IN_THE_FIRST_RELEASE);
}

#[test]
fn no_change_to_a_lock_walks_its_queue() {
    for stem in ["/a/lock-", "/a/_c_0-__WRIT__", "/a/_c_0-latch-", "/a-__lock__/0__lock__"] {
        let node = |number: usize| format!("{stem}{number:010}");
        let mut world = World::new();
        for number in 0..LONG_QUEUE {
            world.create(1, &node(number));
        }
        let visited = visits(|| {
            world.create(2, &node(LONG_QUEUE));
            world.delete(1, &node(0));
            world.delete(1, &node(LONG_QUEUE / 2));
            world.act(2, |locks, moment| locks.handle_watching(&node(1), SessionId(2), moment));
            world.monitor.is_worth_logging(&node(1), SessionId(1), world.now_us);
            world.monitor.lock_gauges(world.now_us).for_each(drop);
        });
        assert!((1..20).contains(&visited), "{stem}: {visited}");
        assert_eq!(world.locks()[0].holders.len() + world.locks()[0].waiter_count, LONG_QUEUE - 1);
    }
}

#[test]
fn a_long_queue_is_read_in_short_steps() {
    let mut world = World::new();
    world.create(1, "/other/lock-0000000000");
    for number in 0..LONG_QUEUE {
        world.create(2, &format!("/a/lock-{number:010}"));
    }
    world.create(1, &format!("/a/lock-{LONG_QUEUE:010}"));
    world.create(2, "/other/lock-0000000001");
    world.now_us += SECOND_US;

    assert!(world.run(lock_scan(listing("no match", 10))).0.finish().items.is_empty());
    let found = world.run(lock_scan(listing("0x1", 10))).0.finish().items;
    assert_eq!(found.iter().map(|lock| &*lock.path).collect::<Vec<_>>(), ["/a", "/other"]);
    let deadlocks = world.run(WaitScan::default()).0.find_deadlocks();
    assert_eq!((deadlocks.views.len(), deadlocks.locks.len()), (1, 2));
    let scan = SessionDetailScan::new(SessionId(1), &Listing::of(10), ClusterFacts::default());
    let detail = world.run(scan).0.finish().unwrap();
    assert_eq!(
        (detail.held_locks, detail.awaited_locks),
        (vec!["/other".into()], vec!["/a".into()])
    );
}

#[test]
fn many_locks_are_read_in_short_steps_and_the_search_for_deadlocks_skips_them() {
    let mut world = World::new();
    for number in 0..LONG_QUEUE {
        world.create(1, &format!("/locks/{number}"));
    }
    let (scan, steps) = world.run(lock_scan(listing("", Listing::MAX_LIMIT)));
    assert!(steps > LONG_QUEUE / 256);
    assert_eq!(scan.finish().items.len(), LONG_QUEUE);
    assert_eq!(world.run(WaitScan::default()).1, 1);
}

#[test]
fn children_that_stay_are_listed_once_while_others_are_deleted() {
    let mut world = World::new();
    let parent = world.add_node(NodeId::ROOT, "parent");
    let mut leaving = Vec::new();
    let mut staying = Vec::new();
    for number in 0..5000 {
        staying.push(format!("stays-{number:04}"));
        world.add_node(parent, &staying[number]);
        leaving.push(world.add_node(parent, &format!("leaves-{number}")));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut leaving);
    let mut scan = NodeScan::new("/parent".into(), listing("stays", 9000), Contents::Shown);
    while !world.step(&mut scan) {
        for id in leaving.split_off(leaving.len().saturating_sub(200)) {
            world.store.tree.remove(id);
        }
    }
    assert!(leaving.is_empty());
    assert_eq!(scan.finish().unwrap().children, staying);
}

#[test]
fn data_is_copied_in_short_steps_and_a_sibling_that_leaves_hides_none() {
    let mut world = World::new();
    let parent = world.add_node(NodeId::ROOT, "parent");
    let mut leaving = Vec::new();
    for number in 0..5000 {
        world.add_node(parent, &format!("stays-{number}"));
        leaving.push(world.add_node(parent, &format!("leaves-{number}")));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut leaving);
    let mut scan = DataScan::new(Reader::Anyone, vec![Target::ChildrenOf("/parent".into())]);
    while !world.step(&mut scan) {
        for id in leaving.split_off(leaving.len().saturating_sub(200)) {
            world.store.tree.remove(id);
        }
    }
    assert!(leaving.is_empty());
    let names = scan.finish().remove(0).znodes.into_iter().map(|znode| znode.name);
    let stayed = names.filter(|name| name.starts_with("stays"));
    assert_eq!(stayed.collect::<std::collections::BTreeSet<_>>().len(), 5000);
}

#[test]
fn large_znodes_are_copied_one_at_a_step_and_only_up_to_the_limit() {
    const SIZE: usize = 1 << 20;
    const FITTING: usize = MAX_LIST_BYTES / SIZE;
    let mut world = World::new();
    let parent = world.add_node(NodeId::ROOT, "parent");
    for number in 0..FITTING + 5 {
        world.store.tree.insert(parent, new_node(&number.to_string(), Some(&vec![0; SIZE])));
    }
    let (scan, steps) =
        world.run(DataScan::new(Reader::Admin, vec![Target::ChildrenOf("/parent".into())]));
    let copies = scan.finish().remove(0);
    assert!(steps >= FITTING);
    assert!(copies.is_truncated);
    assert_eq!(copies.znodes.len(), FITTING);
}

#[test]
fn many_watches_are_read_in_short_steps() {
    let mut world = World::new();
    let kind = crate::clients::watches::WatchKind::Data;
    for number in 0..LONG_QUEUE {
        world.clients.watches.add(0, &format!("/{number}"), kind, 1).unwrap();
    }
    world.clients.watches.add(1, "/19999", kind, 1).unwrap();
    let (scan, steps) = world.run(WatchScan::new(listing("", 2)));
    assert!(steps > LONG_QUEUE / 256);
    let top: Vec<_> =
        scan.finish().top_paths.into_iter().map(|top| (top.path, top.total)).collect();
    assert_eq!(top, [("/19999".into(), 2), ("/0".into(), 1)]);
}
