//! Keeps the agent's ephemeral znodes in being, through deletions and new sessions.

use crate::session::{Link, PAUSE_AFTER_LOSS};
use paddock_client::zk::{Acls, CreateMode};
use paddock_client::{AtPath, Client, Error, Watches, make_parents, optional};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// The znodes that should exist, and their data.
pub type Ephemerals = watch::Sender<Nodes>;
type Nodes = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
struct Keeper {
    session: i64,
    /// What this session has made, or may have.
    made: BTreeSet<String>,
    complaint: Option<String>,
}

pub async fn keep(mut wanted: watch::Receiver<Nodes>, mut link: Link) {
    let mut keeper = Keeper::default();
    loop {
        let client = link.connected().await;
        if keeper.session != client.session_id().0 {
            keeper = Keeper { session: client.session_id().0, ..Keeper::default() };
        }
        let _disconnected = keeper.serve(client, &mut wanted).await;
        sleep(PAUSE_AFTER_LOSS).await;
    }
}

impl Keeper {
    async fn serve(
        &mut self,
        client: Client,
        wanted: &mut watch::Receiver<Nodes>,
    ) -> Result<(), Error> {
        let mut watches = Watches::open(client, &[]).await?;
        loop {
            watches.take()?;
            let nodes = wanted.borrow_and_update().clone();
            watches.retain(|path| nodes.contains_key(path));
            let mut complaint = None;
            for path in &self.made | &nodes.keys().cloned().collect() {
                let settled = match nodes.get(&path) {
                    Some(data) => self.make(&mut watches, &path, data).await,
                    None => self.remove(watches.client(), &path).await,
                };
                match settled {
                    Err(error) if error.is_disconnect() => return Err(error),
                    settled => {
                        complaint = complaint.or(settled.err().map(|error| error.to_string()))
                    }
                }
            }
            if let Some(error) = complaint.as_ref().filter(|_| complaint != self.complaint) {
                warn!("cannot register {error}");
            }
            self.complaint = complaint;
            tokio::select! {
                () = watches.changed() => {}
                Ok(()) = wanted.changed() => {}
                () = sleep(PAUSE_AFTER_REFUSAL), if self.complaint.is_some() => {}
            }
        }
    }

    /// A node left by an earlier session would go with it, so it is replaced, in one step. That
    /// is done only once, or two agents with one name would fight for ever.
    async fn make(&mut self, watches: &mut Watches, path: &str, data: &[u8]) -> Result<(), Error> {
        watches.add(path).await?;
        let client = watches.client();
        let mut writer = client.new_multi_writer();
        match optional(client.get_data(path).await).at(path)? {
            None => make_parents(client, path).await?,
            Some((found, stat)) => {
                let ours = stat.ephemeral_owner == self.session;
                if ours && found == data {
                    self.made.insert(path.to_owned());
                    return Ok(());
                }
                if !ours && (stat.ephemeral_owner == 0 || self.made.contains(path)) {
                    return Err(Error::invalid(
                        path,
                        "it is someone else's; give each host its own name",
                    ));
                }
                writer.add_delete(path, Some(stat.version)).at(path)?;
            }
        }
        let options = CreateMode::Ephemeral.with_acls(Acls::anyone_read());
        writer.add_create(path, data, &options).at(path)?;
        let made = writer.commit().await.at(path);
        if made.as_ref().err().is_none_or(Error::is_disconnect) {
            self.made.insert(path.to_owned());
        }
        made.map(drop)
    }

    async fn remove(&mut self, client: &Client, path: &str) -> Result<(), Error> {
        let stat = client.check_stat(path).await.at(path)?;
        if stat.is_some_and(|stat| stat.ephemeral_owner == self.session) {
            optional(client.delete(path, None).await).at(path)?;
        }
        self.made.remove(path);
        Ok(())
    }
}
