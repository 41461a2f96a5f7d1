//! Turns a transaction's changes into watch events. An event is queued in order with the replies,
//! so it always precedes the data it announces.
//!
//! Each event is encoded once, and the watchers of a path are visited once for each block of
//! events. A large transaction with many watchers thus costs far less than the product of the two.

use super::activity::{Commit, WatchEnd, WatchEnded};
use super::backlog::Backlog;
use super::event_log::EventMask;
use super::watches::WatchKind::{self, Child, Data, Persistent, Recursive};
use super::watches::{Audience, Watch};
use super::{Clients, Context};
use crate::ids::Now;
use crate::store::acl::{AclId, Permission};
use crate::store::effects::{Change, ChangeKind, Effects};
use crate::wire::path;
use crate::wire::reply::Event;
use std::sync::Arc;

/// Events are copied into an output buffer that they leave below this size. For so few bytes,
/// sharing would save nothing.
const MAX_COPIED_BYTES: usize = 512;
/// The same for events that go to one connection only.
const MAX_UNSHARED_BYTES: usize = 64 << 10;

/// Events that are in the open block and not yet with their connections. Empty between
/// transactions.
#[derive(Default)]
pub(super) struct Fanout {
    /// For each change, its events and how many copies of them have been queued.
    changes: Vec<(EventMask, u32)>,
    /// Each event for persistent watchers, with the ACL that decides who of them may see it.
    broadcasts: Vec<(Audience, AclId, EventMask)>,
    /// The events that each connection gets. As a set, it sends once what several watches match.
    by_slot: Vec<EventMask>,
    /// The slots with any event in `by_slot`.
    recipients: Vec<u32>,
    /// Those of the event that is being matched.
    audiences: Vec<Audience>,
}

impl Fanout {
    fn add(&mut self, slot: u32, events: EventMask) {
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize(slot as usize + 1, 0);
        }
        if self.by_slot[slot as usize] == 0 {
            self.recipients.push(slot);
        }
        self.by_slot[slot as usize] |= events;
    }

    fn count_copies(&mut self, events: EventMask, connection_count: u32) {
        for (own_events, copies) in &mut self.changes {
            *copies += (*own_events & events).count_ones() * connection_count;
        }
    }
}

/// The transaction whose events are going out.
struct Cause<'a> {
    effects: &'a Effects,
    stamped_us: u64,
    /// Made when first needed.
    commit: Option<Arc<Commit>>,
}

impl Clients {
    /// `is_origin`: whether one of this server's clients made the write.
    pub fn handle_changes(
        &mut self,
        effects: &Effects,
        stamped_us: u64,
        is_origin: bool,
        context: Context,
    ) {
        let mut cause = Cause { effects, stamped_us, commit: None };
        if is_origin && effects.traceparent.is_some() {
            self.commit(&mut cause, context);
        }
        if self.watches.is_empty() {
            return;
        }
        for change in effects.changes() {
            let events = self.match_change(&change, &mut cause, context);
            if events != 0 {
                self.fanout.changes.push((events, 0));
                if self.event_log.is_full() {
                    self.deliver(stamped_us, context);
                }
            }
        }
        if !self.fanout.changes.is_empty() {
            self.deliver(stamped_us, context);
        }
    }

    /// Returns the events that the change added to the open block.
    fn match_change(&mut self, change: &Change, cause: &mut Cause, context: Context) -> EventMask {
        let (event, kinds): (_, &[WatchKind]) = match change.kind {
            ChangeKind::Created { .. } => (Event::Created, &[Data, Persistent, Recursive]),
            ChangeKind::DataChanged => (Event::DataChanged, &[Data, Persistent, Recursive]),
            ChangeKind::Deleted => (Event::Deleted, &WatchKind::ALL),
            ChangeKind::AclChanged => return 0,
        };
        self.watches.fire(change.path, kinds, &mut self.hits, &mut self.fanout.audiences);
        self.watches.find_recursive_above(change.path, &mut self.fanout.audiences);
        let mut events = self.add_event(event, change.path, change.acl, cause, context);
        if event != Event::DataChanged
            && let Some((parent, _)) = path::split(change.path)
        {
            let kinds = &[Child, Persistent];
            self.watches.fire(parent, kinds, &mut self.hits, &mut self.fanout.audiences);
            let event = Event::ChildrenChanged;
            events |= self.add_event(event, parent, change.parent_acl, cause, context);
        }
        events
    }

    /// Adds an event for the watches that were just found, if there are any, and returns its bit.
    fn add_event(
        &mut self,
        event: Event,
        path: &str,
        acl: AclId,
        cause: &mut Cause,
        context: Context,
    ) -> EventMask {
        if self.hits.is_empty() && self.fanout.audiences.is_empty() {
            return 0;
        }
        let bit = self.event_log.push(event, context.store.state.last_zxid, path);
        for watch in &self.hits {
            self.activity.watches_fired[watch.kind as usize] += 1;
            let identities = &self.connections[watch.slot as usize].identities;
            if context.store.permits(acl, Permission::Read, identities) {
                self.fanout.add(watch.slot, bit);
            }
        }
        for &audience in &self.fanout.audiences {
            // All public nodes share one visit to each watcher, whatever else their ACLs say.
            let acl =
                if context.store.permits(acl, Permission::Read, &[]) { AclId::OPEN } else { acl };
            self.activity.watches_fired[audience.kind as usize] += u64::from(audience.size);
            self.fanout.broadcasts.push((audience, acl, bit));
        }
        if let Some(commit) = self.commit(cause, context) {
            self.record_fired_watches(event, &commit, context.now);
        }
        self.hits.clear();
        self.fanout.audiences.clear();
        bit
    }

