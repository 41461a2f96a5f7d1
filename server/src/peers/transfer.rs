//! Snapshots between servers. They go from file to file, a chunk at a time.

use super::Peers;
use super::channel::{CHUNK_BYTES, Channel, STALLED};
use super::hello::Purpose;
use crate::disk::snapshot::{self, SnapshotFile};
use anyhow::{Result, anyhow};
use paddock_core::ids::ServerId;
use paddock_core::replica::{Image, Transfer};
use tempfile::TempPath;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::Instrument;

impl Peers {
    pub async fn send_snapshots(self, mut wanted: UnboundedReceiver<Transfer>) {
        while let Some(transfer) = wanted.recv().await {
            let span = tracing::info_span!("snapshot.send", peer = transfer.to);
            tokio::spawn(self.clone().send_snapshot(transfer).instrument(span));
        }
    }

    async fn send_snapshot(self, Transfer { to, term }: Transfer) {
        let sent = async {
            let channel = self.open(to, Purpose::Snapshot { term }).await?;
            channel.send_file(self.instance.layout.open_snapshot()?).await
        };
        let sent = sent.await;
        if let Err(error) = &sent {
            self.complain(format_args!("cannot send a snapshot to server {to}: {error:#}"));
        }
        self.handle.tell(move |driver| driver.replica.handle_transfer_ended(to, sent.is_ok()));
    }

    pub(super) async fn receive_snapshot(
        &self,
        from: u64,
        term: u64,
        mut channel: Channel,
    ) -> Result<()> {
        let (image, file) = self.download_snapshot(&mut channel).await?;
        let needless =
            self.handle.ask(move |d| d.install_snapshot(from, term, image, file)).await?;
        spawn_blocking(|| drop(needless));
        Ok(())
    }

    pub async fn fetch_snapshot(&self, from: ServerId) -> Result<Image> {
        let mut channel = self.open(from, Purpose::FetchSnapshot).await?;
        Ok(self.download_snapshot(&mut channel).await?.0)
    }

    async fn download_snapshot(&self, channel: &mut Channel) -> Result<(Image, TempPath)> {
        let mut spool = self.stop_if_unwritable(SnapshotFile::new(&self.instance.layout))?;
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            if timeout(STALLED, channel.0.read_buf(&mut chunk)).await?? == 0 {
                break;
            }
            let written = spawn_blocking(move || spool.write(&chunk).map(|()| spool)).await?;
            spool = self.stop_if_unwritable(written)?;
        }
        let file = self.stop_if_unwritable(spawn_blocking(|| spool.finish()).await?)?;
        spawn_blocking(|| Ok((snapshot::load(&file)?, file))).await?
    }

    /// Trying again would fail again, and nobody would see why the server never catches up.
    fn stop_if_unwritable<T>(&self, written: Result<T>) -> Result<T> {
        if let Err(error) = &written {
            let failure = anyhow!(
                "cannot store the cluster's snapshot: {error:#}; a server needs disk for three \
                 times the tree"
            );
            self.handle.tell(|driver| driver.fail(failure));
        }
        written
    }
}
