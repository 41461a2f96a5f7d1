//! Replicas that are started ahead of the runs that use them.
//!
//! libFuzzer spends time on every piece of code that a run has reached. Starting a replica reaches
//! much code, and the same each time, so one run in many starts the replicas for the rest.

use crate::bench::Bench;
use std::cell::RefCell;

const STARTED_AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Pool(RefCell<Vec<Bench>>);

impl Pool {
    /// `start` must give the same replica each time, so that an input replays alone.
    pub fn take(&self, start: impl Fn() -> Bench) -> Bench {
        let mut started = self.0.borrow_mut();
        if started.is_empty() {
            started.resize_with(STARTED_AT_ONCE, start);
        }
        started.pop().expect("the pool has just been filled")
    }
}
