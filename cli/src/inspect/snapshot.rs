//! Fetches all of a server's listings, for `top` and `doctor`.
//!
//! They are separate requests, so they may be of slightly different moments.

use crate::api::Api;
use anyhow::Result;
use paddock_core::view::{ClusterView, DeadlockView, LockView, SessionView, WatchesView};

#[derive(Default, serde::Serialize)]
pub struct Snapshot {
    pub cluster: ClusterView,
    pub locks: Vec<LockView>,
    pub deadlocks: Vec<DeadlockView>,
    pub sessions: Vec<SessionView>,
    pub ended: Vec<SessionView>,
    pub watches: WatchesView,
}

impl Snapshot {
    /// Each listing gives its `limit` most pressing entries. A server that is not serving knows
    /// only the cluster's members.
    pub async fn take(api: &Api, limit: usize) -> Result<Self> {
        let cluster: ClusterView = api.get("/api/cluster").await?;
        let own = cluster.members.iter().find(|member| member.id == cluster.server);
        let serving = own.and_then(|own| own.status.as_ref()).is_some_and(|status| status.serving);
        if cluster.leader.is_none() || !serving {
            return Ok(Self { cluster, ..Self::default() });
        }
        Ok(Self {
            cluster,
            locks: api.get(&format!("/api/locks?limit={limit}")).await?,
            deadlocks: api.get(&format!("/api/deadlocks?limit={limit}")).await?,
            sessions: api.get(&format!("/api/sessions?limit={limit}")).await?,
            ended: api.get(&format!("/api/sessions?ended=true&limit={limit}")).await?,
            watches: api.get(&format!("/api/watches?limit={limit}")).await?,
        })
    }
}
