//! The two clocks, and a limit on how often something is done.

use nix::time::ClockId;
use paddock_core::ids::Now;
use std::time::Duration;

/// The steady clock runs on while the machine is suspended, as other servers' clocks do.
pub fn now() -> Now {
    let micros = |clock: ClockId| clock.now().map_or(0, |t| Duration::from(t).as_micros() as u64);
    Now { steady_us: micros(ClockId::CLOCK_BOOTTIME), unix_us: micros(ClockId::CLOCK_REALTIME) }
}

/// Keeps others from flooding the log.
#[derive(Default)]
pub struct Throttle {
    next_us: u64,
}

impl Throttle {
    pub fn admits(&mut self, gap: Duration) -> bool {
        let now_us = now().steady_us;
        let due = now_us >= self.next_us;
        if due {
            self.next_us = now_us + gap.as_micros() as u64;
        }
        due
    }
}
