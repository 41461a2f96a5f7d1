//! Drives the rollout in head to its end. All that matters is in head, so any driver can take over
//! at any point.

use super::Exit;
use super::desk::{Desk, PAUSE, is_passing};
use super::outcome::{Ending, Outcome, Wave};
use super::plan::Plan;
use super::roster::Roster;
use super::trial::{Tally, Watch};
use crate::output::{self, count, say};
use crate::signals::Stops;
use anyhow::{Result, bail};
use paddock_client::fleet::{Phase, Rollout, State, Table};
use std::io::IsTerminal;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Lets the reports of a large wave be judged together.
const GATHER: Duration = Duration::from_millis(10);

pub struct Driver<'a> {
    desk: &'a mut Desk,
    rollout: Rollout,
    outcome: Outcome,
    plan: Plan,
    shows_progress: bool,
    /// It has lost its connection, so hosts that seem lost may only have lost theirs.
    is_shaken: bool,
}

/// Drives while showing progress, and turns the end into the command's result. The lock is held.
pub async fn attend(desk: &mut Desk, rollout: Rollout, json: bool) -> Result<()> {
    let (mut stops, source) = (Stops::listen()?, desk.set().source().to_owned());
    let mut driver = Driver::new(desk, rollout, !json);
    let advice = format!("go on with `paddock rollout resume {source}`");
    let ended = tokio::select! {
        ended = driver.drive() => Some(ended),
        _ = stops.next() => None,
    };
    let outcome = match ended {
        Some(Err(error))
            if error.downcast_ref().is_some_and(paddock_client::Error::is_disconnect) =>
        {
            driver.outcome.ended(Ending::Paused, "its session with the servers ended")
        }
        Some(ended) => ended?,
        None => {
            let _ = timeout(Duration::from_secs(3), driver.pause()).await;
            driver.outcome.ended(Ending::Paused, "it was interrupted")
        }
    };
    let (revision, reason) = (outcome.revision, &outcome.reason);
    match json {
        true => output::json(&outcome)?,
        false => output::lines(outcome.failure_lines().chain(outcome.step_lines()))?,
    }
    match outcome.result {
        Ending::Done if json => Ok(()),
        Ending::Done => {
            say!("Done: {source} is r{revision}, after {}.", output::seconds(outcome.seconds()))
        }
        Ending::RolledBack | Ending::Aborted => {
            let hosts = tokio::select! {
                hosts = driver.await_return() => hosts.unwrap_or_default(),
                _ = stops.next() => String::new(),
            };
            bail!(Exit::RolledBack(format!(
                "r{revision} was rolled back: {reason}. {hosts}The tree was not changed"
            )))
        }
        Ending::Cancelled => bail!(Exit::Conflict(format!("r{revision} was cancelled: {reason}"))),
        Ending::Paused => {
            bail!(Exit::Paused(format!("r{revision} is paused, as {reason}; {advice}")))
        }
    }
}

impl<'a> Driver<'a> {
    pub fn new(desk: &'a mut Desk, rollout: Rollout, shows_progress: bool) -> Self {
        let (outcome, plan) = (Outcome::of(&rollout), Plan::default());
        Self { desk, rollout, outcome, plan, shows_progress, is_shaken: false }
    }

