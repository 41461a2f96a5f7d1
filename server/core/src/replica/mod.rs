//! One server's logic, whole: `handle_*` in, `poll_*` out. A driver hands it whatever has arrived,
//! calls `step`, and carries out what it then asks for.

mod apply;
mod forward;
mod image;
mod peers;
mod snapshots;
mod status;
mod timers;

pub use image::{Image, ImageLoader};
pub use peers::PeerMessage;
pub use snapshots::{SnapshotPart, Transfer};
pub use status::Role;

use crate::clients::{ClientSettings, Clients, Context};
use crate::consensus::{Consensus, LogWrite, Recovered};
use crate::format::ClusterVersion;
use crate::ids::{Now, ServerId, SessionId};
use crate::liveness::{Expiry, Lease};
use crate::observe::Monitor;
use crate::observe::record::Record;
use crate::store::Store;
use crate::store::command::{Control, Settings};
use crate::store::effects::Effects;
use crate::store::members::Member;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct ReplicaSettings {
    pub id: ServerId,
    /// As this server's own config lists them.
    pub members: Vec<Member>,
    /// Where this server listens for clients, if its line in `members` does not say.
    pub client_address: String,
    /// `ClusterVersion::NEWEST`, unless a test plays an older program.
    pub newest_version: ClusterVersion,
    pub clients: ClientSettings,
    pub shared: Settings,
    pub sweep_interval_us: u64,
    pub exports_spans: bool,
    pub audits: bool,
    /// A snapshot is taken after this much log, or half the last snapshot's size if that is more.
    pub snapshot_after_bytes: u64,
    /// The most log that the leader keeps in memory for a lagging follower.
    pub retained_log_bytes: usize,
}

impl ReplicaSettings {
    /// With this server among them, and its client address filled in.
    pub fn completed_members(&self) -> Vec<Member> {
        let mut members = self.members.clone();
        if members.is_empty() {
            members.push(Member { id: self.id, ..Member::default() });
        }
        for own in members.iter_mut().filter(|m| m.id == self.id && m.client.is_empty()) {
            own.client = self.client_address.clone();
        }
        members
    }
}

/// For the log's writer, in order.
#[derive(Debug)]
pub enum DiskTask {
    Append(LogWrite),
    /// The snapshot given to `handle_snapshot` replaces everything written so far.
    Install,
    /// From here on, files bear this version, so that older programs refuse them. To be answered
    /// with `handle_version_saved`.
    SetVersion(ClusterVersion),
    /// No follower needs entries up to this index. Files that hold no later one may be deleted,
    /// once a snapshot covers them.
    Trim {
        through_index: u64,
    },
    /// A follower needs the log from this entry on. To be answered with `handle_log_read`.
    Read {
        index: u64,
        term: u64,
    },
}

/// Something for the operator, or for an administrator who waits.
#[derive(Debug)]
pub enum Notice {
    Leader { leader: Option<ServerId>, term: u64 },
    Diverged { index: u64 },
    Unreadable { index: u64 },
    OverQuota { path: String },
    Administered { ticket: u64, result: Result<(), String> },
    Audit(Box<Audit>),
}

#[derive(Debug)]
pub struct Audit {
    pub session: SessionId,
    pub address: Option<SocketAddr>,
    pub identities: Vec<String>,
    pub action: &'static str,
    pub path: String,
    pub zxid: crate::ids::Zxid,
}

/// What `step` and the handlers have asked for. The driver empties each.
#[derive(Default)]
pub struct Output {
    pub messages: Vec<(ServerId, PeerMessage)>,
    pub disk: Vec<DiskTask>,
    pub transfers: Vec<Transfer>,
    pub notices: Vec<Notice>,
    /// Those of this server's own commands, so that over the cluster each is counted once.
    pub records: Vec<Arc<Record>>,
    pub spans_dropped: u64,
}

pub struct Replica {
    settings: ReplicaSettings,
    store: Store,
    monitor: Monitor,
    consensus: Consensus,
    clients: Clients,
    lease: Lease,
    expiry: Expiry,
    stream: forward::Stream,
    snapshots: snapshots::Snapshots,
    timers: timers::Timers,
    /// The (leader, term) last acted on.
    leadership: (Option<ServerId>, u64),
    /// This replica's digest after each recent entry, by index.
    digests: VecDeque<(u64, u64)>,
    diverged: bool,
    leader_committed_index: u64,
    effects: Effects,
    records: Vec<Record>,
    now: Now,
    pub output: Output,
}

impl Replica {
    /// `secret` is random, and new at each start.
    pub fn new(
        settings: ReplicaSettings,
        image: Image,
        recovered: Recovered,
        secret: [u8; 32],
        now: Now,
    ) -> Result<Self, raft::Error> {
        let Image { position, store, monitor } = image;
        let snapshots = snapshots::Snapshots::new(position.index, &store);
        let mut replica = Self {
            consensus: Consensus::new(
                settings.id,
                position,
                recovered,
                settings.retained_log_bytes,
            )?,
            clients: Clients::new(settings.clients.clone(), secret, settings.exports_spans),
            stream: forward::Stream::new(xxhash_rust::xxh3::xxh3_64(&secret)),
            timers: timers::Timers::new(now),
            settings,
            store,
            monitor,
            snapshots,
            lease: Lease::default(),
            expiry: Expiry::default(),
            leadership: (None, 0),
            digests: VecDeque::new(),
            diverged: false,
            leader_committed_index: 0,
            effects: Effects::default(),
            records: Vec::new(),
            now,
            output: Output::default(),
        };
        replica.open_stream();
        while replica.consensus.has_work() {
            replica.advance();
        }
        replica.consensus.campaign_soon(None, now.steady_us);
        Ok(replica)
    }

