//! What a `[[template]]` should hold. Rendering cannot wait for the network, so it notes what it
//! lacks, and is done again once that has been read.

use super::{Fetched, Wanted};
use crate::Fault;
use crate::config::Config;
use crate::disk::{Generation, blocking};
use anyhow::Context;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, context};
use paddock_client::fleet::{Bodies, Body, Label, Manifest, Write, unix_ms};
use paddock_client::{AtPath, Error, Watches, optional, path, pipelined};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const NAME: &str = "template";
const MAX_ZNODES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;
/// Members may come and go without pause, so after this many tries a moving list is good enough.
const TRIES_FOR_QUIET: usize = 3;

pub struct Template {
    file: PathBuf,
    output: String,
    allow_empty: bool,
    host: Value,
    known: Arc<Mutex<Known>>,
    newest: Option<Write>,
    /// New with each start and SIGHUP, which are how a reverted template is tried again.
    retry: u64,
}

/// `None` is a znode that does not exist.
#[derive(Default)]
struct Known {
    data: BTreeMap<String, Option<Vec<u8>>>,
    children: BTreeMap<String, Option<Vec<String>>>,
    /// What the last render passed to `get` and to `children`.
    got: BTreeSet<String>,
    listed: BTreeSet<String>,
}

/// The paths to watch, and the lists and znodes to read.
struct Lacking {
    used: Vec<String>,
    lists: Vec<String>,
    nodes: Vec<String>,
}

pub fn compile(file: &Path) -> anyhow::Result<Environment<'static>> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    let added =
        environment.add_template_owned(NAME, text.trim_start_matches('\u{feff}').to_owned());
    added.map_err(|error| anyhow::anyhow!(describe(file, &error)))?;
    Ok(environment)
}

fn describe(file: &Path, error: &minijinja::Error) -> String {
    let what = error.detail().map_or(error.kind().to_string(), str::to_owned);
    format!("{}:{}: {what}", file.display(), error.line().unwrap_or(1))
}

impl Template {
    pub fn new(agent: &Config, file: PathBuf, output: String, allow_empty: bool) -> Self {
        let labels = Value::from_pairs(agent.labels.clone());
        let host = context! { host => agent.host.as_str(), labels };
        let retry = unix_ms();
        Self { file, output, allow_empty, host, known: Arc::default(), newest: None, retry }
    }

    pub async fn read(
        &mut self,
        watches: &mut Watches,
        mut out: Fetched<'_>,
    ) -> Result<Wanted, Fault> {
        let file = self.file.clone();
        let environment = self.with_functions(blocking(move || compile(&file)).await?);
        let mut rendered = self.render(&environment, watches).await?;
        for _ in 1..TRIES_FOR_QUIET {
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
        out.store.keep(vec![body]).await.map_err(Error::Keep)?;
        let label = Label { revision: None, digest: files.digest() };
        let generation = Generation { label, files: Arc::new(files), ..Generation::default() };
        Ok(Wanted { generation, cause: self.newest.take(), retry: self.retry, ..Wanted::default() })
    }

    async fn render(
        &mut self,
        environment: &Environment<'static>,
        watches: &mut Watches,
    ) -> Result<Result<String, minijinja::Error>, Error> {
        let hints = watches.take()?;
        let fresh = |path: &String| !hints.everything && !hints.paths.contains(path);
        lock(&self.known).data.retain(|path, _| fresh(path));
        lock(&self.known).children.retain(|path, _| fresh(path));
        loop {
            lock(&self.known).got.clear();
            lock(&self.known).listed.clear();
            let result = environment.get_template(NAME).and_then(|t| t.render(self.host.clone()));
            if !self.fetch_lacking(watches).await? {
                let mut known = lock(&self.known);
                known.drop_unused();
                watches.retain(|path| known.got.contains(path) || known.listed.contains(path));
                return Ok(result);
            }
        }
    }

    /// Watches and then reads what the last render lacked. `false` if that was nothing.
    async fn fetch_lacking(&mut self, watches: &mut Watches) -> Result<bool, Error> {
        let Lacking { used, lists, nodes } = lock(&self.known).lacking()?;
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
            lock(&self.known).children.insert(path.clone(), names);
        }
        for (path, reply) in nodes.iter().zip(pipelined(&nodes, |p| client.get_data(p)).await) {
            let data = optional(reply).at(path)?.map(|(data, stat)| {
                Write::of(&stat, &data).supersede(&mut self.newest);
                data
            });
            lock(&self.known).data.insert(path.clone(), data);
        }
        Ok(!lists.is_empty() || !nodes.is_empty())
    }

    fn with_functions(&self, mut environment: Environment<'static>) -> Environment<'static> {
        let (known, allow_empty) = (self.known.clone(), self.allow_empty);
        environment.add_function("children", move |path: &str| {
            lock(&known).children(path, allow_empty).map_err(refuse)
        });
        let known = self.known.clone();
        environment.add_function("get", move |path: &str, default: Option<Value>| {
            lock(&known).get(path, default).map_err(refuse)
        });
        environment
    }
}

impl Known {
    fn get(&mut self, path: &str, default: Option<Value>) -> Result<Value, String> {
        let path = path::parse(path).map_err(|error| error.to_string())?;
        self.got.insert(path.clone());
        match self.data.get(&path) {
            Some(Some(data)) => text(&path, data),
            Some(None) => default.ok_or(format!("{path} is missing")),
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
        members.chain(self.got.iter().cloned()).collect()
    }

    fn lacking(&self) -> Result<Lacking, Error> {
        let mut nodes = self.nodes();
        let bytes: usize = self.data.values().flatten().map(Vec::len).sum();
        if nodes.len() + self.listed.len() > MAX_ZNODES || bytes > 2 * MAX_BYTES {
            let reason = format!("a template may read {MAX_ZNODES} znodes and {MAX_BYTES} bytes");
            return Err(Error::invalid(self.listed.first().map_or("/", |list| list), reason));
        }
        nodes.retain(|path| !self.data.contains_key(path));
        let lists = self.listed.iter().filter(|list| !self.children.contains_key(*list));
        let used = self.listed.union(&self.got).cloned().collect();
        // A batch at a time, so that the limit is seen before memory runs out.
        let nodes = nodes.into_iter().take(paddock_client::IN_FLIGHT).collect();
        Ok(Lacking { used, lists: lists.cloned().collect(), nodes })
    }

    /// What is no longer watched would go stale.
    fn drop_unused(&mut self) {
        let nodes = self.nodes();
        self.data.retain(|path, _| nodes.contains(path));
        self.children.retain(|path, _| self.listed.contains(path));
    }
}

fn text(path: &str, data: &[u8]) -> Result<Value, String> {
    str::from_utf8(data).map(Value::from).map_err(|_| format!("{path} is not UTF-8 text"))
}

fn refuse(reason: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, reason)
}

fn lock(known: &Mutex<Known>) -> MutexGuard<'_, Known> {
    known.lock().unwrap_or_else(PoisonError::into_inner)
}
