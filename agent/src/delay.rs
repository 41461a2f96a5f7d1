//! Helpers for waiting.

use std::time::Duration;

/// Sleeps, but returns at once for a zero duration, which tokio would round up to its next tick.
pub async fn sleep_unless_zero(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

/// A random time between half of `duration` and all of it, so that the hosts of a fleet do not
/// all act at the same moment.
pub fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.5 + fastrand::f64() / 2.0)
}
