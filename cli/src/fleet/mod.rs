//! The commands that push config to a fleet and show how that went.
//!
//! The rules of a rollout are in the `paddock-fleet` crate. Here `store` reads and writes znodes,
//! `runner` performs the controller's actions through it, and the other modules parse and print.

mod compare;
mod control;
mod exit;
mod foreground;
mod history;
mod local;
mod preview;
mod push;
mod render;
mod report;
mod runner;
mod status;
mod steward;
mod store;

pub use exit::Exit;

use crate::options::Options;
use anyhow::Result;
use paddock_telemetry::export::{self, Exporter, Settings, Traces};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Try a directory on a canary, then on wave after wave of hosts; a failure undoes it
    Push(push::Push),
    /// Push an earlier revision again
    Rollback(push::Rollback),
    /// Show what pushing a directory would change
    Diff(compare::Diff),
    /// Show what a directory's templates would give on one host
    Render(render::Render),
    /// Copy the tree, or a revision, into a directory
    Pull(compare::Pull),
    /// List the revisions and how each rollout ended
    History(history::History),
    /// Show where a rollout's time went
    Trace(history::Trace),
    /// Pause, resume or abort a rollout
    #[command(subcommand)]
    Rollout(control::RolloutCommand),
    /// Show which hosts run what, and why not
    Status(status::Status),
    /// List the hosts whose agents are running
    Hosts,
    /// Have hosts try again what they rejected or reverted
    Retry(control::Retry),
    /// Tell hosts that hold their files that the tree is meant as it is
    Accept(control::Accept),
    /// Keep running, to finish rollouts whose push has died and to record hand edits
    Steward(steward::Steward),
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        let exporter = Exporter::new("paddock", &Settings::default())?;
        let traces = Traces::start(exporter, export::dropped_counter())?;
        paddock_telemetry::logs::init(tracing::Level::WARN, &traces);
        if let Self::Steward(steward) = self {
            return steward.run(options).await;
        }
        let client = options.connect().await?;
        let result = match self {
            Self::Push(push) => push.run(&client, options).await,
            Self::Rollback(rollback) => rollback.run(&client, options).await,
            Self::Diff(diff) => diff.run(&client, options.json).await,
            Self::Render(render) => render.run(&client, options.json).await,
            Self::Pull(pull) => pull.run(&client, options.json).await,
            Self::History(history) => history.run(&client, options.json).await,
            Self::Trace(trace) => trace.run(&client, options.json).await,
            Self::Rollout(command) => command.run(&client, options).await,
            Self::Status(status) => status.run(&client, options.json).await,
            Self::Hosts => status::hosts(&client, options.json).await,
            Self::Retry(retry) => retry.run(&client, options.json).await,
            Self::Accept(accept) => accept.run(&client, options.json).await,
            Self::Steward(_) => Ok(()),
        };
        paddock_client::close(client).await;
        traces.flush();
        result
    }
}
