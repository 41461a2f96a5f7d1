//! Keeps a set's [`Hosts`] current. After the first read, only what has changed is read.

use super::children;
use anyhow::Result;
use paddock_client::fleet::{HOSTS, Set};
use paddock_client::{Client, Watches, path};
use paddock_fleet::Hosts;

/// Good for one connection: once that is lost, `read` fails and a new watcher is needed.
pub struct HostWatcher {
    pub hosts: Hosts,
    statuses_path: String,
    watches: Watches,
}

impl HostWatcher {
    pub async fn open(client: &Client, set: &Set) -> Result<Self> {
        let statuses_path = set.statuses();
        let watches = Watches::open(client.clone(), &[HOSTS, &statuses_path]).await?;
        let mut watcher = Self { hosts: Hosts::new(set.source()), statuses_path, watches };
        watcher.read().await?;
        Ok(watcher)
    }

    pub async fn read(&mut self) -> Result<()> {
        let hints = self.watches.take()?;
        let client = self.watches.client();
        let statuses = &self.statuses_path;
        if hints.everything {
            self.hosts.agents = children::read_all(client, HOSTS).await?;
            self.hosts.statuses = children::read_all(client, statuses).await?;
            return Ok(());
        }
        let changed_under = |parent: &str| -> Vec<String> {
            let names = hints.paths.iter().filter_map(|path| path::relative(parent, path));
            names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        children::refresh(client, HOSTS, changed_under(HOSTS), &mut self.hosts.agents).await?;
        children::refresh(client, statuses, changed_under(statuses), &mut self.hosts.statuses).await
    }

    /// Waits until there is something to read.
    pub async fn changed(&mut self) {
        self.watches.changed().await;
    }
}
