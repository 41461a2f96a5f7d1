//! The queue of log lines that wait for a slow reader, and the thread that writes them.
//!
//! Invariants:
//! - The queue is bounded in bytes, and holds almost no memory when it is empty. That is why
//!   `tracing-appender` is not used: its queue is bounded in lines, and allocated whole at the
//!   start.
//! - When the queue is full the oldest lines are dropped, because the last lines before an exit
//!   matter most.
//! - Every line is either written or counted as dropped, and the count is logged at the place of
//!   the gap.

use super::sink::Sink;
use prometheus::IntCounter;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_BYTES: usize = 4 << 20;
/// The capacity, in lines, that an empty queue shrinks to.
const KEPT_SLOTS: usize = 256;
/// A flush gives up when the reader takes nothing for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A flush also gives up after this long in total, even if the reader makes progress.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Log lines that were dropped because standard error or journald did not take them.";
    IntCounter::new("paddock_log_lines_dropped_total", help).expect("the name is valid")
});

/// Returns the counter `paddock_log_lines_dropped_total`, for the caller to register.
pub fn dropped_counter() -> IntCounter {
    DROPPED.clone()
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    has_lines: Condvar,
    has_written: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    is_writing: bool,
}

impl State {
    fn pop(&mut self) -> Option<Vec<u8>> {
        let line = self.lines.pop_front()?;
        self.bytes -= line.capacity();
        Some(line)
    }
}

impl Queue {
    pub fn start(sink: &'static Sink) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let writer = queue.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || writer.write_to(sink))?;
        Ok(queue)
    }

    pub fn push(&self, line: Vec<u8>) {
        let mut state = self.lock();
        while state.bytes + line.capacity() > MAX_BYTES && state.pop().is_some() {
            DROPPED.inc();
        }
        state.bytes += line.capacity();
        state.lines.push_back(line);
        if !state.is_writing {
            self.has_lines.notify_one();
        }
    }

    /// Waits for the queue to drain, and returns false if it gave up.
    pub fn flush(&self) -> bool {
        let began = Instant::now();
        let mut state = self.lock();
        while state.is_writing || !state.lines.is_empty() {
            let waited = self.has_written.wait_timeout(state, STALL_TIMEOUT);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            if wait.timed_out() || began.elapsed() > FLUSH_TIMEOUT {
                return false;
            }
            state = guard;
        }
        true
    }

    fn write_to(&self, sink: &Sink) {
        let mut reported = 0;
        loop {
            let (batch, line_count) = self.next_batch(sink.batch_bytes());
            let dropped = DROPPED.get();
            if dropped > reported && sink.report_dropped(dropped - reported).is_ok() {
                reported = dropped;
            }
            if sink.write(&batch).is_err() {
                DROPPED.inc_by(line_count);
            }
        }
    }

    /// Waits for a line, and joins to it the following lines that fit in `max_bytes`. Also returns
    /// how many lines the batch has.
    fn next_batch(&self, max_bytes: usize) -> (Vec<u8>, u64) {
        let mut state = self.lock();
        state.is_writing = false;
        self.has_written.notify_all();
        let mut batch = loop {
            if let Some(line) = state.pop() {
                break line;
            }
            state.lines.shrink_to(KEPT_SLOTS);
            state = self.has_lines.wait(state).unwrap_or_else(PoisonError::into_inner);
        };
        let mut line_count = 1;
        while state.lines.front().is_some_and(|next| batch.len() + next.len() <= max_bytes) {
            batch.extend(state.pop().unwrap_or_default());
            line_count += 1;
        }
        state.is_writing = true;
        (batch, line_count)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
