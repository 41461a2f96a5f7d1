//! Tries several servers in turn without waiting for one that is silent, as RFC 8305 ("Happy
//! Eyeballs") does with addresses.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::collections::VecDeque;
use std::time::Duration;
use tokio::time::timeout;

/// Attempts that start one after another, and may then run side by side.
pub struct Staggered<F> {
    delay: Duration,
    waiting: VecDeque<F>,
    running: FuturesUnordered<F>,
}

impl<F: Future> Staggered<F> {
    pub fn new(delay: Duration, attempts: impl IntoIterator<Item = F>) -> Self {
        Self { delay, waiting: attempts.into_iter().collect(), running: FuturesUnordered::new() }
    }

    pub fn extend(&mut self, attempts: impl IntoIterator<Item = F>) {
        self.waiting.extend(attempts);
    }

    /// Starts an attempt now and another after each `delay`, until one ends. `None` if none is left.
    pub async fn next(&mut self) -> Option<F::Output> {
        loop {
            self.running.extend(self.waiting.pop_front());
            if let Ok(ended) = timeout(self.delay, self.running.next()).await {
                return ended;
            }
        }
    }
}
