//! Turns znodes into the generation that a job should install.
//!
//! A read returns a complete generation whose bodies are all in the store, or a fault. It never
//! touches dest.

mod wanted;

mod mirror;
mod template;

pub use wanted::{CountingStore, Provenance, Wanted};

use crate::config::{Config, JobConfig, Origin};
use crate::fault::Fault;
use mirror::Mirror;
use paddock_client::fleet::{Hash, View};
use paddock_client::{Client, Watches};
use template::Template;

pub enum Source {
    Mirror(Box<Mirror>),
    Template(Template),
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
    pub async fn read(
        &mut self,
        watches: &mut Watches,
        store: CountingStore<'_>,
    ) -> Result<Wanted, Fault> {
        match self {
            Self::Mirror(mirror) => mirror.read(watches, store).await,
            Self::Template(template) => template.read(watches, store).await,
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
    pub fn clear_cache(&mut self) {
        if let Self::Mirror(mirror) = self {
            mirror.view = View::new(mirror.view.set.clone());
        }
    }
}
