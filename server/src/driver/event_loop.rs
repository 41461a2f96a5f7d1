//! The two threads that run the driver, one at a time.
//!
//! Waking a thread costs about as much as syncing a fast disk. So the thread named `driver` syncs
//! the log itself, and input that arrives meanwhile waits. `standby` takes over when that wait would
//! matter: when there is other work already, or when the disk is slow. A slow disk therefore delays
//! no read or heartbeat.
//!
//! Invariants: only the `driver` thread runs disk jobs, and it releases the `Driver` while it
//! does, except during shutdown. The standby runs it only while a disk job is running. Neither
//! thread spins while it waits for the other, which may need its core.

use super::Driver;
use super::standby_waker::StandbyWaker;
use crate::clock;
use anyhow::{Result, anyhow};
use mio::Events;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const EVENTS_PER_ITERATION: usize = 4096;
/// The disk counts as slow once `SLOW_SYNCS` jobs in a row have taken longer than this. A single job
/// often does so only because its thread had to wait for a core.
const MAX_FAST_SYNC: Duration = Duration::from_micros(800);
const SLOW_SYNCS: u32 = 3;
/// One job of this length is enough.
const VERY_SLOW_SYNC: Duration = Duration::from_millis(5);
/// The standby takes over within this time from a job that was expected to be fast and is not.
const ALARM_DELAY: Duration = Duration::from_millis(20);
/// Setting the alarm takes a system call, so jobs that begin within this time share one.
const ALARM_RENEWAL_PERIOD: Duration = Duration::from_millis(10);

struct EventLoop {
    /// The main thread holds this lock except while it runs a disk job.
    state: Mutex<LoopState>,
    is_syncing: AtomicBool,
    has_ended: AtomicBool,
    standby_waker: StandbyWaker,
}

struct LoopState {
    driver: Driver,
    standby_wakes_on_io: bool,
}

#[derive(Default)]
struct DiskSpeed {
    slow_syncs_in_a_row: u32,
    last_took: Duration,
}

impl DiskSpeed {
    fn note_job(&mut self, took: Duration) {
        self.last_took = took;
        self.slow_syncs_in_a_row = if took >= VERY_SLOW_SYNC {
            SLOW_SYNCS
        } else if took >= MAX_FAST_SYNC {
            SLOW_SYNCS.min(self.slow_syncs_in_a_row + 1)
        } else {
            0
        };
    }

    fn is_slow(&self) -> bool {
        self.slow_syncs_in_a_row == SLOW_SYNCS
    }
}

impl Driver {
    /// Runs the event loop on the calling thread until the server stops or fails.
    pub fn run(self) -> Result<()> {
        let poll_fd = self.poll.registry().as_fd().try_clone_to_owned()?;
        let standby_waker = StandbyWaker::new(poll_fd)?;
        let state = Mutex::new(LoopState { driver: self, standby_wakes_on_io: false });
        let is_syncing = AtomicBool::new(false);
        let has_ended = AtomicBool::new(false);
        let event_loop = EventLoop { state, is_syncing, has_ended, standby_waker };
        std::thread::scope(|scope| {
            let standby = std::thread::Builder::new().name("standby".into());
            standby.spawn_scoped(scope, || event_loop.run_standby())?;
            let ended =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| event_loop.run_main()));
            event_loop.has_ended.store(true, Ordering::SeqCst);
            event_loop.standby_waker.set_alarm(Duration::from_nanos(1))?;
            ended.map_err(|_| anyhow!("the server's thread panicked"))?
        })
    }

    /// Lets the writes that arrived while others were being answered share the sync that is due.
    /// It never waits for input, and ends after about `limit`, or when other work is left over.
    fn gather_writes(&mut self, events: &mut Events, limit: Duration) -> Result<()> {
        if !self.expects_more_writes {
            return Ok(());
        }
        let began = Instant::now();
        while !self.is_busy() && began.elapsed() < limit {
            self.run_iteration(events, false)?;
            if events.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

impl EventLoop {
    fn lock(&self) -> MutexGuard<'_, LoopState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the standby the driver, but only while the main thread is in a disk job.
    fn lock_during_sync(&self) -> Option<MutexGuard<'_, LoopState>> {
        let is_syncing = || self.is_syncing.load(Ordering::SeqCst);
        // The job may end while this waits for the lock.
        is_syncing().then(|| self.lock()).filter(|_| is_syncing())
    }

    fn wake_standby_on_io(&self, state: &mut LoopState) -> Result<()> {
        state.standby_wakes_on_io = true;
        self.standby_waker.wake_once_on_io()?;
        if state.driver.is_busy() {
            // Leftover work raises no I/O event, so an empty call is sent to wake the standby.
            state.driver.handle().tell(|_| {});
        }
        Ok(())
    }

    fn let_standby_sleep(&self, state: &mut LoopState) -> Result<()> {
        if std::mem::take(&mut state.standby_wakes_on_io) {
            self.standby_waker.ignore_io()?;
        }
        Ok(())
    }

    fn run_main(&self) -> Result<()> {
        let mut state = self.lock();
        let mut events = Events::with_capacity(EVENTS_PER_ITERATION);
        let mut may_wait = true;
        let mut disk = DiskSpeed::default();
        let mut alarm_renewals = clock::Throttle::default();
        while !state.driver.has_stopped() {
            state.driver.run_iteration(&mut events, may_wait)?;
            state.driver.gather_writes(&mut events, disk.last_took.min(MAX_FAST_SYNC))?;
            let job = state.driver.poll_disk_job();
            may_wait = job.is_none();
            let Some(job) = job else { continue };
            self.is_syncing.store(true, Ordering::SeqCst);
            // In the other order, the alarm could go off before the standby can see the job.
            if alarm_renewals.allow(ALARM_RENEWAL_PERIOD) {
                self.standby_waker.set_alarm(ALARM_DELAY)?;
            }
            if disk.is_slow() || !job.is_append() || state.driver.is_busy() {
                self.wake_standby_on_io(&mut state)?;
            }
            drop(state);

            let began = Instant::now();
            let done = job.run();
            disk.note_job(began.elapsed());
            self.is_syncing.store(false, Ordering::SeqCst);
            state = self.lock();
            self.let_standby_sleep(&mut state)?;
            state.driver.handle_disk_job_done(done?);
        }
        state.driver.finish_log()
    }

    fn run_standby(&self) {
        let mut events = Events::with_capacity(EVENTS_PER_ITERATION);
        let mut timeout = None;
        while !self.has_ended.load(Ordering::SeqCst) {
            self.standby_waker.sleep(timeout.take());
            let Some(mut state) = self.lock_during_sync() else { continue };
            let result = state.driver.run_iteration(&mut events, false);
            if let Err(error) = result.and_then(|()| self.wake_standby_on_io(&mut state)) {
                return state.driver.fail(error);
            }
            timeout = Some(state.driver.time_to_next_iteration(clock::steady_us()));
        }
    }
}
