//! The driver owns the replica and does its I/O. In each loop iteration it reads what has arrived,
//! steps the replica and sends the output, so that many requests share one sync or system call.
//!
//! Invariants:
//! - One thread at a time runs the driver (see `event_loop`). Other threads reach it only through a
//!   `Handle`.
//! - An iteration does a bounded amount of work, and never waits for a sync of the log.
//! - After a failure is recorded no further iteration runs, and `Driver::run` returns the error.

mod busy_poll;
mod certificates;
mod event_loop;
mod handle;
mod kerberos_logins;
mod known_peers;
mod links;
mod log_messages;
mod problems;
mod sockets;
mod standby_waker;
mod storage;
mod tokens;
mod transport;
mod wait;
mod waiters;
mod words;

pub use handle::Handle;
pub use known_peers::PeerInfo;
pub use sockets::Listeners;
pub use transport::Transport;

use crate::disk::Writer;
use crate::instance::Instance;
use crate::kerberos::Acceptor;
use crate::metrics::Metrics;
use crate::spans::{Author, Backlog};
use crate::status::{ACLS_ARE_OFF, Status};
use crate::{audit, clock};
use anyhow::{Error, Result, anyhow};
use busy_poll::BusyPoll;
use certificates::RevocationChecks;
use handle::Mailbox;
use kerberos_logins::KerberosLogins;
use known_peers::KnownPeers;
use links::LinkSockets;
use log_messages::LogMessages;
use mio::{Events, Poll, Token};
use paddock_core::consensus::{HardState, Recovered};
use paddock_core::history::Sink;
use paddock_core::ids::{Now, SECOND_US, ServerId};
use paddock_core::links::NewLink;
use paddock_core::replica::{Image, Notice, Replica, ReplicaSettings, Transfer};
use paddock_net::tls::Holder;
use paddock_telemetry::ids::Ids;
use problems::Problems;
use sockets::Sockets;
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempPath;
use tokens::{FIRST_LINK, LISTENER, MAILBOX};
use tokio::sync::mpsc::UnboundedSender;
use waiters::Waiters;

/// How long a graceful stop may take before the driver exits anyway.
const STOP_TIMEOUT_US: u64 = 2 * SECOND_US;
/// How often a leader that is stopping tries again to transfer its leadership.
const LEADER_TRANSFER_RETRY_PERIOD: Duration = Duration::from_millis(300);
/// A cluster is bootstrapped in term 1, so its first election is for this term.
const FIRST_ELECTION_TERM: u64 = 2;
/// After an iteration that has answered this many writes, more are likely to have arrived.
const MANY_WRITES: usize = 8;

pub struct Driver {
    /// Until `start_replica` is called, this is an empty placeholder that serves no client.
    pub replica: Replica,
    pub metrics: Metrics,
    /// Clients' activity that waits to be exported as spans.
    pub backlog: Backlog,
    pub instance: Arc<Instance>,
    pub known_peers: KnownPeers,
    poll: Poll,
    busy_poll: BusyPoll,
    mailbox: Mailbox,
    sockets: Sockets,
    links: LinkSockets,
    /// Tells the dialling task which peers to connect to. It is set after the replica has started.
    dialer: Option<UnboundedSender<ServerId>>,
    /// `None` until `start_replica` is called.
    writer: Option<Writer>,
    /// The file and log index of a snapshot from the leader, from when the replica accepts the
    /// snapshot until its `DiskTask::Install` is queued.
    incoming_snapshot: Option<(TempPath, u64)>,
    waiters: Waiters,
    words: words::WordQueues,
    kerberos_logins: KerberosLogins,
    log_messages: LogMessages,
    revocation_checks: RevocationChecks,
    /// Snapshots to send to followers. The channel holds at most one transfer for each member.
    transfers: UnboundedSender<Transfer>,
    ids: Ids,
    problems: Problems,
    /// The value of `skip_acl` when it was last checked, so that a change is logged only once.
    acls_are_off: bool,
    /// Whether the last iteration answered many writes, and left an append to be synced.
    expects_more_writes: bool,
    stopping: Option<Stopping>,
    failure: Option<Error>,
}

/// The state of a graceful stop.
#[derive(Default)]
struct Stopping {
    deadline_us: u64,
    leader_transfers: clock::Throttle,
    /// Whether the last attempt at a transfer found no follower that could lead.
    has_no_successor: bool,
}

fn new_replica(
    settings: ReplicaSettings,
    image: Image,
    log: Recovered,
    history: Option<Box<dyn Sink>>,
) -> Result<Replica> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(Replica::with_history(settings, image, log, secret, clock::now(), history)?)
}

