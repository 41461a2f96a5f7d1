//! Forgets a connection whose socket is gone. Its watches go a few thousand at a time, so that a
//! client that had a million stalls nobody.

use super::activity::WatchEnd;
use super::connection::{CloseReason, Phase};
use super::{Clients, Context};
use crate::ids::{ConnectionId, Now, SessionId};
use crate::store::command::Control;

const MAX_REMEMBERED_LOSSES: usize = 4096;
const PATHS_AT_ONCE: usize = 2048;

impl Clients {
    /// The socket is gone, whoever closed it.
    pub fn handle_disconnect(&mut self, id: ConnectionId, context: Context) {
        if self.get(id).is_none() {
            return;
        }
        let slot = id.slot as usize;
        self.close_slot(slot, CloseReason::Client);
        // No id names it from here on.
        self.connections[slot].serial = self.new_serial();

        let connection = &self.connections[slot];
        let session = connection.session;
        let ip = connection.address.ip();
        self.per_address.entry(ip).and_modify(|count| *count -= 1);
        if self.per_address.get(&ip) == Some(&0) {
            self.per_address.remove(&ip);
        }
        if let Phase::Closed(reason) = connection.phase {
            self.activity.closed.push((reason, connection.address));
        }
        if context.lease_age_us.is_some() && context.store.state.sessions.get(session).is_some() {
            self.outbox.control(Control::Detach { session, connection: id });
        }
        if let lost @ 1.. = self.watches.counts_of(id.slot).total() {
            if self.lost_watches.len() == MAX_REMEMBERED_LOSSES {
                self.lost_watches.pop_front();
            }
            self.lost_watches.push_back((session, lost));
        }
        self.shed_watches(slot, context.now);
    }

    /// How many watches recently closed connections had.
    pub fn lost_watches(&self) -> impl Iterator<Item = (SessionId, usize)> {
        self.lost_watches.iter().copied()
    }

    pub fn has_watches_to_remove(&self) -> bool {
        !self.disconnected.is_empty()
    }

    /// Called in each loop iteration.
    pub fn remove_some_watches(&mut self, now: Now) {
        if let Some(slot) = self.disconnected.pop_front() {
            self.shed_watches(slot, now);
        }
    }

    /// The slot is not reused until the last watch has gone.
    fn shed_watches(&mut self, slot: usize, now: Now) {
        let removed = self.watches.remove_some(slot as u32, PATHS_AT_ONCE, &mut self.hits);
        self.record_ended_watches(WatchEnd::Disconnected, now);
        if removed < PATHS_AT_ONCE {
            self.connections.remove(slot);
        } else {
            self.disconnected.push_back(slot);
        }
    }
}
