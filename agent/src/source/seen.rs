//! Sums up the znodes that a render has read, for the journal and for the trace.

use crate::disk::{Reads, SeenData, SeenList, Version};
use paddock_client::fleet::Write;
use paddock_client::lookups::{Lookup, Lookups};
use paddock_client::{AtPath, Error, Stat, pipelined};
use std::collections::{BTreeMap, BTreeSet};

pub async fn reads(lookups: &Lookups) -> Result<Reads, Error> {
    let tops = top_creation_times(lookups).await?;
    let data = lookups.asked.data.iter().filter_map(|path| {
        let version = version(lookups.data(path)?, |stat| stat.mzxid)?;
        let top_created_ms = top(path).and_then(|top| tops.get(top)).copied();
        Some((path.clone(), SeenData { version, top_created_ms, lost_ms: None }))
    });
    let lists = lookups.asked.lists.iter().filter_map(|path| {
        let stats: Vec<_> = lookups.members(path).map(|(_, member)| stat(member)).collect();
        let list = SeenList {
            version: version(lookups.listing(path)?, |stat| stat.pzxid)?,
            data_zxid: stats.iter().try_fold(0, |zxid, stat| Some(zxid.max((*stat)?.mzxid))),
            children: stats.len(),
            persistent: stats.iter().flatten().filter(|stat| stat.ephemeral_owner == 0).count(),
            before_loss: None,
        };
        Some((path.clone(), list))
    });
    Ok(Reads { data: data.collect(), lists: lists.collect() })
}

pub fn newest_write(lookups: &Lookups) -> Option<Write> {
    let lists = &lookups.asked.lists;
    let members = lists.iter().flat_map(|path| lookups.members(path)).map(|(_, member)| member);
    let mut newest = None;
    for lookup in lookups.asked.data.iter().filter_map(|path| lookups.data(path)).chain(members) {
        if let Lookup::Found { value, stat, .. } = lookup {
            Write::of(stat, value).supersede(&mut newest);
        }
    }
    for parent in lists.iter().filter_map(|path| stat(lookups.listing(path)?)) {
        Write::deletion(parent).supersede(&mut newest);
    }
    newest
}

fn stat<T>(lookup: &Lookup<T>) -> Option<&Stat> {
    match lookup {
        Lookup::Found { stat, .. } => Some(stat),
        Lookup::Missing { .. } | Lookup::Unreadable(_) => None,
    }
}

fn version<T>(lookup: &Lookup<T>, zxid: fn(&Stat) -> i64) -> Option<Version> {
    match lookup {
        Lookup::Found { stat, .. } => {
            Some(Version { zxid: Some(zxid(stat)), created_ms: Some(stat.ctime) })
        }
        Lookup::Missing { zxid } => Some(Version { zxid: *zxid, created_ms: None }),
        Lookup::Unreadable(_) => None,
    }
}

/// `/a` for `/a/b/c`, and `None` for `/a` itself.
fn top(path: &str) -> Option<&str> {
    path.match_indices('/').nth(1).map(|(end, _)| &path[..end])
}

async fn top_creation_times(lookups: &Lookups) -> Result<BTreeMap<&str, i64>, Error> {
    let tops: BTreeSet<_> = lookups.asked.data.iter().filter_map(|path| top(path)).collect();
    let tops = Vec::from_iter(tops);
    let replies = pipelined(&tops, |top| lookups.watches.client().check_stat(top)).await;
    let mut times = BTreeMap::new();
    for (top, reply) in tops.iter().zip(replies) {
        match reply.at(top) {
            Ok(Some(stat)) => drop(times.insert(*top, stat.ctime)),
            Err(error) if error.is_disconnect() => return Err(error),
            Ok(None) | Err(_) => {}
        }
    }
    Ok(times)
}
