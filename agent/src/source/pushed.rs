//! Renders the pushed templates of a mirror that has `render`.
//!
//! It takes the files that the mirror wants, whether they are the tree, a trial, a pin or a freeze,
//! and replaces them with the files for this host. The label stays that of the pushed files, so all
//! hosts report the same one.

use super::templates::{Inputs, Templates, fault_of};
use super::wanted::{Refusal, Wanted};
use crate::blocking::blocking;
use crate::config::{Config, Render};
use crate::disk::{Generation, JournalState, Store};
use crate::fault::Fault;
use paddock_client::Client;
use paddock_client::fleet::{Hash, Manifest, Set, View, directories};
use paddock_render::{Cause, Failure, Files, Layout, Rules, Scope};
use std::sync::Arc;

/// A rollback wants the content before a trial, or the one before the last push.
const MAX_EARLIER: usize = 2;

pub struct PushedTemplates {
    pub templates: Templates,
    rules: Rules,
    reads: Option<Vec<String>>,
    /// The files that the last read was given.
    pushed: Arc<Manifest>,
    /// The latest good generations that were not on trial, oldest first, one for each label.
    earlier: Vec<Generation>,
    /// Whether the last read gave one of `earlier`.
    uses_earlier: bool,
}

#[derive(Clone)]
struct StoredFiles {
    manifest: Arc<Manifest>,
    store: Store,
}

impl Files for StoredFiles {
    async fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(entry) = self.manifest.get(name).copied() else { return Ok(None) };
        let store = self.store.clone();
        blocking(move || store.get(entry)).await.map(Some)
    }
}

impl PushedTemplates {
    pub fn new(agent: &Config, set: &Set, render: &Render) -> Self {
        Self {
            templates: Templates::new(agent, Some(set.clone()), render.settings.allow_empty),
            rules: render.rules.clone(),
            reads: render.reads.clone(),
            pushed: Arc::default(),
            earlier: Vec::new(),
            uses_earlier: false,
        }
    }

    /// `wanted` must have every pushed file, whatever `allow` says.
    pub async fn apply(
        &mut self,
        wanted: &mut Wanted,
        client: &Client,
        view: &View,
        mut store: Store,
        journal: &JournalState,
    ) -> Result<(), Fault> {
        let good = journal.good.as_ref().map(|good| &good.generation);
        self.remember(good);
        self.pushed = wanted.generation.files.clone();
        let layout = match self.rules.layout(&self.pushed) {
            Ok(layout) => layout,
            Err(failure) => {
                refuse(wanted, failure);
                return Ok(());
            }
        };
        let by_acl = || Scope::ReadableBy(view.source_acl.clone());
        let inputs = Inputs {
            digest: wanted.generation.label.digest,
            templates: layout.templates.clone(),
            scope: self.reads.clone().map_or_else(by_acl, Scope::Subtrees),
        };
        let files = StoredFiles { manifest: self.pushed.clone(), store: store.clone() };
        let rendered =
            self.templates.render(client, inputs, &self.pushed, files, &mut store).await?;
        let used_earlier = std::mem::take(&mut self.uses_earlier);
        let failure = match rendered {
            Ok(rendered) => {
                self.replace_files(&mut wanted.generation, layout, &rendered.files);
                return self.templates.guard(wanted, rendered, journal).await;
            }
            Err(failure) => failure,
        };

        // Bad config can take down the very backends that a template lists. The way back must not
        // depend on them.
        let digest = wanted.generation.label.digest;
        let goes_back = used_earlier || good.is_some_and(|good| good.label.digest != digest);
        let earlier = self.earlier.iter().find(|earlier| earlier.label.digest == digest);
        match earlier.filter(|_| goes_back && failure.cause == Cause::Znode) {
            Some(earlier) => {
                self.replace_files(&mut wanted.generation, layout, &earlier.files);
                wanted.generation.rendering = earlier.rendering.clone();
                wanted.warning = Some(format!("using the files as rendered earlier: {failure}"));
                self.uses_earlier = true;
            }
            None => refuse(wanted, failure),
        }
        Ok(())
    }

    fn remember(&mut self, good: Option<&Generation>) {
        let Some(good) = good.filter(|good| good.trial.is_none() && good.rendering.is_some())
        else {
            return;
        };
        self.earlier.retain(|earlier| earlier.label.digest != good.label.digest);
        self.earlier.push(good.clone());
        self.earlier.drain(..self.earlier.len().saturating_sub(MAX_EARLIER));
    }

    fn replace_files(&self, generation: &mut Generation, layout: Layout, rendered: &Manifest) {
        let mut files = layout.copies;
        let outputs = layout.templates.keys().filter_map(|name| rendered.get_key_value(name));
        files.0.extend(outputs.map(|(name, entry)| (name.clone(), *entry)));
        generation.empty_dirs.retain(|name| {
            let is_a_file = directories(name).chain([name.as_str()]).any(|n| files.contains_key(n));
            self.rules.allows(name) && !is_a_file
        });
        if let Some(trial) = &mut generation.trial {
            let added = layout.templates.into_iter().filter(|(_, from)| trial.added.contains(from));
            let added: Vec<_> = added.map(|(name, _)| name).collect();
            trial.added.extend(added);
        }
        generation.files = Arc::new(files);
    }

    /// The bodies that the next read will expect to find in the store.
    pub fn hashes(&self) -> impl Iterator<Item = Hash> {
        let manifests = self.earlier.iter().map(|earlier| &earlier.files).chain([&self.pushed]);
        let hashes = manifests.flat_map(|files| files.values().map(|entry| entry.hash));
        hashes.chain(self.templates.hashes())
    }

    pub fn clear_cache(&mut self) {
        self.pushed = Arc::default();
        self.earlier.clear();
        self.templates.clear_cache();
    }
}

/// During a trial any failure is a rejection, so that the rollout stops at once.
fn refuse(wanted: &mut Wanted, mut failure: Failure) {
    failure.message.insert_str(0, "render: ");
    let is_trial = wanted.generation.trial.is_some();
    let fault = if is_trial { Fault::Rejected(failure.message) } else { fault_of(failure) };
    wanted.refusal = Some(Refusal { fault, hold: None });
}
