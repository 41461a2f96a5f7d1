//! All of one server's logic, without I/O. `Replica` owns the store, Raft, the client connections
//! and the links to peers, and is the only code that calls them all.
//!
//! In each iteration of its loop, the driver must:
//! - call `handle_time`,
//! - give whatever has arrived to the other `handle_*` methods,
//! - call `step`,
//! - carry out and empty `Replica::output`, with the disk tasks in order,
//! - come back no later than `poll_timeout`.

/// Builds the `Context` that `Clients` needs. A method would borrow the whole replica. A macro
/// borrows only the fields that it reads, so `clients` can be borrowed mutably at the same time.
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

mod abandoned;
mod apply;
mod commit_delay;
mod digests;
mod forward;
mod health;
mod image;
mod invariants;
mod membership;
mod peers;
mod recording;
mod reports;
mod shadow;
mod snapshots;
mod status;
mod timers;
mod transfers;
mod upgrade;

pub use forward::ProposalSizes;
pub use health::{Fault, Halt};
pub use image::{Image, ImageLoader, replay};
pub use shadow::{ShadowCopy, shadow_index};
pub use snapshots::SnapshotPart;
pub use status::Role;
pub use transfers::Transfer;

use crate::clients::{ClientSettings, Clients, Context};
use crate::consensus::{Consensus, LogWrite, Recovered};
use crate::format::ClusterVersion;
use crate::history::{Recorder, Sink};
use crate::ids::{ConnectionId, Now, ServerId, SessionId};
use crate::links::{LinkFault, Links, PeerMessage};
use crate::liveness::{Agreement, Expiry, Lease};
use crate::observe::Monitor;
use crate::observe::record::Record;
use crate::store::Store;
use crate::store::command::{Control, Settings};
use crate::store::effects::Effects;
use crate::store::members::Member;
use abandoned::Abandoned;
use digests::Digests;
use forward::Forwarding;
use health::Health;
use shadow::Shadow;
use snapshots::Snapshots;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use timers::Timers;
use transfers::Transfers;
use upgrade::Upgrade;

/// A slice of this much takes about a millisecond.
pub const DEFAULT_SLICE_WORK: usize = 2048;

#[derive(Clone, Debug)]
pub struct ReplicaSettings {
    pub id: ServerId,
    /// The members in this server's own config, which may differ from those in the store.
    pub members: Vec<Member>,
    /// Where this server listens for clients, if its line in `members` does not say.
    pub client_address: String,
    /// `ClusterVersion::NEWEST`, unless a test plays an older program.
    pub newest_version: ClusterVersion,
    pub clients: ClientSettings,
    /// The settings that this server replicates to the whole cluster while it leads.
    pub shared: Settings,
    pub sweep_interval_us: u64,
    pub exports_spans: bool,
    pub audits: bool,
    /// Whether the audit log has the writes by which agents and rollouts keep their own records.
    pub audits_bookkeeping: bool,
    /// A snapshot is taken after this much log, or half the last snapshot's size if that is more.
    pub snapshot_after_bytes: u64,
    /// The most log that the leader keeps in memory for a lagging follower. Older entries are read
    /// back from the disk.
    pub retained_log_bytes: usize,
    /// About how much one step applies, so that a long entry does not delay reads. A simple write
    /// counts as 2. It must not be 0.
    pub slice_work: usize,
}

