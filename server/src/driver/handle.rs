//! How other threads reach the driver. The queue is bounded by its senders: each is one task or
//! connection that waits for its answer.

use super::{Driver, MAILBOX};
use anyhow::{Context, Result};
use mio::{Registry, Waker};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::oneshot;

type Call = Box<dyn FnOnce(&mut Driver) + Send>;

#[derive(Clone)]
pub struct Handle {
    calls: Sender<Call>,
    waker: Arc<Waker>,
}

impl Handle {
    pub fn tell(&self, call: impl FnOnce(&mut Driver) + Send + 'static) {
        if self.calls.send(Box::new(call)).is_ok() {
            let _ = self.waker.wake();
        }
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(move |driver| drop(answer.send(question(driver))));
        answered.await.ok().context("the server is stopping")
    }
}

pub(super) struct Mailbox {
    handle: Handle,
    calls: Receiver<Call>,
}

impl Mailbox {
    pub fn new(registry: &Registry) -> io::Result<Self> {
        let (sender, calls) = mpsc::channel();
        let waker = Arc::new(Waker::new(registry, MAILBOX)?);
        Ok(Self { handle: Handle { calls: sender, waker }, calls })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn poll(&self) -> Option<Call> {
        self.calls.try_recv().ok()
    }
}
