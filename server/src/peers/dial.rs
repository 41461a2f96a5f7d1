//! Makes the calls for links that the replica asks for.

use super::Peers;
use super::hello::Purpose;
use anyhow::Result;
use paddock_core::ids::ServerId;

impl Peers {
    pub async fn keep_links(self) -> Result<()> {
        // It holds at most one for each member.
        let (dials, mut wanted) = tokio::sync::mpsc::unbounded_channel();
        self.handle.tell(|driver| driver.set_dialer(dials));
        while let Some(peer) = wanted.recv().await {
            tokio::spawn(self.clone().dial(peer));
        }
        Ok(())
    }

    async fn dial(self, peer: ServerId) {
        let answered = self.call(peer, Purpose::Link).await;
        self.handle.tell(move |driver| driver.replica.handle_dial_ended(peer));
        if let Ok((channel, called)) = answered {
            // A failure is like any other: the replica asks again.
            let _ = self.link(peer, self.instance.id(), &called, channel);
        }
    }
}
