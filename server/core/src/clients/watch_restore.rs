//! Answers `setWatches`: sets a reconnected client's watches again, or sends the events that it
//! missed.
//!
//! After a failover, all clients do this at once, and one request can list 100,000 paths. So each
//! loop iteration does only a part. The client gets what it would get if it had sent each part as a
//! request of its own.

use super::connection::Pause;
use super::connections::Connections;
use super::responder::Responder;
use super::watches::WatchKind;
use crate::ids::Zxid;
use crate::limits::Refusal;
use crate::store::node::Node;
use crate::wire::jute::{self, Malformed};
use crate::wire::reply::{Event, Status};
use crate::wire::request::Request;
use crate::wire::set_watches::{WatchCursor, WatchList};

/// Setting a watch takes about as long as building this much of a reply.
const WORK_PER_WATCH_BYTES: usize = 1024;

impl Responder<'_> {
    /// Does the next part of the request. After the last part it answers, and before that it pauses.
    #[inline(never)]
    pub(super) fn restore_watches(&mut self, request: &Request) -> Result<(), Pause> {
        // A queued request could not be interrupted.
        if !self.connection().queue.is_empty() {
            return Err(Pause::Queue);
        }
        if self.must_wait_to_restore() {
            return Err(Pause::Turn);
        }
        let was_begun = self.connection().unrestored_watches.is_some();
        let status = match self.restore_part(request) {
            Ok(Some(status)) => status,
            Ok(None) => return Err(Pause::Turn),
            Err(malformed) => Err(malformed.into()),
        };
        if was_begun {
            self.flow.end_turn();
        }
        self.answer_with(request, status, &[]);
        Ok(())
    }

    /// Requests that wait hold memory. When that runs short, delaying the other clients does less
    /// harm than closing some.
    fn must_wait_to_restore(&self) -> bool {
        let budget = &self.connections.budget;
        self.flow.has_worked_enough() && budget.used_bytes() < budget.limit_bytes() / 2
    }

    /// Returns the status of the whole request, or `None` if parts of it are left.
    fn restore_part(&mut self, request: &Request) -> Result<Option<Status>, Malformed> {
        let (mut cursor, mut status) = match self.connection().unrestored_watches.take() {
            Some(unrestored) => *unrestored,
            None => (WatchCursor::start(request.op, request.body)?, Ok(())),
        };
        while let Some((list, path)) = cursor.next(request.body)? {
            // A refused watch does not stop the others: clients ignore this request's error.
            if let Err(refusal) = self.restore_watch(list, &jute::text(path), cursor.seen)
                && status.is_ok()
            {
                status = Err(refusal.limit.error());
                let address = self.connection().address;
                self.activity.refused.push((refusal, address));
            }
            if self.must_wait_to_restore() {
                self.connection().unrestored_watches = Some(Box::new((cursor, status)));
                self.connection().progressed_us = self.context.now.steady_us;
                return Ok(None);
            }
        }
        Ok(Some(status))
    }

    fn restore_watch(&mut self, list: WatchList, path: &str, seen: Zxid) -> Result<(), Refusal> {
        self.flow.note_work(WORK_PER_WATCH_BYTES + path.len());
        let Some(event) = missed_event(list, self.context.store.tree.get(path), seen) else {
            return self.watches.add(
                self.slot as u32,
                path,
                kind_of(list),
                self.context.now.unix_us,
            );
        };
        let Connections { table, spare, .. } = &mut *self.connections;
        event.put(table[self.slot].output.writer(spare), Zxid::NONE, path);
        Ok(())
    }
}

fn kind_of(list: WatchList) -> WatchKind {
    match list {
        WatchList::Data | WatchList::Exists => WatchKind::Data,
        WatchList::Child => WatchKind::Child,
        WatchList::Persistent => WatchKind::Persistent,
        WatchList::Recursive => WatchKind::Recursive,
    }
}

/// What a client that has seen everything up to `seen` has missed. As in ZooKeeper, persistent
/// watches are told nothing about the time in which their client was away.
fn missed_event(list: WatchList, node: Option<&Node>, seen: Zxid) -> Option<Event> {
    use WatchList::{Child, Data, Exists};
    match (list, node) {
        (Data | Child, None) => Some(Event::Deleted),
        (Data, Some(node)) if node.mzxid() > seen => Some(Event::DataChanged),
        (Exists, Some(_)) => Some(Event::Created),
        (Child, Some(node)) if node.details().pzxid > seen => Some(Event::ChildrenChanged),
        _ => None,
    }
}
