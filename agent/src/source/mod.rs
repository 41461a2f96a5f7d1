//! Turns znodes into the generation that a job should install.
//!
//! A read returns a complete generation whose bodies are all in the store, or a fault. It never
//! touches dest.

mod accept_time;
mod promotion;
mod reads;
mod secrets;
mod seen;
mod wanted;

mod accepts;

mod templates;

// The kinds of source.
mod mirror;
mod pushed;
mod template;

pub use reads::{LOSS_WINDOW_MS, MIN_LOSS};
pub use wanted::{CountingStore, Provenance, Refusal, Wanted};

use crate::config::{Config, JobConfig, Origin};
use crate::disk::{Generation, JournalState};
use crate::fault::Fault;
use mirror::Mirror;
use paddock_client::fleet::{Hash, View};
use paddock_client::{Client, Watches};
use pushed::PushedTemplates;
use std::convert::Infallible;
use std::future::pending;
use template::Template;

pub enum Source {
    Mirror(Box<Mirror>, Option<Box<PushedTemplates>>),
    Template(Box<Template>),
}

impl Source {
    pub fn new(agent: &Config, job: &JobConfig) -> Self {
        match &job.origin {
            Origin::Mirror { set, allow } => {
                // `allow` is about names in dest, so it must wait for decrypting and rendering.
                let allow = allow.clone().filter(|_| job.render.is_none());
                let mirror = Mirror::new(set.clone(), allow, agent.host.clone());
                let pushed = job.render.as_ref().map(|r| PushedTemplates::new(agent, set, r));
                Self::Mirror(Box::new(mirror), pushed.map(Box::new))
            }
            Origin::Template { file, output, allow_empty } => {
                let template = Template::new(agent, file.clone(), output.clone(), *allow_empty);
                Self::Template(Box::new(template))
            }
        }
    }

    pub async fn watch(&self, client: Client) -> Result<Watches, Fault> {
        Ok(match self {
            Self::Mirror(mirror, _) => mirror.view.watch(client).await?,
            Self::Template(_) => Watches::open(client, &[]).await?,
        })
    }

    /// Every body of the result is in the store, unless it has a refusal.
    pub async fn read(
        &mut self,
        watches: &mut Watches,
        counting: CountingStore<'_>,
        journal: &JournalState,
    ) -> Result<Wanted, Fault> {
        match self {
            Self::Mirror(mirror, None) => mirror.read(watches, counting).await,
            Self::Mirror(mirror, Some(pushed)) => {
                let store = counting.store.clone();
                pushed.templates.refresh(watches).await?;
                let mut wanted = mirror.read(watches, counting).await?;
                pushed.apply(&mut wanted, watches.client(), &mirror.view, store, journal).await?;
                Ok(wanted)
            }
            Self::Template(template) => template.read(watches, counting, journal).await,
        }
    }

    /// Call it before a read that a watch has prompted.
    pub async fn wait_out_promotion(&self, watches: &mut Watches) {
        if let Self::Mirror(mirror, _) = self
            && let Some(revision) = mirror.large_rollout_already_read()
        {
            promotion::wait_out(watches, &mirror.view.set, revision).await;
        }
    }

    /// Whether `generation` is a trial that had passed at the last read.
    pub async fn has_passed(
        &self,
        client: &Client,
        generation: &Generation,
    ) -> Result<bool, Fault> {
        let (Some(view), Some(trial)) = (self.view(), &generation.trial) else { return Ok(false) };
        Ok(promotion::has_passed(client, view, trial.revision, generation.label.digest).await?)
    }

    /// Waits for a change that the watches of [`Self::watch`] do not show: to a local template, or to
    /// a znode that a template reads.
    pub async fn changed(&mut self) {
        match self {
            Self::Mirror(_, None) => pending().await,
            Self::Mirror(_, Some(pushed)) => pushed.templates.changed().await,
            Self::Template(template) => template.changed().await,
        }
    }

    /// Keeps the events for [`Self::changed`] from piling up while the job is busy.
    pub async fn drain_events(&mut self) -> Infallible {
        match self {
            Self::Mirror(_, None) => pending().await,
            Self::Mirror(_, Some(pushed)) => pushed.templates.drain_events().await,
            Self::Template(template) => template.templates.drain_events().await,
        }
    }

    pub fn view(&self) -> Option<&View> {
        match self {
            Self::Mirror(mirror, _) => Some(&mirror.view),
            Self::Template(_) => None,
        }
    }

    /// The bodies that the next read will expect to find in the store.
    pub fn hashes(&self) -> impl Iterator<Item = Hash> {
        let tree = self.view().into_iter().flat_map(|view| view.tree.files());
        let of_templates = match self {
            Self::Mirror(_, None) => Vec::new(),
            Self::Mirror(_, Some(pushed)) => pushed.hashes().collect(),
            Self::Template(template) => template.templates.hashes().collect(),
        };
        tree.map(|(_, entry)| entry.hash).chain(of_templates)
    }

    /// Makes the next read fetch and render every body again.
    pub fn clear_cache(&mut self) {
        match self {
            Self::Mirror(mirror, pushed) => {
                mirror.view = View::new(mirror.view.set.clone());
                pushed.iter_mut().for_each(|pushed| pushed.clear_cache());
            }
            Self::Template(template) => template.templates.clear_cache(),
        }
    }
}
