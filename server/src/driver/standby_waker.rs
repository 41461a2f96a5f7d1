//! What the standby thread sleeps on: the driver's I/O events, and an alarm for a disk job that was
//! expected to be fast and is not.
//!
//! The main thread keeps putting the alarm off. So while writes keep coming to a fast disk, the
//! standby does not wake, and takes no core from them.

use nix::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::os::fd::OwnedFd;
use std::time::Duration;

const MICROS_PER_MILLI: u128 = 1000;

pub(super) struct StandbyWaker {
    epoll: Epoll,
    /// The driver's own epoll descriptor, which is readable while I/O events are pending.
    poll_fd: OwnedFd,
    alarm: TimerFd,
}

impl StandbyWaker {
    pub fn new(poll_fd: OwnedFd) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let alarm = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        epoll.add(&poll_fd, EpollEvent::empty())?;
        epoll.add(&alarm, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        Ok(Self { epoll, poll_fd, alarm })
    }

    /// Lets pending I/O events end one `sleep`.
    pub fn wake_once_on_io(&self) -> Result<()> {
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT;
        self.epoll.modify(&self.poll_fd, &mut EpollEvent::new(flags, 0))
    }

    pub fn ignore_io(&self) -> Result<()> {
        self.epoll.modify(&self.poll_fd, &mut EpollEvent::empty())
    }

    /// Replaces the alarm that is set. `delay` must not be zero, which would turn it off.
    pub fn set_alarm(&self, delay: Duration) -> Result<()> {
        self.alarm.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())
    }

    pub fn sleep(&self, timeout: Option<Duration>) {
        let timeout = timeout.map_or(EpollTimeout::NONE, |timeout| {
            (timeout.as_micros().div_ceil(MICROS_PER_MILLI) as u16).into()
        });
        let _ = self.epoll.wait(&mut [EpollEvent::empty()], timeout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    fn has_woken(waker: &StandbyWaker) -> bool {
        waker.epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO).unwrap() == 1
    }

    /// Otherwise the standby would spin while the main thread waits for a core.
    #[test]
    fn pending_events_and_an_alarm_each_wake_the_standby_only_once() {
        let (pending, sender) = UnixStream::pair().unwrap();
        std::io::Write::write_all(&mut &sender, b"x").unwrap();
        let waker = StandbyWaker::new(pending.into()).unwrap();
        assert!(!has_woken(&waker));
        waker.wake_once_on_io().unwrap();
        assert_eq!([has_woken(&waker), has_woken(&waker)], [true, false]);
        for _ in 0..2 {
            waker.set_alarm(Duration::from_millis(1)).unwrap();
            waker.sleep(None);
            assert!(!has_woken(&waker));
        }
    }
}
