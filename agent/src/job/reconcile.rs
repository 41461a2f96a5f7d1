//! Reads what the source wants, decides whether it may be installed, and applies it.
//!
//! Content that is held, rejected or reverted is not applied. An apply that the journal shows as
//! unfinished is still finished then, even without a connection.

use super::guard::{self, Verdict};
use super::installer::ApplyRequest;
use super::state::Job;
use super::trace::ApplyTrace;
use crate::delay::sleep_unless_zero;
use crate::disk::{BadContent, Generation, Hold};
use crate::fault::Fault;
use crate::service::{Activity, PendingInstall, probe};
use crate::source::{CountingStore, Provenance, Refusal, Wanted};
use paddock_client::fleet::{State, unix_ms};
use std::time::SystemTime;

impl Job {
    /// `notified_at` is when the job learned of a change. It is `None` at startup, and for a retry
    /// or a rescan.
    pub async fn reconcile(
        &mut self,
        notified_at: Option<SystemTime>,
        mut pending_install: Option<PendingInstall>,
    ) -> Result<(), Fault> {
        let mut trace = ApplyTrace::begin_with_fetch();
        let mut wanted = self.read_source().await;
        if notified_at.is_some()
            && let Ok(first) = &mut wanted
            && self.must_splay(first)
        {
            // Other jobs of the service should not delay their reloads for this wait.
            pending_install = None;
            trace.discard();
            sleep_unless_zero(self.config.splay.mul_f64(fastrand::f64())).await;
            let first_cause = first.cause.take();
            trace = ApplyTrace::begin_with_fetch();
            wanted = self.read_source().await.map(|second| second.or_cause(first_cause));
        }
        let wanted = match wanted {
            Ok(wanted) => self.validate(wanted).await,
            Err(fault) => Err(fault),
        };
        match wanted {
            Ok(wanted) => self.apply_if_changed(wanted, notified_at, pending_install, trace).await,
            Err(fault) => {
                drop(pending_install);
                trace.discard();
                if self.installer.journal.next.is_some() {
                    self.run_installer(None, ApplyTrace::begin("apply")).await?;
                }
                Err(fault)
            }
        }
    }

    async fn read_source(&mut self) -> Result<Wanted, Fault> {
        let first = self.read_source_once().await?;
        let Some(promoted) = self.missed_promotion(&first.generation).await? else {
            return Ok(first);
        };
        self.installer.relabel(promoted).await?;
        // What templates fall back on depends on the good generation.
        Ok(self.read_source_once().await?.or_cause(first.cause))
    }

    /// Returns the good generation without its trial, if that passed and the source changed again
    /// before this job could read it. Otherwise the change would be taken for the trial's rollback.
    async fn missed_promotion(&self, wanted: &Generation) -> Result<Option<Generation>, Fault> {
        let journal = &self.installer.journal;
        if let (Some(good), None) = (&journal.good, &journal.next)
            && good.generation.trial.is_some()
            && wanted.files != good.generation.files
            && let Some(watches) = &self.watches
            && self.source.has_passed(watches.client(), &good.generation).await?
        {
            return Ok(Some(Generation { trial: None, ..good.generation.clone() }));
        }
        Ok(None)
    }

    async fn read_source_once(&mut self) -> Result<Wanted, Fault> {
        let watches = self.watches.as_mut().ok_or(Fault::Offline)?;
        let store =
            CountingStore { store: self.installer.disk.store.clone(), metrics: &self.metrics };
        let wanted = self.source.read(watches, store, &self.installer.journal).await;
        if !matches!(wanted, Err(Fault::Offline))
            && let Some(view) = self.source.view()
        {
            self.reporter.set_source_acl(view.source_acl.clone());
        }
        wanted
    }

    /// Only hand edits are delayed by `splay`. A push already spreads its reloads over waves, and
    /// the rollback of a trial must not wait.
    fn must_splay(&self, wanted: &Wanted) -> bool {
        let Some(good) = &self.installer.journal.good else { return false };
        !self.config.splay.is_zero()
            && wanted.provenance == Provenance::HandEdit
            && good.generation.trial.is_none()
            && good.generation.files != wanted.generation.files
    }

