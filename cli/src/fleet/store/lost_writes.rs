//! Ends the retries of a write that loses its connection every time.
//!
//! A server refuses an oversized request by closing the connection, which looks like any other loss.
//! Callers read between two tries, and that waits out an outage, so an outage counts only once.

use super::set::is_transient;
use anyhow::{Result, bail};
use paddock_fleet::MAX_CONFLICTS;

#[derive(Default)]
pub struct LostWrites {
    in_a_row: usize,
}

impl LostWrites {
    /// Passes the result of a try on. After too many losses, the error is no longer transient.
    pub fn count<T>(&mut self, result: Result<T>) -> Result<T> {
        self.in_a_row =
            if result.as_ref().is_err_and(is_transient) { self.in_a_row + 1 } else { 0 };
        match result {
            Err(error) if self.in_a_row >= MAX_CONFLICTS => bail!(
                "{error}, in each of {MAX_CONFLICTS} tries; if the server's log says that the \
                 request is too large, raise request_bytes or jute.maxbuffer to 1 MiB. Then run \
                 the command again, or `paddock rollout resume PATH` if a rollout has begun"
            ),
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use paddock_client::{AtPath, zk};

    #[test]
    fn only_losses_in_a_row_count() {
        let lost = || -> Result<()> { Ok(Err(zk::Error::ConnectionLoss).at("/a")?) };
        let mut writes = LostWrites::default();
        for _ in 0..2 {
            writes.count(Ok(())).unwrap();
            assert!((1..MAX_CONFLICTS).all(|_| is_transient(&writes.count(lost()).unwrap_err())));
        }
        assert!(!is_transient(&writes.count(lost()).unwrap_err()));
    }
}
