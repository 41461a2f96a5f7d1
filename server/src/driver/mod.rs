//! The owner of the replica. In each loop iteration it reads what has arrived, lets the replica work,
//! and sends what came of it, so the cost of a sync or a system call is shared by all that waited.

mod event_loop;
mod handle;
mod introductions;
mod links;
mod log_messages;
mod problems;
mod sockets;
mod storage;
mod stream;
mod waiters;
mod words;

pub use handle::Handle;
pub use introductions::Introduction;
pub use sockets::Listeners;
pub use stream::Stream;

use crate::clock;
use crate::disk::Writer;
use crate::instance::Instance;
use crate::metrics::Metrics;
use crate::spans::{Author, Backlog};
use crate::status::{ACLS_ARE_OFF, Status};
use anyhow::{Error, Result, anyhow};
use handle::Mailbox;
use introductions::Introductions;
use links::LinkSockets;
use log_messages::LogMessages;
use mio::{Events, Poll, Token};
use paddock_core::consensus::{HardState, Recovered};
use paddock_core::ids::{Now, SECOND_US, ServerId};
use paddock_core::links::NewLink;
use paddock_core::replica::{Image, Notice, Replica, ReplicaSettings, Transfer};
use paddock_telemetry::ids::Ids;
use problems::Problems;
use sockets::Sockets;
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempPath;
use tokio::sync::mpsc::UnboundedSender;
use waiters::Waiters;

/// A token below this is a client's slot; above it, this plus a peer's id.
const FIRST_LINK: usize = 1 << 32;
const MAILBOX: Token = Token(usize::MAX);
const LISTENER: Token = Token(usize::MAX - 1);
const STOP_WITHIN_US: u64 = 2 * SECOND_US;
const HAND_OVER_AGAIN: Duration = Duration::from_millis(300);

pub struct Driver {
    /// Until `begin`, one that holds nothing and serves nobody.
    pub replica: Replica,
    pub metrics: Metrics,
    pub backlog: Backlog,
    pub instance: Arc<Instance>,
    pub introductions: Introductions,
    poll: Poll,
    mailbox: Mailbox,
    sockets: Sockets,
    links: LinkSockets,
    /// Takes the peers to dial, once the replica has begun.
    dialer: Option<UnboundedSender<ServerId>>,
    writer: Option<Writer>,
    /// The leader's snapshot, between `handle_snapshot` and its `DiskTask::Install`.
    incoming: Option<(TempPath, u64)>,
    waiters: Waiters,
    words: words::Words,
    log_messages: LogMessages,
    /// Holds at most one for each member.
    transfers: UnboundedSender<Transfer>,
    ids: Ids,
    problems: Problems,
    acls_are_off: bool,
    stopping: Option<Stopping>,
    failure: Option<Error>,
}

struct Stopping {
    deadline_us: u64,
    hand_overs: clock::Throttle,
}

fn new_replica(settings: ReplicaSettings, image: Image, log: Recovered) -> Result<Replica> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(Replica::new(settings, image, log, secret, clock::now())?)
}

