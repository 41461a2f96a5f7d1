//! The live hosts and what each says of one set. After the first read, only what changed is read.

use anyhow::Result;
use paddock_client::fleet::{HOSTS, Host, Set, Status};
use paddock_client::{AtPath, Client, Watches, optional, path, pipelined, zk};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

pub struct Roster {
    set: Set,
    watches: Watches,
    hosts: BTreeMap<String, Host>,
    /// Those of hosts that are offline too.
    pub statuses: BTreeMap<String, Status>,
}

impl Roster {
    pub async fn open(client: &Client, set: &Set) -> Result<Self> {
        let watches = Watches::open(client.clone(), &[HOSTS, &set.statuses()]).await?;
        let (hosts, statuses) = Default::default();
        let mut roster = Self { set: set.clone(), watches, hosts, statuses };
        roster.read().await?;
        Ok(roster)
    }

    pub async fn read(&mut self) -> Result<()> {
        let (hints, client) = (self.watches.take()?, self.watches.client());
        let statuses = self.set.statuses();
        if hints.everything {
            (self.hosts, self.statuses) =
                (read_all(client, HOSTS).await?, read_all(client, &statuses).await?);
            return Ok(());
        }
        let under = |parent: &str| -> Vec<String> {
            let names = hints.paths.iter().filter_map(|path| path::relative(parent, path));
            names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        read_some(client, HOSTS, under(HOSTS), &mut self.hosts).await?;
        read_some(client, &statuses, under(&statuses), &mut self.statuses).await
    }

    pub async fn changed(&mut self) {
        self.watches.changed().await;
    }

    /// The hosts that are running and mirror the set.
    pub fn live(&self) -> impl Iterator<Item = (&String, &Host)> {
        self.hosts.iter().filter(|(name, _)| self.is_live(name))
    }

    pub fn is_live(&self, name: &str) -> bool {
        let mirrors = |host: &Host| host.mirrors.iter().any(|source| source == self.set.source());
        self.hosts.get(name).is_some_and(mirrors)
    }

    pub fn offline(&self) -> impl Iterator<Item = &String> {
        self.statuses.keys().filter(|name| !self.is_live(name))
    }
}

/// The JSON children of `parent`, but for those that cannot be read as such.
pub async fn read_all<T>(client: &Client, parent: &str) -> Result<BTreeMap<String, T>>
where
    T: DeserializeOwned,
{
    let names = optional(client.list_children(parent).await).at(parent)?.unwrap_or_default();
    let mut all = BTreeMap::new();
    read_some(client, parent, names, &mut all).await.map(|()| all)
}

async fn read_some<T: DeserializeOwned>(
    client: &Client,
    parent: &str,
    names: Vec<String>,
    known: &mut BTreeMap<String, T>,
) -> Result<()> {
    let replies = pipelined(&names, |name| client.get_data(&path::join(parent, name))).await;
    for (name, reply) in names.into_iter().zip(replies) {
        let value = match reply {
            Err(zk::Error::NoNode | zk::Error::NoAuth) => None,
            reply => serde_json::from_slice(&reply.at(parent)?.0).ok(),
        };
        match value {
            Some(value) => known.insert(name, value),
            None => known.remove(&name),
        };
    }
    Ok(())
}
