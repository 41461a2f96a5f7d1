//! Hears of local changes to managed files. An event only says where to compare hashes.

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use tokio::sync::Notify;

const MAX_SUSPECTS: usize = 4096;

/// One watcher serves the process: each costs a thread, and a user may have only 128 by default.
static WATCHER: LazyLock<Mutex<notify::Result<RecommendedWatcher>>> = LazyLock::new(|| {
    let config = Config::default().with_event_kinds(EventKindMask::CORE);
    Mutex::new(RecommendedWatcher::new(deliver, config.with_follow_symlinks(false)))
});

/// Who listens to each directory. The watcher's thread takes this lock, so it is never held
/// while calling the watcher.
static LISTENERS: Mutex<BTreeMap<PathBuf, Vec<Weak<Inbox>>>> = Mutex::new(BTreeMap::new());

/// Names relative to dest, of files or directories. The empty name stands for everything.
#[derive(Default)]
struct Inbox {
    dest: Mutex<PathBuf>,
    suspects: Mutex<BTreeSet<String>>,
    arrived: Notify,
}

#[derive(Clone, Default)]
pub struct Drift {
    inbox: Arc<Inbox>,
}

impl Drift {
    /// Watches `dest` and these directories in it, afresh, since any may have been replaced. It
    /// blocks.
    pub fn watch(&self, dest: &Path, names: &BTreeSet<&str>) -> Result<(), String> {
        let dest = dest.canonicalize().map_err(|error| error.to_string())?;
        let mut watcher = lock(&WATCHER);
        let watcher = watcher.as_mut().map_err(|error| error.to_string())?;
        let directories: Vec<_> =
            names.iter().map(|name| dest.join(name)).chain([dest.clone()]).collect();
        *lock(&self.inbox.dest) = dest;

        let own = Arc::downgrade(&self.inbox);
        let mut listeners = lock(&LISTENERS);
        let mut unheard = Vec::new();
        listeners.retain(|directory, inboxes| {
            inboxes.retain(|inbox| inbox.strong_count() > 0 && !inbox.ptr_eq(&own));
            if inboxes.is_empty() {
                unheard.push(directory.clone());
            }
            !inboxes.is_empty()
        });
        for directory in &directories {
            listeners.entry(directory.clone()).or_default().push(own.clone());
        }
        drop(listeners);

        for directory in &unheard {
            let _ = watcher.unwatch(directory);
        }
        let mut real = directories.iter().filter(|path| !path.is_symlink());
        let watched = real.try_for_each(|path| watcher.watch(path, RecursiveMode::NonRecursive));
        watched.map_err(|error| error.to_string())
    }

    pub fn suspect_everything(&self) {
        self.inbox.add("");
    }

    pub async fn changed(&self) {
        while lock(&self.inbox.suspects).is_empty() {
            self.inbox.arrived.notified().await;
        }
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.inbox.suspects))
    }
}

impl Inbox {
    fn add(&self, name: &str) {
        let mut suspects = lock(&self.suspects);
        let room = suspects.len() < MAX_SUSPECTS;
        suspects.insert(if room { name.to_owned() } else { String::new() });
        self.arrived.notify_one();
    }
}

fn deliver(event: notify::Result<Event>) {
    let listeners = lock(&LISTENERS);
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        listeners.values().flatten().filter_map(Weak::upgrade).for_each(|inbox| inbox.add(""));
        return;
    };
    for path in &event.paths {
        let inboxes = path.ancestors().take(2).filter_map(|directory| listeners.get(directory));
        for inbox in inboxes.flatten().filter_map(Weak::upgrade) {
            let name = path.strip_prefix(&*lock(&inbox.dest)).ok();
            name.into_iter().for_each(|name| inbox.add(&name.to_string_lossy()));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
