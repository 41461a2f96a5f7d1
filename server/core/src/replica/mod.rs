//! One server's logic, whole: `handle_*` in, `poll_*` out. A driver hands it whatever has arrived,
//! calls `step`, and carries out what it then asks for.

/// What connections need to know of a replica. As a macro it borrows only the fields that it reads,
/// which leaves `clients` free to be changed.
macro_rules! context {
    ($replica:ident) => {
        Context {
            store: &$replica.store,
            now: $replica.now,
            lease_age_us: $replica.lease_age_us(),
            voters: &$replica.consensus.applied().voters,
            live_servers: &$replica.live_servers,
        }
    };
}

mod apply;
mod digests;
mod forward;
mod health;
mod image;
mod invariants;
mod membership;
mod peers;
mod reports;
mod snapshots;
mod status;
mod timers;
mod transfers;
mod upgrade;

pub use health::{Fault, Halt};
pub use image::{Image, ImageLoader, replay};
pub use snapshots::SnapshotPart;
pub use status::Role;
pub use transfers::Transfer;

use crate::clients::{ClientSettings, Clients, Context};
use crate::consensus::{Consensus, LogWrite, Recovered};
use crate::format::ClusterVersion;
use crate::ids::{ConnectionId, Now, ServerId, SessionId};
use crate::links::{LinkFault, Links, PeerMessage};
use crate::liveness::{Agreement, Expiry, Lease};
use crate::observe::Monitor;
use crate::observe::record::Record;
use crate::store::Store;
use crate::store::command::{Control, Settings};
use crate::store::effects::Effects;
use crate::store::members::Member;
use crate::view::WatchCounts;
use digests::Digests;
use forward::Forwarding;
use health::Health;
use snapshots::Snapshots;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use timers::Timers;
use transfers::Transfers;
use upgrade::Upgrade;

/// So that catching up does not starve the sockets. A step applies at least one entry.
const APPLY_BYTES_PER_STEP: u64 = 1 << 20;
/// Sending about this many events costs as much as applying one small write.
const EVENTS_PER_WRITE_COST: usize = 32;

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
    /// The most log that the leader keeps in memory for a lagging follower. More is read back.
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
    Unreadable { index: u64 },
    OverQuota { path: String },
    Administered { ticket: u64, result: Result<(), String> },
    Audit(Box<Audit>),
}

#[derive(Debug)]
pub struct Audit {
    pub session: SessionId,
    pub address: Option<SocketAddr>,
    pub identities: Arc<[String]>,
    pub action: &'static str,
    pub path: String,
    pub zxid: crate::ids::Zxid,
}

