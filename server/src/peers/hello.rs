//! The first thing said on a connection between servers, and why one is refused.

use super::channel::Channel;
use super::query::Query;
use crate::driver::Driver;
use anyhow::{Result, ensure};
use paddock_core::ids::{ServerId, Zxid};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub const MAX_BYTES: u32 = 128 << 10;
const MAGIC: [u8; 8] = *b"PADDPEER";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub from: ServerId,
    pub to: ServerId,
    /// These two are 0 until known.
    genesis: u64,
    cluster_id: u64,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Link,
    /// The caller leads in `term`, and sends its snapshot.
    Snapshot {
        term: u64,
    },
    Query(Query),
    FetchSnapshot,
}

/// Of several states to found a cluster with, the greatest is the newest.
pub type Rank = (u32, Zxid);

/// How far a server has come in founding its cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BootstrapState {
    Preparing,
    /// `founders` is a hash of the members in its config.
    Empty {
        founders: u64,
        seed: Option<Rank>,
    },
    /// It holds the first state, and has seen no election.
    Founded,
    Begun {
        term: u64,
        joining: bool,
        voters: Vec<ServerId>,
    },
}

impl Hello {
    pub fn of(driver: &Driver, to: ServerId, purpose: Purpose) -> Self {
        let state = &driver.replica.store().state;
        let (genesis, cluster_id) = (state.genesis, state.cluster_id);
        Self { from: driver.replica.id(), to, genesis, cluster_id, purpose }
    }

    pub async fn send(&self, channel: &mut Channel) -> Result<()> {
        channel.0.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat()).await?;
        channel.send(self).await
    }

    /// `None` if the caller leaves without a word, as a port check does.
    pub async fn receive(channel: &mut Channel) -> Result<Option<Self>> {
        let mut magic = [0; MAGIC.len()];
        if channel.0.read_exact(&mut magic).await.is_err() {
            return Ok(None);
        }
        ensure!(
            magic == MAGIC,
            "it is not a Paddock server, or TLS between servers is on at one end only"
        );
        let version = channel.0.read_u32_le().await?;
        ensure!(
            version == VERSION,
            "the caller speaks version {version} of the peer protocol and the called server \
             version {VERSION}; upgrade the older one"
        );
        channel.receive(MAX_BYTES).await.map(Some)
    }

    pub fn check_against(&self, own: &Self) -> Result<()> {
        let (from, to, me) = (self.from, self.to, own.from);
        ensure!(to == me, "server {from} takes server {me} for server {to}; correct its config");
        ensure!(from != me && from <= u32::MAX.into(), "the id {from} is taken, or too large");
        let agree = |theirs, ours| theirs == ours || theirs == 0 || ours == 0;
        ensure!(
            agree(self.genesis, own.genesis) && agree(self.cluster_id, own.cluster_id),
            "server {from} is of another cluster than server {me}; correct the addresses, or move \
             the stray server's data away"
        );
        Ok(())
    }
}
