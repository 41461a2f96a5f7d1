//! `paddock id`: unique, rising ids from the sequence numbers of a znode's children.

use crate::output::{self, say};
use anyhow::{Result, ensure};
use paddock_client::zk::{Acls, CreateMode};
use paddock_client::{AtPath, Client, make_path, path, retry};

#[derive(clap::Args)]
pub struct Args {
    /// The counter. Deleting this znode starts it again
    #[arg(value_parser = path::parse)]
    path: String,
}

impl Args {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let path = &self.path;
        make_path(client, path, Acls::anyone_all()).await?;
        // The node is ephemeral, so none is left however this ends, and a retry only skips an id.
        let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
        let prefix = path::join(path, "id-");
        let (_, sequence) = retry(|| client.create(&prefix, b"", &options)).await.at(path)?;
        let id = sequence.into_i64();
        ensure!((0..i32::MAX.into()).contains(&id), "{path} has run out of ids; use another path");
        if json {
            output::json(&serde_json::json!({ "path": path, "id": id }))
        } else {
            say!("{id}")
        }
    }
}
