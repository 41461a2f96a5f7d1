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
use crate::limits::{OUTPUT_HIGH_WATER_BYTES, Refusal};
use crate::store::node::Node;
use crate::wire::jute;
use crate::wire::reply::{Event, Status};
use crate::wire::request::Request;
use crate::wire::set_watches::{WatchCursor, WatchList};

/// Setting a watch takes about as long as building this much of a reply.
const WORK_PER_WATCH_BYTES: usize = 1024;
/// A turn gets this far even if reads have left it almost none of the iteration's work.
const MIN_WATCHES_PER_TURN: usize = 256;
/// A client with a few watches does not wait behind a crowd with many.
const MAX_SMALL_REQUEST_BYTES: usize = 1024;

impl Responder<'_> {
    /// Does the next part of the request. After the last part it answers, and before that it pauses.
    #[inline(never)]
    pub(super) fn restore_watches(&mut self, request: &Request) -> Result<(), Pause> {
        // A queued request could not be interrupted.
        if !self.connection().queue.is_empty() {
            return Err(Pause::Queue);
        }
        self.room_to_restore(request)?;
        let status = if let Some(unrestored) = self.connection().unrestored_watches.take() {
            let (cursor, status_so_far) = *unrestored;
            let status = self.restore_from(request, cursor, status_so_far)?;
            self.flow.end_turn();
            status
        } else {
            match WatchCursor::start(request.op, request.body) {
                Ok(cursor) => self.restore_from(request, cursor, Ok(()))?,
                Err(malformed) => Err(malformed.into()),
            }
        };
        self.answer_with(request, status, &[]);
        Ok(())
    }

    fn room_to_restore(&self, request: &Request) -> Result<(), Pause> {
        let Connections { table, budget, .. } = &*self.connections;
        if table[self.slot].output.unsent().len() >= OUTPUT_HIGH_WATER_BYTES {
            return Err(Pause::Output);
        }
        // Requests that wait hold memory. When that runs short, delaying the other clients does less
        // harm than closing some.
        let may_wait = request.body.len() > MAX_SMALL_REQUEST_BYTES
            && budget.used_bytes() < budget.limit_bytes() / 2;
        if may_wait && self.flow.has_worked_enough() { Err(Pause::RestoreTurn) } else { Ok(()) }
    }

    /// Returns the status of the whole request. If it pauses, the connection keeps the cursor.
    fn restore_from(
        &mut self,
        request: &Request,
        mut cursor: WatchCursor,
        mut status: Status,
    ) -> Result<Status, Pause> {
        let mut count = 0;
        // `WatchCursor::start` has checked the body, so the cursor fails on none of it.
        while let Ok(Some((list, path))) = cursor.next(request.body) {
            // A refused watch does not stop the others: clients ignore this request's error.
            if let Err(refusal) = self.restore_watch(list, &jute::text(path), cursor.seen)
                && status.is_ok()
            {
                status = Err(refusal.limit.error());
                let address = self.connection().address;
                self.activity.refused.push((refusal, address));
            }
            count += 1;
            if let Err(pause) = self.room_to_restore(request)
                && (pause == Pause::Output || count >= MIN_WATCHES_PER_TURN)
            {
                self.connection().unrestored_watches = Some(Box::new((cursor, status)));
                self.connection().progressed_us = self.context.now.steady_us;
                return Err(pause);
            }
        }
        Ok(status)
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
