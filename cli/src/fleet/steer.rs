//! The commands that change head and little else: `rollout`, `retry` and `accept`.

use super::desk::{Desk, MAX_TRIES, author};
use super::outcome::{Ending, Outcome};
use super::roster::Roster;
use super::{Exit, rollout};
use crate::options::Options;
use crate::output;
use anyhow::{Context, Result, bail, ensure};
use paddock_client::Client;
use paddock_client::fleet::{self, Head, Phase, Rollout, Set, unix_ms};
use std::time::Duration;
use tracing::{Instrument, info_span};

#[derive(clap::Subcommand)]
pub enum Steer {
    /// Admit no more hosts; those admitted keep the revision
    Pause { path: Set },
    /// Drive a rollout that is paused, or whose push has died, to its end; exits as push does
    Resume { path: Set },
    /// Send the admitted hosts back to the tree
    Abort { path: Set },
}

#[derive(clap::Args)]
pub struct Retry {
    path: Set,
    /// [default: all]
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
}

#[derive(clap::Args)]
pub struct Accept {
    path: Set,
}

fn confirm(json: bool, result: &str, text: String) -> Result<()> {
    if json { output::json(&serde_json::json!({ "result": result })) } else { output::line(&text) }
}

const NO_ROLLOUT: &str = "no rollout is under way; see `paddock history`";

fn trial(head: &mut Head) -> Result<&mut Rollout> {
    match &mut head.phase {
        Phase::Idle => bail!(NO_ROLLOUT),
        Phase::Trial(rollout) => Ok(rollout),
        Phase::Promoting(Rollout { revision, .. }) => bail!(Exit::Conflict(format!(
            "r{revision} has passed and is being written into the tree; let it finish, with \
             `paddock rollout resume` if need be, and then use `paddock rollback`"
        ))),
    }
}

impl Steer {
    pub async fn run(self, client: &Client, options: &Options) -> Result<()> {
        let (Self::Pause { path } | Self::Resume { path } | Self::Abort { path }) = &self;
        let (mut desk, source) = (Desk::open_existing(client, path.clone()).await?, path.source());
        let revision = desk.head().phase.rollout().context(NO_ROLLOUT)?.revision;
        match self {
            Self::Pause { .. } => {
                desk.amend(|_, head| trial(head).map(|rollout| rollout.paused = true)).await?;
                confirm(options.json, "paused", format!("r{revision} is paused."))
            }
            Self::Resume { .. } => {
                resume(&mut desk, options)
                    .instrument(info_span!("push", paddock.path = source))
                    .await
            }
            Self::Abort { .. } => {
                for _ in 0..MAX_TRIES {
                    let outcome = Outcome::of(trial(&mut desk.head().clone())?);
                    if desk
                        .abandon(
                            &outcome.ended(Ending::Aborted, format!("{} aborted it", author())),
                        )
                        .await?
                    {
                        let text = format!(
                            "r{revision} is aborted; its hosts are going back to the tree."
                        );
                        return confirm(options.json, "aborted", text);
                    }
                }
                Err(desk.restless())
            }
        }
    }
}

async fn resume(desk: &mut Desk, options: &Options) -> Result<()> {
    let begun = desk.head().phase.rollout().context(NO_ROLLOUT)?.clone();
    // The longest session that a server grants by default, which a dead push may have had.
    desk.lock(Some(Duration::from_secs(45))).await?;
    let unpause = |_: &_, head: &mut Head| {
        head.phase.rollout_mut().into_iter().for_each(|rollout| rollout.paused = false);
        Ok(())
    };
    if desk.head().phase.rollout().is_some_and(|rollout| rollout.paused) {
        desk.amend(unpause).await?;
    }
    rollout::attend(desk, begun, options.json).await
}

impl Retry {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let roster = Roster::open(client, &self.path).await?;
        for host in &self.hosts {
            ensure!(
                roster.statuses.contains_key(host),
                "{host:?} does not mirror this; see `paddock hosts`"
            );
        }
        let mut desk = Desk::open_existing(client, self.path).await?;
        desk.prepare().await?;
        let ask = |_: &_, head: &mut Head| {
            let asked_ms = unix_ms().max(head.retry.asked_ms + 1);
            head.retry = fleet::Retry { asked_ms, hosts: self.hosts.clone() };
            Ok(())
        };
        desk.amend(ask).await?;
        confirm(json, "asked", format!("Asked. See `paddock status {}`.", desk.set().source()))
    }
}

impl Accept {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let mut desk = Desk::open_existing(client, self.path).await?;
        desk.prepare().await?;
        let accept = |view: &fleet::View, head: &mut Head| {
            head.accept = Some(fleet::Accept {
                digest: view.tree.manifest().digest(),
                zxid: view.tree.zxid(),
            });
            Ok(())
        };
        desk.amend(accept).await?;
        let (source, files) =
            (desk.set().source(), output::count(desk.view.tree.files().count(), "file"));
        confirm(json, "accepted", format!("Hosts will take {source} as it is now, with {files}."))
    }
}
