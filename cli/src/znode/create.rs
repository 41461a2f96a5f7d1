//! `paddock create`. An ephemeral znode keeps the command running, since it ends with the session.

use super::{acl::AclList, data, stat::StatView};
use crate::output::{self, note};
use crate::signals::StopSignals;
use anyhow::{Result, bail};
use paddock_client::zk::{self, Acls, CreateMode};
use paddock_client::{Client, path};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Append a sequence number to the name
    #[arg(short, long)]
    sequential: bool,
    /// Keep it only while this command runs, which is until interrupted
    #[arg(short, long)]
    ephemeral: bool,
    /// Have it deleted once its last child is
    #[arg(short, long, conflicts_with_all = ["sequential", "ephemeral", "ttl"])]
    container: bool,
    /// Have it deleted once childless and unchanged for this long: milliseconds, or such as 5m
    #[arg(short, long, conflicts_with = "ephemeral", value_parser = parse_ttl)]
    ttl: Option<Duration>,
    /// Create missing parents
    #[arg(short, long)]
    parents: bool,
    /// Take the data from a file
    #[arg(short, long, conflicts_with = "data")]
    file: Option<PathBuf>,
    #[arg(value_parser = parse_prefix)]
    path: String,
    /// Its data; - reads standard input
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// SCHEME:ID:PERMISSIONS[,...]
    #[arg(default_value = "world:anyone:cdrwa")]
    acl: AclList,
}

fn parse_ttl(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(text))
}

/// Keeps a trailing slash, which gives a sequential znode its number for a name.
fn parse_prefix(text: &str) -> Result<String, paddock_client::Error> {
    path::parse(text).map(|_| text.to_owned())
}

impl Args {
    pub async fn run(mut self, client: &Client, json: bool) -> Result<()> {
        let data = data::read(self.data.take(), self.file.take()).await?;
        let mut path = if self.sequential { self.path.clone() } else { path::parse(&self.path)? };
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        if self.parents && !parent.is_empty() {
            paddock_client::make_path(client, parent, Acls::anyone_all()).await?;
        }
        let mut stops = if self.ephemeral { Some(StopSignals::listen()?) } else { None };
        let mut options = self.mode().with_acls(Acls::new(&self.acl.0));
        if let Some(ttl) = self.ttl {
            options = options.with_ttl(ttl);
        }
        let (stat, sequence) = match client.create(&path, &data, &options).await {
            Err(zk::Error::NoNode) => bail!("{path}: its parent does not exist; -p creates it"),
            Err(zk::Error::Unimplemented) if self.ttl.is_some() => {
                bail!("{path}: the server has TTLs turned off; set extendedTypesEnabled=true")
            }
            result => data::written(result, &path, &data)?,
        };
        if self.sequential {
            path += &sequence.to_string();
        }
        if json { output::json(&StatView::new(&path, stat)) } else { output::line(&path) }?;

        let Some(stops) = &mut stops else { return Ok(()) };
        note!("Keeping {path} until interrupted.");
        tokio::select! {
            _ = stops.next() => Ok(()),
            () = paddock_client::ended(client) => bail!("the session expired, and {path} with it"),
        }
    }

    fn mode(&self) -> CreateMode {
        match (self.ephemeral, self.sequential) {
            (true, true) => CreateMode::EphemeralSequential,
            (true, false) => CreateMode::Ephemeral,
            (false, true) => CreateMode::PersistentSequential,
            (false, false) if self.container => CreateMode::Container,
            (false, false) => CreateMode::Persistent,
        }
    }
}
