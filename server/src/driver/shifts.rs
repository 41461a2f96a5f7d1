//! The two threads that take turns at the driver.
//!
//! Waking a thread costs about as much as syncing a fast disk. So the main thread syncs the log
//! itself, and what arrives meanwhile just waits. A deputy stands in when that would matter: when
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

const EVENTS_PER_TURN: usize = 1024;
const QUICK_SYNC: Duration = Duration::from_micros(800);
/// How often the deputy looks for a sync that is slow without warning.
const DEPUTY_LOOKS: Duration = Duration::from_millis(25);

struct Shifts {
    /// The main thread holds this except while it syncs.
    desk: Mutex<Desk>,
    is_syncing: AtomicBool,
    has_ended: AtomicBool,
    /// Wakes the deputy when `events` has any, while it is armed.
    bell: Epoll,
    events: OwnedFd,
}

struct Desk {
    driver: Driver,
    is_bell_armed: bool,
}

impl Driver {
    pub fn run(self) -> Result<()> {
        let events = self.poll.registry().as_fd().try_clone_to_owned()?;
        let bell = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        bell.add(&events, EpollEvent::empty())?;
        let desk = Mutex::new(Desk { driver: self, is_bell_armed: false });
        let (is_syncing, has_ended) = Default::default();
        let shifts = Shifts { desk, is_syncing, has_ended, bell, events };
        std::thread::scope(|scope| {
            let deputy = std::thread::Builder::new().name("deputy".into());
            deputy.spawn_scoped(scope, || shifts.deputize())?;
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| shifts.work()));
            shifts.has_ended.store(true, Ordering::SeqCst);
            ended.map_err(|_| anyhow!("the server's thread panicked"))?
        })
    }
}

impl Shifts {
    fn lock(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn arm_bell(&self, desk: &mut Desk, is_armed: bool) -> Result<()> {
        if std::mem::replace(&mut desk.is_bell_armed, is_armed) != is_armed {
            let flags = if is_armed { EpollFlags::EPOLLIN } else { EpollFlags::empty() };
            self.bell.modify(&self.events, &mut EpollEvent::new(flags, 0))?;
        }
        if is_armed && desk.driver.is_busy() {
            desk.driver.handle().tell(|_| {});
        }
        Ok(())
    }

    fn work(&self) -> Result<()> {
        let (mut desk, mut events) = (self.lock(), Events::with_capacity(EVENTS_PER_TURN));
        let (mut may_wait, mut is_disk_quick) = (true, true);
        while !desk.driver.has_stopped() {
            desk.driver.take_turn(&mut events, may_wait)?;
            let job = desk.driver.poll_job();
            may_wait = job.is_none();
            let Some(job) = job else { continue };
            let needs_deputy = !is_disk_quick || !job.is_append() || desk.driver.is_busy();
            self.is_syncing.store(true, Ordering::SeqCst);
            self.arm_bell(&mut desk, needs_deputy)?;
            drop(desk);

            let (began, done) = (Instant::now(), job.run());
            is_disk_quick = began.elapsed() < QUICK_SYNC;
            self.is_syncing.store(false, Ordering::SeqCst);
            desk = self.lock();
            self.arm_bell(&mut desk, false)?;
            desk.driver.handle_job_done(done?);
        }
        desk.driver.finish_log()
    }

    fn deputize(&self) {
        let (mut events, mut wait) = (Events::with_capacity(EVENTS_PER_TURN), DEPUTY_LOOKS);
        while !self.has_ended.load(Ordering::SeqCst) {
            let wait_ms = std::mem::replace(&mut wait, DEPUTY_LOOKS).as_micros().div_ceil(1000);
            let _ = self.bell.wait(&mut [EpollEvent::empty()], wait_ms as u16);
            let free = self.is_syncing.load(Ordering::SeqCst).then(|| self.desk.try_lock().ok());
            let Some(mut desk) = free.flatten() else {
                // The main thread may need this core to get as far as the bell.
                std::thread::yield_now();
                continue;
            };
            let turned = desk.driver.take_turn(&mut events, false);
            if let Err(error) = turned.and_then(|()| self.arm_bell(&mut desk, true)) {
                return desk.driver.fail(error);
            }
            wait = wait.min(desk.driver.time_to_next_turn(clock::now()));
        }
    }
}
