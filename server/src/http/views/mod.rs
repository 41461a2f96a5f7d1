//! Builds the responses of the read-only routes. Any server answers for the whole cluster, by
//! querying its peers.
//!
//! Invariant: the driver works on a view only in time slices. Sorting, searching and encoding a
//! list go through `offload`, so they block neither the driver nor the `tasks` thread.

mod ended;
mod findings;
mod lanes;
mod load;
mod locks;
mod records;
mod search;
mod sessions;
mod timeline;
mod tree;
mod watches;

pub(super) use lanes::LanesQuery;
pub(super) use load::LoadView;
pub(super) use timeline::TimelineQuery;

use super::document::{Document, Omissions};
use super::fleet::{self, EditCache, Znodes};
use super::reply::HttpError;
use super::shadow;
use crate::driver::Handle;
use crate::history::History;
use crate::instance::Instance;
use crate::metrics;
use crate::peers::{Answer, Peers, Query};
use crate::status::{self, offload};
use paddock_core::ids::{ServerId, SessionId};
use paddock_core::observe::views::{ClusterFacts, Contents, EndedQuery, Listing, Reader};
use paddock_core::view::{ClusterView, HitKind};
use prometheus::TextEncoder;
use std::sync::Arc;

/// What a request asks for. Requests for equal views share one response.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum View {
    Metrics,
    Command(&'static str),
    Cluster,
    Findings {
        listing: Listing,
        with_fleet: bool,
        has_token: bool,
    },
    Deadlocks {
        listing: Listing,
        lock: Option<String>,
        session: Option<SessionId>,
    },
    Locks {
        listing: Listing,
        path: Option<String>,
        holders_offset: usize,
        has_token: bool,
    },
    Handoffs {
        query: EndedQuery,
        has_token: bool,
    },
    Lanes {
        query: LanesQuery,
        has_token: bool,
    },
    Tree {
        path: String,
        listing: Listing,
        cursor: Option<String>,
        wants_bytes: bool,
        has_token: bool,
    },
    Search {
        listing: Listing,
        kinds: Vec<HitKind>,
        has_token: bool,
    },
    Timeline {
        query: TimelineQuery,
        has_token: bool,
    },
    Sessions(Listing),
    EndedSessions(EndedQuery),
    Session(SessionId, Listing),
    Watches(Listing),
    Watchers(String, Listing),
    Fleet {
        listing: Listing,
        has_token: bool,
    },
    Set {
        path: String,
        has_token: bool,
    },
    Load {
        view: LoadView,
        has_token: bool,
    },
}

type ViewResult = Result<Document, HttpError>;

#[derive(Clone)]
pub(super) struct Views {
    pub handle: Handle,
    pub peers: Peers,
    pub history: History,
    pub instance: Arc<Instance>,
    pub edits: EditCache,
}

impl Views {
    pub async fn make(self, view: View) -> ViewResult {
        self.handle.retry_if_replaced(|| self.make_once(view.clone())).await
    }

    async fn make_once(&self, view: View) -> ViewResult {
        let needs_quorum = match &view {
            View::Metrics
            | View::Command(_)
            | View::Cluster
            | View::Findings { .. }
            | View::Watches(_)
            | View::Watchers(..) => false,
            View::Load { view, .. } => view.needs_quorum(),
            _ => true,
        };
        if needs_quorum && !self.handle.ask(|driver| driver.replica.is_serving()).await? {
            return Err(HttpError::not_serving());
        }
        let mut omissions = Omissions::default();
        match view {
            View::Metrics => self.metrics().await,
            View::Command(name) => self.command(name).await,
            View::Cluster => {
                let cluster = self.cluster(&mut omissions).await?;
                Document::json(&cluster, omissions)
            }
            View::Findings { listing, with_fleet, has_token } => {
                self.findings(listing, with_fleet, has_token).await
            }
            View::Deadlocks { listing, lock, session } => {
                self.list_deadlocks(listing, lock, session).await
            }
            View::Locks { listing, path, holders_offset, has_token } => {
                self.locks(listing, path, holders_offset, has_token).await
            }
            View::Handoffs { query, has_token } => self.handoffs(query, has_token).await,
            View::Lanes { query, has_token } => self.lanes(query, has_token).await,
            View::Tree { path, listing, cursor, wants_bytes, has_token } => {
                self.tree(path, listing, cursor, wants_bytes, has_token).await
            }
            View::Search { listing, kinds, has_token } => {
                self.search(listing, kinds, has_token).await
            }
            View::Timeline { query, has_token } => self.timeline(query, has_token).await,
            View::Sessions(listing) => self.sessions(listing).await,
            View::EndedSessions(query) => self.ended_sessions(query).await,
            View::Session(id, listing) => self.session(id, listing).await,
            View::Watches(listing) => self.watches(listing).await,
            View::Watchers(path, listing) => self.watchers(path, listing).await,
            View::Fleet { listing, has_token } => {
                fleet::overview(self.znodes(has_token).await?, &self.edits, listing).await
            }
            View::Set { path, has_token } => {
                fleet::set(self.znodes(has_token).await?, &self.edits, &path).await
            }
            View::Load { view, has_token } => self.load(view, has_token).await,
        }
    }

