//! `paddock locks`: each lock's holders and waiters, or the holds that have ended.

use super::listing::{Ending, Listing};
use crate::api::Api;
use crate::output::{self, say, seconds};
use anyhow::Result;
use paddock_core::view::{ContenderView, DeadlockView, HandoffView, LockKind, LockView};

const MAX_IDENTIFIER_CHARACTERS: usize = 48;

#[derive(clap::Args)]
pub struct Args {
    /// Show the holds that have ended, newest first
    #[arg(long = "history")]
    ended: bool,
    /// Show only the lock at exactly this path; the limit is then on its waiters
    #[arg(long)]
    path: Option<String>,
    /// Skip this many of that lock's holders, of which 1,000 are shown
    #[arg(long, value_name = "N", requires = "path", conflicts_with = "ended")]
    holders_offset: Option<usize>,
    #[command(flatten)]
    ending: Ending,
    #[command(flatten)]
    listing: Listing,
}

impl Args {
    pub async fn run(self, api: &Api, json: bool) -> Result<()> {
        let path = ("path", self.path.as_deref());
        if self.ended {
            let parameters = [&self.ending.parameters()[..], &[path]].concat();
            let (holds, extent): (Vec<HandoffView>, _) =
                self.listing.fetch(api, "/api/handoffs?", &parameters).await?;
            self.listing.note_extent(holds.len(), &extent);
            return if json { output::json(&holds) } else { output::lines(history(&holds)) };
        }
        let holders_offset = self.holders_offset.map(|offset| offset.to_string());
        let parameters = [path, ("holders_offset", holders_offset.as_deref())];
        let (locks, extent): (Vec<LockView>, _) =
            self.listing.fetch(api, "/api/locks?", &parameters).await?;
        let shown = match locks.first() {
            Some(lock) if self.path.is_some() => lock.waiters.len(),
            _ => locks.len(),
        };
        self.listing.note_extent(shown, &extent);
        if json {
            return output::json(&locks);
        }
        if locks.is_empty() {
            return say!("No locks. `paddock locks --history` shows holds that have ended.");
        }
        let mut blocks = Vec::new();
        if locks.iter().any(|lock| lock.deadlocked) {
            let deadlocks: Vec<DeadlockView> = api.get("/api/deadlocks").await?;
            blocks.extend(deadlocks.iter().map(cycle));
        }
        blocks.extend(locks.iter().map(|lock| queue(lock, self.holders_offset.unwrap_or(0))));
        output::lines(blocks.join(&String::new()))
    }
}

fn cycle(deadlock: &DeadlockView) -> Vec<String> {
    let steps = deadlock.cycle.iter().map(|step| {
        let who = format!("{} ({})", step.session, output::address(&step.address));
        let time = seconds(step.seconds);
        format!("  {who} has waited {time} for {}, held by {}", step.waits_for, step.held_by)
    });
    std::iter::once("Suspected deadlock:".to_owned()).chain(steps).collect()
}

fn queue(lock: &LockView, holders_offset: usize) -> Vec<String> {
    let mut title = format!("{}  {}", lock.path, kind(lock.kind));
    if lock.deadlocked {
        title += "  DEADLOCKED";
    }
    if lock.mixed_clients {
        title += "  (used by libraries that do not exclude each other)";
    }
    let holds = if lock.kind == LockKind::Election { "leads" } else { "holds" };
    let waits = if lock.kind == LockKind::Single { "may wait" } else { "waits" };
    let holders = lock.holders.iter().map(|holder| contender(holds, holder));
    let waiters = lock.waiters.iter().map(|waiter| contender(waits, waiter));
    let mut lines = vec![title];
    lines.extend(output::columns(holders.chain(waiters)));
    let others = lock.holder_count.saturating_sub(holders_offset + lock.holders.len());
    if others > 0 {
        lines.push(format!("  and {others} more that hold it; see --path and --holders-offset"));
    }
    if lock.waiter_count > lock.waiters.len() {
        lines.push(format!("  and {} more", lock.waiter_count - lock.waiters.len()));
    }
    lines
}

fn contender(verb: &str, contender: &ContenderView) -> [String; 7] {
    let mut remarks = Vec::new();
    if contender.shared {
        remarks.push("read".to_owned());
    }
    if contender.connected == Some(false) {
        let left =
            contender.expires_in_seconds.map(|left| format!(", expires in {}", seconds(left)));
        remarks.push(format!("disconnected{}", left.unwrap_or_default()));
    }
    if contender.behind_itself {
        remarks.push("queued behind itself".to_owned());
    }
    [
        format!("  {verb}"),
        seconds(contender.seconds),
        contender.session.clone(),
        output::address(&contender.address),
        if contender.token == 0 { String::new() } else { format!("token {}", contender.token) },
        short_identifier(&contender.identifier),
        remarks.join("; "),
    ]
}

fn history(holds: &[HandoffView]) -> Vec<String> {
    let header =
        ["ENDED", "LOCK", "WAITED", "HELD", "HOW", "TOKEN", "SESSION", "ADDRESS", "IDENTIFIER"];
    let row = |hold: &HandoffView| {
        [
            output::timestamp(hold.ended_ms),
            hold.path.clone(),
            seconds(hold.wait_seconds),
            seconds(hold.hold_seconds),
            hold.end_reason.clone(),
            hold.token.to_string(),
            hold.session.clone(),
            output::address(&hold.address),
            short_identifier(&hold.identifier),
        ]
    };
    output::table(header, holds.iter().map(row))
}

/// What a client wrote into its lock node, cut to fit a column.
pub fn short_identifier(identifier: &str) -> String {
    output::shorten(identifier, MAX_IDENTIFIER_CHARACTERS)
}

pub fn kind(kind: LockKind) -> &'static str {
    match kind {
        LockKind::Mutex => "mutex",
        LockKind::ReadWrite => "read/write",
        LockKind::Semaphore => "semaphore",
        LockKind::Election => "election",
        LockKind::Single => "single node",
    }
}