impl Driver {
    pub fn new(
        instance: Arc<Instance>,
        listeners: Listeners,
        metrics: Metrics,
        transfers: UnboundedSender<Transfer>,
    ) -> Result<Self> {
        let poll = Poll::new()?;
        metrics.add_refusals(&instance.refusals);
        let hard_state = HardState { joining: true, ..HardState::default() };
        let empty_log = Recovered { hard_state, entries: Vec::new() };
        let mailbox = Mailbox::new(poll.registry())?;
        Ok(Self {
            replica: new_replica(instance.replica_settings(), Image::default(), empty_log, None)?,
            metrics,
            backlog: Backlog::default(),
            known_peers: KnownPeers::default(),
            sockets: Sockets::new(&instance, listeners, poll.registry(), mailbox.waker())?,
            busy_poll: BusyPoll::default(),
            mailbox,
            links: LinkSockets::default(),
            dialer: None,
            writer: None,
            incoming_snapshot: None,
            waiters: Waiters::default(),
            words: words::WordQueues::default(),
            kerberos_logins: KerberosLogins::new(Acceptor::new(&instance.config)),
            log_messages: LogMessages::default(),
            revocation_checks: RevocationChecks::default(),
            transfers,
            ids: Ids::new(&instance.config.traces.cluster_name),
            problems: Problems::default(),
            acls_are_off: false,
            expects_more_writes: false,
            stopping: None,
            failure: None,
            poll,
            instance,
        })
    }

    pub fn handle(&self) -> Handle {
        self.mailbox.handle()
    }

