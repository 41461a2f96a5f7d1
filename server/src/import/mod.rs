//! Reads the `version-2` directories of Apache ZooKeeper into a store, and never writes to them.

mod directory;
pub mod log;
pub mod rebuild;
mod record;
pub mod snapshot;
mod transaction;

pub use directory::{Directory, Mark};
pub use record::{check_not_run_since, write_record};

use anyhow::{Context, Result, bail, ensure};
use directory::DataFile;
use paddock_core::ids::Zxid;
use paddock_core::store::Store;
use rebuild::Rebuild;
use std::fs::File;
use std::io::BufReader;

pub struct Imported {
    pub store: Store,
    /// ZooKeeper's own order of election: the copy with the greatest among a majority holds
    /// every committed write.
    pub rank: (u32, Zxid),
}

/// `now_us` stands in for the start of sessions that the files do not date.
pub fn import(directory: &Directory, now_us: u64) -> Result<Imported> {
    read(directory, now_us).with_context(|| {
        format!(
            "cannot import ZooKeeper's data from {directory}. Replace it with the copy of another \
             server of the ensemble, or start the other servers first and this one will join them"
        )
    })
}

fn read(directory: &Directory, now_us: u64) -> Result<Imported> {
    let (mut rebuild, skipped) = newest_sound_snapshot(directory, now_us)?;
    let base = rebuild.last_zxid();
    let first = directory.logs.iter().rposition(|log| log.zxid <= base).unwrap_or(0);
    for DataFile { path, .. } in &directory.logs[first..] {
        let replayed = File::open(path)
            .map_err(anyhow::Error::from)
            .and_then(|file| log::read(BufReader::new(file), |record| rebuild.replay(record)));
        replayed.with_context(|| path.display().to_string())?;
    }
    let last = rebuild.last_zxid();
    // A snapshot that is named for the start of an epoch holds no transaction of that epoch.
    if let Some(skipped) = skipped.filter(|file| file.zxid > last && file.zxid.0 as u32 != 0) {
        bail!("{} is damaged, and the logs end before it, at {last}", skipped.path.display());
    }
    ensure!(
        rebuild.newest_in_snapshot() <= last,
        "the snapshot holds changes up to {}, but the logs end at {last}; check dataLogDir",
        rebuild.newest_in_snapshot()
    );
    if directory.logs.is_empty() && last != Zxid(0) {
        tracing::warn!("{directory} has a snapshot and no log; check dataLogDir");
    }
    let epoch = directory.current_epoch()?.max((last.0 >> 32) as u32);
    let mut store = rebuild.finish()?;
    // Clients have seen the start of the epoch, even if nothing was written in it.
    store.state.last_zxid = last.max(Zxid(i64::from(epoch) << 32));
    Ok(Imported { store, rank: (epoch, last) })
}

/// Also gives the newest snapshot, if that one was damaged. A crash leaves one half written.
fn newest_sound_snapshot(
    directory: &Directory,
    now_us: u64,
) -> Result<(Rebuild, Option<&DataFile>)> {
    let mut skipped = None;
    for file in directory.snapshots.iter().rev() {
        let mut rebuild = Rebuild::new(file.zxid, now_us);
        let bytes = std::fs::read(&file.path)
            .with_context(|| format!("cannot read {}", file.path.display()))?;
        match snapshot::decompress(bytes).and_then(|bytes| snapshot::load(&bytes, &mut rebuild)) {
            Ok(()) => return Ok((rebuild, skipped)),
            Err(error) => tracing::warn!("skipping {}: {error:#}", file.path.display()),
        }
        skipped = skipped.or(Some(file));
    }
    match skipped {
        Some(file) => bail!("{} is damaged, and no older one is sound", file.path.display()),
        // Before 3.5, a young server had logs alone.
        None => Ok((Rebuild::new(Zxid(0), now_us), None)),
    }
}
