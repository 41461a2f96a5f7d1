//! What is done to a server's files while it is stopped.
//!
//! Invariant: only `restore` changes a data directory, and only one that holds no data.

use crate::disk::{self, Layout, Stored, layout, snapshot};
use anyhow::{Context, Result, ensure};
use paddock_core::replica::{self, Image};
use std::path::Path;

/// Checks every file that a start would read, and describes them.
pub fn verify(data_dir: &Path, log_dir: Option<&Path>) -> Result<String> {
    let Stored { image, log, files } = recover(&Layout::new(data_dir, log_dir))?;
    let verdict = if files.doubts.is_empty() { "is sound" } else { "can be started from" };
    let mut lines = vec![format!(
        "The data of server {} {verdict}: a snapshot of {}, then {} log entries.",
        files.extent.head.server,
        describe(&image),
        log.entries.len(),
    )];
    lines.extend(files.doubts.iter().map(|doubt| format!("{doubt}.")));
    if !files.extent.unreadable.is_empty() {
        lines.push("A start drops those bytes, and keeps a copy of them beside the log.".into());
    }
    Ok(lines.join("\n"))
}

/// What a backup does about files that a start would refuse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDamage {
    Refuse,
    Salvage,
}

/// Writes a stopped server's snapshot and whole log to `file`, as one backup, and describes it.
pub fn backup(
    data_dir: &Path,
    log_dir: Option<&Path>,
    file: &Path,
    on_damage: OnDamage,
) -> Result<String> {
    let layout = Layout::new(data_dir, log_dir);
    let _lock = layout.lock("stop it, or run `paddock backup` against it")?;
    let directory = layout::directory_of(file);
    let is_own = |own: &Path| {
        own.canonicalize().is_ok_and(|own| directory.canonicalize().is_ok_and(|real| real == own))
    };
    ensure!(
        !is_own(&layout.snapshots) && !is_own(&layout.logs),
        "{} would be among the server's own files; write the backup somewhere else",
        file.display()
    );
    let (image, log, doubts) = match recover(&layout) {
        Ok(Stored { image, log, files }) => (image, log, files.doubts),
        Err(_) if on_damage == OnDamage::Salvage => {
            let (image, log) = disk::salvage(&layout)?;
            let doubt = "The log is damaged, and the backup lacks every write after the damage";
            (image, log, vec![doubt.to_owned()])
        }
        Err(error) => return Err(error),
    };
    // An entry that this server does not know to be committed may still have been acknowledged.
    let mut image = replica::replay(image, &log)
        .context("a log entry cannot be read; if a newer Paddock wrote it, use that one")?;
    layout::publish(snapshot::write(directory, &mut image)?, file)?;
    let mut lines = vec![format!("Wrote {}: {}.", file.display(), describe(&image))];
    lines.extend(doubts.iter().map(|doubt| format!("{doubt}.")));
    Ok(lines.join("\n"))
}

fn recover(layout: &Layout) -> Result<Stored> {
    let data_dir = layout::directory_of(&layout.snapshots);
    disk::recover(layout)?
        .with_context(|| format!("{} holds no data of Paddock's yet", data_dir.display()))
}

fn describe(image: &Image) -> String {
    let znodes = image.store.tree.node_count();
    let sessions = image.store.state.sessions.count();
    format!("{znodes} znodes and {sessions} sessions at zxid {}", image.store.state.last_zxid)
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
        layout.snapshot_names()?.is_empty() && disk::recover(&layout).is_ok(),
        "{} holds a server's data; move it away, or restore into an empty directory",
        layout.snapshots.display()
    );
    image.store.break_with_the_future();
    layout::publish(snapshot::write(&layout.snapshots, &mut image)?, &layout.seed())
}
