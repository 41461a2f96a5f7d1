//! Renders what a `[[template]]` should hold.
//!
//! Rendering is synchronous and cannot wait for a server. So a render uses only cached znodes, and
//! records which ones it asked for. Those that were missing are then watched and read, and the
//! template is rendered again. Only a render that missed nothing is used.

use super::wanted::{CountingStore, Wanted};
use crate::blocking::blocking;
use crate::config::Config;
use crate::disk::Generation;
use crate::fault::Fault;
use crate::jinja::{TEMPLATE_NAME, compile, describe};
use minijinja::{Environment, ErrorKind, Value, context};
use paddock_client::fleet::{Bodies, Body, ContentId, Manifest, Write, unix_ms};
use paddock_client::{AtPath, Error, Watches, optional, path, pipelined};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const MAX_ZNODES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;
/// The cache may also hold znodes that only the previous render used.
const MAX_CACHED_BYTES: usize = 2 * MAX_BYTES;
/// A render is repeated if a znode changed meanwhile. A list of members may never stop changing, so
/// the result of this many renders is used anyway.
const MAX_RENDERS: usize = 3;

pub struct Template {
    file: PathBuf,
    output: String,
    allow_empty: bool,
    host: Value,
    cache: Arc<Mutex<Cache>>,
    newest: Option<Write>,
    /// When this was created. A restart or SIGHUP thus counts as a request to try reverted content
    /// again.
    retry: u64,
}

/// The znodes read so far. A value of `None` means that the znode does not exist.
#[derive(Default)]
struct Cache {
    data: BTreeMap<String, Option<Vec<u8>>>,
    children: BTreeMap<String, Option<Vec<String>>>,
    /// The paths that the last render passed to `get`.
    requested: BTreeSet<String>,
    /// The paths that the last render passed to `children`.
    listed: BTreeSet<String>,
}

/// The paths to watch, and the lists and znodes to read.
struct Missing {
    used: Vec<String>,
    lists: Vec<String>,
    nodes: Vec<String>,
}

impl Template {
    pub fn new(agent: &Config, file: PathBuf, output: String, allow_empty: bool) -> Self {
        let labels = Value::from_pairs(agent.labels.clone());
        let host = context! { host => agent.host.as_str(), labels };
        let retry = unix_ms();
        Self { file, output, allow_empty, host, cache: Arc::default(), newest: None, retry }
    }

    pub async fn read(
        &mut self,
        watches: &mut Watches,
        mut counting: CountingStore<'_>,
    ) -> Result<Wanted, Fault> {
        let file = self.file.clone();
        let environment = self.with_functions(blocking(move || compile(&file)).await?);
        let mut rendered = self.render(&environment, watches).await?;
        for _ in 1..MAX_RENDERS {
            if !watches.peek()?.is_empty() {
                rendered = self.render(&environment, watches).await?;
            }
        }
        let text = rendered.map_err(|error| Fault::Held(describe(&self.file, &error)))?;
        if text.len() > MAX_BYTES {
            return Err(Fault::Held(format!("the result has over {MAX_BYTES} bytes")));
        }
        let body = Body::new(text.into_bytes());
        let files = Manifest([(self.output.clone(), body.entry)].into());
        counting.store.save(vec![body]).await.map_err(Error::Save)?;
        let label = ContentId { revision: None, digest: files.digest() };
        let generation = Generation { label, files: Arc::new(files), ..Generation::default() };
        Ok(Wanted { generation, cause: self.newest.take(), retry: self.retry, ..Wanted::default() })
    }

    /// The outer error is a failed read. The inner one is an error in the template.
    async fn render(
        &mut self,
        environment: &Environment<'static>,
        watches: &mut Watches,
    ) -> Result<Result<String, minijinja::Error>, Error> {
        let hints = watches.take()?;
        let fresh = |path: &String| !hints.everything && !hints.paths.contains(path);
        lock(&self.cache).data.retain(|path, _| fresh(path));
        lock(&self.cache).children.retain(|path, _| fresh(path));
        loop {
            lock(&self.cache).requested.clear();
            lock(&self.cache).listed.clear();
            let result =
                environment.get_template(TEMPLATE_NAME).and_then(|t| t.render(self.host.clone()));
            if !self.fetch_missing(watches).await? {
                let mut cache = lock(&self.cache);
                cache.drop_unused();
                watches
                    .retain(|path| cache.requested.contains(path) || cache.listed.contains(path));
                return Ok(result);
            }
        }
    }

