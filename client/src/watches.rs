//! Recursive watches, whose events are folded into a bounded set of paths to read again.
//!
//! An event is only a hint that something may have changed. The caller always reads the znode.

use crate::error::{AtPath, Error};
use crate::zk::{self, AddWatchMode, EventType, PersistentWatcher};
use crate::{Client, path};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

/// Past this many paths, the hints say only that everything must be read again.
const MAX_HINTS: usize = 16_384;

/// What may have changed.
#[derive(Debug, Default)]
pub struct Hints {
    /// Znodes that were set, created or deleted, and the parents of the last two kinds.
    pub paths: BTreeSet<String>,
    /// Anything may have changed: there were too many events, or the watches are new.
    pub everything: bool,
}

impl Hints {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && !self.everything
    }
}

/// Good for one connection: once that drops, events have been missed and new watches are needed.
///
/// A server sends an event before any reply that shows the change. So if there are no hints after
/// some reads, those reads saw one moment of everything watched.
pub struct Watches {
    client: Client,
    watchers: BTreeMap<String, PersistentWatcher>,
    hints: Hints,
    lost: bool,
}

impl Watches {
    /// Sets the watches and waits until the server has caught up with the leader. The first hints
    /// say to read everything.
    pub async fn open(client: Client, paths: &[&str]) -> Result<Self, Error> {
        let hints = Hints { everything: true, ..Hints::default() };
        let mut watches = Self { client, watchers: BTreeMap::new(), hints, lost: false };
        for path in paths {
            watches.add(path).await?;
        }
        watches.client.sync("/").await.at("/")?;
        Ok(watches)
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub async fn add(&mut self, path: &str) -> Result<(), Error> {
        if !self.watchers.contains_key(path) {
            let watcher = self.client.watch(path, AddWatchMode::PersistentRecursive).await;
            self.watchers.insert(path.to_owned(), watcher.at(path)?);
        }
        Ok(())
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.watchers.retain(|path, _| keep(path));
    }

    /// Makes the next hints say that everything must be read again.
    pub fn mark_all_stale(&mut self) {
        self.hints.everything = true;
    }

    /// Whether the connection has dropped since the watches were set.
    pub fn is_lost(&mut self) -> bool {
        self.collect(&mut Context::from_waker(Waker::noop()));
        self.lost
    }

    /// The hints so far, left in place. It fails once the connection has dropped.
    pub fn peek(&mut self) -> Result<&Hints, Error> {
        if self.is_lost() {
            return Err(zk::Error::ConnectionLoss).at(self.client.path());
        }
        Ok(&self.hints)
    }

    pub fn take(&mut self) -> Result<Hints, Error> {
        self.peek()?;
        Ok(std::mem::take(&mut self.hints))
    }

    /// Waits until there is a hint, or the connection has dropped.
    pub async fn changed(&mut self) {
        poll_fn(|context| {
            self.collect(context);
            if self.lost || !self.hints.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    /// Keeps the client's unbounded event queue empty while the caller is busy elsewhere.
    pub async fn drain_events(&mut self) -> Infallible {
        poll_fn(|context| {
            self.collect(context);
            Poll::Pending
        })
        .await
    }

    fn collect(&mut self, context: &mut Context<'_>) {
        for watcher in self.watchers.values_mut() {
            // A watcher must not be polled again after its session has ended.
            while !self.lost
                && let Poll::Ready(event) = pin!(watcher.changed()).poll(context)
            {
                match event.event_type {
                    EventType::Session => self.lost = true,
                    _ if self.hints.paths.len() >= MAX_HINTS => self.hints.everything = true,
                    EventType::NodeDataChanged => drop(self.hints.paths.insert(event.path)),
                    _ => {
                        self.hints.paths.extend(path::parent(&event.path).map(str::to_owned));
                        self.hints.paths.insert(event.path);
                    }
                }
            }
        }
    }
}
