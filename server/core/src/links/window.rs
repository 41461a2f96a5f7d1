//! The congestion window of a link: how much bulk data may be in flight to a peer.
//!
//! Whatever has been written to a socket is ahead of the next heartbeat, and buffers along the way
//! can hold seconds of it. So the window grows only while data arrives nearly as fast as on an
//! empty link, and shrinks when it does not. As in LEDBAT (RFC 6817), the delay is measured one
//! way, so that data in the other direction does not count. Only differences between delays are
//! used, so the offset between the two clocks cancels out.

use crate::ids::{MILLISECOND_US, SECOND_US};
use crate::timing::LINK_QUEUE_DELAY_US;
use crate::{convert_struct, format};
use std::collections::VecDeque;

pub(super) const MIN_BYTES: u64 = 32 << 10;
const INITIAL_BYTES: u64 = 256 << 10;
const MAX_BYTES: u64 = 32 << 20;
/// A window that has not been full for this long is out of date, and shrinks back to its initial
/// size.
const FORGET_AFTER_US: u64 = SECOND_US;
/// Sends this close together are timed as one.
const TIMING_STEP_US: u64 = 5 * MILLISECOND_US;

#[derive(Clone, Copy, Default)]
pub(super) struct Acknowledgement {
    /// The size of all the fragments that have arrived on this link.
    pub(crate) total_bytes: u64,
    /// When the last fragment arrived, on the receiver's clock.
    pub(crate) arrived_us: u64,
}

convert_struct!(Acknowledgement as format::link::Acknowledgement { total_bytes, arrived_us });

struct Send {
    /// The value of `Window::sent_bytes` after this send.
    end: u64,
    at_us: u64,
    /// Whether so little was in flight that this send was not delayed by a queue.
    found_link_empty: bool,
}

pub(super) struct Window {
    size_bytes: u64,
    sent_bytes: u64,
    acknowledged_bytes: u64,
    unacknowledged: VecDeque<Send>,
    /// The one-way delay of the empty link, which LEDBAT calls the base delay. It includes the
    /// offset between the clocks, so it may be negative.
    empty_delay_us: i64,
    was_full_us: u64,
}

impl Window {
    pub(crate) fn new() -> Self {
        Self {
            size_bytes: INITIAL_BYTES,
            sent_bytes: 0,
            acknowledged_bytes: 0,
            unacknowledged: VecDeque::new(),
            empty_delay_us: i64::MAX,
            was_full_us: 0,
        }
    }

    pub(crate) fn in_flight_bytes(&self) -> u64 {
        self.sent_bytes - self.acknowledged_bytes
    }

    pub(crate) fn room_bytes(&self) -> usize {
        self.size_bytes.saturating_sub(self.in_flight_bytes()) as usize
    }

    pub(crate) fn handle_sent(&mut self, bytes: usize, now_us: u64) {
        self.sent_bytes += bytes as u64;
        let found_link_empty = self.in_flight_bytes() <= MIN_BYTES;
        match self.unacknowledged.back_mut() {
            Some(last)
                if now_us < last.at_us + TIMING_STEP_US
                    && last.found_link_empty == found_link_empty =>
            {
                last.end = self.sent_bytes;
            }
            _ => {
                let send = Send { end: self.sent_bytes, at_us: now_us, found_link_empty };
                self.unacknowledged.push_back(send);
            }
        }
        if self.room_bytes() == 0 {
            self.was_full_us = now_us;
        }
    }

    pub(crate) fn handle_acknowledged(&mut self, acknowledgement: Acknowledgement) {
        let total_bytes = acknowledgement.total_bytes.min(self.sent_bytes);
        let Some(newly @ 1..) = total_bytes.checked_sub(self.acknowledged_bytes) else { return };
        self.acknowledged_bytes = total_bytes;
        while self.unacknowledged.pop_front_if(|send| send.end < total_bytes).is_some() {}
        let Some(send) = self.unacknowledged.front() else { return };
        let delay_us = acknowledgement.arrived_us.wrapping_sub(send.at_us) as i64;
        // The base delay is measured again whenever the link was empty, because the route may have
        // changed.
        if send.found_link_empty || delay_us < self.empty_delay_us {
            self.empty_delay_us = delay_us;
        }
        // The change is in proportion to the distance from the target, so that the window settles.
        let target_us = LINK_QUEUE_DELAY_US;
        let queued_us = delay_us.abs_diff(self.empty_delay_us).min(2 * target_us);
        let change_bytes = newly * queued_us.abs_diff(target_us) / target_us;
        if queued_us > target_us {
            self.size_bytes = self.size_bytes.saturating_sub(change_bytes / 2).max(MIN_BYTES);
        } else if self.was_full_us >= send.at_us {
            self.size_bytes = (self.size_bytes + change_bytes).min(MAX_BYTES);
        }
        self.unacknowledged.pop_front_if(|send| send.end == total_bytes);
    }

    pub(crate) fn tick(&mut self, now_us: u64) {
        if now_us > self.was_full_us + FORGET_AFTER_US {
            self.size_bytes = self.size_bytes.min(INITIAL_BYTES);
        }
    }
}
