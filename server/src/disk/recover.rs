//! Reads a data directory, whole or not at all. It changes nothing.

use super::layout::{Layout, SnapshotName};
use super::segment::{self, Extent};
use super::snapshot;
use anyhow::{Context, Result, bail, ensure};
use paddock_core::consensus::{LogWrite, Recovered};
use paddock_core::replica::Image;
use std::collections::BTreeMap;
use std::fs::File;

const ADVICE: &str = "in a cluster, move this server's data away and it catches up from the \
    others; alone, restore a backup";

pub struct Stored {
    pub image: Image,
    pub log: Recovered,
    pub files: Files,
}

pub struct Files {
    pub snapshot: SnapshotName,
    /// The highest index written in each segment.
    pub highest: BTreeMap<u64, u64>,
    pub last_segment: u64,
    pub extent: Extent,
}

/// `None` if no cluster has been founded or joined here.
pub fn recover(layout: &Layout) -> Result<Option<Stored>> {
    let (snapshot, segments) = (layout.snapshot_names()?.pop(), layout.segments()?);
    read(layout, snapshot, segments.last().copied())
        .map_err(|error| anyhow::anyhow!("{error:#}; {ADVICE}"))
}

fn read(
    layout: &Layout,
    newest: Option<SnapshotName>,
    last_segment: Option<u64>,
) -> Result<Option<Stored>> {
    if newest.is_none() && last_segment.is_none() {
        return Ok(None);
    }
    let snapshot = newest.unwrap_or(SnapshotName { index: 0, first_segment: 1 });
    let last_segment = last_segment.unwrap_or_default().max(snapshot.first_segment);
    let (mut log, mut highest) = (Recovered::default(), BTreeMap::new());
    let mut read_segment = |number| {
        let path = layout.segment(number);
        let highest: &mut u64 = highest.entry(number).or_default();
        let replay = |write: LogWrite| {
            *highest = write.entries.last().map_or(0, |entry| entry.index).max(*highest);
            ensure!(log.replay(snapshot.index, write), "what came before it is missing");
            Ok(())
        };
        let read = File::open(&path).map_err(Into::into).and_then(|f| segment::read(f, replay));
        let whole = read.and_then(|extent| match extent.is_torn && number < last_segment {
            true => bail!("it is damaged at byte {}", extent.length),
            false => Ok(extent),
        });
        whole.with_context(|| format!("cannot use {}", path.display()))
    };
    for number in snapshot.first_segment..last_segment {
        read_segment(number)?;
    }
    let extent = read_segment(last_segment)?;
    if newest.is_none() {
        // The first snapshot was never saved, so this server has promised nothing.
        return Ok(None);
    }

    let path = layout.snapshot(snapshot);
    let image = snapshot::load(&path)?;
    ensure!(image.position.index == snapshot.index, "{} has been renamed", path.display());
    Ok(Some(Stored { image, log, files: Files { snapshot, highest, last_segment, extent } }))
}