    /// Notes what is wanted. Fails if the guard holds it, or if it was rejected or reverted before.
    async fn validate(&mut self, mut wanted: Wanted) -> Result<Wanted, Fault> {
        let generation = &wanted.generation;
        self.wanted = Some(generation.label);
        let trial = generation.trial.as_ref().map(|trial| trial.revision);
        if std::mem::replace(&mut self.wanted_trial, trial) != trial {
            let is_stuck = matches!(self.reporter.state(), State::Held | State::Failed);
            self.unhealthy_before = self.reporter.error().filter(|_| is_stuck && trial.is_some());
        }
        self.is_pinned = wanted.is_pinned;
        self.expires_ms = wanted.expires_ms;
        self.warning = wanted.warning.take();
        self.metrics.rollout_revision.set(wanted.rollout.unwrap_or(0) as i64);
        let journal = &self.installer.journal;
        let verdict = guard::evaluate(generation, wanted.provenance, journal, unix_ms());
        // Of the guard's verdicts, only a rewind does not depend on files that failed to render.
        if let Some(Refusal { fault, hold }) = wanted.refusal.take()
            && !matches!(verdict, Verdict::Hold(Some(Hold::Rewound), _))
        {
            self.installer.set_hold(hold.or(journal.hold)).await?;
            return Err(fault);
        }
        match verdict {
            Verdict::Allow(lost) => wanted.generation.lost = lost,
            Verdict::Hold(hold, reason) => {
                self.installer.set_hold(hold).await?;
                return Err(Fault::Held(reason));
            }
        }
        self.installer.set_hold(None).await?;
        if let Some(good) = &self.installer.journal.good {
            // A restore that changed no file must not make the host forget a later accept.
            wanted.generation.accept_ms =
                wanted.generation.accept_ms.max(good.generation.accept_ms);
        }

        let digest = wanted.generation.digest();
        let still_applies = |bad: &BadContent| bad.digest == digest && wanted.retry <= bad.retry;
        if let Some(rejected) = &self.rejected
            && still_applies(rejected)
        {
            return Err(Fault::Rejected(rejected.error.clone()));
        }
        self.rejected = None;
        if let Some(reverted) = &self.installer.journal.reverted {
            if still_applies(reverted) {
                return Err(Fault::ServiceFailed(reverted.error.clone()));
            }
            self.installer.set_reverted(None).await?;
        }
        Ok(wanted)
    }

    async fn apply_if_changed(
        &mut self,
        wanted: Wanted,
        notified_at: Option<SystemTime>,
        pending_install: Option<PendingInstall>,
        mut trace: ApplyTrace,
    ) -> Result<(), Fault> {
        let Wanted { generation, cause, retry, .. } = wanted;
        let journal = &self.installer.journal;
        if journal.next.is_none()
            && let Some(good) = &journal.good
        {
            let installed = &good.generation;
            if *installed == generation {
                trace.discard();
                return Ok(());
            }
            if installed.files == generation.files
                && installed.secrets == generation.secrets
                && installed.empty_dirs == generation.empty_dirs
            {
                trace.discard();
                return self.installer.relabel(generation).await;
            }
        }
        if let Some(cause) = &cause
            && let Some(watches) = &self.watches
        {
            trace.set_cause(cause, self.ids, watches.client().session_id().0);
            if let Some(notified_at) = notified_at {
                trace.set_commit_time(cause, notified_at);
            }
        }
        let digest = generation.digest();
        let never_reverts = self.is_no_worse_than_before(&generation).await;
        let request =
            ApplyRequest { retry, never_reverts, pending_install, ..ApplyRequest::new(generation) };
        let result = self.run_installer(Some(request), trace).await;
        if !result.as_ref().is_err_and(Fault::needs_retry) {
            self.tried_trial = self.wanted_trial;
        }
        if let Err(Fault::Rejected(error)) = &result {
            self.rejected = Some(BadContent { digest, retry, error: error.clone() });
        }
        result
    }

    /// Whether `generation` should stay in place even if the service then fails. For a trial, this
    /// also finds out whether the service is failing already, which the rollout needs to know.
    async fn is_no_worse_than_before(&mut self, generation: &Generation) -> bool {
        let journal = &self.installer.journal;
        let Some(good) = &journal.good else { return false };
        if generation.trial.is_none() {
            let ends_trial = good.generation.trial.is_some();
            return ends_trial && generation.label.revision.is_some();
        }
        // Once the service has had these files, its health says nothing about the time before.
        if journal.next.is_none() && self.tried_trial != self.wanted_trial {
            self.unhealthy_before = self.probe_before_apply().await;
        }
        self.unhealthy_before.is_some()
    }

    /// Returns why the running service is unhealthy. One failed probe alone may be chance.
    async fn probe_before_apply(&self) -> Option<String> {
        let health = self.config.health.as_ref()?;
        let service = &self.installer.reloader.service;
        if service.activity().await != Ok(Activity::Running) {
            return None;
        }
        // Another job's reload of the same service would look like a failure.
        let _reloads_blocked = service.block_reloads().await;
        probe(health).await.err()?;
        probe(health).await.err()
    }

    /// Applies `request`, or without one resumes the journal's unfinished apply. Records the
    /// result in the trace and the metrics.
    async fn run_installer(
        &mut self,
        request: Option<ApplyRequest>,
        mut trace: ApplyTrace,
    ) -> Result<(), Fault> {
        trace.confirm(&self.config.name, &self.host);
        // During a retry the status keeps showing the error, and does not flicker to `applying`.
        if self.backoff.is_none() {
            self.report(State::Applying, None);
        }
        let work = async {
            match request {
                Some(request) => self.installer.apply(request, &mut trace).await,
                None => self.installer.resume(&mut trace).await,
            }
        };
        // An apply can take minutes, and the client's queue of watch events has no bound.
        let drain_events = async {
            match &mut self.watches {
                Some(watches) => watches.drain_events().await,
                None => std::future::pending().await,
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = drain_events => match never {},
            never = self.source.drain_events() => match never {},
        };
        trace.end(&result);
        self.metrics.count_apply(&result);
        if let Some(propagation) = trace.propagation {
            self.metrics.propagation.observe(propagation.as_secs_f64());
        }
        self.last_trace_id = trace.trace_id.map(|id| id.to_string());
        self.last_timings = trace.timings;
        result
    }
}
