//! Hand-offs of one lock. An operation runs from a release to the next holder knowing it holds.

use crate::meter::{Meter, Report};
use crate::pool::{Message, Pool};
use crate::wire::{self, EPHEMERAL_SEQUENTIAL, NO_NODE, Op, Request};
use anyhow::{Context, Result, ensure};
use std::time::Instant;

struct Lock {
    path: String,
    /// The path of each session's node.
    nodes: Vec<String>,
    next_sequence: u32,
    released: Instant,
}

/// Ten digits, so they order as bytes.
fn sequence(name: &[u8]) -> &[u8] {
    &name[name.len().saturating_sub(10)..]
}

impl Lock {
    fn enqueue(&self, pool: &mut Pool, session: usize) {
        let id = fastrand::u64(..) >> 16;
        let path = &format!("{}/_c_{session:08x}-0000-4000-8000-{id:012x}-lock-", self.path);
        let data = b"127.0.0.1";
        pool.send(session, Request::Create { path, data, flags: EPHEMERAL_SEQUENTIAL }, 0);
    }

    fn list(&self, pool: &mut Pool, session: usize) {
        pool.send(session, Request::GetChildren { path: &self.path }, 0);
    }

    /// Watches the node ahead, or holds the lock and lets it go at once.
    fn decide(
        &mut self,
        pool: &mut Pool,
        meter: &mut Meter,
        session: usize,
        listing: &[u8],
    ) -> Result<()> {
        let own = sequence(self.nodes[session].as_bytes());
        let ahead = wire::children(listing)?.filter(|name| sequence(name) < own);
        if let Some(name) = ahead.max_by_key(|name| sequence(name)) {
            let path = &format!("{}/{}", self.path, str::from_utf8(name)?);
            pool.send(session, Request::GetData { path, watch: true }, 0);
            return Ok(());
        }
        ensure!(str::from_utf8(own)?.parse() == Ok(self.next_sequence), "granted out of turn");
        self.next_sequence += 1;
        meter.record(self.released, pool.now);
        self.released = pool.now;
        pool.send(session, Request::Delete { path: &self.nodes[session] }, 0);
        Ok(())
    }
}

pub fn run(pool: &mut Pool, meter: &mut Meter, root: &str, sessions: usize) -> Result<Report> {
    let path = format!("{root}-lock");
    pool.open(sessions, &path)?;
    let nodes = vec![String::new(); sessions];
    let mut lock = Lock { path, nodes, next_sequence: 0, released: pool.now };
    (0..sessions).for_each(|session| lock.enqueue(pool, session));
    while meter.running(pool.now)? {
        pool.poll_once(|pool, session, message| {
            let Message::Reply(reply) = message else {
                lock.list(pool, session);
                return Ok(());
            };
            match reply.op {
                Op::Create => {
                    let node = wire::take_buffer(&mut reply.body()?).context("no path")?;
                    str::from_utf8(node)?.clone_into(&mut lock.nodes[session]);
                    lock.list(pool, session);
                }
                Op::GetChildren => lock.decide(pool, meter, session, reply.body()?)?,
                Op::GetData if reply.error == NO_NODE => lock.list(pool, session),
                Op::Delete => reply.body().map(|_| lock.enqueue(pool, session))?,
                _ => reply.body().map(drop)?,
            }
            Ok(())
        })?;
    }
    meter.stop()
}
