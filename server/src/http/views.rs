//! Builds the responses of the read-only routes. Any server answers for the whole cluster, by
//! querying its peers.
//!
//! Invariant: the driver works on a view only in time slices. Sorting, searching and encoding a
//! list go through `offload`, so they block neither the driver nor the `tasks` thread.

use super::document::{Document, Omissions};
use super::fleet::{self, Znodes};
use super::reply::HttpError;
use crate::driver::Handle;
use crate::peers::{Answer, Peers, Query};
use crate::status::{self, offload};
use paddock_core::ids::{ServerId, SessionId};
use paddock_core::observe::views::{
    self, ClusterFacts, Contents, Deadlocks, Listing, LockScan, NodeScan, Reader,
    SessionDetailScan, SessionScan, WaitScan,
};
use prometheus::TextEncoder;

/// What a request asks for. Requests for equal views share one response.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum View {
    Metrics,
    Command(&'static str),
    Cluster,
    Deadlocks,
    Locks { listing: Listing, has_token: bool },
    Handoffs { listing: Listing, has_token: bool },
    Tree { path: String, listing: Listing, has_token: bool },
    Sessions(Listing),
    EndedSessions(Listing),
    Session(SessionId, Listing),
    Watches(Listing),
    Fleet { listing: Listing, has_token: bool },
    Set { path: String, has_token: bool },
}

type ViewResult = Result<Document, HttpError>;

#[derive(Clone)]
pub(super) struct Views {
    pub handle: Handle,
    pub peers: Peers,
}

impl Views {
    pub async fn make(self, view: View) -> ViewResult {
        let needs_quorum =
            !matches!(view, View::Metrics | View::Command(_) | View::Cluster | View::Watches(_));
        if needs_quorum && !self.handle.ask(|driver| driver.replica.is_serving()).await? {
            return Err(HttpError::not_serving());
        }
        let omissions = Omissions::default();
        match view {
            View::Metrics => self.metrics().await,
            View::Command(name) => self.command(name).await,
            View::Cluster => self.cluster(omissions).await,
            View::Deadlocks => {
                let deadlocks = self.deadlocks().await?;
                offload(move || Document::json(&deadlocks.views, omissions)).await?
            }
            View::Locks { listing, has_token } => self.locks(listing, has_token, omissions).await,
            View::Handoffs { listing, has_token } => {
                self.handoffs(listing, has_token, omissions).await
            }
            View::Tree { path, listing, has_token } => {
                self.tree(path, listing, has_token, omissions).await
            }
            View::Sessions(listing) => self.sessions(listing, omissions).await,
            View::EndedSessions(listing) => self.ended_sessions(listing, omissions).await,
            View::Session(id, listing) => self.session(id, listing, omissions).await,
            View::Watches(listing) => self.watches(listing, omissions).await,
            View::Fleet { listing, has_token } => {
                fleet::overview(self.znodes(has_token).await?, listing).await
            }
            View::Set { path, has_token } => fleet::set(self.znodes(has_token).await?, &path).await,
        }
    }

    async fn metrics(&self) -> ViewResult {
        let is_leading = self.handle.ask(|driver| driver.replica.is_leading()).await?;
        let deadlocks = if is_leading { self.deadlocks().await?.views.len() } else { 0 };
        let registry = (self.handle)
            .ask_in_slice(move |d| d.metrics.refresh(&d.replica, &d.instance, deadlocks))
            .await?;
        // The series are few, so they are encoded here. A server that is only scraped then starts
        // no further thread.
        let text = TextEncoder::new().encode_to_string(&registry.gather());
        Ok(Document::metrics(text.map_err(anyhow::Error::from)?))
    }

    async fn command(&self, name: &'static str) -> ViewResult {
        let mut open_files = 0;
        if name == status::MONITOR_COMMAND {
            open_files = offload(|| status::open_files().count()).await?;
        }
        let answer = self.handle.ask_in_slice(move |d| d.status().answer_command(name, open_files));
        let answer = answer.await?;
        offload(move || Document::json(&answer, Omissions::default())).await?
    }

    async fn cluster(&self, mut omissions: Omissions) -> ViewResult {
        let answers = self.ask_all(Query::Status, &mut omissions).await?;
        let deadlocks = self.deadlocks().await?.views.len();
        let mut cluster = self.handle.ask_in_slice(move |d| d.status().cluster(deadlocks)).await?;
        for (id, answer) in answers {
            let member = cluster.members.iter_mut().find(|member| member.id == id);
            if let (Some(member), Answer::Status { role, status }) = (member, answer) {
                member.role = role;
                member.status = Some(status);
            }
        }
        Document::json(&cluster, omissions)
    }

    async fn locks(
        &self,
        listing: Listing,
        has_token: bool,
        mut omissions: Omissions,
    ) -> ViewResult {
        let facts = self.facts(&mut omissions).await?;
        let deadlocked = self.deadlocks().await?.locks;
        let contents = self.contents(has_token, &mut omissions).await?;
        let scan = self.handle.scan(LockScan::new(listing, contents, facts, deadlocked)).await?;
        omissions.is_truncated = scan.is_truncated();
        offload(move || Document::json(&scan.finish(), omissions)).await?
    }