    /// Comes first in each turn.
    pub fn handle_time(&mut self, now: Now) {
        self.now = now;
    }

    /// The connections, with what their methods need to know.
    pub fn clients_mut(&mut self) -> (&mut Clients, Context<'_>) {
        let context = Context {
            store: &self.store,
            now: self.now,
            lease_age_us: self.lease_age_us(),
            voters: &self.consensus.applied().voters,
            live_servers: &self.consensus.applied().voters,
        };
        (&mut self.clients, context)
    }

    pub fn handle_synced(&mut self, number: u64) {
        self.consensus.handle_synced(number);
    }

    /// Takes up a changed config. The id and the members stay as they were at the start.
    pub fn set_settings(&mut self, settings: ReplicaSettings) {
        self.clients.set_settings(settings.clients.clone(), settings.exports_spans);
        self.settings = ReplicaSettings {
            id: self.settings.id,
            members: std::mem::take(&mut self.settings.members),
            client_address: std::mem::take(&mut self.settings.client_address),
            ..settings
        };
    }

    pub fn settings(&self) -> &ReplicaSettings {
        &self.settings
    }

    pub fn handle_version_saved(&mut self, _version: ClusterVersion) {}

    pub fn handle_log_read(&mut self, _index: u64, _entries: Vec<crate::consensus::Entry>) {}

    pub fn step(&mut self) {
        self.run_timers();
        self.follow_leadership();
        self.send_batches();
        if self.consensus.has_work() {
            self.advance();
        }
        let (clients, context) = self.clients_mut();
        clients.resume_waiting(context);
        clients.remove_some_watches(context.now);
    }

    /// Comes after the last turn, so that a start without a quorum serves all that was applied.
    pub fn write_commit_index(&mut self) {
        self.consensus.write_commit_index();
        self.advance();
    }

    /// When `step` is next needed if nothing arrives, on the steady clock.
    pub fn poll_timeout(&self) -> u64 {
        let can_send = self.clients.outbox.has_unsent() && self.consensus.leader().is_some();
        if can_send || self.consensus.has_work() || self.clients.has_watches_to_remove() {
            return self.now.steady_us;
        }
        self.timers.next_tick_us.min(self.consensus.timeout_us().unwrap_or(u64::MAX))
    }

    fn advance(&mut self) {
        let work = self.consensus.poll();
        let messages =
            work.messages.into_iter().map(|(to, message)| (to, PeerMessage::Raft(message)));
        self.output.messages.extend(messages);
        self.output.disk.extend(work.write.map(DiskTask::Append));
        for entry in &work.committed {
            self.apply_entry(entry);
        }
        for follower in work.snapshot_wanted {
            self.snapshots.want_for(follower, self.consensus.applied().index);
        }
    }

    /// Acts on a change of leader or term.
    fn follow_leadership(&mut self) {
        let leadership = (self.consensus.leader(), self.consensus.term());
        let (leader, term) = leadership;
        if std::mem::replace(&mut self.leadership, leadership) == leadership {
            return;
        }
        self.output.notices.push(Notice::Leader { leader, term });
        self.lease.handle_new_leader();
        self.stream.handle_new_leader();
        self.resend();
        self.expiry = Expiry::default();
        if self.consensus.is_leader() {
            for (id, session) in self.store.state.sessions.iter() {
                self.expiry.start(id, session.timeout_ms, self.now.steady_us);
            }
            self.beat();
        }
    }

    /// For a control with a ticket, which a `Notice::Administered` then answers. False if it
    /// cannot be tried now.
    pub fn administer(&mut self, control: Control) -> bool {
        let possible = self.is_serving();
        if possible {
            self.clients.outbox.control(control);
        }
        possible
    }

    /// Records below `serial` have reached the collector.
    pub fn handle_exported(&mut self, serial: u64) {
        self.timers.exported_serial = serial;
    }
}

/// A stopped server's state with its whole log applied, entries not known to be committed included.
/// `None` if an entry cannot be read.
pub fn replay(mut image: Image, log: &Recovered) -> Option<Image> {
    let mut effects = Effects::default();
    let mut records = Vec::new();
    for entry in log.entries.iter().filter(|entry| !entry.changes_voters && !entry.data.is_empty())
    {
        let mut batch = crate::store::command::Batch::parse(&entry.data).ok()?;
        if !image.store.admit(batch.id) {
            continue;
        }
        let stamp =
            crate::store::Stamp { batch: batch.id, term: entry.term, time_us: batch.time_us };
        while let Some(command) = batch.next_command().ok()? {
            image.store.apply(&command, &stamp, &mut effects);
            image.monitor.handle_effects(&effects, &image.store, stamp.time_us, &mut records);
            records.clear();
        }
    }
    Some(image)
}
