//! Turns a transaction's changes into watch events. They share a buffer with the replies, so an
//! event always precedes the data it announces.

use super::activity::{Commit, WatchEnd, WatchEnded};
use super::watches::WatchKind::{self, Child, Data, Persistent, Recursive};
use super::{Clients, Context};
use crate::ids::Now;
use crate::store::acl::{AclId, Permission};
use crate::store::effects::{ChangeKind, Effects};
use crate::wire::path;
use crate::wire::reply::Event;
use std::sync::Arc;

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
            let (event, kinds): (_, &[WatchKind]) = match change.kind {
                ChangeKind::Created { .. } => (Event::Created, &[Data, Persistent, Recursive]),
                ChangeKind::DataChanged => (Event::DataChanged, &[Data, Persistent, Recursive]),
                ChangeKind::Deleted => (Event::Deleted, &WatchKind::ALL),
                ChangeKind::AclChanged => continue,
            };
            self.watches.fire(change.path, kinds, &mut self.hits);
            if self.watches.counts().0[Recursive as usize] > 0 {
                for ancestor in path::ancestors(change.path) {
                    self.watches.fire(ancestor, &[Recursive], &mut self.hits);
                }
            }
            let mut fanout = self.deliver(event, change.path, change.acl, &mut cause, context);
            if let Some((parent, _)) =
                path::split(change.path).filter(|_| event != Event::DataChanged)
            {
                self.watches.fire(parent, &[Child, Persistent], &mut self.hits);
                fanout += self.deliver(
                    Event::ChildrenChanged,
                    parent,
                    change.parent_acl,
                    &mut cause,
                    context,
                );
            }
            if fanout > 0 {
                self.activity.fanouts.push((fanout, stamped_us));
            }
        }
    }

    /// Sends one event to each connection in `hits` that may read the node. Returns how many.
    fn deliver(
        &mut self,
        event: Event,
        path: &str,
        acl: AclId,
        cause: &mut Cause,
        context: Context,
    ) -> u32 {
        let zxid = context.store.state.last_zxid;
        let mut hits = std::mem::take(&mut self.hits);
        let mut sent = 0;
        self.event_count += 1;
        for mut watch in hits.drain(..) {
            let slot = watch.slot as usize;
            let connection = &mut self.connections[slot];
            if std::mem::replace(&mut connection.last_event, self.event_count) != self.event_count
                && !connection.is_closed()
                && context.store.permits(acl, Permission::Read, &connection.identities)
            {
                event.put(self.budget.output(connection), zxid, path);
                connection.replied += 1;
                sent += 1;
                self.settle(slot, context.now);
            }
            self.activity.watches_fired[watch.kind as usize] += 1;
            let Some(commit) = self.commit(cause, context) else { continue };
            if !watch.kind.is_one_shot() {
                watch.set_us = cause.stamped_us;
            }
            let connection = &mut self.connections[slot];
            let ordinal = if connection.fired.0 == zxid { connection.fired.1 } else { 0 };
            connection.fired = (zxid, ordinal + 1);
            self.activity.watches_ended.push(WatchEnded {
                watch,
                session: connection.session,
                address: connection.address,
                ended_us: context.now.unix_us,
                end: WatchEnd::Fired { commit, event, ordinal },
            });
        }
        self.hits = hits;
        sent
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

    /// Empties `hits`, which holds watches that were removed.
    pub(super) fn record_ended_watches(&mut self, end: WatchEnd, now: Now) {
        for watch in self.hits.drain(..).filter(|_| self.records_spans) {
            let connection = &self.connections[watch.slot as usize];
            let (session, address) = (connection.session, connection.address);
            let ended =
                WatchEnded { watch, session, address, ended_us: now.unix_us, end: end.clone() };
            self.activity.watches_ended.push(ended);
        }
        self.hits.shrink_to(1024);
    }
}
