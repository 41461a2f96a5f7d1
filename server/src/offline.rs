//! What is done to a server's files while it is stopped.

use crate::disk::{self, Layout, Stored, layout, snapshot};
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// Checks every file that a start would read, and describes them.
pub fn verify(data_dir: &Path, log_dir: Option<&Path>) -> Result<String> {
    let Stored { image, log, files } = disk::recover(&Layout::new(data_dir, log_dir))?
        .with_context(|| format!("{} holds no data of Paddock's yet", data_dir.display()))?;
    let torn = "\nThe last write was cut short. It was never acknowledged, and a start drops it.";
    Ok(format!(
        "The data of server {} is sound: a snapshot of {} znodes and {} sessions at zxid {}, then \
         {} log entries.{}",
        files.extent.head.server,
        image.store.tree.node_count(),
        image.store.state.sessions.count(),
        image.store.state.last_zxid,
        log.entries.len(),
        if files.extent.is_torn { torn } else { "" },
    ))
}

pub fn verify_backup(file: &Path) -> Result<()> {
    snapshot::load(file).map(drop)
}

/// Leaves the backup in an empty data directory, as the seed of a new cluster.
pub fn restore(backup: &Path, data_dir: &Path) -> Result<()> {
    let mut image = snapshot::load(backup)?;
    let layout = Layout::new(data_dir, None);
    let _claim = layout.claim()?;
    ensure!(
        layout.snapshot_names()?.is_empty(),
        "{} holds a server's data; move it away, or restore into an empty directory",
        layout.snapshots.display()
    );
    image.store.break_with_the_future();
    layout::publish(snapshot::write(&layout, image.version(), image.blocks())?, &layout.seed())
}
