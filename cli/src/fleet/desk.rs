//! A set as the CLI holds it: a current view, the driver's lock, and the one way to write head.

use super::Exit;
use crate::lock::queue;
use anyhow::{Result, bail, ensure};
use opentelemetry::trace::{SpanContext, TraceContextExt};
use paddock_client::fleet::{Bodies, Body, Head, SETS, Set, View, acl, to_json};
use paddock_client::zk::{self, Acl, Acls, CreateMode, MultiWriteError, MultiWriter};
use paddock_client::{AtPath, Client, Error, Watches, make_path, optional, path, retry};
use std::time::Duration;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub struct Desk {
    pub client: Client,
    pub view: View,
    /// `None` after the connection was lost.
    watches: Option<Watches>,
    lock: Option<String>,
}

/// Bodies are fetched again where they are needed, so a tree need not fit in memory.
struct Discard;

impl Bodies for Discard {
    async fn keep(&mut self, _: Vec<Body>) -> std::io::Result<()> {
        Ok(())
    }
}

/// Whether trying again in the same session may work.
pub fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(Error::cause).is_some_and(paddock_client::is_retryable)
}

pub fn trace_context() -> SpanContext {
    tracing::Span::current().context().span().span_context().clone()
}

/// An ACL that a new znode can be given.
pub fn copyable(path: &str, found: Vec<Acl>) -> Result<Vec<Acl>> {
    let hidden = found.iter().any(acl::is_masked);
    ensure!(!hidden, "{path}: copying its ACL needs the ADMIN permission there");
    Ok(found)
}

impl Desk {
    pub async fn open(client: &Client, set: Set) -> Result<Self> {
        let view = View::new(set);
        let mut desk = Self { client: client.clone(), view, watches: None, lock: None };
        desk.read().await?;
        Ok(desk)
    }

    /// The same, where a missing source is a mistyped path.
    pub async fn open_existing(client: &Client, set: Set) -> Result<Self> {
        let desk = Self::open(client, set).await?;
        if desk.view.tree.root_stat().is_none() {
            Err(zk::Error::NoNode).at(desk.set().source())?;
        }
        Ok(desk)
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
                Err(error) if is_passing(&error) => tokio::time::sleep(PAUSE).await,
                read => return read,
            }
        }
    }

    async fn read_once(&mut self) -> Result<()> {
        let kept = self.watches.take().and_then(|mut kept| (!kept.is_lost()).then_some(kept));
        let mut watches = match kept {
            Some(watches) => watches,
            None => self.view.watch(self.client.clone()).await?,
        };
        self.view.read(&mut watches, &mut Discard).await?;
        self.watches = Some(watches);
        Ok(())
    }

    pub async fn changed(&mut self) {
        if let Some(watches) = &mut self.watches {
            watches.changed().await;
        }
    }

    /// Makes the source and the set's own znodes, with the source's ACL.
    pub async fn prepare(&mut self) -> Result<()> {
        let (client, set) = (&self.client, self.set());
        let sets = optional(client.list_children(SETS).await).at(SETS)?.unwrap_or_default();
        for other in sets.iter().filter_map(|name| Set::from_name(name)) {
            if other != *set && set.overlaps(other.source()) {
                let (own, other) = (set.source(), other.source());
                bail!("{own} overlaps the set {other}, and sets do not nest; push to {other}");
            }
        }
        let own_acl = self.acl_for(set.source()).await?;
        make_path(client, set.source(), Acls::new(&own_acl)).await?;
        make_path(client, SETS, Acls::anyone_all()).await?;
        let base = set.base().to_owned();
        let own = [base, set.blobs(), set.revisions(), set.log(), set.driver()];
        let nodes = own.map(|node| (node, own_acl.clone()));
        for (node, acl) in nodes.into_iter().chain([(set.statuses(), acl::for_status(&own_acl))]) {
            make_path(client, &node, Acls::new(&acl)).await?;
            if client.get_acl(&node).await.at(&node)?.0 != acl {
                client.set_acl(&node, &acl, None).await.at(&node)?;
            }
        }
        self.read().await
    }

    /// That of the znode, or else of the nearest one above it.
    pub async fn acl_for(&self, node: &str) -> Result<Vec<Acl>> {
        match optional(self.client.get_acl(node).await).at(node)? {
            Some((found, _)) => copyable(node, found),
            None => Box::pin(self.acl_for(path::parent(node).unwrap_or("/"))).await,
        }
    }

    /// Takes the driver's lock. `patience` is `None` to wait for ever.
    pub async fn lock(&mut self, patience: Option<Duration>) -> Result<()> {
        let node = queue::join(&self.client, &self.set().driver(), &author()).await?;
        let node = self.lock.insert(node);
        if !queue::reach_front(&self.client, node, patience).await? {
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
    /// False if something had changed since it was read. Either way the view is then current.
    pub async fn commit(
        &mut self,
        mut head: Head,
        also: impl FnOnce(&mut MultiWriter) -> Result<(), zk::Error>,
    ) -> Result<bool> {
        let (view, client) = (&self.view, &self.client);
        let (node, source) = (view.set.head(), view.set.source());
        let context = trace_context();
        head.traceparent =
            context.is_valid().then(|| paddock_telemetry::ids::traceparent(&context));
        let (data, mut multi) = (to_json(&head), client.new_multi_writer());
        if let Some(lock) = &self.lock {
            multi.add_check_version(lock, 0).at(lock)?;
        }
        match view.head_stat {
            Some(stat) if view.distrust.is_none() => {
                multi.add_set_data(&node, &data, Some(stat.version)).at(&node)?;
            }
            untrusted => {
                let own_acl = copyable(source, view.source_acl.clone())?;
                let options = CreateMode::Persistent.with_acls(Acls::new(&own_acl));
                if let Some(stat) = untrusted {
                    multi.add_delete(&node, Some(stat.version)).at(&node)?;
                }
                multi.add_create(&node, &data, &options).at(&node)?;
            }
        }
        if acl::needs_seal(&view.source_acl) {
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

    /// Changes head, again and again until no other writer got between.
    pub async fn amend(&mut self, change: impl Fn(&View, &mut Head) -> Result<()>) -> Result<()> {
        for _ in 0..MAX_TRIES {
            let mut head = self.head().clone();
            change(&self.view, &mut head)?;
            if self.commit(head, |_| Ok(())).await? {
                return Ok(());
            }
        }
        Err(self.restless())
    }

    pub fn restless(&self) -> anyhow::Error {
        let source = self.set().source();
        Exit::Conflict(format!("{source} keeps changing; stop whatever writes to it")).into()
    }
}

/// How often a write that lost a race is tried.
pub const MAX_TRIES: usize = 50;
pub const PAUSE: Duration = Duration::from_millis(100);

/// `user@host`, as this machine reports them.
pub fn author() -> String {
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    let user = std::env::var("SUDO_USER").ok().or(user.map(|user| user.name));
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}@{}", user.unwrap_or_default(), host.to_string_lossy())
}
