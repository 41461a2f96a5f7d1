//! One set's tree and head as last read, the controller's lock, and the only code that writes head.
//!
//! Every write of head is a compare-and-set against the version last read. While the lock is taken,
//! the same multi checks that it is still held, so a process that has lost it cannot write.

use crate::fleet::exit::Exit;
use crate::lock::queue;
use anyhow::{Result, bail, ensure};
use opentelemetry::trace::{SpanContext, TraceContextExt};
use paddock_client::fleet::{Bodies, Body, Head, SETS, Set, View, acl, to_json};
use paddock_client::zk::{self, Acl, Acls, CreateMode, MultiWriteError, MultiWriter};
use paddock_client::{AtPath, Client, Error, Watches, make_path, optional, path, retry};
use paddock_fleet::MAX_CONFLICTS;
use serde::Serialize;
use std::time::Duration;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// How long to wait before trying again after the connection was lost.
pub const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A znode that is never set keeps this version, so checking for it checks that the znode exists.
const INITIAL_VERSION: i32 = 0;

pub struct SetStore {
    pub client: Client,
    pub view: View,
    /// `None` after the connection was lost.
    watches: Option<Watches>,
    /// The path of this process's node in the lock's queue.
    lock: Option<String>,
}

/// Bodies are fetched again where they are needed, so a tree need not fit in memory.
struct DiscardBodies;

impl Bodies for DiscardBodies {
    async fn save(&mut self, _: Vec<Body>) -> std::io::Result<()> {
        Ok(())
    }
}

/// Whether trying again in the same session may work.
pub fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(Error::cause).is_some_and(paddock_client::is_retryable)
}

pub fn trace_context() -> SpanContext {
    tracing::Span::current().context().span().span_context().clone()
}

/// Refuses an ACL that the server has partly masked, because a copy of it would not work.
pub fn copyable(path: &str, found: Vec<Acl>) -> Result<Vec<Acl>> {
    let hidden = found.iter().any(acl::is_masked);
    ensure!(!hidden, "{path}: copying its ACL needs the ADMIN permission there");
    Ok(found)
}

impl SetStore {
    pub async fn open(client: &Client, set: Set) -> Result<Self> {
        let view = View::new(set);
        let mut store = Self { client: client.clone(), view, watches: None, lock: None };
        store.read().await?;
        Ok(store)
    }

    /// Like `open`, but a missing source is an error, since it is probably a mistyped path.
    pub async fn open_existing(client: &Client, set: Set) -> Result<Self> {
        let store = Self::open(client, set).await?;
        if store.view.tree.root_stat().is_none() {
            Err(zk::Error::NoNode).at(store.set().source())?;
        }
        Ok(store)
    }

    pub fn set(&self) -> &Set {
        &self.view.set
    }

    pub fn head(&self) -> &Head {
        &self.view.head
    }

    /// Brings the view up to date, waiting out a lost connection.
    pub async fn read(&mut self) -> Result<()> {
        loop {
            match self.read_once().await {
                Err(error) if is_transient(&error) => tokio::time::sleep(RETRY_DELAY).await,
                read => return read,
            }
        }
    }

    async fn read_once(&mut self) -> Result<()> {
        let usable = self.watches.take_if(|watches| !watches.is_lost());
        self.watches = None;
        let mut watches = match usable {
            Some(watches) => watches,
            None => self.view.watch(self.client.clone()).await?,
        };
        self.view.read(&mut watches, &mut DiscardBodies).await?;
        self.watches = Some(watches);
        Ok(())
    }

    /// Waits until the tree or head may have changed.
    pub async fn changed(&mut self) {
        if let Some(watches) = &mut self.watches {
            watches.changed().await;
        }
    }

    /// Makes the source and the set's own znodes, with the source's ACL.
    pub async fn prepare(&mut self) -> Result<()> {
        let client = &self.client;
        let set = self.set();
        let sets = optional(client.list_children(SETS).await).at(SETS)?.unwrap_or_default();
        for other in sets.iter().filter_map(|name| Set::from_name(name)) {
            if other != *set && set.overlaps(other.source()) {
                let own = set.source();
                let other = other.source();
                bail!("{own} overlaps the set {other}, and sets do not nest; push to {other}");
            }
        }
        let own_acl = self.acl_for(set.source()).await?;
        make_path(client, set.source(), Acls::new(&own_acl)).await?;
        make_path(client, SETS, Acls::anyone_all()).await?;
        let base = set.base().to_owned();
        let own = [base, set.blobs(), set.revisions(), set.log(), set.controller_lock()];
        let nodes = own.map(|node| (node, own_acl.clone()));
        for (node, acl) in nodes.into_iter().chain([(set.statuses(), acl::for_status(&own_acl))]) {
            make_path(client, &node, Acls::new(&acl)).await?;
            if client.get_acl(&node).await.at(&node)?.0 != acl {
                client.set_acl(&node, &acl, None).await.at(&node)?;
            }
        }
        self.read().await
    }

