//! How other threads reach the driver: they send it closures, which it runs in its loop.
//!
//! Invariants:
//! - A call runs whole in the next iteration, so callers must send only calls that take constant
//!   time. Longer work must be a sliced job (`ask_in_slice` or `scan`).
//! - All sliced jobs together get one short time slice in each iteration, so that more jobs do not
//!   make clients and peers wait longer.
//! - Sliced jobs run only between log entries. A call may find an entry partly applied.
//! - The queue of calls has no limit of its own. It is bounded because each sender is one task or
//!   connection that waits for its answer.

use super::Driver;
use super::tokens::MAILBOX;
use anyhow::{Context, Result};
use mio::{Registry, Waker};
use paddock_core::observe::views::{Budget, Scan};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// No job starts another step once the jobs have run for this long in one iteration.
const TIME_SLICE: Duration = Duration::from_micros(500);

type Call = Box<dyn FnOnce(&mut Driver) + Send>;
/// Long work, which the driver calls once for each step until it returns `Poll::Ready`.
type SlicedJob = Box<dyn FnMut(&mut Driver, &mut Budget) -> Poll<()> + Send>;

/// Sends closures to the driver from any thread.
#[derive(Clone)]
pub struct Handle {
    calls: Sender<Call>,
    waker: Arc<Waker>,
}

impl Handle {
    /// Runs `call` on the driver without waiting for it. The call is dropped if the driver has
    /// ended.
    pub fn tell(&self, call: impl FnOnce(&mut Driver) + Send + 'static) {
        if self.calls.send(Box::new(call)).is_ok() {
            let _ = self.waker.wake();
        }
    }

    /// Runs `question` on the driver and returns its result.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(move |driver| drop(answer.send(question(driver))));
        answered.await.ok().context("the server is stopping")
    }

    /// Like `ask`, but runs `question` in the jobs' time slice. Use it for work that cannot be
    /// split and takes more than constant time, such as a pass over the connections.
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

    /// Runs `scan` step by step and returns it when it is done. Fails if a snapshot or new lock
    /// rules replace the state in between, because the scan's position then means nothing.
    pub async fn scan<S: Scan + Send + 'static>(&self, scan: S) -> Result<S> {
        let mut scan = Some(scan);
        let mut first_generation = None;
        let scanned = self.run_job(move |driver, budget| {
            let source = driver.status().source();
            let generation = source.monitor.generation();
            let is_same_state =
                first_generation.get_or_insert_with(|| generation.clone()) == generation;
            match &mut scan {
                Some(running) if is_same_state => ready!(running.step(source, budget)),
                _ => return Poll::Ready(None),
            }
            Poll::Ready(scan.take())
        });
        scanned
            .await?
            .context("this server has just loaded a snapshot or new lock patterns; ask again")
    }

    /// Runs work that has scans in it, and runs it once more if it failed while a snapshot or new lock
    /// patterns replaced the state. Otherwise a healthy server would seem to be down.
    pub async fn retry_if_replaced<T, E, F>(&self, work: impl Fn() -> F) -> Result<T, E>
    where
        E: From<anyhow::Error>,
        F: Future<Output = Result<T, E>>,
    {
        let generation = || self.ask(|driver| driver.replica.monitor().generation().clone());
        let first_generation = generation().await?;
        let result = work().await;
        if result.is_err() && generation().await? != first_generation {
            return work().await;
        }
        result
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

/// The driver's end of the channel that `Handle` sends to.
pub(super) struct Mailbox {
    handle: Handle,
    calls: Receiver<Call>,
    /// Jobs come from the `Coalescer`s and the four-letter words, which both limit their number.
    jobs: VecDeque<SlicedJob>,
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

    pub fn waker(&self) -> Arc<Waker> {
        self.handle.waker.clone()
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

    /// Makes the next poll for I/O events return at once.
    pub fn wake(&self) {
        let _ = self.handle.waker.wake();
    }
}

impl Driver {
    /// Steps the jobs round-robin for one time slice, so that a long job does not hold up a short
    /// one.
    pub(super) fn run_slice(&mut self) {
        if self.mailbox.jobs.is_empty() || self.replica.is_finishing_entry() {
            return;
        }
        let began = Instant::now();
        while let Some(mut job) = self.mailbox.jobs.pop_front() {
            if job(self, &mut Budget::for_one_step()).is_pending() {
                self.mailbox.jobs.push_back(job);
            }
            if began.elapsed() >= TIME_SLICE {
                break;
            }
        }
        // Either jobs are left, or one has finished and may have left an answer to send.
        self.mailbox.wake();
    }
}
