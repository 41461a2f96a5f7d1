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
        self.resume_waiting_for_memory(context);
    }

    fn resume_waiting_for_memory(&mut self, context: Context) {
        // One that still does not fit joins the queue again. That ends the pass, since sizing a
        // reply takes work.
        while let Some(id) = self.waiting_for_memory.pop_front_if(|_| !self.budget.is_tight()) {
            self.resume_if_open(id, Pause::Memory, context);
            if self.waiting_for_memory.back() == Some(&id) {
                break;
            }
        }
        if self.is_memory_held_by_waiters()
            && let Some(id) = self.waiting_for_memory.pop_front()
        {
            self.budget.is_waived = true;
            self.resume_if_open(id, Pause::Memory, context);
            self.budget.is_waived = false;
        }
    }

    /// The waiters' own requests are freed only by serving them, so one of them has to go ahead.
    pub(super) fn is_memory_held_by_waiters(&self) -> bool {
        let waiters = self.waiting_for_memory.iter().filter_map(|&id| self.get(id));
        !self.waiting_for_memory.is_empty()
            && self.budget.is_held_by_waiters(waiters.map(|waiter| waiter.charged_bytes).sum())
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
