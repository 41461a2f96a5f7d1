//! The two threads that run the driver, one at a time.
//!
//! Waking a thread costs about as much as syncing a fast disk. So the main thread syncs the log
//! itself, and what arrives meanwhile just waits. A standby thread takes over when that would matter: when
//! there is other work already, or the disk is slow. A slow disk thus delays no read or heartbeat.

use super::Driver;
use crate::clock;
use anyhow::{Result, anyhow};
use mio::Events;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const EVENTS_PER_ITERATION: usize = 1024;
const QUICK_SYNC: Duration = Duration::from_micros(800);
/// How often the standby looks for a sync that is slow without warning.
const STANDBY_CHECK_PERIOD: Duration = Duration::from_millis(25);

struct EventLoop {
    /// The main thread holds this except while it syncs.
    state: Mutex<LoopState>,
    is_syncing: AtomicBool,
    has_ended: AtomicBool,
    /// Wakes the standby when `events` has any, if `standby_wakes_on_io`.
    standby_waker: Epoll,
    events: OwnedFd,
}

struct LoopState {
    driver: Driver,
    standby_wakes_on_io: bool,
}

impl Driver {
    pub fn run(self) -> Result<()> {
        let events = self.poll.registry().as_fd().try_clone_to_owned()?;
        let standby_waker = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        standby_waker.add(&events, EpollEvent::empty())?;
        let state = Mutex::new(LoopState { driver: self, standby_wakes_on_io: false });
        let (is_syncing, has_ended) = Default::default();
        let event_loop = EventLoop { state, is_syncing, has_ended, standby_waker, events };
        std::thread::scope(|scope| {
            let standby = std::thread::Builder::new().name("standby".into());
            standby.spawn_scoped(scope, || event_loop.stand_by())?;
            let ended =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| event_loop.work()));
            event_loop.has_ended.store(true, Ordering::SeqCst);
            ended.map_err(|_| anyhow!("the server's thread panicked"))?
        })
    }
}

impl EventLoop {
    fn lock(&self) -> MutexGuard<'_, LoopState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake_standby_on_io(&self, state: &mut LoopState, is_wanted: bool) -> Result<()> {
        if std::mem::replace(&mut state.standby_wakes_on_io, is_wanted) != is_wanted {
            let flags = if is_wanted { EpollFlags::EPOLLIN } else { EpollFlags::empty() };
            self.standby_waker.modify(&self.events, &mut EpollEvent::new(flags, 0))?;
        }
        if is_wanted && state.driver.is_busy() {
            state.driver.handle().tell(|_| {});
        }
        Ok(())
    }

    fn work(&self) -> Result<()> {
        let mut state = self.lock();
        let mut events = Events::with_capacity(EVENTS_PER_ITERATION);
        let mut may_wait = true;
        let mut is_disk_quick = true;
        while !state.driver.has_stopped() {
            state.driver.run_iteration(&mut events, may_wait)?;
            let job = state.driver.poll_job();
            may_wait = job.is_none();
            let Some(job) = job else { continue };
            let needs_standby = !is_disk_quick || !job.is_append() || state.driver.is_busy();
            self.is_syncing.store(true, Ordering::SeqCst);
            self.wake_standby_on_io(&mut state, needs_standby)?;
            drop(state);

            let began = Instant::now();
            let done = job.run();
            is_disk_quick = began.elapsed() < QUICK_SYNC;
            self.is_syncing.store(false, Ordering::SeqCst);
            state = self.lock();
            self.wake_standby_on_io(&mut state, false)?;
            state.driver.handle_job_done(done?);
        }
        state.driver.finish_log()
    }

    fn stand_by(&self) {
        let mut events = Events::with_capacity(EVENTS_PER_ITERATION);
        let mut wait = STANDBY_CHECK_PERIOD;
        while !self.has_ended.load(Ordering::SeqCst) {
            let wait_ms =
                std::mem::replace(&mut wait, STANDBY_CHECK_PERIOD).as_micros().div_ceil(1000);
            let _ = self.standby_waker.wait(&mut [EpollEvent::empty()], wait_ms as u16);
            let free = self.is_syncing.load(Ordering::SeqCst).then(|| self.state.try_lock().ok());
            let Some(mut state) = free.flatten() else {
                // The main thread may need this core to get as far as its sync.
                std::thread::yield_now();
                continue;
            };
            let turned = state.driver.run_iteration(&mut events, false);
            if let Err(error) = turned.and_then(|()| self.wake_standby_on_io(&mut state, true)) {
                return state.driver.fail(error);
            }
            wait = wait.min(state.driver.time_to_next_iteration(clock::now()));
        }
    }
}