    /// Watches and then reads what the last render missed. Returns whether it missed anything.
    async fn fetch_missing(&mut self, watches: &mut Watches) -> Result<bool, Error> {
        let Missing { used, lists, nodes } = lock(&self.cache).missing()?;
        for path in used {
            watches.add(&path).await?;
        }
        let client = watches.client();
        for (path, reply) in lists.iter().zip(pipelined(&lists, |p| client.get_children(p)).await) {
            let names = optional(reply).at(path)?.map(|(mut names, stat)| {
                Write::deletion(&stat).supersede(&mut self.newest);
                names.sort();
                names
            });
            lock(&self.cache).children.insert(path.clone(), names);
        }
        for (path, reply) in nodes.iter().zip(pipelined(&nodes, |p| client.get_data(p)).await) {
            let data = optional(reply).at(path)?.map(|(data, stat)| {
                Write::of(&stat, &data).supersede(&mut self.newest);
                data
            });
            lock(&self.cache).data.insert(path.clone(), data);
        }
        Ok(!lists.is_empty() || !nodes.is_empty())
    }

    fn with_functions(&self, mut environment: Environment<'static>) -> Environment<'static> {
        let cache = self.cache.clone();
        let allow_empty = self.allow_empty;
        environment.add_function("children", move |path: &str| {
            lock(&cache).children(path, allow_empty).map_err(template_error)
        });
        let cache = self.cache.clone();
        environment.add_function("get", move |path: &str, default: Option<Value>| {
            lock(&cache).get(path, default).map_err(template_error)
        });
        environment
    }
}

impl Cache {
    fn get(&mut self, path: &str, default: Option<Value>) -> Result<Value, String> {
        let path = path::parse(path).map_err(|error| error.to_string())?;
        self.requested.insert(path.clone());
        match self.data.get(&path) {
            Some(Some(data)) => text(&path, data),
            Some(None) => default.ok_or(format!("{path} is missing")),
            // Not read yet. This render will be thrown away.
            None => Ok(Value::from("")),
        }
    }

    fn children(&mut self, path: &str, allow_empty: bool) -> Result<Value, String> {
        let path = path::parse(path).map_err(|error| error.to_string())?;
        self.listed.insert(path.clone());
        let mut children = Vec::new();
        for name in self.children.get(&path).into_iter().flatten().flatten() {
            let child = path::join(&path, name);
            if let Some(Some(data)) = self.data.get(&child) {
                children.push(context! { name => name.as_str(), data => text(&child, data)? });
            }
        }
        if children.is_empty() && !allow_empty {
            return Err(format!("{path} has no children; allow_empty = true would render anyway"));
        }
        Ok(children.into_iter().collect())
    }

    /// Every znode whose data the last render could see.
    fn nodes(&self) -> BTreeSet<String> {
        let members = self.listed.iter().flat_map(|list| {
            let names = self.children.get(list).into_iter().flatten().flatten();
            names.map(|name| path::join(list, name))
        });
        members.chain(self.requested.iter().cloned()).collect()
    }

    fn missing(&self) -> Result<Missing, Error> {
        let mut nodes = self.nodes();
        let bytes: usize = self.data.values().flatten().map(Vec::len).sum();
        if nodes.len() + self.listed.len() > MAX_ZNODES || bytes > MAX_CACHED_BYTES {
            let reason = format!("a template may read {MAX_ZNODES} znodes and {MAX_BYTES} bytes");
            return Err(Error::invalid(self.listed.first().map_or("/", |list| list), reason));
        }
        nodes.retain(|path| !self.data.contains_key(path));
        let lists = self.listed.iter().filter(|list| !self.children.contains_key(*list));
        let used = self.listed.union(&self.requested).cloned().collect();
        // A batch at a time, so that the limit is seen before memory runs out.
        let nodes = nodes.into_iter().take(paddock_client::IN_FLIGHT).collect();
        Ok(Missing { used, lists: lists.cloned().collect(), nodes })
    }

    /// Forgets znodes that the last render did not use. Their watches end, so they would go stale.
    fn drop_unused(&mut self) {
        let nodes = self.nodes();
        self.data.retain(|path, _| nodes.contains(path));
        self.children.retain(|path, _| self.listed.contains(path));
    }
}

fn text(path: &str, data: &[u8]) -> Result<Value, String> {
    str::from_utf8(data).map(Value::from).map_err(|_| format!("{path} is not UTF-8 text"))
}

fn template_error(reason: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, reason)
}

fn lock(cache: &Mutex<Cache>) -> MutexGuard<'_, Cache> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}
