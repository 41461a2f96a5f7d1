//! Everything a job does to files. It all blocks, so it is called through [`blocking`].
//!
//! There is one way to change dest: compare it with a goal, stage what differs, and rename. An
//! apply, a revert, a repair and the recovery after a crash differ only in their goal.

mod dir;
mod drift;
mod journal;
mod plan;
mod stage;
mod store;

pub use drift::Drift;
pub use journal::{Generation, Hold, Journal, Memory, Record, Refusal, Trial, Undo};
pub use plan::Plan;
pub use stage::{Staged, WORK_PREFIX};
pub use store::Store;

use crate::config::JobConfig;
use anyhow::{Context, Result};
use paddock_client::fleet::Hash;
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Past this many files, one sync of the filesystem is quicker than one of each.
const SYNCS_ONE_BY_ONE: usize = 128;

/// A job's dest and its part of the state directory.
pub struct Disk {
    config: Arc<JobConfig>,
    /// Tells this job from others that share `state_dir` or dest.
    tag: String,
    state: PathBuf,
    pub store: Store,
    pub journal: Journal,
    _lock: File,
}

impl Disk {
    /// `None` while another agent, or this job's predecessor, has the state.
    pub fn open(config: Arc<JobConfig>, state_dir: &Path) -> Result<Option<Self>> {
        let identity = format!("{}\0{}", config.name, config.dest.display());
        let tag = Hash::of(identity.as_bytes()).short();
        let state = state_dir.join(&tag);
        let make = |name| DirBuilder::new().recursive(true).mode(0o700).create(state.join(name));
        let lock = make("objects").and(make("staged")).and_then(|()| File::open(&state));
        let lock = lock.with_context(|| format!("cannot use state_dir {}", state_dir.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(|| format!("cannot lock {}", state.display()))?,
        }
        let (store, journal) = (Store::new(state.join("objects")), Journal::new(state.clone()));
        let disk = Self { config, tag, state, store, journal, _lock: lock };
        disk.clear_work();
        Ok(Some(disk))
    }
}

/// Runs file work off the thread that keeps the session alive.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
