//! What the driver and an I/O thread say to each other.
//!
//! Messages travel in batches, so that one lock and one wake-up serve all the sockets of a loop
//! iteration. The buffers of a batch are reused.

use crate::driver::transport::Transport;
use mio::Waker;
use paddock_core::clients::Certificate;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A batch gives back the memory that it has beyond this, once it is empty.
const MAX_KEPT_BYTES: usize = 256 << 10;

/// Allows one read, of at most `bytes`.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    pub bytes: usize,
    /// Otherwise a shortage of memory that has begun since may reduce it.
    pub is_reserved: bool,
}

/// From the driver, about one socket.
pub(super) enum Command {
    Add(Box<Transport>),
    Allow(Allowance),
    /// The answer is `Sent` or `Closed`.
    Send,
    Close,
}

/// From an I/O thread, about one socket.
pub(super) enum Report {
    Certificate(Box<Certificate>),
    /// It has used up the allowance.
    Input,
    /// If the socket is full, `HasRoom` follows when another send is worth trying.
    Sent {
        length: usize,
        is_full: bool,
    },
    HasRoom,
    /// The last report about a socket, whichever side closed it. Its index is then free.
    Closed(io::Error),
}

/// Messages in order, each with a socket's index and possibly some bytes.
pub(super) struct Batch<M> {
    messages: Vec<(usize, M, usize)>,
    bytes: Vec<u8>,
}

impl<M> Default for Batch<M> {
    fn default() -> Self {
        Self { messages: Vec::new(), bytes: Vec::new() }
    }
}

impl<M> Batch<M> {
    pub fn push(&mut self, index: usize, message: M, bytes: &[u8]) {
        self.messages.push((index, message, bytes.len()));
        self.bytes.extend_from_slice(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Empties the batch into `handle`.
    pub fn drain(&mut self, mut handle: impl FnMut(usize, M, &[u8])) {
        let mut start = 0;
        for (index, message, length) in self.messages.drain(..) {
            handle(index, message, &self.bytes[start..start + length]);
            start += length;
        }
        self.bytes.clear();
        self.bytes.shrink_to(MAX_KEPT_BYTES);
    }
}

/// One direction between two threads. It has no limit of its own: each sender limits what it has
/// in flight.
pub(super) struct Channel<M> {
    waiting: Mutex<Batch<M>>,
    receiver: Arc<Waker>,
}

impl<M> Channel<M> {
    pub fn new(receiver: Arc<Waker>) -> Self {
        Self { waiting: Mutex::default(), receiver }
    }

    fn lock(&self) -> MutexGuard<'_, Batch<M>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves the messages out of `batch`.
    pub fn send(&self, batch: &mut Batch<M>) {
        if batch.is_empty() {
            return;
        }
        let mut waiting = self.lock();
        if waiting.is_empty() {
            std::mem::swap(&mut *waiting, batch);
            drop(waiting);
            self.wake_receiver();
        } else {
            // The receiver has been woken for the earlier messages.
            waiting.messages.append(&mut batch.messages);
            waiting.bytes.append(&mut batch.bytes);
        }
    }

    /// Moves the waiting messages into `batch`, which must be empty.
    pub fn receive(&self, batch: &mut Batch<M>) {
        std::mem::swap(&mut *self.lock(), batch);
    }

    pub fn wake_receiver(&self) {
        // This writes to an eventfd, which does not fail while it is open.
        let _ = self.receiver.wake();
    }
}
