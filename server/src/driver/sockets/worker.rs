//! An I/O thread. It owns some of the clients' sockets, and does their system calls, TLS handshakes
//! and encryption. It knows nothing of ZooKeeper's protocol.
//!
//! Invariants:
//! - It reads a socket only with an allowance from the driver, and only once for each. So the
//!   replica's flow control works as it does without I/O threads.
//! - It stops reading while the driver has not taken `max_unread_bytes` of input. Short and long
//!   inputs can each fill the room that is left, so up to twice as much may wait.
//! - It keeps no output. What a full socket does not take stays with the replica, which counts it.

use super::channel::{Allowance, Batch, Channel, Command, Report};
use super::set::{READ_COST_BYTES, Receiver, SocketSet};
use crate::driver::tokens::MAILBOX;
use mio::{Events, Poll, Waker};
use paddock_core::clients::Certificate;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

const EVENTS_PER_ITERATION: usize = 1024;

/// The driver's end of an I/O thread. Dropping it closes the thread's sockets.
pub(super) struct Worker {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    commands: Channel<Command>,
    reports: Channel<Report>,
    /// The cost of the input that the driver has not yet taken, as `SocketSet::receive` counts it.
    unread_bytes: AtomicUsize,
    max_unread_bytes: usize,
    /// Limits the allowances that are not reserved. They may be older than a shortage of memory.
    max_read_bytes: AtomicUsize,
    is_stopping: AtomicBool,
}

impl Worker {
    pub fn start(driver: Arc<Waker>, max_unread_bytes: usize) -> io::Result<Self> {
        let poll = Poll::new()?;
        let shared = Arc::new(Shared {
            commands: Channel::new(Arc::new(Waker::new(poll.registry(), MAILBOX)?)),
            reports: Channel::new(driver),
            unread_bytes: AtomicUsize::new(0),
            max_unread_bytes,
            max_read_bytes: AtomicUsize::new(usize::MAX),
            is_stopping: AtomicBool::new(false),
        });
        let sockets = SocketSet::new(poll.registry().try_clone()?);
        let state = State { poll, sockets, reporter: Reporter::default(), shared: shared.clone() };
        let thread = std::thread::Builder::new().name("io".into()).spawn(|| state.run())?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn send(&self, commands: &mut Batch<Command>, max_read_bytes: usize) {
        self.shared.max_read_bytes.store(max_read_bytes, Ordering::Relaxed);
        self.shared.commands.send(commands);
    }

    /// Returns whether the thread had stopped reading, for want of room.
    pub fn receive(&self, reports: &mut Batch<Report>) -> bool {
        let unread_bytes = self.shared.unread_bytes.swap(0, Ordering::SeqCst);
        self.shared.reports.receive(reports);
        let had_stopped = unread_bytes >= self.shared.max_unread_bytes;
        if had_stopped {
            self.shared.commands.wake_receiver();
        }
        had_stopped
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Ordering::SeqCst);
        self.shared.commands.wake_receiver();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// What the thread owns.
struct State {
    poll: Poll,
    sockets: SocketSet,
    reporter: Reporter,
    shared: Arc<Shared>,
}

impl State {
    fn run(mut self) {
        let mut events = Events::with_capacity(EVENTS_PER_ITERATION);
        let mut commands = Batch::default();
        while !self.shared.is_stopping.load(Ordering::SeqCst) {
            let may_read = self.sockets.has_input() && self.room_bytes() > 0;
            // With a valid descriptor, only a signal makes this fail.
            let _ = self.poll.poll(&mut events, may_read.then_some(Duration::ZERO));
            for event in events.iter().filter(|event| event.token() != MAILBOX) {
                if self.sockets.handle_event(event.token().0, event) {
                    self.reporter.reports.push(event.token().0, Report::HasRoom, &[]);
                }
            }
            self.shared.commands.receive(&mut commands);
            commands.drain(|index, command, bytes| self.obey(index, command, bytes));
            self.read();
            self.shared.reports.send(&mut self.reporter.reports);
        }
    }

    fn room_bytes(&self) -> usize {
        self.shared.max_unread_bytes.saturating_sub(self.shared.unread_bytes.load(Ordering::SeqCst))
    }

    fn read(&mut self) {
        let room_bytes = self.room_bytes();
        if room_bytes > 0 {
            self.reporter.max_read_bytes = self.shared.max_read_bytes.load(Ordering::Relaxed);
            self.sockets.receive(room_bytes, &mut self.reporter);
            let spent_bytes = std::mem::take(&mut self.reporter.spent_bytes);
            self.shared.unread_bytes.fetch_add(spent_bytes, Ordering::SeqCst);
        }
    }

    fn obey(&mut self, index: usize, command: Command, bytes: &[u8]) {
        match command {
            Command::Add(transport) => {
                self.reporter.allow(index, Allowance::default());
                if let Err(error) = self.sockets.insert(index, *transport) {
                    self.reporter.handle_closed(index, error);
                }
            }
            Command::Allow(allowance) => {
                self.reporter.allow(index, allowance);
                self.sockets.resume_reading(index);
            }
            Command::Send => match self.sockets.send(index, bytes) {
                Ok(length) => {
                    let sent = Report::Sent { length, is_full: length < bytes.len() };
                    self.reporter.reports.push(index, sent, &[]);
                }
                Err(error) => self.close(index, error),
            },
            Command::Close => self.close(index, ErrorKind::ConnectionAborted.into()),
        }
    }

    fn close(&mut self, index: usize, error: io::Error) {
        // The client may have closed it already, which has been reported.
        if self.sockets.remove(index) {
            self.reporter.handle_closed(index, error);
        }
    }
}

/// Turns what the sockets deliver into reports.
#[derive(Default)]
struct Reporter {
    reports: Batch<Report>,
    allowances: Vec<Allowance>,
    max_read_bytes: usize,
    spent_bytes: usize,
}

impl Reporter {
    fn allow(&mut self, index: usize, allowance: Allowance) {
        if self.allowances.len() <= index {
            self.allowances.resize(index + 1, Allowance::default());
        }
        self.allowances[index] = allowance;
    }
}

impl Receiver for Reporter {
    fn allowance(&self, index: usize) -> usize {
        let Allowance { bytes, is_reserved } = self.allowances[index];
        if is_reserved { bytes } else { bytes.min(self.max_read_bytes) }
    }

    fn handle_certificate(&mut self, index: usize, certificate: Certificate) {
        self.reports.push(index, Report::Certificate(certificate.into()), &[]);
    }

    fn handle_input(&mut self, index: usize, bytes: &[u8]) {
        self.allowances[index] = Allowance::default();
        self.spent_bytes += READ_COST_BYTES + bytes.len();
        self.reports.push(index, Report::Input, bytes);
    }

    fn handle_closed(&mut self, index: usize, error: io::Error) {
        self.reports.push(index, Report::Closed(error), &[]);
    }
}
