//! Takes dest and its service from the good generation to another, or back.
//!
//! The journal is written before dest is touched and cleared only once the service has the
//! result. So after a crash at any point, applying the journal's generation again finishes the job.

use super::attempt::Attempt;
use super::loader::Loader;
use crate::Fault;
use crate::config::{Install, JobConfig, Origin};
use crate::disk::{Disk, Generation, Hold, Memory, Plan, Record, Refusal, Staged, Undo, blocking};
use crate::service::process::{self, Candidate, Failure};
use crate::service::{Activity, Preparing};
use anyhow::Result;
use paddock_client::fleet::{Hash, Step};
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Installer {
    config: Arc<JobConfig>,
    pub disk: Arc<Disk>,
    pub loader: Loader,
    /// What the journal holds.
    pub memory: Memory,
    /// Directories may have been made or replaced since this was last cleared.
    pub moved: bool,
    /// The service fails with none of our files too, so its failures say nothing about them.
    failing_anyway: bool,
}

pub struct Order {
    pub generation: Generation,
    /// Files of the good generation that may have been edited locally.
    pub suspects: BTreeSet<String>,
    /// Kept with a refusal.
    pub retry: u64,
    /// Dropped once the files are in place.
    pub preparing: Option<Preparing>,
}

impl Order {
    pub fn of(generation: Generation) -> Self {
        Self { generation, suspects: BTreeSet::new(), retry: 0, preparing: None }
    }
}