/// What `step` and the handlers have asked for. The driver empties each.
#[derive(Default)]
pub struct Output {
    /// Peers to call for a link. Each is to be answered with `handle_dial_ended`.
    pub dials: Vec<ServerId>,
    /// Links that the replica has given up.
    pub closed_links: Vec<(ServerId, LinkFault)>,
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
    links: Links,
    lease: Lease,
    expiry: Expiry,
    agreement: Agreement,
    digests: Digests,
    health: Health,
    forwarding: Forwarding,
    snapshots: Snapshots,
    transfers: Transfers,
    upgrade: Upgrade,
    timers: Timers,
    /// The (leader, term) last acted on.
    leadership: (Option<ServerId>, u64),
    leader_committed_index: u64,
    /// The last applied entry that held more than a `RecordSynced`.
    last_news_index: u64,
    /// This server, and the peers whose links are live.
    live_servers: Vec<ServerId>,
    /// The connections whose `reconfig` is not yet answered, each with its deadline.
    held_reconfigs: HashMap<ConnectionId, u64>,
    /// These three are reused, and hold nothing between calls.
    effects: Effects,
    records: Vec<Record>,
    received: Vec<PeerMessage>,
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
        let is_new_cluster = position.index == 1 && recovered.hard_state.term <= 1;
        let first_version = is_new_cluster.then_some(settings.newest_version);
        let mut replica = Self {
            snapshots: Snapshots::new(position.clone(), &store),
            digests: Digests::new(position.index, store.digest()),
            consensus: Consensus::new(
                settings.id,
                position,
                recovered,
                settings.retained_log_bytes,
            )?,
            clients: Clients::new(settings.clients.clone(), secret, settings.exports_spans),
            links: Links::new(settings.id, store.state.version),
            forwarding: Forwarding::new(xxhash_rust::xxh3::xxh3_64(&secret)),
            upgrade: Upgrade::new(first_version, store.state.version),
            timers: Timers::new(now),
            settings,
            store,
            monitor,
            lease: Lease::default(),
            expiry: Expiry::default(),
            agreement: Agreement::default(),
            health: Health::default(),
            transfers: Transfers::default(),
            leadership: (None, 0),
            leader_committed_index: 0,
            last_news_index: 0,
            live_servers: Vec::new(),
            held_reconfigs: HashMap::new(),
            effects: Effects::default(),
            records: Vec::new(),
            received: Vec::new(),
            now,
            output: Output::default(),
        };
        replica.open_outbox();
        replica.follow_version();
        while replica.has_consensus_work() {
            replica.advance();
        }
        replica.tend_links();
        replica.consensus.campaign_soon(None, now.steady_us);
        Ok(replica)
    }

    /// Comes before the other handlers and `step`.
    pub fn handle_time(&mut self, now: Now) {
        self.now = now;
    }

    /// The connections, with what their methods need to know.
    pub fn clients_mut(&mut self) -> (&mut Clients, Context<'_>) {
        let context = context!(self);
        (&mut self.clients, context)
    }

    pub fn handle_synced(&mut self, number: u64) {
        self.health.ticks_without_sync = 0;
        self.consensus.handle_synced(number);
    }

    /// Takes up a changed config. The id and the members stay as they were at the start.
    pub fn set_settings(&mut self, settings: ReplicaSettings) {
        self.settings = ReplicaSettings {
            id: self.settings.id,
            members: std::mem::take(&mut self.settings.members),
            client_address: std::mem::take(&mut self.settings.client_address),
            ..settings
        };
        self.update_client_settings();
    }

    pub fn settings(&self) -> &ReplicaSettings {
        &self.settings
    }

    pub fn step(&mut self) {
        self.run_timers();
        self.follow_leadership();
        self.finalize_new_cluster();
        self.send_batches();
        if self.has_consensus_work() {
            self.advance();
        }
        // Raft's own messages go first: followers answer a beat only once they know who leads.
        if std::mem::take(&mut self.timers.is_first_beat_due) && self.consensus.is_leader() {
            self.beat();
        }
        self.release_reconfig_answers();
        let (clients, context) = self.clients_mut();
        clients.resume_waiting(context);
        clients.remove_some_watches(context.now);
    }

    /// Comes after the last step, so that a start without a quorum serves all that was applied.
    pub fn write_commit_index(&mut self) {
        self.consensus.write_commit_index();
        if self.has_consensus_work() {
            self.advance();
        }
    }

    /// When `step` is next needed if nothing arrives, on the steady clock.
    pub fn poll_timeout(&self) -> u64 {
        if self.can_send_batches()
            || self.has_consensus_work()
            || self.clients.has_watches_to_remove()
        {
            return self.now.steady_us;
        }
        self.timers.next_tick_us.min(self.consensus.timeout_us().unwrap_or(u64::MAX))
    }

    fn has_consensus_work(&self) -> bool {
        !self.is_halted() && self.consensus.has_work()
    }

    fn advance(&mut self) {
        // Watches that outlive their event can fire for every write, which multiplies its cost.
        let watches = WatchCounts::from(self.clients.watches.counts());
        let cost_factor = 1 + (watches.persistent + watches.recursive) / EVENTS_PER_WRITE_COST;
        let work = self.consensus.poll(APPLY_BYTES_PER_STEP / cost_factor as u64);
        for (to, message) in work.messages {
            self.links.send(to, PeerMessage::Raft(message));
        }
        self.output.disk.extend(work.write.map(DiskTask::Append));
        self.output.disk.extend(work.read.map(|(index, term)| DiskTask::Read { index, term }));
        for entry in &work.committed {
            self.apply_entry(entry);
        }
        for follower in work.snapshot_wanted {
            self.transfers.want_for(follower);
        }
    }

    /// Acts on a change of leader or term.
    fn follow_leadership(&mut self) {
        let leadership = (self.consensus.leader(), self.consensus.term());
        if std::mem::replace(&mut self.leadership, leadership) == leadership {
            return;
        }
        let (leader, term) = leadership;
        self.output.notices.push(Notice::Leader { leader, term });
        self.lease.handle_new_leader();
        self.forwarding.handle_new_leader();
        self.resend();
        self.agreement = Agreement::default();
        self.health.disputes_leader = None;
        self.expiry = Expiry::default();
        if self.consensus.is_leader() {
            for (id, session) in self.store.state.sessions.iter() {
                self.expiry.start(id, session.timeout_ms, self.now.steady_us);
            }
            self.timers.is_first_beat_due = true;
        }
    }

    /// For a control with a ticket, which a `Notice::Administered` then answers. False if it
    /// cannot be tried now.
    pub fn administer(&mut self, control: Control) -> bool {
        let is_possible = self.is_serving();
        if is_possible {
            self.clients.outbox.control(control);
        }
        is_possible
    }

    /// Records below `serial` have reached the collector.
    pub fn handle_exported(&mut self, serial: u64) {
        self.timers.exported_serial = serial;
    }
}
