//! Watches dest for local changes, with inotify.
//!
//! An event is only a hint: it names a *suspect*, a file or directory whose hashes the job should
//! compare. When events were lost or there are too many, everything is suspect.

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use tokio::sync::Notify;

/// The suspect that stands for all of dest.
pub const EVERYTHING: &str = "";
const MAX_SUSPECTS: usize = 4096;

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
        let dest = dest.canonicalize().map_err(|error| error.to_string())?;
        let mut watcher = lock(&WATCHER);
        let watcher = watcher.as_mut().map_err(|error| error.to_string())?;
        let directories: Vec<_> =
            names.iter().map(|name| dest.join(name)).chain([dest.clone()]).collect();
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
                inbox.add(EVERYTHING);
            }
            return;
        }
    };
    for path in &event.paths {
        // The event is about a watched directory itself, or about an entry in one.
        let directories = [path.as_path()].into_iter().chain(path.parent());
        let inboxes = directories.filter_map(|directory| listeners.get(directory));
        for inbox in inboxes.flatten().filter_map(Weak::upgrade) {
            let name = path.strip_prefix(&*lock(&inbox.dest));
            if let Ok(name) = name {
                inbox.add(&name.to_string_lossy());
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