impl Driver {
    pub fn new(
        instance: Arc<Instance>,
        listeners: Listeners,
        metrics: Metrics,
        transfers: UnboundedSender<Transfer>,
    ) -> Result<Self> {
        let poll = Poll::new()?;
        let hard_state = HardState { joining: true, ..HardState::default() };
        let nothing = Recovered { hard_state, entries: Vec::new() };
        Ok(Self {
            replica: new_replica(instance.replica_settings(), Image::default(), nothing)?,
            metrics,
            backlog: Backlog::default(),
            introductions: Introductions::default(),
            mailbox: Mailbox::new(poll.registry())?,
            sockets: Sockets::new(&instance, listeners, poll.registry())?,
            links: LinkSockets::default(),
            dialer: None,
            writer: None,
            incoming: None,
            waiters: Waiters::default(),
            words: words::Words::default(),
            log_messages: LogMessages::default(),
            transfers,
            ids: Ids::new(&instance.config.traces.cluster_name),
            problems: Problems::default(),
            acls_are_off: false,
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

    /// After SIGHUP. `cluster_name` is that of `[traces]`.
    pub fn set_settings(&mut self, settings: ReplicaSettings, cluster_name: &str) {
        self.replica.set_settings(settings);
        self.ids = Ids::new(cluster_name);
    }

    pub fn author(&self) -> Author {
        let cluster_id = self.replica.store().state.cluster_id;
        Author { ids: self.ids, cluster_id, server: self.replica.id() }
    }

    pub fn set_dialer(&mut self, dialer: UnboundedSender<ServerId>) {
        self.dialer = Some(dialer);
    }

    pub fn add_link(&mut self, link: NewLink, stream: Stream) {
        self.links.add(link, stream, self.poll.registry(), &mut self.replica);
    }

    pub fn linked_peers(&self) -> Vec<ServerId> {
        self.replica.links().peers().collect()
    }

    /// Takes no more requests, hands over leadership, and ends once those in flight are answered.
    pub fn stop(&mut self) {
        let deadline_us = clock::now().steady_us + STOP_WITHIN_US;
        self.stopping.get_or_insert(Stopping { deadline_us, hand_overs: Default::default() });
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    fn is_busy(&self) -> bool {
        (self.sockets.has_input(&self.replica) && self.stopping.is_none())
            || self.sockets.has_output()
            || self.replica.clients().has_dirty()
            || self.links.has_input()
            || self.has_snapshot_work()
    }

    fn time_to_next_iteration(&self, now: Now) -> Duration {
        let wait_us = self.replica.poll_timeout().saturating_sub(now.steady_us);
        Duration::from_micros(if self.is_busy() { 0 } else { wait_us })
    }

    fn run_iteration(&mut self, events: &mut Events, may_wait: bool) -> Result<()> {
        let wait =
            if may_wait { self.time_to_next_iteration(clock::now()) } else { Duration::ZERO };
        match self.poll.poll(events, Some(wait)) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            polled => polled?,
        }
        if self.failure.is_none() {
            self.iterate(events);
        }
        self.failure.take().map_or(Ok(()), Err)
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
            self.sockets.accept(&mut self.replica, self.poll.registry());
            self.sockets.receive(&mut self.replica);
        }
        self.replica.step();

        self.write_to_disk();
        self.links.send(&mut self.replica);
        self.answer_words();
        self.sockets.send(&mut self.replica);
        self.account(clock::now());
        self.report_problems(now);
        self.run_slice();
    }

    fn report_problems(&mut self, now: Now) {
        self.problems.refresh(
            &self.replica,
            &self.instance.config,
            &mut self.introductions,
            now.steady_us,
        );
        // Not while the log is replayed: an earlier leader's config no longer counts.
        let acls_are_off = self.replica.store().state.settings.skip_acl;
        if acls_are_off != self.acls_are_off && self.replica.is_serving() {
            self.acls_are_off = acls_are_off;
            if acls_are_off {
                tracing::warn!("{ACLS_ARE_OFF}");
            }
        }
    }

    /// Turns what happened into metrics, spans and log lines.
    fn account(&mut self, now: Now) {
        let author = self.author();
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
                // A cluster's first leader is no change.
                Notice::Leader { leader, term } if leader == Some(author.server) && term > 2 => {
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
        let activity = &mut self.replica.clients_mut().0.activity;
        self.metrics.count_activity(activity, now);
        self.log_messages.note_closes(&activity.closed);
        self.log_messages.note_refusals(&activity.refused);
        dropped += activity.spans_dropped;
        if exports_spans {
            dropped += self.backlog.add(activity, now);
        }
        activity.clear();
        if dropped > 0 {
            self.metrics.spans_dropped.inc_by(dropped);
        }
    }

    fn has_stopped(&mut self) -> bool {
        let Some(stopping) = &mut self.stopping else { return false };
        let replica = &mut self.replica;
        if clock::now().steady_us > stopping.deadline_us || !replica.is_serving() {
            return true;
        }
        let is_drained = replica.clients().outbox.is_empty() && !self.sockets.has_output();
        match replica.leader() {
            Some(leader) if leader != replica.id() => is_drained,
            Some(_) if is_drained && stopping.hand_overs.admits(HAND_OVER_AGAIN) => {
                !replica.hand_over(None)
            }
            _ => false,
        }
    }
}
