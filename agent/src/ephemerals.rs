//! Creates the agent's ephemeral znodes, and creates them again after a deletion or a new session.
//!
//! It never replaces a persistent znode, and removes only znodes that its own session owns.

use crate::session::{DISCONNECT_DELAY, SessionHandle};
use paddock_client::zk::{Acls, CreateMode};
use paddock_client::{AtPath, Client, Error, Watches, make_parents, optional};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

/// How long to wait before trying a failed write again.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The znodes that should exist, and their data.
pub type Ephemerals = watch::Sender<Nodes>;
type Nodes = BTreeMap<String, Vec<u8>>;

/// What is known about the znodes of one session.
#[derive(Default)]
struct SessionNodes {
    session_id: i64,
    /// The znodes that this session created, including those whose create got no reply.
    created: BTreeSet<String>,
    /// Kept so that an error that repeats is logged once.
    last_error: Option<String>,
}

pub async fn maintain(mut wanted: watch::Receiver<Nodes>, mut session: SessionHandle) {
    let mut owned = SessionNodes::default();
    loop {
        let client = session.connected().await;
        if owned.session_id != client.session_id().0 {
            owned = SessionNodes { session_id: client.session_id().0, ..SessionNodes::default() };
        }
        let _disconnected = owned.sync_until_disconnected(client, &mut wanted).await;
        sleep(DISCONNECT_DELAY).await;
    }
}

impl SessionNodes {
    async fn sync_until_disconnected(
        &mut self,
        client: Client,
        wanted: &mut watch::Receiver<Nodes>,
    ) -> Result<(), Error> {
        let mut watches = Watches::open(client, &[]).await?;
        loop {
            watches.take()?;
            let nodes = wanted.borrow_and_update().clone();
            watches.retain(|path| nodes.contains_key(path));
            let mut first_error = None;
            for path in &self.created | &nodes.keys().cloned().collect() {
                let result = match nodes.get(&path) {
                    Some(data) => self.ensure_exists(&mut watches, &path, data).await,
                    None => self.remove(watches.client(), &path).await,
                };
                match result {
                    Ok(()) => {}
                    Err(error) if error.is_disconnect() => return Err(error),
                    Err(error) => {
                        first_error.get_or_insert(error.to_string());
                    }
                }
            }
            if first_error != self.last_error
                && let Some(error) = &first_error
            {
                warn!("cannot register {error}");
            }
            self.last_error = first_error;
            tokio::select! {
                () = watches.changed() => {}
                Ok(()) = wanted.changed() => {}
                () = sleep(RETRY_DELAY), if self.last_error.is_some() => {}
            }
        }
    }

    /// A znode left by an earlier session would vanish when that session expires, so it is replaced
    /// in one transaction. This happens once a session. Otherwise two agents with the same host
    /// name would take the znode from each other for ever.
    async fn ensure_exists(
        &mut self,
        watches: &mut Watches,
        path: &str,
        data: &[u8],
    ) -> Result<(), Error> {
        watches.add(path).await?;
        let client = watches.client();
        let mut writer = client.new_multi_writer();
        match optional(client.get_data(path).await).at(path)? {
            None => make_parents(client, path).await?,
            Some((found, stat)) => {
                let ours = stat.ephemeral_owner == self.session_id;
                if ours && found == data {
                    self.created.insert(path.to_owned());
                    return Ok(());
                }
                let is_persistent = stat.ephemeral_owner == 0;
                if !ours && (is_persistent || self.created.contains(path)) {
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
        let created = writer.commit().await.at(path);
        // A create whose reply was lost may have succeeded.
        if created.is_ok() || created.as_ref().is_err_and(Error::is_disconnect) {
            self.created.insert(path.to_owned());
        }
        created.map(drop)
    }

    async fn remove(&mut self, client: &Client, path: &str) -> Result<(), Error> {
        let stat = client.check_stat(path).await.at(path)?;
        if stat.is_some_and(|stat| stat.ephemeral_owner == self.session_id) {
            optional(client.delete(path, None).await).at(path)?;
        }
        self.created.remove(path);
        Ok(())
    }
}
