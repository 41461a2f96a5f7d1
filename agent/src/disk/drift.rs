//! Watches dest for local changes, with inotify.
//!
//! An event is only a hint: it names a *suspect*, a file or directory whose hashes the job should
//! compare. When events were lost or there are too many, everything is suspect.
//!
//! A watch stays with a directory, not with its name. No event tells that a link to dest was changed,
//! that a parent was replaced, or that something was mounted on dest. So dest's identity is polled.

use crate::blocking::blocking;
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// The suspect that stands for all of dest.
pub const EVERYTHING: &str = "";
const MAX_SUSPECTS: usize = 4096;
const IDENTITY_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// All jobs share one watcher. Each watcher costs a thread and an inotify instance, and by default
/// a user may have only 128 instances.
static WATCHER: LazyLock<Mutex<notify::Result<RecommendedWatcher>>> = LazyLock::new(|| {
    let config = Config::default().with_event_kinds(EventKindMask::CORE);
    Mutex::new(RecommendedWatcher::new(deliver, config.with_follow_symlinks(false)))
});

/// Who listens to each directory. The watcher's thread takes this lock, so it is never held
/// while calling the watcher.
static LISTENERS: Mutex<BTreeMap<PathBuf, Vec<Weak<Inbox>>>> = Mutex::new(BTreeMap::new());

/// The suspects of one job, as names relative to dest.
#[derive(Default)]
struct Inbox {
    dest: Mutex<PathBuf>,
    suspects: Mutex<BTreeSet<String>>,
    arrived: Notify,
    /// Set when a watched directory may have been replaced.
    is_stale: AtomicBool,
    /// `None` until the first watch.
    poll: Mutex<Option<Poll>>,
}

#[derive(Clone)]
struct Poll {
    /// As configured, with its links not resolved.
    dest: PathBuf,
    identity: Option<(u64, u64)>,
    due: Instant,
}

impl Poll {
    /// Looks at `dest` now. It blocks.
    fn new(dest: PathBuf) -> Self {
        let identity = dest.metadata().ok().map(|found| (found.dev(), found.ino()));
        Self { dest, identity, due: Instant::now() + IDENTITY_POLL_INTERVAL }
    }
}

#[derive(Clone, Default)]
pub struct DriftWatcher {
    inbox: Arc<Inbox>,
}

impl DriftWatcher {
    /// Replaces the watches with new ones on `dest` and on the directories `names` in it. Call it
    /// whenever a directory may have been replaced, since a watch stays with the old one. It
    /// blocks.
    pub fn watch(&self, dest: &Path, names: &BTreeSet<&str>) -> Result<(), String> {
        *lock(&self.inbox.poll) = Some(Poll::new(dest.to_owned()));
        let dest = dest.canonicalize().map_err(|error| error.to_string())?;
        let mut watcher = lock(&WATCHER);
        let watcher = watcher.as_mut().map_err(|error| error.to_string())?;
        let directories: Vec<_> =
            [dest.clone()].into_iter().chain(names.iter().map(|name| dest.join(name))).collect();
        *lock(&self.inbox.dest) = dest;

        let own = Arc::downgrade(&self.inbox);
        let mut listeners = lock(&LISTENERS);
        let mut unused = Vec::new();
        listeners.retain(|directory, inboxes| {
            inboxes.retain(|inbox| inbox.strong_count() > 0 && !inbox.ptr_eq(&own));
            if inboxes.is_empty() {
                unused.push(directory.clone());
            }
            !inboxes.is_empty()
        });
        for directory in &directories {
            listeners.entry(directory.clone()).or_default().push(own.clone());
        }
        drop(listeners);

        for directory in &unused {
            let _ = watcher.unwatch(directory);
        }
        let mut not_symlinks = directories.iter().filter(|path| !path.is_symlink());
        let watched =
            not_symlinks.try_for_each(|path| watcher.watch(path, RecursiveMode::NonRecursive));
        watched.map_err(|error| error.to_string())
    }

    pub fn suspect_everything(&self) {
        self.inbox.add(EVERYTHING);
    }

    pub async fn changed(&self) {
        while lock(&self.inbox.suspects).is_empty() {
            let Some(last) = lock(&self.inbox.poll).clone() else {
                self.inbox.arrived.notified().await;
                continue;
            };
            if timeout_at(last.due, self.inbox.arrived.notified()).await.is_ok() {
                continue;
            }
            let poll = blocking(move || Poll::new(last.dest)).await;
            if poll.identity != last.identity {
                self.inbox.add_stale(EVERYTHING);
            }
            *lock(&self.inbox.poll) = Some(poll);
        }
    }

    /// Whether [`Self::watch`] must be called again.
    pub fn take_stale(&self) -> bool {
        self.inbox.is_stale.swap(false, Ordering::SeqCst)
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.inbox.suspects))
    }
}

impl Inbox {
    fn add_stale(&self, name: &str) {
        self.is_stale.store(true, Ordering::SeqCst);
        self.add(name);
    }

    fn add(&self, name: &str) {
        let mut suspects = lock(&self.suspects);
        let has_room = suspects.len() < MAX_SUSPECTS;
        suspects.insert(if has_room { name.to_owned() } else { EVERYTHING.to_owned() });
        self.arrived.notify_one();
    }
}

fn deliver(event: notify::Result<Event>) {
    let listeners = lock(&LISTENERS);
    let event = match event {
        Ok(event) if !event.need_rescan() => event,
        _ => {
            for inbox in listeners.values().flatten().filter_map(Weak::upgrade) {
                inbox.add_stale(EVERYTHING);
            }
            return;
        }
    };
    for path in &event.paths {
        // The event is about a watched directory itself, or about an entry in one.
        for directory in [path.as_path()].into_iter().chain(path.parent()) {
            for inbox in listeners.get(directory).into_iter().flatten().filter_map(Weak::upgrade) {
                let Ok(name) = path.strip_prefix(&*lock(&inbox.dest)) else { continue };
                if directory == path {
                    inbox.add_stale(&name.to_string_lossy());
                } else {
                    inbox.add(&name.to_string_lossy());
                }
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
