//! The routes that change the cluster or reveal its data. Each needs the admin token.

use super::api::session_id;
use super::{Refusal, Reply, Routes, parameter};
use anyhow::Context;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::Frame;
use paddock_core::ids::ServerId;
use paddock_core::store::command::Control;
use paddock_core::store::members::{Member, MemberChange, split_address};
use paddock_telemetry::http::{Request, StatusCode, respond, text};
use serde::Deserialize;
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewMember {
    id: ServerId,
    peer: String,
    client: String,
    #[serde(default)]
    observer: bool,
}

fn server_id(text: &str) -> Result<ServerId, Refusal> {
    text.parse().map_err(|_| Refusal::bad("a server's id is a whole number"))
}

impl Routes {
    pub(super) async fn administer(&self, route: &[&str], request: Request) -> Reply {
        if !self.has_token(&request) {
            let why = "this needs the admin token, as `Authorization: Bearer TOKEN`";
            return Err(Refusal(StatusCode::UNAUTHORIZED, why.into()));
        }
        let (method, target) = (request.method().clone(), request.uri().clone());
        match (method.as_str(), route) {
            ("GET", ["backup"]) => return self.backup().await,
            ("POST", ["sessions", id, "evict"]) => {
                let session = session_id(id)?;
                self.apply(move |ticket| Control::Evict { session, ticket }).await?;
            }
            ("POST", ["cluster", "members"]) => self.add(request).await?,
            ("DELETE", ["cluster", "members", id]) => {
                let leaving = vec![self.member(server_id(id)?).await?.id];
                self.change(MemberChange { leaving, ..MemberChange::default() }).await?;
            }
            ("POST", ["cluster", "transfer-leader"]) => {
                let to = parameter(&request, "to").as_deref().map(server_id).transpose()?;
                self.transfer(to).await?;
            }
            _ => return Err(Refusal::missing("there is no such route")),
        }
        tracing::info!(%method, ?target, "an administrator did {method} {target:?}");
        Ok(text(StatusCode::OK, "done"))
    }

    async fn apply(
        &self,
        control: impl FnOnce(u64) -> Control + Send + 'static,
    ) -> Result<(), Refusal> {
        let asked = self.handle.ask(|driver| driver.administer(control)).await?;
        let verdict = timeout(PATIENCE, asked.ok_or_else(Refusal::not_serving)?).await;
        let verdict = verdict.ok().and_then(Result::ok);
        let verdict =
            verdict.context("the cluster has not answered; the change may yet be made")?;
        verdict.map_err(|why| Refusal(StatusCode::CONFLICT, why))
    }

    async fn change(&self, change: MemberChange) -> Result<(), Refusal> {
        self.apply(|ticket| Control::ChangeMembers { change, ticket }).await
    }

    async fn member(&self, id: ServerId) -> Result<Member, Refusal> {
        let members = self.handle.ask(|driver| driver.status().members()).await?;
        let found = members.into_iter().find(|member| member.id == id);
        found.ok_or_else(|| Refusal::missing(format!("server {id} is not a member")))
    }

    async fn add(&self, request: Request) -> Result<(), Refusal> {
        let body = timeout(PATIENCE, Limited::new(request.into_body(), MAX_BODY_BYTES).collect());
        let body = body.await.map_err(Refusal::bad)?.map_err(Refusal::bad)?.to_bytes();
        let NewMember { id, peer, client, observer } =
            serde_json::from_slice(&body).map_err(Refusal::bad)?;
        let (Some((_, peer_port)), Some(_)) = (split_address(&peer), split_address(&client)) else {
            return Err(Refusal::bad("the peer and client addresses must each be HOST:PORT"));
        };
        let election_port = Member::election_port_beside(peer_port);
        let joining = vec![Member { id, observer, peer, election_port, client }];
        self.change(MemberChange { joining, ..MemberChange::default() }).await
    }

    async fn transfer(&self, to: Option<ServerId>) -> Result<(), Refusal> {
        if let Some(id) = to
            && self.member(id).await?.observer
        {
            return Err(Refusal::bad(format!("server {id} is an observer, and cannot lead")));
        }
        let leader = async || self.handle.ask(|driver| driver.replica.leader()).await;
        let before = leader().await?.ok_or_else(Refusal::not_serving)?;
        for round in 0..100 {
            if leader().await?.is_some_and(|now| to.map_or(now != before, |to| to == now)) {
                return Ok(());
            }
            if round % 25 == 0 {
                self.handle.ask(move |driver| driver.replica.hand_over(to)).await?;
            }
            sleep(PATIENCE / 200).await;
        }
        let why = "no such voter is up to take over; see `paddock cluster status`";
        Err(Refusal(StatusCode::CONFLICT, why.into()))
    }

    /// Holds every write that was acknowledged before it was asked for, on whichever server.
    async fn backup(&self) -> Reply {
        self.apply(|ticket| Control::Barrier { ticket }).await?;
        let saved = self.handle.ask(|driver| driver.save_snapshot()).await?;
        saved.await.context("the server is stopping")?;
        let file = tokio::fs::File::from_std(self.instance.layout.open_snapshot()?);
        let chunks = ReaderStream::with_capacity(file, 256 << 10).map_ok(Frame::data);
        tracing::info!("an administrator took a backup");
        let response = respond(StatusCode::OK, "application/octet-stream", "");
        Ok(response.map(|_| StreamBody::new(chunks).boxed()))
    }
}