impl Installer {
    pub fn new(config: Arc<JobConfig>, disk: Disk, memory: Memory, loader: Loader) -> Self {
        Self { config, disk: Arc::new(disk), loader, memory, moved: true, failing_anyway: false }
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Disk) -> Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let disk = self.disk.clone();
        Ok(blocking(move || work(&disk)).await?)
    }

    pub async fn set_hold(&mut self, hold: Option<Hold>) -> Result<(), Fault> {
        if self.memory.hold != hold {
            self.on_disk(move |disk| disk.journal.set_hold(hold)).await?;
            self.memory.hold = hold;
        }
        Ok(())
    }

    pub async fn set_refusal(&mut self, refusal: Option<Refusal>) -> Result<(), Fault> {
        let written = refusal.clone();
        self.on_disk(move |disk| disk.journal.set_refusal(written.as_ref())).await?;
        self.memory.refusal = refusal;
        Ok(())
    }

    /// The unfinished apply, if it was being undone.
    fn refused_next(&self) -> Option<(Arc<Record>, String)> {
        let (next, refusal) = self.memory.next.clone().zip(self.memory.refusal.as_ref())?;
        (next.generation.label.digest == refusal.digest).then(|| (next, refusal.error.clone()))
    }

    /// Makes dest whole after a crash, and leaves the service for [`Self::finish`].
    pub async fn mend(&self) -> Result<(), Fault> {
        match (self.refused_next(), self.memory.next.clone()) {
            (Some((next, _)), _) => self.converge(self.way_back(&next)).await,
            (None, Some(next)) => self.converge(next).await,
            (None, None) => Ok(()),
        }
    }

    /// Ends the apply, or the revert, that the journal shows unfinished.
    pub async fn finish(&mut self, attempt: &mut Attempt) -> Result<(), Fault> {
        match (self.refused_next(), self.memory.next.clone()) {
            (Some((next, error)), _) => Err(self.revert(&next, error, attempt).await),
            (None, Some(next)) => self.apply(Order::of(next.generation.clone()), attempt).await,
            (None, None) => Ok(()),
        }
    }

    /// What must change for `order`, and the record of that, but for the service's state.
    pub async fn plan(&self, order: &Order) -> Result<(Record, Plan), Fault> {
        let (Memory { good, next: unfinished, .. }, first) = (self.memory.clone(), self.is_first());
        let (generation, suspects) = (order.generation.clone(), order.suspects.clone());
        self.on_disk(move |disk| {
            let good = good.unwrap_or_default();
            let mut undo = match &unfinished {
                Some(unfinished) => unfinished.undo.clone(),
                None if good.generation.trial.is_some() => {
                    Undo { touched: [].into(), ..good.undo.clone() }
                }
                None => Undo::default(),
            };
            let written = undo.touched.clone();
            undo.touched.extend(good.generation.files.changes_to(&generation.files).0.into_keys());
            undo.touched.extend(suspects);
            let made_dirs = unfinished.as_ref().unwrap_or(&good).made_dirs.clone();
            let mut next = Record { generation, made_dirs, undo };
            let ours =
                |name: &str| good.generation.files.contains_key(name) || written.contains(name);
            let plan = disk.plan(&next, &next.undo.touched, ours)?;
            if first {
                disk.check_takeover(&plan)?;
            }
            next.undo.displaced.extend(plan.displaced.clone());
            // One that this plan removes is remembered until the next, in case of a revert.
            let needed = next.directories().into_iter().map(str::to_owned).collect::<BTreeSet<_>>();
            next.made_dirs.retain(|name| needed.contains(name) || plan.old_dirs.contains(name));
            next.made_dirs.extend(plan.new_dirs.iter().cloned());
            Ok((next, plan))
        })
        .await
    }

    /// Records a generation whose files are those of the good one.
    pub async fn relabel(&mut self, generation: Generation) -> Result<(), Fault> {
        let good = self.memory.good.clone().unwrap_or_default();
        let same_trial = generation.trial.is_some() && generation.trial == good.generation.trial;
        let undo = if same_trial { good.undo.clone() } else { Undo::default() };
        let record = Record { generation, made_dirs: good.made_dirs.clone(), undo };
        self.record_as_good(Arc::new(record), false).await
    }

    fn is_first(&self) -> bool {
        self.memory.good.is_none() && self.memory.next.is_none()
    }

    pub async fn apply(&mut self, mut order: Order, attempt: &mut Attempt) -> Result<(), Fault> {
        let (mut next, plan) = self.plan(&order).await?;
        let unfinished = self.memory.next.is_some();
        if plan.changes() == 0 && !unfinished {
            return self.record_as_good(Arc::new(next), false).await;
        }
        next.undo.was_running = match self.loader.service.activity().await {
            Ok(Activity::Running) => true,
            Ok(Activity::Crashed) => next.undo.was_running,
            Ok(Activity::Stopped) | Err(_) => next.undo.was_running && unfinished,
        };
        let (next, needs_reload) = (Arc::new(next), plan.changes_bytes || unfinished);
        let known_good = self
            .memory
            .good
            .as_ref()
            .is_some_and(|good| good.generation.files == next.generation.files);
        let installed = self.install(&next, plan, known_good, attempt).await;
        order.preparing.take();
        match (installed, self.memory.next.clone()) {
            (Err(Fault::Rejected(reason)), Some(earlier)) => {
                self.revert(&earlier, reason.clone(), attempt).await;
                return Err(Fault::Rejected(reason));
            }
            (installed, _) => installed?,
        }
        let loaded = match needs_reload {
            true => self.loader.load(next.undo.was_running, attempt).await,
            false => Ok(()),
        };
        match loaded {
            Err(Fault::Broken(reason)) if self.failing_anyway && self.memory.good.is_none() => {
                Err(Fault::Passing(reason))
            }
            Err(Fault::Broken(error)) if !known_good => {
                let (digest, retry) = (next.generation.label.digest, order.retry);
                self.set_refusal(Some(Refusal { digest, retry, error: error.clone() })).await?;
                Err(self.revert(&next, error, attempt).await)
            }
            Ok(()) | Err(Fault::Broken(_)) => self.record_as_good(next, true).await.and(loaded),
            Err(passing) => Err(passing),
        }
    }

    async fn install(
        &mut self,
        next: &Arc<Record>,
        plan: Plan,
        known_good: bool,
        attempt: &mut Attempt,
    ) -> Result<(), Fault> {
        let (record, plan) = (next.clone(), Arc::new(plan));
        let checked = self.config.check.is_some() && plan.changes_bytes && !known_good;
        let staging = plan.clone();
        let staged = attempt
            .step(Step::Stage, self.on_disk(move |disk| disk.stage(&record, &staging, checked)))
            .await?;
        if checked && let Err(fault) = attempt.step(Step::Check, self.check(&staged)).await {
            blocking(move || drop(staged)).await;
            return Err(fault);
        }
        self.moved |= self.config.install == Install::Swap || !plan.new_dirs.is_empty();
        let service = self.loader.service.clone();
        let install = async {
            let _between_reloads = service.between_reloads().await;
            let record = next.clone();
            self.on_disk(move |disk| {
                let displaced: Vec<Hash> =
                    record.undo.displaced.values().map(|(e, _)| e.hash).collect();
                disk.store.sync(&displaced)?;
                disk.journal.begin(&record)
            })
            .await?;
            self.memory.next = Some(next.clone());
            let installed = self.on_disk(move |disk| disk.install(&plan, staged)).await;
            if installed.is_err() {
                // Half of each generation must not wait there for someone else's reload.
                let _ = self.converge(self.way_back(next)).await;
            }
            installed
        };
        attempt.step(Step::Install, install).await?;
        attempt.note_installed();
        Ok(())
    }

    async fn check(&self, staged: &Staged) -> Result<(), Fault> {
        let Some(argv) = &self.config.check else { return Ok(()) };
        let candidate = Candidate {
            staged: staged.candidate.clone(),
            dest: self.config.dest.clone(),
            mount_point: self.disk.mount_point(),
            file: match &self.config.origin {
                Origin::Template { output, .. } => Some(output.clone()),
                Origin::Mirror { .. } => None,
            },
        };
        process::check(argv, candidate, self.config.timeout).await.map_err(
            |failure| match failure {
                Failure::Exit(reason) => Fault::Rejected(reason),
                Failure::NoAnswer(reason) => Fault::Passing(reason),
            },
        )
    }

    async fn record_as_good(&mut self, next: Arc<Record>, journalled: bool) -> Result<(), Fault> {
        let record = next.clone();
        self.on_disk(move |disk| {
            let touched =
                record.undo.touched.iter().filter_map(|name| record.generation.files.get(name));
            disk.store.sync(&touched.map(|entry| entry.hash).collect::<Vec<_>>())?;
            if journalled { disk.journal.commit() } else { disk.journal.relabel(&record) }
        })
        .await?;
        (self.memory.good, self.memory.next) = (Some(next), None);
        Ok(())
    }

    /// The good generation, with whatever `next` displaced.
    fn way_back(&self, next: &Record) -> Arc<Record> {
        let good = self.memory.good.as_ref().map(|good| good.generation.clone());
        Arc::new(Record {
            generation: good.unwrap_or_default(),
            made_dirs: next.made_dirs.clone(),
            undo: next.undo.clone(),
        })
    }

    async fn converge(&self, goal: Arc<Record>) -> Result<(), Fault> {
        self.on_disk(move |disk| match disk.plan(&goal, &goal.undo.touched, |_| true)? {
            plan if plan.changes() == 0 => Ok(()),
            plan => disk.install(&plan, disk.stage(&goal, &plan, false)?),
        })
        .await
    }

    /// Returns the fault to report: `error`, and whatever kept the service from coming back.
    async fn revert(&mut self, next: &Record, error: String, attempt: &mut Attempt) -> Fault {
        self.moved = true;
        let restore = async {
            let between_reloads = self.loader.service.between_reloads().await;
            self.converge(self.way_back(next)).await?;
            drop(between_reloads);
            self.loader.bring_back(next.undo.was_running).await
        };
        let error = match attempt.step(Step::Revert, restore).await {
            Ok(()) => error,
            Err(Fault::Broken(_))
                if self.memory.good.is_none() && next.generation.trial.is_none() =>
            {
                self.failing_anyway = true;
                return self.set_refusal(None).await.err().unwrap_or(Fault::Passing(error));
            }
            Err(Fault::Broken(also)) => format!("{error}; the old files fail too: {also}"),
            Err(fault) => return Fault::Passing(format!("{error}; {}", fault.reason())),
        };
        if let Err(fault) = self.on_disk(|disk| disk.journal.abandon()).await {
            return fault;
        }
        self.memory.next = None;
        Fault::Broken(error)
    }
}
