//! Pauses a connection whose next request cannot start yet, and resumes it in its turn. A paused
//! connection is not read, so its client is slowed down by TCP.

use super::connection::Pause;
use super::{Clients, Context};
use crate::ids::ConnectionId;
use crate::limits::LISTED_BYTES_PER_ITERATION;

impl Clients {
    /// Carries on with a connection if `over` is what it was paused for.
    pub(super) fn resume(&mut self, slot: usize, over: Pause, context: Context) {
        if self.connections[slot].pause.take_if(|pause| *pause == over).is_some() {
            self.answer_queued(slot, context);
            self.start_buffered(slot, context);
        }
        self.settle(slot, context.now);
    }

    /// Called once in each loop iteration.
    pub fn resume_waiting(&mut self, context: Context) {
        self.listed_bytes = 0;
        while let Some(id) = self.waiting_for_outbox.pop_front_if(|_| !self.outbox.is_full()) {
            self.resume_if_open(id, Pause::Outbox, context);
        }
        while self.listed_bytes < LISTED_BYTES_PER_ITERATION
            && let Some(id) = self.waiting_to_list.pop_front()
        {
            self.resume_if_open(id, Pause::Listing, context);
        }
        // One pass only: a connection whose reply still does not fit joins the queue again.
        for _ in 0..self.waiting_for_memory.len() {
            let Some(id) = self.waiting_for_memory.pop_front_if(|_| !self.budget.is_tight()) else {
                break;
            };
            self.resume_if_open(id, Pause::Memory, context);
        }
    }

    fn resume_if_open(&mut self, id: ConnectionId, over: Pause, context: Context) {
        if let Some(slot) = self.open_slot(id) {
            self.resume(slot, over, context);
        }
    }

    pub(super) fn pause(&mut self, slot: usize, pause: Pause) {
        if self.connections[slot].pause.replace(pause) != Some(pause) {
            let id = self.id_at(slot);
            match pause {
                Pause::Outbox => self.waiting_for_outbox.push_back(id),
                Pause::Memory => self.waiting_for_memory.push_back(id),
                Pause::Listing => self.waiting_to_list.push_back(id),
                Pause::Output | Pause::Queue => {}
            }
        }
    }

    pub(super) fn forget_closed_waiters(&mut self) {
        let is_open = |id: &ConnectionId| {
            let connection = self.connections.get(id.slot as usize);
            connection.is_some_and(|c| c.serial == id.serial && !c.is_closed())
        };
        self.waiting_for_outbox.retain(is_open);
        self.waiting_for_memory.retain(is_open);
    }
}
