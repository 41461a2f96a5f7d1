//! One lock: who holds it and who waits. A grant causes no write, so it is worked out here, in the
//! transaction that removes the last blocker.

use super::recipes::{Library, Role};
use super::record::{Attempt, HoldEnd, Party, Record, clip};
use crate::ids::SessionId;
use crate::view::LockKind;
use crate::{convert_enum, convert_struct, format};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A contender's place: its sequence number, then its party's serial.
pub(super) type Rank = (u32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ContenderState {
    Waiting,
    Holding {
        since_us: u64,
    },
    /// A read lock of the session that has the write lock. It holds, unless the session is seen to
    /// watch the writer: then it is another thread's, and waits.
    Downgrading {
        since_us: u64,
    },
    /// A Curator gate whose lease exists. The lease holds if it outlasts the gate.
    Leasing {
        lease: Rank,
    },
    /// That lease; or a kazoo gate, whose work is done once its lease exists.
    Hidden,
}

pub(super) struct Contender {
    pub node: Arc<str>,
    pub party: Party,
    pub role: Role,
    pub library: Library,
    pub state: ContenderState,
}

impl Contender {
    pub fn held_since_us(&self) -> Option<u64> {
        match self.state {
            ContenderState::Holding { since_us } | ContenderState::Downgrading { since_us } => {
                Some(since_us)
            }
            _ => None,
        }
    }
}

/// Waits for a single-node lock, and so has no node.
pub(super) struct NodelessWaiter {
    pub party: Party,
    pub seen_us: u64,
}

pub(super) struct Lock {
    pub path: Arc<str>,
    pub kind: LockKind,
    pub group: Arc<str>,
    limit: u32,
    pub queue: BTreeMap<Rank, Box<Contender>>,
    pub nodeless: BTreeMap<SessionId, NodelessWaiter>,
    waiting: BTreeSet<Rank>,
    writers: BTreeSet<Rank>,
    /// The serial of the attempt that last held it.
    last_holder: Option<u64>,
}

impl Lock {
    pub fn new(path: Arc<str>, kind: LockKind, group: Arc<str>, limit: u32) -> Self {
        let (queue, nodeless, waiting, writers) = Default::default();
        Self { path, kind, group, limit, queue, nodeless, waiting, writers, last_holder: None }
    }

    pub fn is_unused(&self) -> bool {
        self.queue.is_empty() && self.nodeless.is_empty()
    }

    pub fn holders(&self) -> impl Iterator<Item = &Contender> {
        let all = self.queue.values().map(|contender| &**contender);
        all.filter(|contender| contender.held_since_us().is_some())
    }

    pub fn waiter_count(&self) -> usize {
        self.waiting.len() + self.nodeless.len()
    }

    /// In queue order, each with its node if it has one.
    pub fn waiters(&self) -> impl Iterator<Item = (&Party, Option<&Contender>)> {
        let queued = self.waiting.iter().filter_map(|rank| self.queue.get(rank));
        let mut nodeless: Vec<_> =
            self.nodeless.values().map(|waiter| (&waiter.party, None)).collect();
        nodeless.sort_unstable_by_key(|(party, _)| party.serial);
        queued.map(|contender| (&contender.party, Some(&**contender))).chain(nodeless)
    }

    pub fn add(
        &mut self,
        rank: Rank,
        mut contender: Box<Contender>,
        now_us: u64,
        out: &mut Vec<Record>,
    ) {
        let session = contender.party.session;
        let own = |other: &Contender| other.party.session == session;
        let head = self.queue.values().next();
        let downgrades = head.is_some_and(|head| head.role == Role::Writer && own(head));
        contender.state = ContenderState::Waiting;
        let mut waited = false;
        match contender.role {
            Role::Reader if downgrades && contender.library == Library::Curator => {
                contender.state = ContenderState::Downgrading { since_us: now_us };
            }
            Role::Sole => {
                if let Some(NodelessWaiter { party, .. }) = self.nodeless.remove(&session) {
                    (contender.party.serial, contender.party.queued_us) =
                        (party.serial, party.queued_us);
                    waited = true;
                }
            }
            Role::Lease => {
                let first =
                    self.waiting.first().and_then(|rank| Some((*rank, self.queue.get_mut(rank)?)));
                if let Some((gate_rank, gate)) = first.filter(|(_, gate)| own(gate)) {
                    contender.party.queued_us = gate.party.queued_us;
                    if contender.library == Library::Curator {
                        (gate.state, contender.state) =
                            (ContenderState::Leasing { lease: rank }, ContenderState::Hidden);
                    } else {
                        gate.state = ContenderState::Hidden;
                        self.waiting.remove(&gate_rank);
                        waited = true;
                    }
                }
            }
            Role::Writer => drop(self.writers.insert(rank)),
            Role::Reader | Role::Gate => {}
        }
        let (role, state) = (contender.role, contender.state);
        self.queue.insert(rank, contender);
        match (role, state) {
            (Role::Sole | Role::Lease, ContenderState::Waiting) => {
                self.grant(rank, self.last_holder.filter(|_| waited), now_us, out);
            }
            (_, ContenderState::Waiting) => {
                self.waiting.insert(rank);
                self.grant_next(None, now_us, out);
            }
            _ => {}
        }
    }

    pub fn remove(&mut self, rank: Rank, end: HoldEnd, now_us: u64, out: &mut Vec<Record>) {
        self.confirm_downgrades(rank, out);
        let Some(contender) = self.queue.remove(&rank) else { return };
        self.waiting.remove(&rank);
        self.writers.remove(&rank);
        let serial = contender.party.serial;
        match contender.state {
            ContenderState::Holding { since_us } | ContenderState::Downgrading { since_us } => {
                let attempt = self.attempt(contender.party);
                out.push(Record::HoldEnded {
                    attempt,
                    granted_us: since_us,
                    ended_us: now_us,
                    end,
                });
                self.last_holder = Some(serial);
            }
            ContenderState::Leasing { lease } if self.queue.contains_key(&lease) => {
                self.grant(lease, self.last_holder, now_us, out);
            }
            ContenderState::Waiting | ContenderState::Leasing { .. } => {
                self.give_up(contender.party, now_us, out)
            }
            ContenderState::Hidden => {}
        }
        self.grant_next(Some(serial), now_us, out);
    }

    pub fn give_up(&self, party: Party, ended_us: u64, out: &mut Vec<Record>) {
        let blocker = self.holders().next().map(|holder| holder.party.serial);
        out.push(Record::WaitEnded {
            attempt: self.attempt(party),
            ended_us,
            granted: false,
            blocker,
        });
    }

    pub fn downgrading(&self) -> impl Iterator<Item = (Rank, &Contender)> {
        let all = self.queue.iter().filter(|_| self.kind == LockKind::ReadWrite);
        all.filter(|(_, c)| matches!(c.state, ContenderState::Downgrading { .. }))
            .map(|(rank, c)| (*rank, &**c))
    }

    pub fn doubt_downgrades(&mut self, session: SessionId) {
        let own = self.downgrading().filter(|(_, reader)| reader.party.session == session);
        for rank in own.map(|(rank, _)| rank).collect::<Vec<_>>() {
            self.queue.entry(rank).and_modify(|reader| reader.state = ContenderState::Waiting);
            self.waiting.insert(rank);
        }
    }

    /// Once the writer or the reader itself goes, no watch can show it to be waiting any more.
    fn confirm_downgrades(&mut self, leaving: Rank, out: &mut Vec<Record>) {
        let since = |contender: &Contender| contender.held_since_us().unwrap_or_default();
        let confirmed: Vec<_> = match self.queue.get(&leaving).map(|c| (c.role, c.state)) {
            Some((_, ContenderState::Downgrading { since_us })) => vec![(leaving, since_us)],
            Some((Role::Writer, ContenderState::Holding { .. })) => {
                self.downgrading().map(|(rank, reader)| (rank, since(reader))).collect()
            }
            _ => return,
        };
        for (rank, since_us) in confirmed {
            self.grant(rank, None, since_us, out);
        }
    }

    /// Whoever waits behind a contender that cannot hold cannot hold either.
    fn grant_next(&mut self, blocker: Option<u64>, now_us: u64, out: &mut Vec<Record>) {
        while let Some(&rank) = self.waiting.first().filter(|&&rank| self.may_hold(rank)) {
            self.waiting.remove(&rank);
            self.grant(rank, blocker, now_us, out);
        }
    }

    fn may_hold(&self, rank: Rank) -> bool {
        match self.queue.get(&rank).map(|contender| contender.role) {
            Some(Role::Writer) => self.queue.len() - self.waiting.len() < self.limit as usize,
            Some(Role::Reader) => self.writers.first().is_none_or(|&writer| writer > rank),
            _ => false,
        }
    }

    fn grant(&mut self, rank: Rank, blocker: Option<u64>, now_us: u64, out: &mut Vec<Record>) {
        let Some(contender) = self.queue.get_mut(&rank) else { return };
        contender.state = ContenderState::Holding { since_us: now_us };
        let party = contender.party.clone();
        out.push(Record::WaitEnded {
            attempt: self.attempt(party),
            ended_us: now_us,
            granted: true,
            blocker,
        });
    }

    fn attempt(&self, party: Party) -> Attempt {
        let clipped = clip(&self.path);
        let lock =
            if clipped.len() == self.path.len() { self.path.clone() } else { clipped.into() };
        Attempt { lock, kind: self.kind, group: self.group.clone(), party }
    }
}

convert_struct!(Lock as format::monitor::Lock {
    path, kind, group, limit, queue, nodeless, waiting, writers, last_holder,
});
convert_struct!(Contender as format::monitor::Contender { node, party, role, library, state });
convert_struct!(NodelessWaiter as format::monitor::NodelessWaiter { party, seen_us });
convert_enum!(ContenderState as format::monitor::ContenderState {
    Waiting, Holding { since_us }, Downgrading { since_us }, Leasing { lease }, Hidden,
});