    /// The ACL of `node`, or of its nearest ancestor if it does not exist.
    async fn acl_for(&self, node: &str) -> Result<Vec<Acl>> {
        match optional(self.client.get_acl(node).await).at(node)? {
            Some((found, _)) => copyable(node, found),
            None => Box::pin(self.acl_for(path::parent(node).unwrap_or("/"))).await,
        }
    }

    /// Takes the controller's lock. With no `timeout` it waits for ever.
    pub async fn lock(&mut self, timeout: Option<Duration>) -> Result<()> {
        let node = queue::join(&self.client, &self.set().controller_lock(), &author()).await?;
        let node = self.lock.insert(node);
        if !queue::acquire(&self.client, node, timeout).await? {
            let source = self.set().source();
            bail!(Exit::Conflict(format!(
                "another push is at work; see `paddock status {source}`"
            )));
        }
        self.read().await
    }

    pub async fn unlock(&mut self) {
        if let Some(node) = self.lock.take() {
            let _ = retry(|| self.client.delete(&node, None)).await;
        }
    }

    /// Writes `head` and whatever `also` adds in one multi, if the lock, when taken, is still held.
    /// Returns false if another writer came first. Either way the view is then current.
    pub async fn commit(
        &mut self,
        mut head: Head,
        also: impl FnOnce(&mut MultiWriter) -> Result<(), zk::Error>,
    ) -> Result<bool> {
        let view = &self.view;
        let client = &self.client;
        let node = view.set.head();
        let source = view.set.source();
        let context = trace_context();
        head.traceparent = if context.is_valid() {
            Some(paddock_telemetry::ids::traceparent(&context))
        } else {
            None
        };
        let data = to_json(&head);
        let mut multi = client.new_multi_writer();
        if let Some(lock) = &self.lock {
            multi.add_check_version(lock, INITIAL_VERSION).at(lock)?;
        }
        match view.head_stat {
            Some(stat) if view.ignored_head_reason.is_none() => {
                multi.add_set_data(&node, &data, Some(stat.version)).at(&node)?;
            }
            // There is no head, or one that agents ignore. A new znode gets the right ACL.
            untrusted => {
                let own_acl = copyable(source, view.source_acl.clone())?;
                let options = CreateMode::Persistent.with_acls(Acls::new(&own_acl));
                if let Some(stat) = untrusted {
                    multi.add_delete(&node, Some(stat.version)).at(&node)?;
                }
                multi.add_create(&node, &data, &options).at(&node)?;
            }
        }
        if acl::must_write_with_source(&view.source_acl) {
            let (same, stat) = client.get_data(source).await.at(source)?;
            multi.add_set_data(source, &same, Some(stat.version)).at(source)?;
        }
        also(&mut multi).at(source)?;

        use zk::Error::{BadVersion, NoNode, NodeExists, NotEmpty};
        let written = match multi.commit().await {
            Err(MultiWriteError::OperationFailed { index: 0, .. }) if self.lock.is_some() => {
                bail!(Exit::Conflict("this push's lock was deleted, so it has stopped".into()))
            }
            Err(MultiWriteError::OperationFailed {
                source: BadVersion | NoNode | NodeExists | NotEmpty,
                ..
            }) => false,
            result => result.at(source).map(|_| true)?,
        };
        self.read().await?;
        Ok(written)
    }

    /// An argument for `commit` that creates a JSON znode with the source's ACL.
    pub fn create_json<T: Serialize>(
        &self,
        node: String,
        value: &T,
    ) -> impl FnOnce(&mut MultiWriter) -> Result<(), zk::Error> + use<T> {
        let data = to_json(value);
        let acl = self.view.source_acl.clone();
        move |multi| {
            multi.add_create(&node, &data, &CreateMode::Persistent.with_acls(Acls::new(&acl)))
        }
    }

    /// Applies `change` to head, and starts again from the new head if another writer came first.
    pub async fn update_head(
        &mut self,
        change: impl Fn(&View, &mut Head) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            let mut head = self.head().clone();
            change(&self.view, &mut head)?;
            if self.commit(head, |_| Ok(())).await? {
                return Ok(());
            }
        }
        Err(self.too_many_conflicts())
    }

    pub fn too_many_conflicts(&self) -> anyhow::Error {
        let source = self.set().source();
        Exit::Conflict(format!("{source} keeps changing; stop whatever writes to it")).into()
    }
}

/// `user@host`, as this machine reports them.
pub fn author() -> String {
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    let user = std::env::var("SUDO_USER").ok().or(user.map(|user| user.name));
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}@{}", user.unwrap_or_default(), host.to_string_lossy())
}