    pub async fn drive(&mut self) -> Result<Outcome> {
        loop {
            match self.advance().await {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => {}
                Err(error) if is_passing(&error) => {
                    self.is_shaken = true;
                    sleep(PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn advance(&mut self) -> Result<Option<Outcome>> {
        self.desk.read().await?;
        let (phase, revision) = (self.desk.head().phase.clone(), self.rollout.revision);
        let Some(rollout) = phase.rollout().filter(|rollout| rollout.revision == revision) else {
            let gone = self.outcome.ended(Ending::Cancelled, "its head was removed or overwritten");
            return Ok(Some(self.desk.outcomes().await?.remove(&revision).unwrap_or(gone)));
        };
        self.rollout = rollout.clone();
        if let Phase::Promoting(_) = phase {
            self.desk.promote(rollout, &self.outcome).instrument(info_span!("promote")).await?;
        } else if self.desk.view.tree.manifest().digest() != rollout.base {
            let reason = "the tree was edited by hand, and every host now runs that";
            self.desk.abandon(&self.outcome.ended(Ending::Cancelled, reason)).await?;
        } else if rollout.paused {
            let reason = if self.is_shaken {
                "hosts were lost while the servers were out of reach"
            } else {
                "someone asked"
            };
            return Ok(Some(self.outcome.ended(Ending::Paused, reason)));
        } else {
            self.run_waves().await?;
        }
        Ok(None)
    }

    /// Returns when head or the tree has changed in any way but the admission of a wave.
    async fn run_waves(&mut self) -> Result<()> {
        let (client, set) = (&self.desk.client, self.desk.set());
        self.plan = Plan(Table::open(client, set, self.rollout.plan).await?.rows().await?);
        let mut roster = Roster::open(client, set).await?;
        let mut wave = self.rollout.admitted.max(1);
        while wave <= self.rollout.waves {
            let span = info_span!("wave", number = wave, hosts = self.plan.hosts_of(wave).count());
            if !self.run_wave(wave, &mut roster).instrument(span).await? {
                return Ok(());
            }
            wave += 1;
        }
        self.write(Phase::Promoting(self.rollout.clone())).await.map(drop)
    }

    async fn write(&mut self, phase: Phase) -> Result<bool> {
        let mut head = self.desk.head().clone();
        head.phase = phase;
        self.desk.commit(head, |_| Ok(())).await
    }

    async fn pause(&mut self) -> Result<()> {
        self.desk.read().await?;
        let pause = |_: &_, head: &mut paddock_client::fleet::Head| {
            head.phase.rollout_mut().into_iter().for_each(|rollout| rollout.paused = true);
            Ok(())
        };
        self.desk.amend(pause).await
    }

    fn is_undisturbed(&self) -> bool {
        self.desk.head().phase == Phase::Trial(self.rollout.clone())
            && self.desk.view.tree.manifest().digest() == self.rollout.base
    }

    /// Whether it passed.
    async fn run_wave(&mut self, wave: usize, roster: &mut Roster) -> Result<bool> {
        let is_admitted = std::mem::replace(&mut self.rollout.admitted, wave) == wave;
        let mut watch = Watch::begin(&self.rollout, &self.plan, roster);
        if !is_admitted {
            let is_written = self.write(Phase::Trial(self.rollout.clone())).await?;
            if !is_written || !self.is_undisturbed() {
                return Ok(false);
            }
        }
        let (bake, mut healthy_since) = (Duration::from_millis(self.rollout.bake_ms), None);
        loop {
            roster.read().await?;
            let tally = watch.tally(&self.rollout, &self.plan, roster);
            let is_settled = tally.pending == 0;
            if is_settled {
                healthy_since.get_or_insert_with(Instant::now);
            }
            let baked = healthy_since.map_or(Duration::ZERO, |since| since.elapsed());
            let failure = match tally.failures.len() {
                failed if failed > tally.budget => {
                    Some(format!("{} failed in wave {wave}", count(failed, "host")))
                }
                _ if is_settled && tally.running == 0 => {
                    Some(format!("no host of wave {wave} is running the service"))
                }
                _ => None,
            };
            let is_over = failure.is_some() || (is_settled && baked >= bake);
            self.show(&tally, baked, is_over)?;
            if is_over {
                let Tally { hosts, ok, failed, .. } = tally;
                let (seconds, baked_seconds) =
                    ((watch.began.elapsed() - baked).as_secs_f64(), baked.as_secs_f64());
                self.outcome.waves.push(Wave {
                    number: wave,
                    hosts,
                    ok,
                    failed,
                    seconds,
                    baked_seconds,
                });
                self.outcome.note_failures(&tally.failures);
                let revision = Some(self.rollout.revision);
                self.outcome.note_timings(
                    roster.statuses.iter().filter(|(_, status)| status.trial == revision),
                );
                let is_doubtful =
                    tally.doubtful > 0 && tally.failures.len() - tally.doubtful <= tally.budget;
                return self.conclude(failure, is_doubtful).await;
            }
            let look = if is_settled { LOOK_EVERY.min(bake - baked) } else { LOOK_EVERY };
            tokio::select! {
                () = roster.changed() => sleep(GATHER).await,
                () = sleep(look) => {}
                () = self.desk.changed() => {
                    self.desk.read().await?;
                    if !self.is_undisturbed() {
                        return Ok(false);
                    }
                }
            }
        }
    }

    async fn conclude(&mut self, failure: Option<String>, is_doubtful: bool) -> Result<bool> {
        match failure {
            None => return Ok(true),
            Some(_) if is_doubtful && self.is_shaken => self.pause().await?,
            Some(reason) => {
                Span::current().set_status(opentelemetry::trace::Status::error(reason.clone()));
                self.desk.abandon(&self.outcome.ended(Ending::RolledBack, reason)).await?;
            }
        }
        Ok(false)
    }

    /// A terminal sees the line change; anything else gets only its last state.
    fn show(&self, tally: &Tally, baked: Duration, is_over: bool) -> Result<()> {
        let is_live = std::io::stdout().is_terminal();
        if !self.shows_progress || !(is_over || is_live) {
            return Ok(());
        }
        let Rollout { admitted, waves, .. } = self.rollout;
        let mut line = format!("wave {admitted}/{waves}  {}/{} ok", tally.ok, tally.hosts);
        if !tally.failures.is_empty() {
            line += &format!("  {} failed (budget {})", tally.failures.len(), tally.budget);
        }
        if self.rollout.bake_ms > 0 && baked >= Duration::from_millis(50) {
            line += &format!("  baked {}", output::seconds(baked.as_secs_f64()));
        }
        let (start, end) =
            (if is_live { "\r\x1b[2K" } else { "" }, if is_over { "\n" } else { "" });
        output::raw(format!("{start}{line}{end}").as_bytes())
    }

    /// Waits for the hosts that tried the revision to be back on the tree, and says how that went.
    async fn await_return(&mut self) -> Result<String> {
        let mut roster = Roster::open(&self.desk.client, self.desk.set()).await?;
        let (began, revision) = (Instant::now(), Some(self.rollout.revision));
        loop {
            let away = roster.statuses.iter().filter(|(host, status)| {
                let is_admitted =
                    self.plan.0.get(*host).is_some_and(|&wave| wave <= self.rollout.admitted);
                is_admitted
                    && roster.is_live(host)
                    && (status.trial == revision || status.state == State::Applying)
            });
            match away.count() {
                0 => return Ok("No live host runs it now. ".into()),
                away if began.elapsed() > Duration::from_millis(self.rollout.deadline_ms) => {
                    return Ok(format!(
                        "{} yet to return; see `paddock status`. ",
                        count(away, "host")
                    ));
                }
                _ => drop(timeout(LOOK_EVERY, roster.changed()).await),
            }
            roster.read().await?;
        }
    }
}
