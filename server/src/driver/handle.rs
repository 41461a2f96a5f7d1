//! How other threads reach the driver. The queue is bounded by its senders: each is one task or
//! connection that waits for its answer.
//!
//! A call runs in the next iteration, so it must take constant time. Anything longer is a job. All
//! jobs together get one short slice of each iteration, so clients and peers wait no longer when
//! more are asking.

use super::{Driver, MAILBOX};
use anyhow::{Context, Result};
use mio::{Registry, Waker};
use paddock_core::observe::report::{Budget, Scan};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// No job takes another step once the slice has lasted this long.
const SLICE: Duration = Duration::from_micros(500);

type Call = Box<dyn FnOnce(&mut Driver) + Send>;
/// Called for one step after another, until it is ready.
type Job = Box<dyn FnMut(&mut Driver, &mut Budget) -> Poll<()> + Send>;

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

    /// For a question that is one step, but a longer one, such as a pass over the connections.
    pub async fn ask_in_slice<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T> {
        let mut question = Some(question);
        self.run_job(move |driver, _| {
            question.take().map_or(Poll::Pending, |ask| Poll::Ready(ask(driver)))
        })
        .await
    }

    /// Gives the scan back when it is done.
    pub async fn scan<S: Scan + Send + 'static>(&self, scan: S) -> Result<S> {
        let mut scan = Some(scan);
        let mut begun_on = None;
        let scanned = self.run_job(move |driver, budget| {
            let source = driver.status().source();
            let generation = source.monitor.generation();
            let is_same_state = begun_on.get_or_insert_with(|| generation.clone()) == generation;
            match &mut scan {
                Some(running) if is_same_state => ready!(running.step(source, budget)),
                _ => return Poll::Ready(None),
            }
            Poll::Ready(scan.take())
        });
        scanned.await?.context("this server has just loaded a snapshot; ask again")
    }

    async fn run_job<T: Send + 'static>(
        &self,
        mut step: impl FnMut(&mut Driver, &mut Budget) -> Poll<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let mut answer = Some(answer);
        let job = move |driver: &mut Driver, budget: &mut Budget| {
            let result = ready!(step(driver, budget));
            if let Some(answer) = answer.take() {
                let _ = answer.send(result);
            }
            Poll::Ready(())
        };
        self.tell(|driver| driver.mailbox.add_job(job));
        answered.await.ok().context("the server is stopping")
    }
}

pub(super) struct Mailbox {
    handle: Handle,
    calls: Receiver<Call>,
    /// Bounded by the `Coalescer`s and the four-letter words that they come from.
    jobs: VecDeque<Job>,
}

impl Mailbox {
    pub fn new(registry: &Registry) -> io::Result<Self> {
        let (sender, calls) = mpsc::channel();
        let waker = Arc::new(Waker::new(registry, MAILBOX)?);
        Ok(Self { handle: Handle { calls: sender, waker }, calls, jobs: VecDeque::new() })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn poll(&self) -> Option<Call> {
        self.calls.try_recv().ok()
    }

    pub fn add_job(
        &mut self,
        job: impl FnMut(&mut Driver, &mut Budget) -> Poll<()> + Send + 'static,
    ) {
        self.jobs.push_back(Box::new(job));
    }

    /// Keeps the next iteration from waiting.
    pub fn wake(&self) {
        let _ = self.handle.waker.wake();
    }
}

impl Driver {
    /// Jobs take steps in turn, so a short one is not held up by a long one.
    pub(super) fn run_slice(&mut self) {
        if self.mailbox.jobs.is_empty() {
            return;
        }
        let began = Instant::now();
        while let Some(mut job) = self.mailbox.jobs.pop_front() {
            if job(self, &mut Budget::for_one_step()).is_pending() {
                self.mailbox.jobs.push_back(job);
            }
            if began.elapsed() >= SLICE {
                break;
            }
        }
        // Either jobs are left, or one has finished and may have left an answer to send.
        self.mailbox.wake();
    }
}