    pub fn status(&self) -> Status<'_> {
        let replica = &self.replica;
        let metrics = &self.metrics;
        let instance = &*self.instance;
        Status { replica, metrics, instance, problems: &self.problems.current, now: clock::now() }
    }

    /// Applies a config that SIGHUP has reloaded. `cluster_name` comes from the `[traces]` table.
    pub fn set_settings(&mut self, settings: ReplicaSettings, cluster_name: &str) {
        self.replica.set_settings(settings);
        self.ids = Ids::new(cluster_name);
    }

    /// Returns what identifies this server and its cluster in spans.
    pub fn author(&self) -> Author {
        let cluster_id = self.replica.store().state.cluster_id;
        Author {
            ids: self.ids,
            cluster_id,
            server: self.replica.id(),
            is_shadow: self.replica.is_shadow(),
        }
    }

    pub fn set_dialer(&mut self, dialer: UnboundedSender<ServerId>) {
        self.dialer = Some(dialer);
    }

    pub fn add_link(&mut self, link: NewLink, transport: Transport, holder: Option<Holder>) {
        self.links.add(link, transport, holder, self.poll.registry(), &mut self.replica);
    }

    pub fn linked_peers(&self) -> Vec<ServerId> {
        self.replica.links().peers().collect()
    }

    /// Starts a graceful stop. The driver reads no more requests, transfers leadership if it leads,
    /// and exits once the requests in flight are answered or `STOP_TIMEOUT_US` has passed.
    pub fn stop(&mut self) {
        let deadline_us = clock::steady_us() + STOP_TIMEOUT_US;
        self.stopping.get_or_insert(Stopping { deadline_us, ..Stopping::default() });
    }

    /// Makes the event loop end with `error`. Only the first failure is kept.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Whether there is work left that no new I/O event would announce.
    fn is_busy(&self) -> bool {
        (self.sockets.has_input(&self.replica) && self.stopping.is_none())
            || self.sockets.has_output()
            || self.replica.clients().has_dirty()
            || self.links.has_input()
            || self.has_snapshot_work()
    }

    /// Polls for I/O events and handles them. The poll blocks only if `may_wait` is set.
    fn run_iteration(&mut self, events: &mut Events, may_wait: bool) -> Result<()> {
        if may_wait {
            self.wait_for_events(events)?;
        } else {
            self.take_events(events)?;
        }
        if self.failure.is_none() {
            self.iterate(events);
        }
        match self.failure.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn iterate(&mut self, events: &Events) {
        let now = clock::now();
        self.replica.handle_time(now);
        for event in events {
            match event.token() {
                MAILBOX => {}
                LISTENER => self.sockets.handle_listener_ready(),
                Token(token @ FIRST_LINK..) => {
                    self.links.handle_event((token - FIRST_LINK) as u64, event);
                }
                Token(slot) => self.sockets.handle_event(slot, event),
            }
        }
        while let Some(call) = self.mailbox.poll() {
            call(self);
        }
        self.links.receive(&mut self.replica);
        if self.stopping.is_none() {
            self.sockets.accept(&mut self.replica);
        }
        self.sockets.receive(&mut self.replica, self.stopping.is_none());
        self.replica.step();
        self.enforce_revocations(now);

        self.write_to_disk();
        self.send_output();
        self.submit_kerberos_tokens();
        self.drain_output(clock::now());
        self.refresh_problems(now);
        self.run_slice();
        if self.replica.is_mid_entry() {
            paddock_malloc::merge_freed_memory();
        }
    }

    /// Peers go first if a sync is due, so that their syncs overlap with it, or if the clients have
    /// much to get. In other cases clients go first, so that a reply or an event does not wait
    /// behind an acknowledgement.
    fn send_output(&mut self) {
        if self.has_append_queued()
            || self.sockets.has_output()
            || !self.replica.clients().has_little_output()
        {
            self.links.send(&mut self.replica);
            self.answer_words();
            self.sockets.send(&mut self.replica);
        } else {
            self.answer_words();
            self.sockets.send(&mut self.replica);
            self.links.send(&mut self.replica);
        }
    }

    fn refresh_problems(&mut self, now: Now) {
        self.problems.refresh(&self.replica, &self.instance, &mut self.known_peers, now.steady_us);
        // The warning waits until the server serves, because replaying the log goes through the
        // settings of earlier leaders, which no longer apply.
        let acls_are_off = self.replica.store().state.settings.skip_acl;
        if acls_are_off != self.acls_are_off && self.replica.is_serving() {
            self.acls_are_off = acls_are_off;
            if acls_are_off {
                tracing::warn!("{ACLS_ARE_OFF}");
            }
        }
    }

    /// Passes the replica's output on to the peer tasks and to waiting administrators, and records
    /// it as metrics, spans and log lines.
    fn drain_output(&mut self, now: Now) {
        let author = self.author();
        let audits_bookkeeping = self.replica.settings().audits_bookkeeping;
        let output = &mut self.replica.output;
        for transfer in output.transfers.drain(..) {
            let _ = self.transfers.send(transfer);
        }
        if let Some(dialer) = &self.dialer {
            for peer in output.dials.drain(..) {
                let _ = dialer.send(peer);
            }
        }
        for record in output.records.drain(..) {
            self.metrics.count_record(&record);
            log_messages::note_record(&record, &author);
        }
        for notice in output.notices.drain(..) {
            self.log_messages.note(&notice, author.server);
            match notice {
                Notice::Administered { ticket, result } => self.waiters.answer(ticket, result),
                Notice::Audit(change) => audit::log_change(&change, audits_bookkeeping),
                // The first election of a cluster does not count as a change of leader.
                Notice::Leader { leader, term }
                    if leader == Some(author.server) && term > FIRST_ELECTION_TERM =>
                {
                    self.metrics.elections_won.inc();
                }
                Notice::Unreadable { index } => {
                    self.failure = Some(anyhow!(
                        "log entry {index} cannot be read; if a newer Paddock wrote it, upgrade \
                         this server"
                    ));
                }
                _ => {}
            }
        }
        let mut dropped = std::mem::take(&mut output.spans_dropped);
        let exports_spans = self.replica.settings().exports_spans;
        let is_sync_due = self.has_append_queued();
        let activity = &mut self.replica.clients_mut().0.activity;
        let writes = activity.served.iter().filter(|served| served.op.is_logged());
        self.expects_more_writes = is_sync_due && writes.take(MANY_WRITES).count() == MANY_WRITES;
        let event_count: u64 = activity.watches_fired.iter().sum();
        self.busy_poll.handle_iteration(activity.served.len() as u64 + event_count);
        self.metrics.count_activity(activity, now);
        self.log_messages.note_closes(&activity.closed);
        self.log_messages.note_refusals(&activity.refused);
        self.instance.refusals.add(&activity.refusals);
        dropped += activity.spans_dropped;
        if exports_spans {
            dropped += self.backlog.add(activity, now);
        }
        activity.clear();
        if dropped > 0 {
            self.metrics.spans_dropped.inc_by(dropped);
        }
    }

    /// Advances a graceful stop, and returns whether the event loop should end.
    fn has_stopped(&mut self) -> bool {
        let Some(stopping) = &mut self.stopping else { return false };
        let replica = &mut self.replica;
        if clock::steady_us() > stopping.deadline_us || !replica.is_serving() || replica.is_shadow()
        {
            return true;
        }
        let has_writes = !replica.clients().outbox.is_empty();
        let is_drained = !has_writes && !replica.clients().has_dirty() && self.sockets.is_drained();
        match replica.leader() {
            Some(leader) if leader != replica.id() => is_drained,
            // A leader stays until another server takes over, unless no follower can. The transfer
            // does not wait for reads, which may last until the deadline.
            Some(_) => {
                if !has_writes && stopping.leader_transfers.allow(LEADER_TRANSFER_RETRY_PERIOD) {
                    stopping.has_no_successor = !replica.hand_over(None);
                }
                stopping.has_no_successor && is_drained
            }
            None => false,
        }
    }
}
