//! Answers `setWatches`: sets a reconnected client's watches again, or sends the events that it
//! missed.
//!
//! After a failover, all clients do this at once, and one request can list 100,000 paths. So the
//! requests take turns, a part at a time, as if each part were a request of its own. No change is
//! lost between two parts, because each path is compared with the last zxid that the client has seen.

use super::connection::Pause;
use super::responder::Responder;
use super::watches::WatchKind;
use crate::ids::Zxid;
use crate::store::node::Node;
use crate::wire::jute::{self, Malformed};
use crate::wire::reply::{Event, Status};
use crate::wire::request::Request;
use crate::wire::set_watches::{WatchCursor, WatchList};

const WATCHES_PER_PART: usize = 256;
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
        if self.flow.has_worked_enough() {
            return Err(Pause::Turn);
        }
        let status = match self.restore_part(request) {
            Ok(Some(status)) => status,
            Ok(None) => return Err(Pause::Turn),
            Err(malformed) => Err(malformed.into()),
        };
        self.answer_with(request, status, &[]);
        Ok(())
    }

    /// Returns the status of the whole request, or `None` if parts of it are left.
    fn restore_part(&mut self, request: &Request) -> Result<Option<Status>, Malformed> {
        let connection = &mut self.connections.table[self.slot];
        let (mut cursor, mut status) = match connection.unrestored_watches.take() {
            Some(unrestored) => *unrestored,
            None => (WatchCursor::start(request.op, request.body)?, Ok(())),
        };
        let now_us = self.context.now.unix_us;
        for _ in 0..WATCHES_PER_PART {
            let Some((list, path)) = cursor.next(request.body)? else { return Ok(Some(status)) };
            let path = &*jute::text(path);
            self.flow.note_work(WORK_PER_WATCH_BYTES + path.len());
            let node = self.context.store.tree.get(path);
            if let Some(event) = missed_event(list, node, cursor.seen) {
                event.put(connection.output.writer(&mut self.connections.spare), Zxid::NONE, path);
            } else if let Err(refusal) =
                self.watches.add(self.slot as u32, path, kind_of(list), now_us)
                && status.is_ok()
            {
                // A refused watch does not stop the others: clients ignore this request's error.
                status = Err(refusal.limit.error());
                self.activity.refused.push((refusal, connection.address));
            }
        }
        connection.unrestored_watches = Some(Box::new((cursor, status)));
        Ok(None)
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
