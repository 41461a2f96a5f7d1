//! Reads and writes. Each node is used by one session, so each reply has one right answer.

use crate::meter::{Meter, Report};
use crate::pool::{Message, Pool, Reply};
use crate::wire::{self, Op, PERSISTENT, Request, VALUE_BYTES};
use anyhow::{Context, Result, bail, ensure};

const NODES_PER_PARENT: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 32)]
    in_flight: usize,
    #[arg(long, default_value_t = 0)]
    write_percent: u8,
    #[arg(long, default_value_t = 10_000)]
    nodes: usize,
}

fn path(root: &str, node: usize) -> String {
    format!("{root}/{}/node-{node}", node / NODES_PER_PARENT)
}

/// Says which node and version it is.
fn value(node: usize, version: u32) -> [u8; VALUE_BYTES] {
    let mut value = [b'v'; VALUE_BYTES];
    value[..8].copy_from_slice(&tag(node, version).to_be_bytes());
    value
}

fn tag(node: usize, version: u32) -> u64 {
    (node as u64) << 32 | u64::from(version)
}

pub fn fill(
    pool: &mut Pool,
    meter: &mut Meter,
    root: &str,
    sessions: usize,
    options: &Options,
) -> Result<Report> {
    pool.open(sessions, root)?;
    meter.start()?;
    create_nodes(pool, meter, root, sessions, options.nodes)?;
    meter.stop()
}

fn create_nodes(
    pool: &mut Pool,
    meter: &mut Meter,
    root: &str,
    sessions: usize,
    count: usize,
) -> Result<()> {
    for parent in 0..count.div_ceil(NODES_PER_PARENT) {
        let path = &format!("{root}/{parent}");
        pool.send(0, Request::Create { path, data: b"", flags: PERSISTENT }, 0);
    }
    pool.drain()?;
    let mut nodes = 0..count;
    while !nodes.is_empty() || pool.in_flight() > 0 {
        for node in nodes.by_ref().take(1024 - pool.in_flight()) {
            let path = &path(root, node);
            let data = &value(node, 0);
            pool.send(node % sessions, Request::Create { path, data, flags: PERSISTENT }, 0);
        }
        pool.poll_once(|pool, _, message| {
            let Message::Reply(reply) = message else { bail!("an event with no watch") };
            meter.record(reply.sent, pool.now);
            reply.body().map(drop)
        })?;
    }
    Ok(())
}

struct Mix {
    sessions: usize,
    write_percent: u8,
    /// Each node's path, and its version once the writes in flight are done.
    nodes: Vec<(String, u32)>,
    random: fastrand::Rng,
}

impl Mix {
    fn send(&mut self, pool: &mut Pool, session: usize) {
        let node = self.random.usize(..self.nodes.len() / self.sessions) * self.sessions + session;
        let (path, version) = &mut self.nodes[node];
        if self.random.u8(..100) < self.write_percent {
            *version += 1;
            let data = &value(node, *version);
            pool.send(session, Request::SetData { path, data }, tag(node, *version));
        } else {
            pool.send(session, Request::GetData { path, watch: false }, tag(node, *version));
        }
    }
}

fn check(reply: &Reply) -> Result<()> {
    let node = (reply.tag >> 32) as usize;
    let version = reply.tag as u32;
    let mut body = reply.body()?;
    if reply.op == Op::GetData {
        let data = wire::take_buffer(&mut body).context("a read returned no data")?;
        ensure!(data == value(node, version), "node {node} has the wrong data");
    }
    ensure!(wire::version(body)? == version, "node {node} has the wrong version");
    Ok(())
}

pub fn run(
    pool: &mut Pool,
    meter: &mut Meter,
    root: &str,
    sessions: usize,
    options: &Options,
) -> Result<Report> {
    pool.open(sessions, root)?;
    create_nodes(pool, meter, root, sessions, options.nodes)?;
    let nodes = (0..options.nodes).map(|node| (path(root, node), 0)).collect();
    let random = fastrand::Rng::with_seed(1);
    let mut mix = Mix { sessions, write_percent: options.write_percent, nodes, random };
    pool.barrier()?;
    (0..sessions * options.in_flight).for_each(|n| mix.send(pool, n % sessions));

    let mut served = vec![0_u32; sessions];
    while meter.running(pool.now)? {
        pool.poll_once(|pool, session, message| {
            let Message::Reply(reply) = message else { bail!("an event with no watch") };
            served[session] += u32::from(meter.record(reply.sent, pool.now));
            mix.send(pool, session);
            check(&reply)
        })?;
    }
    let mut report = meter.stop()?;
    served.sort_unstable();
    report.fairness = Some(f64::from(served[0]) / f64::from(served[sessions - 1]));
    Ok(report)
}
