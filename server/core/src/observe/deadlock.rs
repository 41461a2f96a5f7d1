//! Finds sessions that wait for each other. They are only suspects: threads share a session, and
//! one that waits may not be the one that holds.

use super::lock::Lock;
use super::record::Party;
use crate::ids::{SECOND_US, SessionId};
use crate::view::LockKind;
use petgraph::graphmap::DiGraphMap;
use std::collections::{BTreeSet, HashMap, VecDeque};

/// Busy multi-threaded clients form short-lived cycles all the time.
const MIN_AGE_US: u64 = SECOND_US / 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Vertex {
    Session(SessionId),
    Lock(usize),
}

pub(super) struct Deadlock<'a> {
    /// Each waiter's lock is held by the next waiter's session.
    pub cycle: Vec<(&'a Party, &'a Lock)>,
    /// Every lock caught in it, on this cycle or another through the same sessions.
    pub locks: Vec<&'a Lock>,
}

pub(super) fn find<'a>(locks: impl Iterator<Item = &'a Lock>, now_us: u64) -> Vec<Deadlock<'a>> {
    let mut contended: Vec<_> =
        locks.filter(|l| l.waiter_count() > 0 && l.kind != LockKind::Election).collect();
    contended.sort_unstable_by_key(|lock| &lock.path);
    let is_old = |since_us: u64| since_us + MIN_AGE_US <= now_us;
    let mut graph = DiGraphMap::<Vertex, &Party>::new();
    for (number, lock) in contended.iter().enumerate() {
        for holder in lock.holders().filter(|holder| holder.held_since_us().is_some_and(is_old)) {
            graph.add_edge(
                Vertex::Lock(number),
                Vertex::Session(holder.party.session),
                &holder.party,
            );
        }
        for (waiter, _) in lock.waiters().filter(|(waiter, _)| is_old(waiter.queued_us)) {
            graph.add_edge(Vertex::Session(waiter.session), Vertex::Lock(number), waiter);
        }
    }
    let knots = petgraph::algo::kosaraju_scc(&graph).into_iter().filter(|knot| knot.len() > 2);
    let deadlocks = knots.filter_map(|knot| {
        let knot = BTreeSet::from_iter(knot);
        let lock = |vertex: &Vertex| match *vertex {
            Vertex::Lock(number) => Some(contended[number]),
            Vertex::Session(_) => None,
        };
        // A semaphore frees up when any one holder lets go, so none may be outside the knot.
        let is_stuck = |lock: &&Lock| {
            lock.kind != LockKind::Semaphore
                || lock
                    .holders()
                    .all(|holder| knot.contains(&Vertex::Session(holder.party.session)))
        };
        let locks: Vec<_> = knot.iter().filter_map(lock).collect();
        let steps = cycle(&graph, &knot).filter(|_| locks.iter().all(is_stuck))?;
        let cycle =
            steps.iter().map(|(from, to)| Some((*graph.edge_weight(*from, *to)?, lock(to)?)));
        Some(Deadlock { cycle: cycle.collect::<Option<_>>()?, locks })
    });
    deadlocks.collect()
}

/// A shortest cycle from the knot's first session through another, as (session, lock) steps.
fn cycle(
    graph: &DiGraphMap<Vertex, &Party>,
    knot: &BTreeSet<Vertex>,
) -> Option<Vec<(Vertex, Vertex)>> {
    let start = *knot.first()?;
    let mut reached_by = HashMap::new();
    let mut frontier = VecDeque::from([start]);
    while let Some(session) = frontier.pop_front().filter(|_| !reached_by.contains_key(&start)) {
        for lock in graph.neighbors(session).filter(|lock| knot.contains(lock)) {
            for holder in
                graph.neighbors(lock).filter(|holder| *holder != session && knot.contains(holder))
            {
                reached_by.entry(holder).or_insert_with(|| {
                    frontier.push_back(holder);
                    (session, lock)
                });
            }
        }
    }
    let mut steps = vec![*reached_by.get(&start)?];
    while let Some(&(session, _)) = steps.last().filter(|step| step.0 != start) {
        steps.push(*reached_by.get(&session)?);
    }
    steps.reverse();
    Some(steps)
}
