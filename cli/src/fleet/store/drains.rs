//! Reads and writes the drains of hosts.

use super::children::read_all;
use super::prepare::nearest_acl;
use anyhow::Result;
use paddock_client::fleet::{DRAINS, Note, SETS, to_json, unix_ms};
use paddock_client::zk::{self, Acls, CreateMode};
use paddock_client::{AtPath, Client, make_path, optional, path};
use std::collections::BTreeMap;

pub async fn in_force(client: &Client) -> Result<BTreeMap<String, Note>> {
    let mut drains: BTreeMap<String, Note> = read_all(client, DRAINS).await?;
    drains.retain(|_, drain| drain.is_in_force(unix_ms()));
    Ok(drains)
}

/// Drains start with the ACL of the sets, which operators may write and agents may read.
pub async fn set(client: &Client, host: &str, note: &Note) -> Result<()> {
    make_path(client, DRAINS, Acls::new(&nearest_acl(client, SETS).await?)).await?;
    let acl = nearest_acl(client, DRAINS).await?;
    let node = path::join(DRAINS, host);
    let data = to_json(note);
    match client.create(&node, &data, &CreateMode::Persistent.with_acls(Acls::new(&acl))).await {
        Err(zk::Error::NodeExists) => drop(client.set_data(&node, &data, None).await.at(&node)?),
        created => drop(created.at(&node)?),
    }
    Ok(())
}

/// Returns whether there was one.
pub async fn remove(client: &Client, host: &str) -> Result<bool> {
    let node = path::join(DRAINS, host);
    Ok(optional(client.delete(&node, None).await).at(&node)?.is_some())
}
