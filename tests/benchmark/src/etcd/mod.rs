//! The same workloads for etcd, each done as etcd's own API would have it. A session is a connection.

mod api;
mod grpc;

use crate::options::{Cli, Workload};
use crate::probe::Probe;
use anyhow::{Result, bail, ensure};
use api::{Client, MAX_PUTS_AT_ONCE, Put};
use futures_util::future::try_join_all;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use paddock_bench::wire::VALUE_BYTES;
use paddock_bench::{Summary, mix};
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};
use tokio::time::{interval, sleep, timeout};

type Meter = paddock_bench::Meter<Probe>;

const SETUP_AT_ONCE: usize = 256;
const TRANSACTIONS_AT_ONCE: usize = 8;
const CLOCK_PERIOD: Duration = Duration::from_millis(10);
/// etcd commits to its database every 100 ms.
const COMMIT_WAIT: Duration = Duration::from_millis(150);
const WRITES_BEFORE_OUTAGE: usize = 200;
const OUTAGE_RETRY_PERIOD: Duration = Duration::from_millis(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

pub async fn run(cli: &Cli, meter: &mut Meter, root: &str) -> Result<Summary> {
    let servers: Vec<_> = cli.servers.split(',').collect();
    let connecting = (0..cli.sessions).map(|n| Client::connect(servers[n % servers.len()]));
    let clients = &set_up(connecting).await?;
    let summary = match &cli.workload {
        Workload::Mix(options) => mix(clients, meter, root, &options.with(cli.sessions)).await,
        Workload::Fill(options) => {
            fill(clients, meter, root, options.with(cli.sessions).nodes).await
        }
        Workload::Locks => locks(clients, meter, root).await,
        Workload::Watches => watches(clients, meter, root).await,
        Workload::Hold(_) => hold(clients, meter, root).await,
        &Workload::Outage { leader_pid, signal } => {
            outage(&clients[0], meter, root, Pid::from_raw(leader_pid), signal).await
        }
        Workload::Reconnect | Workload::Sink { .. } => bail!("that workload is not for etcd"),
    }?;
    if cli.remove {
        Client::connect(servers[0]).await?.delete_prefix(root).await?;
    }
    Ok(summary)
}

async fn set_up<T>(steps: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(steps).buffered(SETUP_AT_ONCE).try_collect().await
}

/// A value that says which version it is.
fn value(version: u64) -> Vec<u8> {
    let mut value = vec![b'v'; VALUE_BYTES];
    value[..8].copy_from_slice(&version.to_be_bytes());
    value
}

fn put(key: &str, version: u64) -> Put {
    Put { key: key.to_owned(), value: value(version), lease: 0 }
}

/// Runs the `workers` until the meter's time is up.
async fn run_timed(
    meter: &RefCell<&mut Meter>,
    workers: &mut FuturesUnordered<impl Future<Output = Result<()>>>,
) -> Result<Summary> {
    while meter.borrow_mut().running(Instant::now())? {
        tokio::select! {
            Some(failed) = workers.next() => failed?,
            () = sleep(CLOCK_PERIOD) => {}
        }
    }
    meter.borrow_mut().stop()
}

/// In transactions, since a million single puts would take minutes.
async fn create_keys(clients: &[Client], root: &str, count: usize) -> Result<()> {
    let transactions = (0..count).step_by(MAX_PUTS_AT_ONCE).zip(clients.iter().cycle());
    let creating = transactions.map(|(first, client)| {
        let keys = first..count.min(first + MAX_PUTS_AT_ONCE);
        client.put_all(keys.map(|key| put(&mix::path(root, key), 0)))
    });
    stream::iter(creating).buffer_unordered(TRANSACTIONS_AT_ONCE).try_collect().await
}

/// etcd 3.4 copies its buffer of recent writes for each read, and the buffer keeps the size of its
/// largest batch until a commit has no key in it. So after the setup's bulk writes this causes such a
/// commit, or every read would be several times dearer.
async fn shrink_read_buffer(client: &Client) -> Result<()> {
    sleep(COMMIT_WAIT).await;
    client.grant_lease().await?;
    sleep(COMMIT_WAIT).await;
    Ok(())
}

/// One operation: the creation of all the keys.
async fn fill(clients: &[Client], meter: &mut Meter, root: &str, count: usize) -> Result<Summary> {
    meter.start()?;
    let began = Instant::now();
    create_keys(clients, root, count).await?;
    meter.record(began, Instant::now());
    meter.stop()
}

/// etcd does not order the requests of a connection, so each one in flight has keys of its own.
async fn mix(
    clients: &[Client],
    meter: &mut Meter,
    root: &str,
    options: &mix::Options,
) -> Result<Summary> {
    let workers = clients.len() * options.in_flight;
    ensure!(options.nodes >= workers, "each request in flight needs a key of its own");
    create_keys(clients, root, options.nodes).await?;
    shrink_read_buffer(&clients[0]).await?;
    // After a linearizable read, each server has every key.
    let first_key = &mix::path(root, 0);
    set_up(clients.iter().map(|client| client.get(first_key, false))).await?;
    let meter = &RefCell::new(meter);
    let work = async |worker: usize| {
        let client = &clients[worker % clients.len()];
        let own = (worker..options.nodes).step_by(workers);
        let mut keys: Vec<_> = own.map(|key| (mix::path(root, key), 0)).collect();
        loop {
            let chosen = fastrand::usize(..keys.len());
            let (key, version) = &mut keys[chosen];
            let began = Instant::now();
            if fastrand::u8(..100) < options.write_percent {
                *version += 1;
                client.put(&put(key, *version)).await?;
            } else {
                let found = client.get(key, !options.syncs_reads).await?;
                ensure!(found == value(*version), "{key} has the wrong data");
            }
            meter.borrow_mut().record(began, Instant::now());
        }
    };
    run_timed(meter, &mut (0..workers).map(work).collect()).await
}

/// Through etcd's lock service, which saves a client the round trips of the recipe.
async fn locks(clients: &[Client], meter: &mut Meter, root: &str) -> Result<Summary> {
    let leases = set_up(clients.iter().map(Client::grant_lease)).await?;
    shrink_read_buffer(&clients[0]).await?;
    let meter = &RefCell::new(meter);
    let released = &Cell::new(Instant::now());
    let is_over = &Cell::new(false);
    let contend = async |client: &Client, lease: i64| {
        while !is_over.get() {
            let key = client.lock(root, lease).await?;
            let now = Instant::now();
            meter.borrow_mut().record(released.replace(now), now);
            client.unlock(key).await?;
        }
        Ok(())
    };
    let mut contenders =
        clients.iter().zip(leases).map(|(one, lease)| contend(one, lease)).collect();
    let summary = run_timed(meter, &mut contenders).await?;
    // After many waiting calls are cancelled, etcd 3.4 grants no more locks.
    is_over.set(true);
    timeout(GIVE_UP_AFTER, contenders.try_collect::<()>()).await??;
    Ok(summary)
}

/// A watch of etcd's stays, and its event has the value. So an operation is one message here, where
/// ZooKeeper's protocol needs three.
async fn watches(clients: &[Client], meter: &mut Meter, key: &str) -> Result<Summary> {
    let mut watches = set_up(clients.iter().map(|client| client.watch(key))).await?;
    let mut version = 0;
    while meter.running(Instant::now())? {
        version += 1;
        let written = Instant::now();
        let change = put(key, version);
        let mut events: FuturesUnordered<_> = watches.iter_mut().map(api::Watch::changed).collect();
        let receive_all = async {
            while let Some(found) = events.try_next().await? {
                ensure!(found == change.value, "an event has the wrong data");
                meter.record(written, Instant::now());
            }
            Ok(())
        };
        let both = async { tokio::try_join!(clients[0].put(&change), receive_all) };
        timeout(GIVE_UP_AFTER, both).await??;
    }
    meter.stop()
}

/// Each client gets a lease, one key that goes with it, and a watch on that key.
async fn hold(clients: &[Client], meter: &mut Meter, root: &str) -> Result<Summary> {
    meter.start()?;
    let began = Instant::now();
    let join = async |number: usize, client: &Client| {
        let key = format!("{root}/member-{number}");
        client.put(&Put { lease: client.grant_lease().await?, ..put(&key, 0) }).await?;
        client.watch(&key).await
    };
    let watches = set_up(clients.iter().enumerate().map(|(n, client)| join(n, client))).await?;
    for _ in &watches {
        meter.record(began, Instant::now());
    }
    meter.stop()
}

/// One operation: from the signal until a write succeeds. A write that was passed to the dead leader
/// is never answered, so new ones are sent without waiting for it.
async fn outage(
    client: &Client,
    meter: &mut Meter,
    key: &str,
    leader: Pid,
    signal: Signal,
) -> Result<Summary> {
    let write = &put(key, 0);
    try_join_all((0..WRITES_BEFORE_OUTAGE).map(|_| client.put(write))).await?;
    meter.start()?;
    let began = Instant::now();
    kill(leader, signal)?;
    let mut attempts = FuturesUnordered::new();
    let mut retries = interval(OUTAGE_RETRY_PERIOD);
    loop {
        ensure!(began.elapsed() < GIVE_UP_AFTER, "no write succeeded");
        tokio::select! {
            _ = retries.tick() => attempts.push(client.put(write)),
            Some(Ok(())) = attempts.next() => break,
        }
    }
    meter.record(began, Instant::now());
    meter.stop()
}
