//! Keeps a session open, and a new one once that has expired.

use paddock_client::zk::SessionState;
use paddock_client::{Client, Options};
use prometheus::IntGauge;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// A failed request is heard of a moment before the loss of its connection.
pub const PAUSE_AFTER_LOSS: Duration = Duration::from_millis(50);

/// Has the client while it is connected.
#[derive(Clone)]
pub struct Link(watch::Receiver<Option<Client>>);

pub fn link() -> (watch::Sender<Option<Client>>, Link) {
    let (sender, receiver) = watch::channel(None);
    (sender, Link(receiver))
}

impl Link {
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

    /// Waits until the connection is another than [`Self::connected`] last gave.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

pub async fn keep(options: Options, link: watch::Sender<Option<Client>>, connected: IntGauge) {
    loop {
        let client = open(&options).await;
        let (session, mut states) = (client.session_id(), client.state_watcher());
        let mut state = states.state();
        while !state.is_terminated() {
            let up = state == SessionState::SyncConnected;
            link.send_replace(up.then(|| client.clone()));
            connected.set(up.into());
            match up {
                true => info!(%session, "connected to {}", options.servers),
                false => warn!(%session, "the connection was lost; files stay as they are"),
            }
            state = states.changed().await;
        }
        link.send_replace(None);
        connected.set(0);
        warn!(%session, "the session is over ({state}); opening another");
        sleep(crate::jittered(PAUSE_BETWEEN_TRIES / 4)).await;
    }
}

async fn open(options: &Options) -> Client {
    let mut said = String::new();
    loop {
        match paddock_client::connect(options).await.map_err(|error| error.to_string()) {
            Ok(client) => return client,
            Err(error) if error == said => {}
            Err(error) => {
                warn!("{error}");
                said = error;
            }
        }
        sleep(crate::jittered(PAUSE_BETWEEN_TRIES)).await;
    }
}
