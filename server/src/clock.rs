//! Reads the monotonic and wall clocks for the replica, which has no clock of its own, and
//! throttles repeated actions.
//!
//! Invariant: the monotonic clock keeps running while the machine is suspended, because the other
//! servers' clocks do. That is why it is `CLOCK_BOOTTIME`.

use nix::time::ClockId;
use paddock_core::ids::Now;
use std::time::Duration;

pub fn now() -> Now {
    Now { steady_us: steady_us(), unix_us: micros(ClockId::CLOCK_REALTIME) }
}

pub fn steady_us() -> u64 {
    micros(ClockId::CLOCK_BOOTTIME)
}

fn micros(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| Duration::from(time).as_micros() as u64)
}

/// Limits how often something happens, such as a warning that clients can cause at will.
#[derive(Default)]
pub struct Throttle {
    next_us: u64,
}

impl Throttle {
    /// Returns true at most once in each `period`.
    pub fn allow(&mut self, period: Duration) -> bool {
        let now_us = steady_us();
        let is_due = now_us >= self.next_us;
        if is_due {
            self.next_us = now_us + period.as_micros() as u64;
        }
        is_due
    }
}
