//! Runs a rollout for someone who is waiting for it: shows progress, pauses on Ctrl-C, and turns
//! the outcome into the command's last words and exit status.

use super::exit::Exit;
use super::gates::Gates;
use super::report;
use super::runner::Runner;
use super::store::SetStore;
use crate::output::{self, count, note, say};
use crate::signals::StopSignals;
use anyhow::{Result, bail};
use paddock_client::fleet::Rollout;
use paddock_fleet::{Ending, Outcome, Progress};
use std::cell::RefCell;
use std::io::IsTerminal;
use std::time::Duration;
use tokio::time::timeout;

/// How long Ctrl-C may take to write the pause, in case no server answers.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(3);
const ERASE_LINE: &str = "\r\x1b[2K";

/// The caller must hold the set's lock.
pub async fn run(store: &mut SetStore, rollout: Rollout, gates: &Gates, json: bool) -> Result<()> {
    let mut stops = StopSignals::listen()?;
    let source = store.set().source().to_owned();
    let is_rollback = rollout.terms.is_rollback;
    let mut runner = Runner::new(store, rollout, gates);
    let outcome = run_until_stopped(&mut runner, &mut stops, &source, json).await?;
    let _ = timeout(PAUSE_TIMEOUT, runner.unlock()).await;
    if json {
        output::json(&outcome)?;
    } else {
        output::lines(report::failure_lines(&outcome).chain(report::step_lines(&outcome)))?;
    }
    let Outcome { revision, reason, .. } = &outcome;
    match outcome.result {
        Ending::Done if is_rollback && outcome.failure_count > 0 => {
            bail!(Exit::RolledBack(format!(
                "{source} is back, as r{revision}, but {} did not recover: {}. See `paddock status {source}`",
                count(outcome.failure_count, "host"),
                report::file_list(&outcome.failures.keys().map(String::as_str).collect::<Vec<_>>()),
            )))
        }
        Ending::Done if json => Ok(()),
        Ending::Done => {
            say!("Done: {source} is r{revision}, after {}.", output::seconds(outcome.seconds()))
        }
        Ending::RolledBack | Ending::Aborted => {
            let reverting = tokio::select! {
                reverting = runner.wait_for_hosts_to_revert() => reverting.ok(),
                _ = stops.next() => None,
            };
            let hosts = match reverting {
                None => String::new(),
                Some(0) => "No live host runs it now. ".to_owned(),
                Some(n) => format!("{} yet to return; see `paddock status`. ", count(n, "host")),
            };
            bail!(Exit::RolledBack(format!(
                "r{revision} was rolled back: {reason}. {hosts}The tree was not changed"
            )))
        }
        Ending::Cancelled => bail!(Exit::Conflict(format!("r{revision} was cancelled: {reason}"))),
        Ending::Paused => bail!(Exit::Paused(format!(
            "r{revision} is paused, as {reason}; go on with `paddock rollout resume {source}`"
        ))),
    }
}

async fn run_until_stopped(
    runner: &mut Runner<'_>,
    stops: &mut StopSignals,
    source: &str,
    json: bool,
) -> Result<Outcome> {
    let announced = RefCell::new(None);
    let show = |progress: &Progress| {
        if let Some(what) = &progress.waiting_for
            && announced.replace(Some((progress.wave, what.clone())))
                != Some((progress.wave, what.clone()))
        {
            announce_wait(progress.wave, what, source)?;
        }
        if json { Ok(()) } else { show_progress(progress) }
    };
    let result = tokio::select! {
        result = runner.run(show) => Some(result),
        _ = stops.next() => None,
    };
    match result {
        Some(Err(error))
            if error.downcast_ref().is_some_and(paddock_client::Error::is_disconnect) =>
        {
            Ok(runner.paused_outcome("its session with the servers ended"))
        }
        Some(result) => result,
        None => {
            let _ = timeout(PAUSE_TIMEOUT, runner.pause("it was interrupted")).await;
            Ok(runner.paused_outcome("it was interrupted"))
        }
    }
}

fn announce_wait(wave: usize, what: &str, source: &str) -> Result<()> {
    if std::io::stdout().is_terminal() {
        output::raw(ERASE_LINE.as_bytes())?;
    }
    if what == Progress::APPROVAL {
        note!("Wave {wave} waits for approval: run `paddock rollout approve {source}`");
    } else {
        note!("Wave {wave} waits for {what}");
    }
    Ok(())
}

/// On a terminal the wave's line is redrawn as it changes. A pipe or file gets only its last state.
fn show_progress(progress: &Progress) -> Result<()> {
    let is_terminal = std::io::stdout().is_terminal();
    if !is_terminal && !progress.is_final {
        return Ok(());
    }
    let start = if is_terminal { ERASE_LINE } else { "" };
    let end = if progress.is_final { "\n" } else { "" };
    output::raw(format!("{start}{}{end}", output::escape(&report::progress(progress))).as_bytes())
}
