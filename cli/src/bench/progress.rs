//! Shows on standard error how far a workload is.

use crate::output;
use anyhow::Result;
use paddock_bench::Observer;
use std::io::{IsTerminal, Write, stderr};
use std::time::Duration;

const CLEAR_LINE: &str = "\r\x1b[2K";
const TERMINAL_PERIOD: Duration = Duration::from_millis(250);
const LOG_PERIOD: Duration = Duration::from_secs(5);

/// A terminal gets one line that is redrawn, and erased at the end. A file gets a line now and then.
pub struct Progress {
    title: String,
    duration: Duration,
    is_terminal: bool,
    operations: u64,
    shown_at: Duration,
}

impl Progress {
    /// `phase` is what it shows first.
    pub fn new(title: String, phase: &str, duration: Duration) -> Self {
        let is_terminal = stderr().is_terminal();
        let progress =
            Self { title, duration, is_terminal, operations: 0, shown_at: Duration::ZERO };
        progress.show(phase);
        progress
    }

    /// Makes room for a message on the terminal's line.
    pub fn erase(&self) {
        if self.is_terminal {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }

    fn show(&self, text: &str) {
        if self.is_terminal {
            let _ = write!(stderr(), "{CLEAR_LINE}{}: {text}", self.title);
        } else {
            output::note!("{}: {text}", self.title);
        }
    }
}

impl Observer for Progress {
    fn begin_warm_up(&mut self) {
        self.show("warming up");
    }

    fn start(&mut self) -> Result<()> {
        self.show("measuring");
        Ok(())
    }

    fn record(&mut self, ended: Duration, _latency: Duration) {
        self.operations += 1;
        let period = if self.is_terminal { TERMINAL_PERIOD } else { LOG_PERIOD };
        if ended >= self.shown_at + period {
            self.shown_at = ended;
            let percent = (100.0 * ended.div_duration_f64(self.duration)).min(100.0);
            let rate = self.operations as f64 / ended.as_secs_f64();
            self.show(&format!("{percent:.0}%, {rate:.0} per second"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase();
    }
}
