//! Reads the children of a znode as JSON values, by name.
//!
//! A child that is missing, forbidden or malformed is left out, so that one bad host cannot stop a
//! command for the whole fleet.

use anyhow::Result;
use paddock_client::{AtPath, Client, optional, path, pipelined, zk};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

pub async fn read_all<T>(client: &Client, parent: &str) -> Result<BTreeMap<String, T>>
where
    T: DeserializeOwned,
{
    let names = optional(client.list_children(parent).await).at(parent)?.unwrap_or_default();
    let mut all = BTreeMap::new();
    refresh(client, parent, names, &mut all).await?;
    Ok(all)
}

/// Brings the entries of `known` that have these `names` up to date.
pub async fn refresh<T: DeserializeOwned>(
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
