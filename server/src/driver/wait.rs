//! Waits for the I/O events that start the next iteration, or for the replica's next timeout.

use super::Driver;
use super::busy_poll::{InFlight, MAX_POLL_US};
use crate::clock;
use mio::Events;
use nix::poll::{PollFd, PollFlags, ppoll};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

impl Driver {
    pub(super) fn time_to_next_iteration(&self, now_us: u64) -> Duration {
        let wait_us = self.replica.poll_timeout().saturating_sub(now_us);
        Duration::from_micros(if self.is_busy() { 0 } else { wait_us })
    }

    /// Takes the events that are pending, without waiting.
    pub(super) fn take_events(&mut self, events: &mut Events) -> io::Result<()> {
        self.sleep_for_events(events, Duration::ZERO)
    }

    pub(super) fn wait_for_events(&mut self, events: &mut Events) -> io::Result<()> {
        let began_us = clock::steady_us();
        let mut timeout = self.time_to_next_iteration(began_us);
        if !timeout.is_zero()
            && let Some(awaited) = self.busy_poll.begin(self.in_flight(), began_us)
        {
            self.poll_for_events(events, began_us + MAX_POLL_US.min(timeout.as_micros() as u64))?;
            let now_us = clock::steady_us();
            self.busy_poll.end(awaited, !events.is_empty(), now_us - began_us, now_us);
            if !events.is_empty() {
                return Ok(());
            }
            timeout = self.time_to_next_iteration(now_us);
        }
        self.sleep_for_events(events, timeout)
    }

    fn in_flight(&self) -> InFlight {
        if self.replica.clients().outbox.is_empty() {
            InFlight::Nothing
        } else if self.links.is_empty() {
            InFlight::LocalWrite
        } else {
            InFlight::ReplicatedWrite
        }
    }

    fn poll_for_events(&mut self, events: &mut Events, deadline_us: u64) -> io::Result<()> {
        self.take_events(events)?;
        while events.is_empty() && clock::steady_us() < deadline_us {
            // The thread that will send the input may be waiting for this core.
            std::thread::yield_now();
            self.take_events(events)?;
        }
        Ok(())
    }

    fn sleep_for_events(&mut self, events: &mut Events, mut timeout: Duration) -> io::Result<()> {
        // `Poll` would round such a timeout up to a millisecond, which is longer than a commit.
        if !timeout.is_zero() && timeout < Duration::from_millis(1) {
            let pending = PollFd::new(self.poll.registry().as_fd(), PollFlags::POLLIN);
            let _ = ppoll(&mut [pending], Some(std::mem::take(&mut timeout).into()), None);
        }
        match self.poll.poll(events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }
}