impl ReplicaSettings {
    /// Returns `members` with this server's client address filled in. If the config lists no
    /// members, this server is the only one.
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

/// Work for the log on disk. The driver must perform these tasks in order.
#[derive(Debug)]
pub enum DiskTask {
    Append(LogWrite),
    /// The snapshot given to `handle_snapshot` replaces everything written so far.
    Install,
    /// Write this version into the files from now on, so that older releases refuse them. Answer
    /// with `handle_version_saved`.
    SetVersion(ClusterVersion),
    /// No follower needs entries up to this index. Files that hold no later one may be deleted,
    /// once a snapshot covers them.
    Trim {
        through_index: u64,
    },
    /// Read the log from this entry on, for a lagging follower. Answer with `handle_log_read`.
    Read {
        index: u64,
        term: u64,
    },
}

/// An event to log for the operator, or the result of an administrator's request.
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

/// What `step` and the handlers ask the driver to do. The driver must empty each field.
#[derive(Default)]
pub struct Output {
    /// Peers to connect to. Answer each with `handle_dial_ended`.
    pub dials: Vec<ServerId>,
    /// Links that the replica has dropped, and whose sockets are to be closed.
    pub closed_links: Vec<(ServerId, LinkFault)>,
    pub disk: Vec<DiskTask>,
    pub transfers: Vec<Transfer>,
    pub notices: Vec<Notice>,
    /// The records that this server's own commands caused. Every replica computes every record, but
    /// only one outputs it, so that the cluster counts it once.
    pub records: Vec<Arc<Record>>,
    pub spans_dropped: u64,
}

pub struct Replica {
    settings: ReplicaSettings,
    store: Store,
    monitor: Monitor,
    recorder: Option<Recorder>,
    /// Set if this replica copies Apache ZooKeeper, and is no server.
    shadow: Option<Box<Shadow>>,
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
    last_change_index: u64,
    /// While an entry is partly applied: the size of the commands that are left of it.
    unapplied_bytes: Option<usize>,
    /// The slice after a long one is left out, so that the reads that arrived meanwhile are
    /// answered without waiting for a second one.
    was_slice_long: bool,
    /// This server, and the peers whose links are live.
    live_servers: Vec<ServerId>,
    abandoned: Abandoned,
    /// The connections whose `reconfig` is not yet answered, each with its deadline.
    held_reconfigs: HashMap<ConnectionId, u64>,
    /// This and the next two fields are buffers that are reused to save allocations. They carry no
    /// state between calls.
    effects: Effects,
    records: Vec<Record>,
    received: Vec<PeerMessage>,
    now: Now,
    pub output: Output,
}

impl Replica {
    /// `secret` must be random, and new at each start.
    pub fn new(
        settings: ReplicaSettings,
        image: Image,
        recovered: Recovered,
        secret: [u8; 32],
        now: Now,
    ) -> Result<Self, raft::Error> {
        Self::with_history(settings, image, recovered, secret, now, None)
    }

    /// Like `new`, but gives `history` a record of all that is applied, beginning with the entries
    /// in `recovered`.
    pub fn with_history(
        settings: ReplicaSettings,
        image: Image,
        recovered: Recovered,
        secret: [u8; 32],
        now: Now,
        history: Option<Box<dyn Sink>>,
    ) -> Result<Self, raft::Error> {
        let Image { position, store, monitor } = image;
        let is_new_cluster = position.index == 1 && recovered.hard_state.term <= 1;
        // Only a process that has seen its cluster start may finalize the version by itself.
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
            recorder: None,
            shadow: None,
            lease: Lease::default(),
            expiry: Expiry::default(),
            agreement: Agreement::default(),
            health: Health::default(),
            transfers: Transfers::default(),
            leadership: (None, 0),
            leader_committed_index: 0,
            last_change_index: 0,
            unapplied_bytes: None,
            was_slice_long: false,
            live_servers: Vec::new(),
            abandoned: Abandoned::default(),
            held_reconfigs: HashMap::new(),
            effects: Effects::default(),
            records: Vec::new(),
            received: Vec::new(),
            now,
            output: Output::default(),
        };
        replica.abandoned.last_index_at_start = replica.last_index();
        if let Some(sink) = history {
            replica.start_recording(sink);
        }
        replica.open_outbox();
        replica.propagate_version();
        while replica.has_consensus_work() {
            replica.advance();
        }
        replica.maintain_links();
        replica.consensus.campaign_soon(None, now.steady_us);
        Ok(replica)
    }

    /// Sets the current time. Call it before the other handlers and `step`.
    pub fn handle_time(&mut self, now: Now) {
        self.now = now;
    }

