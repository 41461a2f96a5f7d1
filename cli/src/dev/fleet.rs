//! The labelled fleet of `paddock dev --agents N`: its hosts, their pretend service, and a good and
//! a bad config to push to it.
//!
//! Invariants:
//! - The instructions are printed only once every host is live, so a push that follows them at once
//!   reaches all hosts.
//! - A restart keeps the user's edits, both in the tree and in the sample folders.

use super::layout::Layout;
use crate::options::Options;
use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::join_all;
use paddock_agent::Config;
use paddock_client::fleet::{HOSTS, Set, State, Status, from_json};
use paddock_client::{AtPath, Client, optional, path};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use toml::toml;

pub const SOURCE: &str = "/config/shop";
/// Each agent takes an inotify instance, and Linux gives a user 128 of those by default.
pub const MAX_AGENTS: i64 = 48;

const DATA_CENTRES: [&str; 2] = ["ams", "fra"];
const HOSTS_IN_A_RACK: u16 = 3;
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The sample folders, each with its number of workers. The first is pushed at the first start.
const FOLDERS: [(&str, u32); 3] = [("first", 4), ("good", 8), ("bad", 0)];
const TEMPLATE: &str = "workers = {{ values.workers }}\nlanguage = {{ values.language }}\n\
    name = {{ host }}.{{ labels.dc }}\n";
const PUSH_FLAGS: &str = "--waves 1,25%,100% --bake 3s";

/// The pretend service loads its config by copying it. `$0` is the host's directory.
const RELOAD: &str = r#"cp "$0/etc/shop.conf" "$0/loaded.conf""#;
const HEALTH: &str = r#"grep -q '^workers = [1-9]' "$0/loaded.conf" ||
    { echo 'the shop has no workers'; exit 1; }"#;

pub struct Fleet<'a> {
    pub layout: &'a Layout,
    pub size: u16,
}