    async fn handoffs(
        &self,
        listing: Listing,
        has_token: bool,
        mut omissions: Omissions,
    ) -> ViewResult {
        let contents = self.contents(has_token, &mut omissions).await?;
        let holds: Vec<_> = (self.handle)
            .ask_in_slice(|driver| driver.replica.monitor().history.holds().cloned().collect())
            .await?;
        offload(move || Document::json(&views::handoffs(&holds, &listing, contents), omissions))
            .await?
    }

    async fn tree(
        &self,
        path: String,
        listing: Listing,
        has_token: bool,
        mut omissions: Omissions,
    ) -> ViewResult {
        let missing = HttpError::missing(format!("there is no znode {path:?}"));
        let contents = self.contents(has_token, &mut omissions).await?;
        let scan = self.handle.scan(NodeScan::new(path, listing, contents)).await?;
        omissions.is_truncated = scan.is_truncated();
        offload(move || Document::json(&scan.finish().ok_or(missing)?, omissions)).await?
    }

    async fn sessions(&self, listing: Listing, mut omissions: Omissions) -> ViewResult {
        let facts = self.facts(&mut omissions).await?;
        let scan = self.handle.scan(SessionScan::new(listing, facts)).await?;
        omissions.is_truncated = scan.is_truncated();
        offload(move || Document::json(&scan.finish(), omissions)).await?
    }

    async fn ended_sessions(&self, listing: Listing, mut omissions: Omissions) -> ViewResult {
        let facts = self.facts(&mut omissions).await?;
        let history: Vec<_> = (self.handle)
            .ask_in_slice(|driver| driver.replica.monitor().history.sessions().cloned().collect())
            .await?;
        offload(move || {
            Document::json(&views::ended_sessions(&history, &listing, &facts), omissions)
        })
        .await?
    }

    async fn session(
        &self,
        id: SessionId,
        listing: Listing,
        mut omissions: Omissions,
    ) -> ViewResult {
        let facts = self.facts(&mut omissions).await?;
        let scan = self.handle.scan(SessionDetailScan::new(id, listing.limit, facts)).await?;
        omissions.is_truncated = scan.is_truncated();
        let missing = || HttpError::missing(format!("no live or recent session is {id}"));
        let mut detail = offload(|| scan.finish()).await?.ok_or_else(missing)?;
        let answers = self.ask_all(Query::WatchedBy(id, listing), &mut omissions).await?;
        offload(move || {
            for (_, answer) in answers {
                if let Answer::WatchedBy(paths) = answer {
                    omissions.is_truncated |= views::are_paths_truncated(&paths);
                    detail.watched.extend(paths);
                }
            }
            Document::json(&detail, omissions)
        })
        .await?
    }

    async fn watches(&self, listing: Listing, mut omissions: Omissions) -> ViewResult {
        let answers = self.ask_all(Query::Watches(listing.clone()), &mut omissions).await?;
        offload(move || {
            let mut views = Vec::new();
            for (_, answer) in answers {
                if let Answer::Watches(view) = answer {
                    omissions.is_truncated |= views::are_paths_truncated(&view.top_paths);
                    views.push(view);
                }
            }
            Document::json(&views::merge_watches(views, &listing), omissions)
        })
        .await?
    }

    /// Decides whether the contents of znodes may be shown. If clients must authenticate,
    /// `world:anyone` does not include whoever can reach this port, so the admin token is needed.
    async fn contents(
        &self,
        has_token: bool,
        omissions: &mut Omissions,
    ) -> Result<Contents, HttpError> {
        let is_open = (self.handle)
            .ask(|driver| driver.replica.clients().settings().auth.required_schemes.is_empty())
            .await?;
        omissions.needs_token = !is_open && !has_token;
        Ok(if omissions.needs_token { Contents::Withheld } else { Contents::Shown })
    }

    /// Access to the data of znodes, with the rights of the request.
    async fn znodes(&self, has_token: bool) -> Result<Znodes, HttpError> {
        let mut omissions = Omissions::default();
        let reader = match self.contents(has_token, &mut omissions).await? {
            Contents::Withheld => Reader::Unauthenticated,
            Contents::Shown if has_token => Reader::Admin,
            Contents::Shown => Reader::Anyone,
        };
        Ok(Znodes::new(self.handle.clone(), reader, omissions))
    }

    async fn deadlocks(&self) -> Result<Deadlocks, HttpError> {
        let waits = self.handle.scan(WaitScan::default()).await?;
        if waits.is_empty() {
            return Ok(Deadlocks::default());
        }
        Ok(offload(|| waits.find_deadlocks()).await?)
    }

    /// Collects from every server what only that server knows about its sessions.
    async fn facts(&self, omissions: &mut Omissions) -> Result<ClusterFacts, HttpError> {
        let answers = self.ask_all(Query::SessionFacts, omissions).await?;
        let merged = offload(|| {
            let mut all = ClusterFacts::default();
            for (_, answer) in answers {
                if let Answer::SessionFacts(facts) = answer {
                    all.add(facts);
                }
            }
            all
        });
        Ok(merged.await?)
    }

    /// Sends `query` to every member, and adds those that do not answer to `omissions`.
    async fn ask_all(
        &self,
        query: Query,
        omissions: &mut Omissions,
    ) -> Result<Vec<(ServerId, Answer)>, HttpError> {
        let answers = self.peers.ask_all(query).await?;
        let members = self.handle.ask(|driver| driver.status().members()).await?;
        let ids = members.iter().map(|member| member.id);
        omissions.unanswered.extend(ids.filter(|&id| answers.iter().all(|(from, _)| *from != id)));
        Ok(answers)
    }
}
