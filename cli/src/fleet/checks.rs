//! What a push checks and records about its surroundings: whether its path looks mistyped, and
//! which git commit its directory is.

use super::store;
use crate::output::note;
use anyhow::{Result, ensure};
use paddock_client::Client;
use paddock_fleet::Hosts;
use std::io::{IsTerminal, Write, stderr, stdin};
use std::path::Path;
use std::process::Command;

/// Warns if no host has ever mirrored the path. With `may_ask`, and at a terminal, it asks too.
pub async fn confirm_unmirrored_path(client: &Client, hosts: &Hosts, may_ask: bool) -> Result<()> {
    if !hosts.statuses.is_empty() || hosts.live().next().is_some() {
        return Ok(());
    }
    let source = &hosts.source;
    let mut known: Vec<String> =
        hosts.agents.values().flat_map(|agent| agent.mirrors.clone()).collect();
    known.extend(store::all_sets(client).await?.iter().map(|set| set.source().to_owned()));
    known.retain(|path| path != source);
    match known.iter().min_by_key(|path| strsim::damerau_levenshtein(path, source)) {
        Some(nearest) => {
            note!(
                "warning: no host has ever mirrored {source}. The nearest known path is {nearest}"
            )
        }
        None => note!("warning: no host has ever mirrored {source}"),
    }
    if !may_ask || !stdin().is_terminal() || !stderr().is_terminal() {
        return Ok(());
    }
    write!(stderr(), "Push to it anyway? [y/N] ")?;
    // The session must go on sending pings while the user thinks.
    let answer = tokio::task::spawn_blocking(|| stdin().lines().next().transpose()).await??;
    let is_yes = matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, "nothing was pushed");
    Ok(())
}

/// `None` if the directory is in no git repository, or git is not installed.
pub fn git_commit(directory: &Path) -> Option<String> {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        // A repository's config could otherwise name a program for `git status` to run.
        git.args(["-c", "core.fsmonitor=false", "--no-optional-locks", "-C"]).arg(directory);
        let output = git.args(arguments).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let commit = git(&["rev-parse", "--verify", "HEAD"])?;
    let is_clean = git(&["status", "--porcelain", "--", "."])?.is_empty();
    let is_tracked = !git(&["ls-files", "--", "."])?.is_empty();
    Some(if is_clean && is_tracked { commit } else { format!("{commit}-dirty") })
}
