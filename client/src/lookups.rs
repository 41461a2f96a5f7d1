//! The znodes that templates read: fetched when first asked for, and kept current by watches.
//!
//! A znode that cannot be read is recorded as such, and is no error here. So only a template that
//! really uses it fails. Only a lost connection is an error.

use crate::error::{AtPath, Error};
use crate::nodes::{IN_FLIGHT, listed, optional, pipelined};
use crate::zk::{self, Acl};
use crate::{Client, Stat, Watches, path};
use std::collections::{BTreeMap, BTreeSet};

const MAX_ZNODES: usize = 100_000;
const MAX_BYTES: usize = 32 << 20;
/// How many znodes are read before the limits are checked again. Each may have a megabyte.
const BATCH: usize = IN_FLIGHT / 4;

#[derive(Debug)]
pub enum Lookup<T> {
    /// `acl` is empty unless ACLs were asked for.
    Found {
        value: T,
        stat: Stat,
        acl: Vec<Acl>,
    },
    /// `zxid` is the last change to the children of the nearest znode above, if that is known. It is
    /// no earlier than this znode's deletion, and earlier than its next creation.
    Missing {
        zxid: Option<i64>,
    },
    Unreadable(String),
}

/// The paths that were passed to `get`, and to `list`.
#[derive(Default)]
pub struct Asked {
    pub data: BTreeSet<String>,
    pub lists: BTreeSet<String>,
}

pub struct Lookups {
    pub watches: Watches,
    /// Since [`Self::begin`].
    pub asked: Asked,
    reads_acls: bool,
    data: BTreeMap<String, Lookup<Vec<u8>>>,
    lists: BTreeMap<String, Lookup<Vec<String>>>,
    /// The size of the data and the names above.
    bytes: usize,
}

impl Lookups {
    pub async fn open(client: Client, reads_acls: bool) -> Result<Self, Error> {
        Ok(Self {
            watches: Watches::open(client, &[]).await?,
            asked: Asked::default(),
            reads_acls,
            data: BTreeMap::new(),
            lists: BTreeMap::new(),
            bytes: 0,
        })
    }

    /// Forgets the znodes that may have changed, and says whether there were any. It fails once the
    /// connection has dropped.
    pub fn drop_stale(&mut self) -> Result<bool, Error> {
        let hints = self.watches.take()?;
        let before = self.data.len() + self.lists.len();
        let is_fresh = |path: &String| !hints.everything && !hints.paths.contains(path);
        self.data.retain(|path, _| is_fresh(path));
        self.lists.retain(|path, _| is_fresh(path));
        self.count_bytes();
        Ok(self.data.len() + self.lists.len() < before)
    }

    /// Starts a render. What the last one asked for is read again now, many znodes at a time.
    pub async fn begin(&mut self) -> Result<(), Error> {
        let mut paths: Vec<_> = self.asked.data.iter().cloned().collect();
        paths.retain(|path| !self.data.contains_key(path));
        for path in &paths {
            self.watches.add(path).await?;
        }
        self.fetch(paths).await?;
        self.asked = Asked::default();
        Ok(())
    }

    /// Ends a render. The znodes that it did not ask for are no longer watched or kept.
    pub fn end(&mut self) {
        let Asked { data, lists } = &self.asked;
        let is_member = |path: &str| path::parent(path).is_some_and(|list| lists.contains(list));
        self.data.retain(|path, _| data.contains(path) || is_member(path));
        self.lists.retain(|path, _| lists.contains(path));
        self.watches.retain(|path| data.contains(path) || lists.contains(path));
        self.count_bytes();
    }

    pub async fn get(&mut self, path: &str) -> Result<&Lookup<Vec<u8>>, Error> {
        self.note(path, |asked| &mut asked.data).await?;
        if !self.data.contains_key(path) {
            self.fetch(vec![path.to_owned()]).await?;
        }
        Ok(&self.data[path])
    }

    /// Reads a znode's children and their data, for [`Self::listing`] and [`Self::members`].
    pub async fn list(&mut self, parent: &str) -> Result<(), Error> {
        self.note(parent, |asked| &mut asked.lists).await?;
        if !self.lists.contains_key(parent) {
            let client = self.watches.client();
            let mut list = match self.over_limit(parent) {
                Some(refusal) => refusal,
                None => {
                    let acl = self.reads_acls.then(|| client.get_acl(parent));
                    let reply = listed(client, parent, optional(client.get_children(parent).await));
                    to_lookup(client, parent, reply.await, acl).await?
                }
            };
            if let Lookup::Found { value: names, .. } = &mut list {
                names.sort();
                self.bytes += names.iter().map(String::len).sum::<usize>();
            }
            self.lists.insert(parent.to_owned(), list);
        }
        let members = self.names(parent).iter().map(|name| path::join(parent, name));
        self.fetch(members.filter(|path| !self.data.contains_key(path)).collect()).await
    }

