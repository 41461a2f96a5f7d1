//! One pass of a job: read what is wanted, judge it, and apply it.

use super::Job;
use super::attempt::Attempt;
use super::guard::{self, Verdict};
use super::installer::Order;
use crate::Fault;
use crate::disk::Refusal;
use crate::service::Preparing;
use crate::source::{Fetched, Provenance, Wanted};
use paddock_client::fleet::{State, unix_ms};
use std::collections::HashSet;
use std::time::SystemTime;

impl Job {
    /// `heard` is when the change was, unless this pass only catches up.
    pub(super) async fn pass(
        &mut self,
        heard: Option<SystemTime>,
        preparing: Option<Preparing>,
    ) -> Result<(), Fault> {
        let (mut attempt, mut wanted) = (Attempt::begin_with_fetch(), self.read().await);
        let mut preparing = preparing;
        if wanted.as_ref().is_ok_and(|wanted| heard.is_some() && self.must_splay(wanted)) {
            preparing.take();
            attempt.discard();
            crate::pause(self.config.splay.mul_f64(fastrand::f64())).await;
            let cause = wanted.ok().and_then(|wanted| wanted.cause);
            attempt = Attempt::begin_with_fetch();
            wanted =
                self.read().await.map(|wanted| Wanted { cause: wanted.cause.or(cause), ..wanted });
        }
        let wanted = match wanted {
            Ok(wanted) => self.admit(wanted).await,
            Err(fault) => Err(fault),
        };
        match wanted {
            Ok(wanted) => self.pursue(wanted, heard, preparing, attempt).await,
            Err(fault) => {
                drop(preparing);
                attempt.discard();
                self.finish().await.and(Err(fault))
            }
        }
    }

    async fn read(&mut self) -> Result<Wanted, Fault> {
        let watches = self.watches.as_mut().ok_or(Fault::Offline)?;
        let out = Fetched { store: self.installer.disk.store.clone(), metrics: &self.metrics };
        let wanted = self.source.read(watches, out).await;
        if let Some(view) = self.source.view().filter(|_| !matches!(wanted, Err(Fault::Offline))) {
            self.reporter
                .sender
                .send_modify(|report| report.source_acl = Some(view.source_acl.clone()));
        }
        wanted
    }

    /// A push spreads its reloads by waves, and its rollback must not wait.
    fn must_splay(&self, wanted: &Wanted) -> bool {
        let changes_settled_files = self.installer.memory.good.as_ref().is_some_and(|good| {
            good.generation.trial.is_none() && good.generation.files != wanted.generation.files
        });
        !self.config.splay.is_zero()
            && wanted.provenance == Provenance::HandEdit
            && changes_settled_files
    }

    /// Fails if the content is held, or was refused before.
    async fn admit(&mut self, mut wanted: Wanted) -> Result<Wanted, Fault> {
        let generation = &wanted.generation;
        self.aim = Some((generation.label, generation.trial.as_ref().map(|trial| trial.revision)));
        self.warning = wanted.warning.take();
        self.metrics.rollout_revision.set(wanted.rollout.unwrap_or(0) as i64);
        match guard::judge(generation, wanted.provenance, &self.installer.memory, unix_ms()) {
            Verdict::Pass(lost) => wanted.generation.lost = lost,
            Verdict::Hold(hold, reason) => {
                self.installer.set_hold(hold).await?;
                return Err(Fault::Held(reason));
            }
        }
        self.installer.set_hold(None).await?;

        let digest = wanted.generation.label.digest;
        let stands = |refusal: &Refusal| refusal.digest == digest && wanted.retry <= refusal.retry;
        self.rejection.take_if(|rejection| !stands(rejection));
        match (&self.rejection, &self.installer.memory.refusal) {
            (Some(rejection), _) => return Err(Fault::Rejected(rejection.error.clone())),
            (_, Some(refusal)) if stands(refusal) => {
                return Err(Fault::Broken(refusal.error.clone()));
            }
            (_, Some(_)) => self.installer.set_refusal(None).await?,
            (_, None) => {}
        }
        Ok(wanted)
    }

    async fn pursue(
        &mut self,
        wanted: Wanted,
        heard: Option<SystemTime>,
        preparing: Option<Preparing>,
        mut attempt: Attempt,
    ) -> Result<(), Fault> {
        let Wanted { generation, cause, retry, .. } = wanted;
        let memory = &self.installer.memory;
        let settled =
            memory.good.as_ref().filter(|_| memory.next.is_none()).map(|good| &good.generation);
        if settled == Some(&generation) {
            attempt.discard();
            return Ok(());
        }
        let same_files = settled.is_some_and(|good| {
            good.files == generation.files && good.empty_dirs == generation.empty_dirs
        });
        let digest = generation.label.digest;
        let order = Order { retry, preparing, ..Order::of(generation) };
        if same_files {
            attempt.discard();
            return self.installer.relabel(order.generation).await;
        }
        if let Some((cause, watches)) = cause.zip(self.watches.as_ref()) {
            attempt.follow(&cause, self.ids, watches.client().session_id().0);
            heard.into_iter().for_each(|heard| attempt.count_from(&cause, heard));
        }
        let result = self.attempt(Some(order), attempt).await;
        if let Err(Fault::Rejected(error)) = &result {
            self.rejection = Some(Refusal { digest, retry, error: error.clone() });
        }
        result
    }

    async fn finish(&mut self) -> Result<(), Fault> {
        match self.installer.memory.next {
            Some(_) => self.attempt(None, Attempt::begin("apply")).await,
            None => Ok(()),
        }
    }

    /// Without an order, finishes what the journal holds.
    async fn attempt(&mut self, order: Option<Order>, mut attempt: Attempt) -> Result<(), Fault> {
        attempt.confirm(&self.config.name, &self.host);
        // A fault that is being retried stays in view.
        if self.backoff.is_none() {
            self.show(State::Applying, None);
        }
        let (installer, watches) = (&mut self.installer, self.watches.as_mut());
        let work = async {
            match order {
                Some(order) => installer.apply(order, &mut attempt).await,
                None => installer.finish(&mut attempt).await,
            }
        };
        let result = tokio::select! {
            result = work => result,
            Some(never) = async { Some(watches?.absorb().await) } => match never {},
        };
        attempt.end(&result);
        self.metrics.count_apply(&result);
        if let Some(propagation) = attempt.propagation {
            self.metrics.propagation.observe(propagation.as_secs_f64());
        }
        self.last_apply = (attempt.trace.map(|trace| trace.to_string()), attempt.timings);
        result
    }

    /// Drops the bodies that nothing needs, and has the source fetch again any that were lost.
    pub(super) async fn tidy(&mut self) {
        let memory = &self.installer.memory;
        let records = memory.good.iter().chain(&memory.next);
        let entries = records.flat_map(|record| {
            let displaced = record.undo.displaced.values().map(|(entry, _)| entry);
            record.generation.files.values().chain(displaced)
        });
        let keep: HashSet<_> =
            entries.map(|entry| entry.hash).chain(self.source.hashes()).collect();
        let missing = self.installer.on_disk(|disk| Ok(disk.store.retain(keep)?)).await;
        if missing.is_ok_and(|missing| self.source.hashes().any(|hash| missing.contains(&hash))) {
            self.source.forget();
        }
    }
}
