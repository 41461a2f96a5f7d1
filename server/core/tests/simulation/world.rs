//! The clock, the queue of what happens next, and one run from start to verdict.

use crate::checks::Checks;
use crate::client::Client;
use crate::network::{Network, Pipe};
use crate::server::{Input, Server};
use fastrand::Rng;
use paddock_core::ids::{SECOND_US, ServerId};
use std::collections::BTreeMap;

pub const SERVERS: u64 = 6;
const CLIENTS: usize = 6;
const FAULTS_END_US: u64 = 60 * SECOND_US;
/// With nothing going wrong any more, every client must be served by then.
const CALM_BY_US: u64 = FAULTS_END_US + 45 * SECOND_US;

/// How often each thing happened.
pub type Summary = BTreeMap<&'static str, u64>;

pub enum Event {
    /// Lost if the server has crashed since `boot`.
    Server {
        id: ServerId,
        boot: u32,
        input: Input,
    },
    Start(ServerId),
    /// No bytes is a close.
    Reply {
        pipe: usize,
        bytes: Vec<u8>,
    },
    Think(usize),
    Fault,
}

pub struct World {
    pub dice: Rng,
    pub now_us: u64,
    queue: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    pub servers: Vec<Server>,
    pub network: Network,
    pub pipes: Vec<Pipe>,
    pub clients: Vec<Client>,
    pub checks: Checks,
    summary: Summary,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut dice = Rng::with_seed(seed);
        let founders = [1, 3, 3, 3, 5, 5][dice.usize(..6)];
        let servers = (0..SERVERS).map(|id| Server::new(id, founders, &mut dice)).collect();
        let clients = (0..CLIENTS).map(|index| Client::new(index, &mut dice)).collect();
        let (now_us, queue, scheduled, network, pipes, checks, summary) = Default::default();
        let mut world = Self {
            dice,
            now_us,
            queue,
            scheduled,
            servers,
            network,
            pipes,
            clients,
            checks,
            summary,
        };
        (0..founders).for_each(|id| world.after(0, Event::Start(id)));
        (0..CLIENTS).for_each(|index| world.after(0, Event::Think(index)));
        world.after(SECOND_US, Event::Fault);
        world
    }

    pub fn after(&mut self, delay_us: u64, event: Event) {
        self.scheduled += 1;
        self.queue.insert((self.now_us + delay_us, self.scheduled), event);
    }

    pub fn tell(&mut self, id: ServerId, delay_us: u64, input: Input) {
        self.after(delay_us, Event::Server { id, boot: self.servers[id as usize].boot, input });
    }

    pub fn count(&mut self, what: &'static str) {
        *self.summary.entry(what).or_default() += 1;
    }

    pub fn is_ending(&self) -> bool {
        self.now_us > FAULTS_END_US
    }

    pub fn run(mut self) -> Summary {
        while !self.clients.iter().all(Client::is_done) {
            let ((at_us, _), event) = self.queue.pop_first().expect("clients keep thinking");
            self.now_us = at_us;
            assert!(at_us < CALM_BY_US, "the cluster did not recover:\n{}", self.describe());
            match event {
                Event::Server { id, boot, input } => self.handle_input(id, boot, input),
                Event::Start(id) => self.start(id),
                Event::Reply { pipe, bytes } => self.handle_reply(pipe, &bytes),
                Event::Think(index) => self.think(index),
                Event::Fault if self.is_ending() => self.heal(),
                Event::Fault => self.strike(),
            }
        }
        self.checks.check_linearizable();
        self.summary.insert("steps", self.scheduled);
        self.summary
    }

    fn describe(&self) -> String {
        let running = self.servers.iter().filter_map(|server| server.replica.as_ref());
        let line = |r: &paddock_core::replica::Replica| {
            let wanted: Vec<_> =
                r.store().state.members.iter().map(|m| (m.id, m.observer)).collect();
            let place = (r.term(), r.applied_index(), r.last_index());
            format!(
                "{} {:?} {place:?} serving {} voters {:?} {wanted:?}\n",
                r.id(),
                r.role(),
                r.is_serving(),
                r.voters()
            )
        };
        running.map(line).collect()
    }
}
