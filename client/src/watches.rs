//! Recursive watches, whose events are folded into a bounded set of paths to read again.
//!
//! An event is only a hint that something may have changed. The caller always reads the znode.
//!
//! The paths of all of a session's watches stay far below 128 KiB in total. With more,
//! `zookeeper-client` splits them over requests that share one xid, so every reconnect fails and the
//! session is lost. So many paths share one watch on a znode above them, and its other events are
//! dropped.

use crate::error::{AtPath, Error};
use crate::zk::{self, AddWatchMode, EventType, PersistentWatcher};
use crate::{Client, path};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

/// Past this many paths, the hints say only that everything must be read again.
const MAX_HINTS: usize = 16_384;
/// Past this many bytes of watched paths, a path shares a watch with its nearest relative.
const SHARING_BYTES: usize = 8 * 1024;
/// Past this many, a path that no watch covers gets one on the root. This leaves room for as many
/// again, because the client keeps the watches of a lost connection until after the next reconnect.
const MAX_WATCHED_BYTES: usize = 48 * 1024;

/// For each session id, the length of the paths of its [`Watcher`]s, as the server sees them.
fn watched_bytes() -> MutexGuard<'static, BTreeMap<i64, usize>> {
    static BY_SESSION: Mutex<BTreeMap<i64, usize>> = Mutex::new(BTreeMap::new());
    BY_SESSION.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Watcher {
    events: PersistentWatcher,
    session: i64,
    path_bytes: usize,
}

impl Watcher {
    async fn open(client: &Client, root: &str) -> Result<Self, Error> {
        let events = client.watch(root, AddWatchMode::PersistentRecursive).await.at(root)?;
        let (session, path_bytes) = (client.session_id().0, client.path().len() + root.len());
        *watched_bytes().entry(session).or_default() += path_bytes;
        Ok(Self { events, session, path_bytes })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Entry::Occupied(mut bytes) = watched_bytes().entry(self.session) {
            *bytes.get_mut() -= self.path_bytes;
            if *bytes.get() == 0 {
                bytes.remove();
            }
        }
    }
}

/// What may have changed.
#[derive(Debug, Default)]
pub struct Hints {
    /// Znodes that were set, created or deleted, and the parents of the last two kinds.
    pub paths: BTreeSet<String>,
    /// Those of `paths` that were created or deleted.
    pub created_or_deleted: BTreeSet<String>,
    /// Anything may have changed: there were too many events, or the watches are new.
    pub everything: bool,
    /// `everything`, for another reason than too many events. Other watches may have missed some too.
    pub is_rescan: bool,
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
    /// The subtrees that the caller asked for. Each is at or below one of `watchers`.
    wanted: BTreeSet<String>,
    watchers: BTreeMap<String, Watcher>,
    hints: Hints,
    lost: bool,
}

impl Watches {
    /// Sets the watches and waits until the server has caught up with the leader. The first hints
    /// say to read everything.
    pub async fn open(client: Client, paths: &[&str]) -> Result<Self, Error> {
        let hints = Hints { everything: true, is_rescan: true, ..Hints::default() };
        let wanted = BTreeSet::new();
        let mut watches = Self { client, wanted, watchers: BTreeMap::new(), hints, lost: false };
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
        if !path::and_above(path).any(|node| self.watchers.contains_key(node)) {
            let root = self.place_for(path);
            self.watchers.insert(root.to_owned(), Watcher::open(&self.client, root).await?);
        }
        self.wanted.insert(path.to_owned());
        Ok(())
    }

    /// Where to set the watch that covers `path`.
    fn place_for<'a>(&self, path: &'a str) -> &'a str {
        let watched_bytes = watched_bytes().get(&self.client.session_id().0).copied().unwrap_or(0);
        if watched_bytes < SHARING_BYTES {
            return path;
        }
        if watched_bytes >= MAX_WATCHED_BYTES {
            return "/";
        }
        let has_relative = |node: &&str| {
            let below = format!("{node}/");
            self.wanted.range(below.clone()..).next().is_some_and(|next| next.starts_with(&below))
        };
        path::and_above(path).find(has_relative).unwrap_or(path)
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.wanted.retain(|path| keep(path));
        let needed: BTreeSet<&str> = self.wanted.iter().flat_map(|p| path::and_above(p)).collect();
        self.watchers.retain(|root, _| needed.contains(root.as_str()));
    }

    /// Makes the next hints say that everything must be read again.
    pub fn mark_all_stale(&mut self) {
        self.hints.everything = true;
        self.hints.is_rescan = true;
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
                && let Poll::Ready(event) = pin!(watcher.events.changed()).poll(context)
            {
                match event.event_type {
                    EventType::Session => self.lost = true,
                    _ if !path::and_above(&event.path).any(|node| self.wanted.contains(node)) => {}
                    _ if self.hints.paths.len() >= MAX_HINTS => self.hints.everything = true,
                    EventType::NodeDataChanged => drop(self.hints.paths.insert(event.path)),
                    _ => {
                        self.hints.paths.extend(path::parent(&event.path).map(str::to_owned));
                        self.hints.created_or_deleted.insert(event.path.clone());
                        self.hints.paths.insert(event.path);
                    }
                }
            }
        }
    }
}
