//! Finds the HTTP port of every member of a cluster, with or without a quorum.
//!
//! Invariant: an address counts for a member only if it answers with that member's id and the
//! cluster's. A member's address may be on loopback, which here is another server.

use crate::api::{Api, all_failed};
use crate::options::Options;
use anyhow::{Result, ensure};
use futures_util::future::join_all;
use paddock_client::addresses;
use paddock_core::store::members::split_address;
use paddock_core::view::{ClusterView, MemberView};
use std::net::IpAddr;
use std::time::Duration;
use tokio::time::timeout;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Server {
    pub id: u64,
    /// Its client port, as it can be reached from here.
    pub address: String,
    /// The error says why it was not reached.
    pub api: Result<Api>,
    pub is_serving: bool,
}

/// Every member, in the order of their ids. It fails only if no server answers.
pub async fn find(options: &Options) -> Result<Vec<Server>> {
    // The token is sent only once a server is known to be a member.
    let options = &Options { token_file: None, ..options.clone() };
    let given = match options.http {
        Some(_) => vec![options.clone()],
        None => addresses(&options.server).map(|server| at_client_port(options, server)).collect(),
    };
    let mut answered = Vec::new();
    let mut failures = Vec::new();
    for result in join_all(given.iter().map(ask)).await {
        match result {
            Ok(found) => answered.push(found),
            Err(error) => failures.push(error),
        }
    }
    let best = answered.iter().max_by_key(|(_, view)| (is_serving(view), view.members.len()));
    let cluster = &best.ok_or_else(|| all_failed(&failures))?.1.clone();
    // The other members that a shadow lists are ZooKeeper's.
    let is_paddock = |member: &&MemberView| cluster.shadow.is_none() || member.id == cluster.server;
    let servers = cluster.members.iter().filter(is_paddock).map(|member| {
        let known = answered.iter().position(|(_, view)| is_of(view, member, cluster));
        let known = known.map(|index| answered.swap_remove(index));
        async move {
            let found = match known {
                Some(found) => Ok(found),
                None => reach(options, member, cluster).await,
            };
            Server {
                id: member.id,
                address: on_members_host(&member.client_address, member),
                is_serving: found.as_ref().is_ok_and(|(_, view)| is_serving(view)),
                api: found.map(|(api, _)| api),
            }
        }
    });
    Ok(join_all(servers).await)
}

fn at_client_port(options: &Options, server: String) -> Options {
    Options { server, http: None, ..options.clone() }
}

async fn ask(options: &Options) -> Result<(Api, ClusterView)> {
    let api = Api::find(options).await?;
    let view = timeout(REQUEST_TIMEOUT, api.get("/api/cluster")).await;
    let view = view.map_err(|_| api.no_answer())??;
    Ok((api, view))
}

async fn reach(
    options: &Options,
    member: &MemberView,
    cluster: &ClusterView,
) -> Result<(Api, ClusterView)> {
    let ask_member = async |options: Options| {
        let (api, view) = ask(&options).await?;
        ensure!(is_of(&view, member, cluster), "another server answers at its address");
        Ok((api, view))
    };
    let client_address = on_members_host(&member.client_address, member);
    let by_client_port = if client_address.is_empty() {
        Err(anyhow::anyhow!("it has never told the cluster its address; add it to --server"))
    } else {
        ask_member(at_client_port(options, client_address)).await
    };
    let http = member.status.as_ref().and_then(|status| split_address(&status.http_address));
    let (Err(_), Some((host, port))) = (&by_client_port, http) else { return by_client_port };
    let is_secured = options.http.as_ref().is_some_and(|url| url.starts_with("https://"));
    let scheme = if is_secured { "https" } else { "http" };
    let url = format!("{scheme}://{}", on_members_host(&format!("{host}:{port}"), member));
    ask_member(Options { http: Some(url), ..options.clone() }).await.or(by_client_port)
}

/// Replaces a host that stands for every interface with the member's name among its peers.
fn on_members_host(address: &str, member: &MemberView) -> String {
    let is_any = |host: &str| {
        host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    };
    match (split_address(address), split_address(&member.peer_address)) {
        (Some((host, port)), Some((peer_host, _))) if is_any(host) => format!("{peer_host}:{port}"),
        _ => address.to_owned(),
    }
}

/// A server that has not yet joined knows no cluster id, and shows it as zeros or as nothing.
fn is_of(view: &ClusterView, member: &MemberView, cluster: &ClusterView) -> bool {
    let has_joined = view.cluster_id.chars().any(|c| !"0x-".contains(c));
    view.server == member.id && (view.cluster_id == cluster.cluster_id || !has_joined)
}

fn is_serving(view: &ClusterView) -> bool {
    let own = view.members.iter().find(|member| member.id == view.server);
    own.and_then(|member| member.status.as_ref()).is_some_and(|status| status.serving)
}
