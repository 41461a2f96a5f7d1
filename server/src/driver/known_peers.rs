//! What each peer last said about itself in a handshake, whether or not the handshake succeeded.
//! `problems` uses this to explain why a cluster does not form.
//!
//! Invariant: at most `MAX_PEERS` peers are remembered, each for `RETENTION_US`.

use paddock_core::convert_struct;
use paddock_core::format::{ClusterVersion, handshake};
use paddock_core::ids::{SECOND_US, ServerId, Zxid};
use paddock_core::replica::Replica;
use std::collections::BTreeMap;

/// How long a handshake is remembered. A peer that was refused, or has no data, connects again much
/// sooner than this.
const RETENTION_US: u64 = 3 * SECOND_US;
const MAX_PEERS: usize = 512;

#[derive(Clone, Copy)]
pub struct PeerInfo {
    pub newest_version: ClusterVersion,
    /// Equal on servers that were bootstrapped with the same members and data. It is 0 until known.
    pub genesis: u64,
    /// 0 until known.
    pub cluster_id: u64,
    /// 0 if the peer did not send a count. A real tree always has some znodes.
    znodes: u64,
    last_zxid: Zxid,
}

convert_struct!(PeerInfo as handshake::PeerInfo {
    newest_version, genesis, cluster_id, znodes, last_zxid,
});

impl PeerInfo {
    pub fn of(replica: &Replica) -> Self {
        let store = replica.store();
        Self {
            newest_version: ClusterVersion::NEWEST,
            genesis: store.state.genesis,
            cluster_id: store.state.cluster_id,
            znodes: store.tree.node_count() as u64,
            last_zxid: store.state.last_zxid,
        }
    }

    /// For a peer that runs Paddock 0.1, whose handshake has only these two fields.
    pub fn of_version_1(genesis: u64, cluster_id: u64) -> Self {
        let newest_version = ClusterVersion::V1;
        Self { newest_version, genesis, cluster_id, znodes: 0, last_zxid: Zxid(0) }
    }

    pub fn is_of_another_cluster(&self, other: &Self) -> bool {
        let differ = |one, another| one != another && one != 0 && another != 0;
        differ(self.genesis, other.genesis) || differ(self.cluster_id, other.cluster_id)
    }

    /// Whether the server is known to have no data yet. A peer that sent no count may have some.
    pub fn is_empty(&self) -> bool {
        self.genesis == 0 && self.znodes > 0
    }

    /// Describes the server's data, in words that can follow "it holds".
    pub fn describe_data(&self) -> String {
        let Self { znodes, last_zxid, cluster_id, .. } = self;
        if *znodes == 0 {
            return format!("data of cluster {cluster_id:016x}");
        }
        format!("{znodes} znodes at zxid {last_zxid} of cluster {cluster_id:016x}")
    }
}

#[derive(Default)]
pub struct KnownPeers {
    /// Each peer's last handshake, and the time at which it arrived.
    by_peer: BTreeMap<ServerId, (PeerInfo, u64)>,
    /// Set when a handshake is recorded. `Problems::refresh` clears it.
    pub has_changed: bool,
}

impl KnownPeers {
    pub fn note(&mut self, peer: ServerId, peer_info: PeerInfo, now_us: u64) {
        self.by_peer.retain(|_, (_, heard_us)| now_us < *heard_us + RETENTION_US);
        self.has_changed = true;
        if self.by_peer.len() < MAX_PEERS {
            self.by_peer.insert(peer, (peer_info, now_us));
        }
    }

    pub fn recent(&self, now_us: u64) -> impl Iterator<Item = (ServerId, &PeerInfo)> {
        let recent =
            self.by_peer.iter().filter(move |(_, (_, at_us))| now_us < at_us + RETENTION_US);
        recent.map(|(&peer, (peer_info, _))| (peer, peer_info))
    }
}
