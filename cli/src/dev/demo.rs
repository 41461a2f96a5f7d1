//! Simulated clients in simulated trouble. Their paths are under /demo, and their names say "demo".

use super::layout::SAMPLE_PATH;
use crate::lock::queue;
use crate::options::Options;
use anyhow::Result;
use futures_util::future::{join_all, try_join};
use paddock_client::zk::{Acls, AddWatchMode, CreateMode};
use paddock_client::{Client, make_path};
use std::ops::Range;
use std::time::Duration;
use tokio::time::sleep;

const PAUSE_BETWEEN_SCENES: Duration = Duration::from_secs(5);
const CRASHER_LIFE: Duration = Duration::from_secs(6);
const CRASHER_TIMEOUT: Duration = Duration::from_secs(12);
const BACKUP_LOCK: &str = "/demo/backup/lock";

/// Each lock, who uses it, how many of them, and for how many milliseconds at a time.
const WORKERS: [(&str, &str, usize, Range<u64>); 4] = [
    ("/demo/orders/lock", "checkout", 6, 500..2500),
    ("/demo/stock/lock", "warehouse", 2, 150..700),
    ("/demo/reports/lock", "reporter", 2, 9000..16000),
    (BACKUP_LOCK, "standby", 1, 2000..4000),
];

/// Never returns.
pub async fn run(options: &Options) {
    let workers = WORKERS.iter().flat_map(|(lock, role, count, hold_ms)| {
        (1..=*count)
            .map(move |n| repeat(move || work(options, lock, format!("demo: {role}-{n}"), hold_ms)))
    });
    tokio::join!(join_all(workers), repeat(|| deadlock(options)), repeat(|| crash(options)));
}

/// A scene fails when someone evicts its session, which is what it is there for.
async fn repeat<F: Future<Output = Result<()>>>(scene: impl Fn() -> F) {
    loop {
        if let Err(error) = scene().await {
            tracing::debug!(%error, "a demo scene ended");
        }
        sleep(PAUSE_BETWEEN_SCENES).await;
    }
}

async fn take(client: &Client, lock: &str, name: &str) -> Result<String> {
    let node = queue::join(client, lock, name).await?;
    queue::reach_front(client, &node, None).await?;
    Ok(node)
}

async fn work(options: &Options, lock: &str, name: String, hold_ms: &Range<u64>) -> Result<()> {
    let client = options.connect().await?;
    let _config = client.watch(SAMPLE_PATH, AddWatchMode::PersistentRecursive).await?;
    let a_while = || sleep(Duration::from_millis(fastrand::u64(hold_ms.clone())));
    loop {
        let node = take(&client, lock, &name).await?;
        a_while().await;
        client.delete(&node, None).await?;
        a_while().await;
    }
}

/// Two clients take two locks in opposite orders, and stay so until one is evicted.
async fn deadlock(options: &Options) -> Result<()> {
    let (accounts, ledger) = ("/demo/accounts/lock", "/demo/ledger/lock");
    let (billing, audit) = try_join(options.connect(), options.connect()).await?;
    take(&billing, accounts, "demo: billing").await?;
    take(&audit, ledger, "demo: audit").await?;
    try_join(take(&billing, ledger, "demo: billing"), take(&audit, accounts, "demo: audit"))
        .await?;
    Ok(())
}

/// A client dies holding a lock: its socket closes, and its session is left to expire.
async fn crash(options: &Options) -> Result<()> {
    let connector = Client::connector().with_session_timeout(CRASHER_TIMEOUT).with_detached();
    let client = connector.connect(&options.server).await?;
    make_path(&client, "/demo/members", Acls::anyone_all()).await?;
    let member = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    client.create("/demo/members/backup-", b"demo", &member).await?;
    take(&client, BACKUP_LOCK, "demo: backup, about to crash").await?;
    sleep(CRASHER_LIFE).await;
    drop(client);
    sleep(2 * CRASHER_TIMEOUT).await;
    Ok(())
}