    pub fn data(&self, path: &str) -> Option<&Lookup<Vec<u8>>> {
        self.data.get(path)
    }

    pub fn listing(&self, parent: &str) -> Option<&Lookup<Vec<String>>> {
        self.lists.get(parent)
    }

    /// Each child's name and data, in order of name. A child that was deleted just now is `Missing`.
    pub fn members(&self, parent: &str) -> impl Iterator<Item = (&String, &Lookup<Vec<u8>>)> {
        let names = self.names(parent).iter();
        names.filter_map(move |name| Some((name, self.data.get(&path::join(parent, name))?)))
    }

    fn names(&self, parent: &str) -> &[String] {
        match self.lists.get(parent) {
            Some(Lookup::Found { value, .. }) => value,
            _ => &[],
        }
    }

    /// Records the path and watches it. The watch comes before the read, so no change is missed.
    async fn note(
        &mut self,
        path: &str,
        set: fn(&mut Asked) -> &mut BTreeSet<String>,
    ) -> Result<(), Error> {
        if set(&mut self.asked).insert(path.to_owned()) {
            self.bytes += path.len();
        }
        if self.over_limit::<()>(path).is_some() {
            return Ok(());
        }
        self.watches.add(path).await
    }

    async fn fetch(&mut self, paths: Vec<String>) -> Result<(), Error> {
        let client = self.watches.client().clone();
        for batch in paths.chunks(BATCH) {
            if self.over_limit::<()>("").is_some() {
                let refusals = batch.iter().filter_map(|p| Some((p.clone(), self.over_limit(p)?)));
                let refusals: Vec<_> = refusals.collect();
                self.data.extend(refusals);
                continue;
            }
            let acls: Vec<_> =
                batch.iter().map(|path| self.reads_acls.then(|| client.get_acl(path))).collect();
            let replies = pipelined(batch, |path| client.get_data(path)).await;
            for ((path, reply), acl) in batch.iter().zip(replies).zip(acls) {
                let lookup = to_lookup(&client, path, optional(reply).at(path), acl).await?;
                if let Lookup::Found { value, .. } = &lookup {
                    self.bytes += value.len();
                }
                self.data.insert(path.clone(), lookup);
            }
        }
        Ok(())
    }

    fn over_limit<T>(&self, path: &str) -> Option<Lookup<T>> {
        if self.data.len() + self.lists.len() < MAX_ZNODES && self.bytes < MAX_BYTES {
            return None;
        }
        let limit = format!("templates may read {MAX_ZNODES} znodes and {MAX_BYTES} bytes");
        Some(Lookup::Unreadable(format!("cannot read {path}: {limit}")))
    }

    fn count_bytes(&mut self) {
        let data = self.data.values().map(|lookup| match lookup {
            Lookup::Found { value, .. } => value.len(),
            _ => 0,
        });
        let names = self.lists.keys().flat_map(|parent| self.names(parent)).map(String::len);
        self.bytes = data.chain(names).sum();
    }
}

async fn to_lookup<T>(
    client: &Client,
    path: &str,
    reply: Result<Option<(T, Stat)>, Error>,
    acl: Option<impl Future<Output = Result<(Vec<Acl>, Stat), zk::Error>>>,
) -> Result<Lookup<T>, Error> {
    let acl = match acl {
        Some(acl) => optional(acl.await).at(path).map(|found| found.map(|(acl, _)| acl)),
        None => Ok(Some(Vec::new())),
    };
    match reply.and_then(|found| Ok(found.zip(acl?))) {
        Ok(Some(((value, stat), acl))) => Ok(Lookup::Found { value, stat, acl }),
        Ok(None) => Ok(Lookup::Missing { zxid: missing_since(client, path).await? }),
        Err(error) if error.is_disconnect() => Err(error),
        Err(error) => Ok(Lookup::Unreadable(format!("cannot read {error}"))),
    }
}

/// The `zxid` of [`Lookup::Missing`].
async fn missing_since(client: &Client, path: &str) -> Result<Option<i64>, Error> {
    // The znode itself comes last. If it is still missing then, the zxid is from before its return.
    let above = std::iter::successors(path::parent(path), |node| path::parent(node));
    let nodes: Vec<&str> = above.chain([path]).collect();
    let mut stats = Vec::new();
    for reply in pipelined(&nodes, |node| client.check_stat(node)).await {
        match reply.at(path) {
            Err(error) if error.is_disconnect() => return Err(error),
            reply => stats.push(reply),
        }
    }
    if !matches!(stats.pop(), Some(Ok(None))) {
        return Ok(None);
    }
    let nearest = stats.into_iter().find_map(Result::transpose);
    Ok(nearest.and_then(Result::ok).map(|stat| stat.pzxid))
}
