//! The routes that only read. Any server answers for the whole cluster.

use super::{Refusal, Reply, Routes, json, parameter};
use crate::peers::{Answer, Query};
use paddock_core::ids::SessionId;
use paddock_core::observe::report::{Listing, Reporter, SessionFacts, merge_watches};
use paddock_telemetry::http::Request;

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;

fn listing(request: &Request) -> Result<Listing, Refusal> {
    let limit = parameter(request, "limit").map_or(Ok(DEFAULT_LIMIT), |limit| limit.parse());
    let limit = limit.map_err(|_| Refusal::bad("limit must be a whole number"))?.min(MAX_LIMIT);
    Ok(Listing { filter: parameter(request, "filter").unwrap_or_default(), limit })
}

pub(super) fn session_id(text: &str) -> Result<SessionId, Refusal> {
    SessionId::parse(text).ok_or_else(|| Refusal::bad("a session's id is 0x and hex digits"))
}

impl Routes {
    pub(super) async fn report(&self, route: &[&str], request: &Request) -> Reply {
        let (listing, none) = (listing(request)?, SessionFacts::default());
        match *route {
            ["cluster"] => self.cluster().await,
            ["locks"] => json(&self.read(self.facts().await?, move |r| r.locks(&listing)).await?),
            ["handoffs"] => json(&self.read(none, move |r| r.handoffs(&listing)).await?),
            ["deadlocks"] => json(&self.read(none, |r| r.deadlocks()).await?),
            ["sessions"] => {
                let ended = parameter(request, "ended").is_some_and(|ended| ended != "false");
                let list = move |r: Reporter| match ended {
                    true => r.ended_sessions(&listing),
                    false => r.sessions(&listing),
                };
                json(&self.read(self.facts().await?, list).await?)
            }
            ["sessions", id] => self.session(session_id(id)?, listing).await,
            ["watches"] => self.watches(listing).await,
            ["tree"] => {
                let path = parameter(request, "path").unwrap_or_else(|| "/".into());
                let missing = Refusal::missing(format!("there is no znode {path:?}"));
                json(&self.read(none, move |r| r.node(&path, &listing)).await?.ok_or(missing)?)
            }
            _ => Err(Refusal::missing("there is no such route")),
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        facts: SessionFacts,
        view: impl FnOnce(Reporter) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let read = self.handle.ask(move |driver| {
            driver.replica.is_serving().then(|| view(driver.replica.reporter(&facts)))
        });
        read.await?.ok_or_else(Refusal::not_serving)
    }

    async fn facts(&self) -> Result<SessionFacts, Refusal> {
        let mut all = SessionFacts::default();
        for (_, report) in self.peers.ask_all(Query::SessionFacts).await? {
            if let Answer::SessionFacts(facts) = report {
                all.merge(facts);
            }
        }
        Ok(all)
    }

    async fn cluster(&self) -> Reply {
        let reports = self.peers.ask_all(Query::Status).await?;
        let mut cluster = self.handle.ask(|driver| driver.status().cluster()).await?;
        for (id, report) in reports {
            let member = cluster.members.iter_mut().find(|member| member.id == id);
            if let (Some(member), Answer::Status { role, status }) = (member, report) {
                (member.role, member.status) = (role, Some(status));
            }
        }
        json(&cluster)
    }

    async fn session(&self, id: SessionId, listing: Listing) -> Reply {
        let query = Query::WatchedBy(id, listing.clone());
        let found = self.read(self.facts().await?, move |r| r.session(id, &listing)).await?;
        let mut detail =
            found.ok_or_else(|| Refusal::missing(format!("no live or recent session is {id}")))?;
        for (_, report) in self.peers.ask_all(query).await? {
            if let Answer::WatchedBy(paths) = report {
                detail.watched.extend(paths);
            }
        }
        json(&detail)
    }

    async fn watches(&self, listing: Listing) -> Reply {
        let reports = self.peers.ask_all(Query::Watches(listing.clone())).await?;
        let views = reports.into_iter().filter_map(|(_, report)| match report {
            Answer::Watches(view) => Some(view),
            _ => None,
        });
        json(&merge_watches(views.collect(), &listing))
    }
}