    /// The client connections, and the context that their methods take.
    pub fn clients_mut(&mut self) -> (&mut Clients, Context<'_>) {
        let context = context!(self);
        (&mut self.clients, context)
    }

    /// Reports that every `LogWrite` up to `number` is on the disk. A leader's links then have output
    /// that followers wait for, which should be sent before the next `step`.
    pub fn handle_synced(&mut self, number: u64) {
        self.health.ticks_without_sync = 0;
        self.consensus.handle_synced(number);
        if !self.is_halted() {
            self.announce_sync();
        }
    }

    /// Applies a reloaded config. The id, the members and the client address keep the values that
    /// they had at the start.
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

    /// Acts on everything that the handlers have received: runs the timers, proposes batches, and
    /// applies committed entries.
    pub fn step(&mut self) {
        if self.is_shadow() {
            return self.step_shadow();
        }
        self.run_timers();
        self.check_leadership_change();
        self.finalize_new_cluster();
        self.send_batches();
        if self.has_consensus_work() {
            self.advance();
            self.note_commit_time();
        }
        // This comes after Raft's messages are queued, because a follower answers a beat only once
        // it knows who leads.
        if std::mem::take(&mut self.timers.is_first_beat_due) && self.consensus.is_leader() {
            self.beat();
        }
        if !self.is_mid_entry()
            && let Some(recorder) = &mut self.recorder
        {
            recorder.flush_if_due(&self.store, self.now.steady_us);
        }
        self.release_reconfig_replies();
        let (clients, context) = self.clients_mut();
        clients.resume_waiting(context);
        clients.remove_some_watches(context.now);
    }

    /// Writes the commit index to the disk. Call it at shutdown, after the last step, so that a
    /// restart without a quorum can serve everything that was applied.
    pub fn write_commit_index(&mut self) {
        self.consensus.write_commit_index();
        if self.has_consensus_work() {
            self.advance();
        }
    }

    /// When `step` is next needed if nothing arrives, on the steady clock.
    pub fn poll_timeout(&self) -> u64 {
        if self.is_shadow() {
            return self.timers.next_tick_us;
        }
        if self.can_send_batches()
            || self.has_consensus_work()
            || self.clients.has_watches_to_remove()
        {
            return self.now.steady_us;
        }
        let timeouts = [self.consensus.timeout_us(), self.commit_delay_end_us()];
        timeouts.into_iter().flatten().fold(self.timers.next_tick_us, u64::min)
    }

    fn has_consensus_work(&self) -> bool {
        !self.is_halted() && self.consensus.has_work() && !self.is_shadow()
    }

    /// Takes Raft's pending work: queues its messages and disk writes, and applies a slice of
    /// the committed entries.
    fn advance(&mut self) {
        let work = self.consensus.poll();
        for (to, message) in work.messages {
            self.links.send(to, PeerMessage::Raft(message));
        }
        self.announce_sync();
        self.output.disk.extend(work.write.map(DiskTask::Append));
        self.output.disk.extend(work.read.map(|(index, term)| DiskTask::Read { index, term }));
        self.apply_slice();
        for follower in work.snapshot_wanted {
            self.transfers.want_for(follower);
        }
    }

    /// On the leader: tells the other voters how far it has synced, if there is news.
    fn announce_sync(&mut self) {
        let Some(index) = self.consensus.poll_announcement() else { return };
        let term = self.consensus.term();
        for &voter in self.consensus.applied().voters.iter().filter(|&&id| id != self.settings.id) {
            self.links.send(voter, PeerMessage::LeaderSynced { index, term });
        }
    }

    /// Acts on a change of leader or term.
    fn check_leadership_change(&mut self) {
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

    /// Submits an administrator's control. A `Notice::Administered` with the control's ticket
    /// later gives the result. Returns false, and submits nothing, if this server is not serving.
    pub fn submit_admin(&mut self, control: Control) -> bool {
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