impl Fleet<'_> {
    /// Runs the agents until `stop` is ready or one of them fails. Calls `announce` once all are
    /// live.
    pub async fn run(
        &self,
        options: &Options,
        announce: impl FnOnce() -> Result<()>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.write_folders()?;
        self.push_first_revision(options).await?;
        let configs = (0..self.size).map(|index| Config::parse("a dev agent", &self.toml(index)));
        let configs = configs.collect::<Result<Vec<_>>>()?;

        let stopping = watch::Sender::new(false);
        let stopped = || async { drop(stopping.subscribe().wait_for(|is_set| *is_set).await) };
        let agents = configs.into_iter().map(|config| {
            paddock_agent::run(config, stopped()).inspect(|_| _ = stopping.send_replace(true))
        });
        let announce_when_ready = async {
            self.wait_until_ready(options).await?;
            announce()?;
            std::future::pending().await
        };
        let supervise = async {
            let result = tokio::select! {
                () = stop => Ok(()),
                () = stopped() => Ok(()),
                failure = announce_when_ready => failure,
            };
            stopping.send_replace(true);
            result
        };
        let (results, supervised) = tokio::join!(join_all(agents), supervise);
        results.into_iter().chain([supervised]).collect()
    }

    pub fn host_names(&self) -> Vec<String> {
        (0..self.size).map(host_name).collect()
    }

    pub fn folder(&self, name: &str) -> String {
        self.layout.path(&format!("shop/{name}"))
    }

    /// The opening message. Its paths are absolute, so that it works in any directory. It always
    /// names the servers, so that a push cannot go to those of an earlier `PADDOCK_SERVER`.
    pub fn instructions(&self, own_command: &str) -> Result<Vec<String>> {
        let mut program = own_command.to_owned();
        if program.contains('/') {
            program = std::path::absolute(program)?.display().to_string();
        }
        let paddock = shlex::try_quote(&program)?;
        let good = shlex::try_quote(&self.folder("good"))?.into_owned();
        let bad = shlex::try_quote(&self.folder("bad"))?.into_owned();
        let ensemble = self.layout.ensemble();
        let hosts = crate::output::count(self.size.into(), "host");
        Ok(vec![
            "Paddock is running. Ctrl-C stops it.".to_owned(),
            String::new(),
            format!("  Clients  {ensemble}"),
            format!("  Console  http://{}/#/fleet", self.layout.http[0]),
            format!("  Fleet    {hosts} of a pretend shop, with dc and rack labels"),
            format!("  Files    {SOURCE} is rendered into {}", self.layout.path("hosts/HOST/etc")),
            String::new(),
            "Try, in another terminal, with the console open:".to_owned(),
            String::new(),
            format!("  export PADDOCK_SERVER={ensemble}"),
            format!("  {paddock} status {SOURCE}"),
            String::new(),
            "A good push reaches every host, wave by wave:".to_owned(),
            String::new(),
            format!("  {paddock} diff {good} {SOURCE} --host {}", host_name(0)),
            format!("  {paddock} push {good} {SOURCE} -m 'more workers' {PUSH_FLAGS}"),
            String::new(),
            "A bad push breaks one host, and is rolled back with exit status 3:".to_owned(),
            String::new(),
            format!("  {paddock} push {bad} {SOURCE} -m 'no workers' {PUSH_FLAGS}"),
            format!("  {paddock} history {SOURCE}"),
        ])
    }

    /// Racks are filled in turn, and alternate between the data centres.
    fn toml(&self, index: u16) -> String {
        let rack = usize::from(index / HOSTS_IN_A_RACK);
        let host = host_name(index);
        let home = self.layout.path(&format!("hosts/{host}"));
        let mut config = toml! {
            servers = (self.layout.servers())
            host = (host.as_str())
            state_dir = (self.layout.data(&host))

            [labels]
            dc = (DATA_CENTRES[rack % DATA_CENTRES.len()])
            rack = (format!("rack-{}", rack + 1))

            [[mirror]]
            source = SOURCE
            dest = (format!("{home}/etc"))
            render = ["*.j2"]
            command = ["sh", "-c", RELOAD, (home.as_str())]

            [mirror.health]
            command = ["sh", "-c", HEALTH, (home.as_str())]
            stable = "1s"
            timeout = "5s"
        };
        if index == 0 {
            config.insert("http".to_owned(), self.layout.agent_http.to_string().into());
        }
        config.to_string()
    }

    fn write_folders(&self) -> Result<()> {
        for (name, workers) in FOLDERS {
            let folder = PathBuf::from(self.folder(name));
            if !folder.exists() {
                write_folder(&folder, workers)
                    .with_context(|| format!("cannot write {}", folder.display()))?;
            }
        }
        Ok(())
    }

    /// Starts the history with a real push. That runs as a child, so that its output is not shown.
    async fn push_first_revision(&self, options: &Options) -> Result<()> {
        let client = options.connect().await?;
        let files = optional(client.list_children(SOURCE).await).at(SOURCE)?;
        paddock_client::close(client).await;
        if files.is_some() {
            return Ok(());
        }
        let push = tokio::process::Command::new(std::env::current_exe()?)
            .args(["push", &self.folder("first"), SOURCE, "-m", "first version"])
            .args(["--overwrite-edits", "--server", &options.server])
            .stdin(Stdio::null())
            .output()
            .await
            .context("cannot run `paddock push`")?;
        let error = String::from_utf8_lossy(&push.stderr);
        ensure!(push.status.success(), "the first push failed: {}", error.trim());
        Ok(())
    }

    async fn wait_until_ready(&self, options: &Options) -> Result<()> {
        let client = options.connect().await?;
        let set = Set::new(SOURCE)?;
        let all_ready = async {
            for host in self.host_names() {
                while !is_ready(&client, &set, &host).await.unwrap_or(false) {
                    sleep(POLL_INTERVAL).await;
                }
            }
        };
        if timeout(READY_TIMEOUT, all_ready).await.is_err() {
            tracing::warn!("some hosts are not ready yet; see `paddock status {SOURCE}`");
        }
        paddock_client::close(client).await;
        Ok(())
    }
}

fn write_folder(folder: &Path, workers: u32) -> std::io::Result<()> {
    std::fs::create_dir_all(folder.join("_values/dc"))?;
    std::fs::write(folder.join("shop.conf.j2"), TEMPLATE)?;
    let defaults = format!("workers = {workers}\nlanguage = \"nl\"\n");
    std::fs::write(folder.join("_values/default.toml"), defaults)?;
    std::fs::write(folder.join("_values/dc/fra.toml"), "language = \"de\"\n")
}

fn host_name(index: u16) -> String {
    format!("shop-{:02}", index + 1)
}

/// Whether the host is live and has finished its first apply, well or not.
async fn is_ready(client: &Client, set: &Set, host: &str) -> Result<bool> {
    client.get_data(&path::join(HOSTS, host)).await?;
    let path = set.status(host);
    let status: Status = from_json(&path, &client.get_data(&path).await?.0)?;
    Ok(!status.stopped_cleanly && !matches!(status.state, State::Waiting | State::Applying))
}
