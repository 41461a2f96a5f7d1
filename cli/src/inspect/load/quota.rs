//! `paddock quota`: shows, sets and removes quotas, by the rules of zkCli's `setquota`.

use super::common::without_chroot;
use super::quota_nodes;
use crate::api::Api;
use crate::options::Options;
use crate::output::{self, note, say};
use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use paddock_client::{AtPath, Client, path, zk};
use paddock_core::view::load::{QuotaLimits, QuotaView, QuotasView};

#[derive(clap::Args)]
pub struct Args {
    /// Show only the quotas above, on and under this path
    #[arg(default_value = "/", value_parser = path::parse)]
    path: String,
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Set limits on a subtree, and keep those that are not given
    Set(Set),
    /// Remove the given limits of a subtree, or all of them
    #[command(alias = "delete", alias = "remove")]
    Rm(Rm),
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("limit").required(true).multiple(true))]
struct Set {
    #[arg(value_parser = path::parse)]
    path: String,
    /// Log a warning above this many znodes, PATH included
    #[arg(short = 'n', long, alias = "count", group = "limit", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=MAX_LIMIT))]
    nodes: Option<u64>,
    /// Log a warning above this much data, such as 1000 or 10MiB
    #[arg(short = 'b', long, group = "limit", value_name = "SIZE", value_parser = parse_size)]
    bytes: Option<u64>,
    /// Refuse more znodes than this, if the cluster enforces quotas
    #[arg(short = 'N', long, group = "limit", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=MAX_LIMIT))]
    hard_nodes: Option<u64>,
    /// Refuse more data than this, if the cluster enforces quotas
    #[arg(short = 'B', long, group = "limit", value_name = "SIZE", value_parser = parse_size)]
    hard_bytes: Option<u64>,
}

#[derive(clap::Args)]
struct Rm {
    #[arg(value_parser = path::parse)]
    path: String,
    /// The soft limit on znodes
    #[arg(short = 'n', long, alias = "count")]
    nodes: bool,
    /// The soft limit on data
    #[arg(short = 'b', long)]
    bytes: bool,
    /// The hard limit on znodes
    #[arg(short = 'N', long)]
    hard_nodes: bool,
    /// The hard limit on data
    #[arg(short = 'B', long)]
    hard_bytes: bool,
}

/// A limit is a Java `long`.
const MAX_LIMIT: u64 = i64::MAX as u64;

fn parse_size(text: &str) -> Result<u64> {
    let bytes = paddock_config::size::parse(text)?;
    ensure!(bytes <= MAX_LIMIT, "a limit can be at most {MAX_LIMIT} bytes");
    Ok(bytes)
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<()> {
        let path = match &self.change {
            Some(Change::Set(Set { path, .. }) | Change::Rm(Rm { path, .. })) => path,
            None => &self.path,
        };
        let (options, path) = without_chroot(options, path)?;
        let client = options.connect().await?;
        let quotas = async {
            match &self.change {
                Some(Change::Set(set)) => set.apply(&client, &path).await?,
                Some(Change::Rm(rm)) => rm.apply(&client, &path).await?,
                None => {}
            }
            quota_nodes::around(&client, &path).await
        };
        let quotas = quotas.await;
        paddock_client::close(client).await;
        let quotas = quotas?;
        if matches!(self.change, Some(Change::Rm(_))) && quotas.is_empty() && !options.json {
            return say!("Removed the quota of {path}.");
        }
        show(&path, &quotas, &options).await
    }
}

impl Set {
    async fn apply(&self, client: &Client, path: &str) -> Result<()> {
        ensure!(
            path != "/" && path::relative("/zookeeper", path).is_none(),
            "{path} cannot have a quota; name one of your own subtrees"
        );
        match client.check_stat(path).await {
            Ok(Some(_)) | Err(zk::Error::NoAuth) => {}
            Ok(None) => bail!("{path}: no such znode; create it before you set its quota"),
            Err(error) => Err(error).at(path)?,
        }
        let around = quota_nodes::around(client, path).await?;
        if let Some(QuotaView { path: other, .. }) = around.first()
            && around.iter().all(|quota| quota.path != path)
        {
            bail!(
                "{other} has a quota, and quotas cannot nest; `paddock quota rm {other}` removes it"
            );
        }
        let change = |old: QuotaLimits| QuotaLimits {
            soft_nodes: self.nodes.or(old.soft_nodes),
            soft_bytes: self.bytes.or(old.soft_bytes),
            hard_nodes: self.hard_nodes.or(old.hard_nodes),
            hard_bytes: self.hard_bytes.or(old.hard_bytes),
        };
        quota_nodes::update(client, path, change).await
    }
}

impl Rm {
    async fn apply(&self, client: &Client, path: &str) -> Result<()> {
        let around = quota_nodes::around(client, path).await?;
        ensure!(
            around.iter().any(|quota| quota.path == path),
            "{path} has no quota of its own; `paddock quota` lists them"
        );
        let removes_all = !(self.nodes || self.bytes || self.hard_nodes || self.hard_bytes);
        let keep = |limit: Option<u64>, is_named: bool| limit.filter(|_| !is_named && !removes_all);
        let change = |old: QuotaLimits| QuotaLimits {
            soft_nodes: keep(old.soft_nodes, self.nodes),
            soft_bytes: keep(old.soft_bytes, self.bytes),
            hard_nodes: keep(old.hard_nodes, self.hard_nodes),
            hard_bytes: keep(old.hard_bytes, self.hard_bytes),
        };
        quota_nodes::update(client, path, change).await
    }
}

/// `None` if the server cannot be asked, as ZooKeeper cannot.
async fn is_enforced(options: &Options) -> Option<bool> {
    let api = Api::find(options).await.ok()?;
    api.get::<QuotasView>("/api/quotas?limit=0").await.ok().map(|view| view.enforced)
}

async fn show(path: &str, quotas: &[QuotaView], options: &Options) -> Result<()> {
    let has_hard_limit =
        quotas.iter().any(|one| one.limits.hard_nodes.or(one.limits.hard_bytes).is_some());
    let enforced = if has_hard_limit || options.json { is_enforced(options).await } else { None };
    if options.json {
        output::json(&serde_json::json!({ "enforced": enforced, "quotas": quotas }))?;
    } else if quotas.is_empty() {
        say!("There is no quota above, on or under {path}.")?;
    } else {
        let header = ["PATH", "NODES", "SOFT", "HARD", "BYTES", "SOFT", "HARD", "STATE"];
        output::lines(output::table(header, quotas.iter().map(row)))?;
    }
    if has_hard_limit && enforced == Some(false) {
        note!(
            "Hard limits are not enforced: a write over one is only logged. Set enforce_quota \
             (enforceQuota in a zoo.cfg) on every server."
        );
    } else if has_hard_limit && enforced.is_none() {
        note!(
            "Hard limits are enforced only if the servers have enforceQuota on, and this server \
             did not say whether they do."
        );
    }
    Ok(())
}

fn row(quota: &QuotaView) -> [String; 8] {
    let nodes = |limit: Option<u64>| limit.map_or("-".to_owned(), |limit| limit.to_string());
    let bytes = |limit: Option<u64>| limit.map_or("-".to_owned(), output::bytes);
    [
        quota.path.clone(),
        quota.nodes.to_string(),
        nodes(quota.limits.soft_nodes),
        nodes(quota.limits.hard_nodes),
        output::bytes(quota.bytes),
        bytes(quota.limits.soft_bytes),
        bytes(quota.limits.hard_bytes),
        if quota.exceeded { "exceeded" } else { "ok" }.to_owned(),
    ]
}
