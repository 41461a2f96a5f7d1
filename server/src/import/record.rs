//! Remembers how far ZooKeeper's files reached when Paddock took over. If they reach further
//! later, ZooKeeper has run in between, and only a person can say which history counts.

use super::{Directory, Mark};
use anyhow::{Context, Result, ensure};
use paddock_core::format::Convert;
use std::io::{ErrorKind, Write};
use std::path::Path;

const RECORD: &str = "zookeeper.json";

/// Call it before anything else is written to `own`, the server's own directory.
pub fn write_record(own: &Path, directory: &Directory) -> Result<()> {
    let file = own.join(RECORD);
    let text = serde_json::to_string_pretty(&directory.mark().to_format())? + "\n";
    std::fs::File::create(&file)
        .and_then(|mut out| out.write_all(text.as_bytes()).and_then(|()| out.sync_all()))
        .with_context(|| format!("cannot write {}", file.display()))
}

pub fn check_not_run_since(own: &Path, directory: &Directory) -> Result<()> {
    let file = own.join(RECORD);
    let then: Mark = match std::fs::read(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Mark::default(),
        text => (text.and_then(|text| Ok(Mark::from_format(serde_json::from_slice(&text)?))))
            .with_context(|| format!("cannot read {}", file.display()))?,
    };
    let now = directory.mark();
    ensure!(
        now.epoch <= then.epoch
            && now.newest_snapshot <= then.newest_snapshot
            && now.last_logged <= then.last_logged,
        "ZooKeeper has run in {directory} since Paddock took over, so their data differ. To go on \
         from ZooKeeper's, move {} away on every server and it is imported again. To go on from \
         Paddock's, move {directory} away",
        own.display()
    );
    Ok(())
}
