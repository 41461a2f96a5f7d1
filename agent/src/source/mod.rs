//! Where a job's content comes from. A source turns znodes into one whole generation.

mod mirror;
mod template;

pub use template::compile;

use crate::config::{Config, JobConfig, Origin};
use crate::disk::{Generation, Store};
use crate::{Fault, metrics::JobMetrics};
use mirror::Mirror;
use paddock_client::fleet::{Bodies, Body, Hash, View, Write};
use paddock_client::{Client, Watches};
use template::Template;

#[derive(Default)]
pub struct Wanted {
    pub generation: Generation,
    pub provenance: Provenance,
    /// The newest write since the last read.
    pub cause: Option<Write>,
    /// Reverted content is tried again when this grows.
    pub retry: u64,
    /// The revision being rolled out, whether or not this host follows it.
    pub rollout: Option<u64>,
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Provenance {
    #[default]
    HandEdit,
    /// A hand edit that `paddock accept` vouched for.
    Accepted,
    Pushed,
}

pub enum Source {
    Mirror(Box<Mirror>),
    Template(Template),
}

/// The store, counting the bodies that reach it.
pub struct Fetched<'a> {
    pub store: Store,
    pub metrics: &'a JobMetrics,
}

impl Bodies for Fetched<'_> {
    async fn keep(&mut self, bodies: Vec<Body>) -> std::io::Result<()> {
        self.metrics.fetches.inc_by(bodies.len() as u64);
        self.store.keep(bodies).await
    }
}

impl Source {
    pub fn new(agent: &Config, job: &JobConfig) -> Self {
        match &job.origin {
            Origin::Mirror { set, allow } => {
                Self::Mirror(Box::new(Mirror::new(set.clone(), allow.clone(), agent.host.clone())))
            }
            Origin::Template { file, output, allow_empty } => {
                Self::Template(Template::new(agent, file.clone(), output.clone(), *allow_empty))
            }
        }
    }

    pub async fn watch(&self, client: Client) -> Result<Watches, Fault> {
        Ok(match self {
            Self::Mirror(mirror) => mirror.view.watch(client).await?,
            Self::Template(_) => Watches::open(client, &[]).await?,
        })
    }

    /// Every body of the result is in the store.
    pub async fn read(&mut self, watches: &mut Watches, out: Fetched<'_>) -> Result<Wanted, Fault> {
        match self {
            Self::Mirror(mirror) => mirror.read(watches, out).await,
            Self::Template(template) => template.read(watches, out).await,
        }
    }

    pub fn view(&self) -> Option<&View> {
        match self {
            Self::Mirror(mirror) => Some(&mirror.view),
            Self::Template(_) => None,
        }
    }

    /// The bodies that the next read will expect to find in the store.
    pub fn hashes(&self) -> impl Iterator<Item = Hash> {
        self.view().into_iter().flat_map(|view| view.tree.files().map(|(_, entry)| entry.hash))
    }

    /// Makes the next read fetch every body again.
    pub fn forget(&mut self) {
        if let Self::Mirror(mirror) = self {
            mirror.view = View::new(mirror.view.set.clone());
        }
    }
}
