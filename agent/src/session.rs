//! Keeps one ZooKeeper session open, and opens a new one when it expires.
//!
//! Other tasks get the client through a [`SessionHandle`], which has one only while connected.

use crate::delay::jittered;
use paddock_client::zk::SessionState;
use paddock_client::{Client, Options};
use prometheus::IntGauge;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

/// Between attempts to open a session.
const CONNECT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Between the end of a session and the first attempt to open the next.
const REOPEN_DELAY: Duration = Duration::from_millis(250);
/// How long a task waits after a request failed with a lost connection. The [`SessionHandle`]
/// learns of the loss a moment later, and until then would return the same disconnected client.
pub const DISCONNECT_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct SessionHandle(watch::Receiver<Option<Client>>);

pub fn channel() -> (watch::Sender<Option<Client>>, SessionHandle) {
    let (sender, receiver) = watch::channel(None);
    (sender, SessionHandle(receiver))
}

impl SessionHandle {
    pub fn client(&self) -> Option<Client> {
        self.0.borrow().clone()
    }

    pub async fn connected(&mut self) -> Client {
        loop {
            let client = self.0.borrow_and_update().clone();
            match client {
                Some(client) => return client,
                None => self.changed().await,
            }
        }
    }

    /// Waits until the connection that [`Self::connected`] last returned is lost or replaced.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

pub async fn maintain(
    options: Options,
    sender: watch::Sender<Option<Client>>,
    connected: IntGauge,
) {
    loop {
        let client = open(&options).await;
        let session = client.session_id();
        let mut states = client.state_watcher();
        let mut state = states.state();
        while !state.is_terminated() {
            let is_connected = state == SessionState::SyncConnected;
            sender.send_replace(if is_connected { Some(client.clone()) } else { None });
            connected.set(is_connected.into());
            if is_connected {
                info!(%session, "connected to {}", options.servers);
            } else {
                warn!(%session, "the connection was lost; files stay as they are");
            }
            state = states.changed().await;
        }
        sender.send_replace(None);
        connected.set(0);
        warn!(%session, "the session is over ({state}); opening another");
        sleep(jittered(REOPEN_DELAY)).await;
    }
}

/// Tries until it succeeds. An error that repeats is logged once.
async fn open(options: &Options) -> Client {
    let mut last_error = String::new();
    loop {
        match paddock_client::connect(options).await.map_err(|error| error.to_string()) {
            Ok(client) => return client,
            Err(error) if error == last_error => {}
            Err(error) => {
                warn!("{error}");
                last_error = error;
            }
        }
        sleep(jittered(CONNECT_RETRY_DELAY)).await;
    }
}