    /// Queues the events that have been added on the connections that may read their nodes.
    fn deliver(&mut self, stamped_us: u64, context: Context) {
        let mut broadcasts = std::mem::take(&mut self.fanout.broadcasts);
        broadcasts.sort_unstable();
        for group in broadcasts.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (audience, acl, _) = group[0];
            let events = group.iter().fold(0, |events, &(_, _, bit)| events | bit);
            let is_public = acl == AclId::OPEN;
            for slot in self.watches.slots_in(audience) {
                let identities = || &self.connections[slot as usize].identities;
                if is_public || context.store.permits(acl, Permission::Read, identities()) {
                    self.fanout.add(slot, events);
                }
            }
        }
        broadcasts.clear();
        self.fanout.broadcasts = broadcasts;

        let mut recipients = std::mem::take(&mut self.fanout.recipients);
        let copy_limit = if recipients.len() == 1 { MAX_UNSHARED_BYTES } else { MAX_COPIED_BYTES };
        // Neighbours usually get the same events, and are then measured and counted together.
        let mut rest = recipients.as_slice();
        while let Some(&first) = rest.first() {
            let events = self.fanout.by_slot[first as usize];
            let runs = self.event_log.runs(self.event_log.open_block(), events);
            let room = copy_limit.checked_sub(runs.map(<[u8]>::len).sum());
            let mut queued = 0;
            while let Some((&slot, others)) = rest.split_first()
                && self.fanout.by_slot[slot as usize] == events
            {
                rest = others;
                self.fanout.by_slot[slot as usize] = 0;
                if !self.connections[slot as usize].is_closed() {
                    self.queue_events(slot as usize, events, room, context.now);
                    queued += 1;
                }
            }
            self.fanout.count_copies(events, queued);
        }
        recipients.clear();
        self.fanout.recipients = recipients;

        let copies = self.fanout.changes.drain(..).map(|(_, copies)| (copies, stamped_us));
        self.activity.fanouts.extend(copies.filter(|&(copies, _)| copies > 0));
        self.event_log.make_room();
        self.budget.charge_shared(self.event_log.held_bytes());
    }

    /// The events are copied if at most `room` bytes are unsent, and shared otherwise.
    fn queue_events(&mut self, slot: usize, events: EventMask, room: Option<usize>, now: Now) {
        let connection = &mut self.connections[slot];
        let unsent = connection.unsent().len();
        if connection.backlog.is_none() && room.is_some_and(|room| unsent <= room) {
            let output = self.budget.output(connection);
            for run in self.event_log.runs(self.event_log.open_block(), events) {
                output.extend_from_slice(run);
            }
        } else {
            let new = || Box::new(Backlog::new(now.steady_us));
            connection.backlog.get_or_insert_with(new).push(events, unsent, &mut self.event_log);
        }
        connection.replied += u64::from(events.count_ones());
        self.settle(slot, now);
    }

    /// `None` while spans are off.
    fn commit(&mut self, cause: &mut Cause, context: Context) -> Option<Arc<Commit>> {
        if self.records_spans && cause.commit.is_none() {
            let commit = Arc::new(Commit {
                zxid: context.store.state.last_zxid,
                session: cause.effects.session,
                path: cause.effects.changes().next()?.path.into(),
                stamped_us: cause.stamped_us,
                applied_us: context.now.unix_us,
                traceparent: cause.effects.traceparent,
            });
            self.activity.commits.push(commit.clone());
            cause.commit = Some(commit);
        }
        cause.commit.clone()
    }

    /// Empties `hits`. A persistent watch's span begins with the commit that fired it.
    fn record_fired_watches(&mut self, event: Event, commit: &Arc<Commit>, now: Now) {
        let audiences = &self.fanout.audiences;
        let count = self.hits.len() + audiences.iter().map(|a| a.size as usize).sum::<usize>();
        let kept = self.activity.admit_watch_spans(count);
        let persistent = audiences.iter().flat_map(|&audience| {
            let path = self.watches.path_of(audience);
            let kind = audience.kind;
            let set_us = commit.stamped_us;
            let slots = self.watches.slots_in(audience);
            slots.map(move |slot| Watch { slot, path: path.clone(), kind, set_us })
        });
        for watch in self.hits.drain(..).chain(persistent).take(kept) {
            let connection = &mut self.connections[watch.slot as usize];
            let ordinal = if connection.fired.0 == commit.zxid { connection.fired.1 } else { 0 };
            connection.fired = (commit.zxid, ordinal + 1);
            self.activity.watches_ended.push(WatchEnded {
                watch,
                session: connection.session,
                address: connection.address,
                ended_us: now.unix_us,
                end: WatchEnd::Fired { commit: commit.clone(), event, ordinal },
            });
        }
    }

    /// Empties `hits`, which holds watches that were removed.
    pub(super) fn record_ended_watches(&mut self, end: WatchEnd, now: Now) {
        let count = if self.records_spans { self.hits.len() } else { 0 };
        let kept = self.activity.admit_watch_spans(count);
        for watch in self.hits.drain(..).take(kept) {
            let connection = &self.connections[watch.slot as usize];
            let session = connection.session;
            let address = connection.address;
            let ended =
                WatchEnded { watch, session, address, ended_us: now.unix_us, end: end.clone() };
            self.activity.watches_ended.push(ended);
        }
        self.hits.shrink_to(1024);
    }
}