    async fn metrics(&self) -> ViewResult {
        let is_leading = self.handle.ask(|driver| driver.replica.is_leading()).await?;
        let deadlocks = if is_leading { self.deadlocks().await?.views.len() } else { 0 };
        let registry = (self.handle)
            .ask_in_slice(move |d| d.metrics.refresh(&mut d.replica, &d.instance, deadlocks))
            .await?;
        // The series are few, so they are encoded here. A server that is only scraped then starts
        // no further thread.
        let mut families = registry.gather();
        if let Some(shadow) = self.instance.shadow() {
            families = metrics::of_shadow(families, &shadow.view, is_leading);
        }
        let text = TextEncoder::new().encode_to_string(&families);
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

    async fn cluster(&self, omissions: &mut Omissions) -> Result<ClusterView, HttpError> {
        let answers = self.ask_all(Query::Status, omissions).await?;
        let deadlocks = self.deadlocks().await?.views.len();
        let mut cluster = self.handle.ask_in_slice(move |d| d.status().cluster(deadlocks)).await?;
        for (id, answer) in answers {
            let member = cluster.members.iter_mut().find(|member| member.id == id);
            if let (Some(member), Answer::Status { role, status }) = (member, answer) {
                member.role = role;
                member.status = Some(status);
            }
        }
        if let Some(status) = self.instance.shadow() {
            shadow::describe(&mut cluster, status);
        }
        Ok(cluster)
    }

    fn is_shadow(&self) -> bool {
        self.instance.shadow.is_some()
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
        omissions.needs_token = !has_token && (!is_open || self.instance.may_have_missed_acls());
        Ok(if omissions.needs_token { Contents::Withheld } else { Contents::Shown })
    }

    /// Access to the data of znodes, with the rights of the request.
    async fn znodes(&self, has_token: bool) -> Result<Znodes, HttpError> {
        let mut omissions = Omissions::default();
        let reader = self.reader(has_token, &mut omissions).await?;
        Ok(Znodes::new(self.handle.clone(), reader, omissions))
    }

    async fn reader(
        &self,
        has_token: bool,
        omissions: &mut Omissions,
    ) -> Result<Reader, HttpError> {
        Ok(match self.contents(has_token, omissions).await? {
            Contents::Withheld => Reader::Unauthenticated,
            Contents::Shown if has_token => Reader::Admin,
            Contents::Shown => Reader::Anyone,
        })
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
        let mut facts = merged.await?;
        if self.is_shadow() {
            facts.shadow_connections = self.handle.ask(|d| d.replica.shadow_connections()).await?;
        }
        Ok(facts)
    }

    /// Sends `query` to every member, and adds those that do not answer to `omissions`.
    async fn ask_all(
        &self,
        query: Query,
        omissions: &mut Omissions,
    ) -> Result<Vec<(ServerId, Answer)>, HttpError> {
        let outdated = self.peers.too_old_for(&query).await?;
        let answers = self.peers.ask_all(query).await?;
        let members = self.handle.ask(|driver| driver.status().members()).await?;
        let ids = members.iter().map(|member| member.id).filter(|id| !outdated.contains(id));
        omissions.unanswered.extend(ids.filter(|&id| answers.iter().all(|(from, _)| *from != id)));
        omissions.outdated.extend(outdated);
        Ok(answers)
    }
}
