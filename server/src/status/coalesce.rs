//! Lets any number of callers share the work of answering the same question.
//!
//! Invariants:
//! - A caller shares only work that starts after it asked, so its answer reflects every earlier
//!   write.
//! - At most one answer to each question is being computed.
//! - The number of questions being worked on is limited, and so is the number waiting.

use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::{Semaphore, oneshot};

/// Most distinct questions that may be waiting or in progress.
const MAX_QUESTIONS: usize = 128;

/// The callers that wait for the next answer to each question. Each holds a connection, so the
/// limit on connections bounds them.
type Waiters<Q, A> = HashMap<Q, Vec<oneshot::Sender<A>>>;

#[derive(Clone)]
pub struct Coalescer<Q, A> {
    waiters: Arc<Mutex<Waiters<Q, A>>>,
    workers: Arc<Semaphore>,
}

impl<Q, A> Coalescer<Q, A>
where
    Q: Clone + Eq + Hash + Send + Sync + 'static,
    A: Clone + Send + 'static,
{
    pub fn new(max_concurrent: usize) -> Self {
        Self { waiters: Arc::default(), workers: Arc::new(Semaphore::new(max_concurrent)) }
    }

    /// Returns the answer to `question`. `work` must depend only on the question, because it may
    /// also be used for later callers, or be dropped in favour of an earlier caller's.
    pub async fn ask<F>(&self, question: Q, work: impl Fn(Q) -> F + Send + 'static) -> Result<A>
    where
        F: Future<Output = A> + Send + 'static,
    {
        let (waiter, answer) = oneshot::channel();
        {
            let mut waiters = self.waiters();
            if let Some(waiting) = waiters.get_mut(&question) {
                waiting.retain(|waiter| !waiter.is_closed());
                waiting.push(waiter);
            } else {
                ensure!(
                    waiters.len() < MAX_QUESTIONS,
                    "{MAX_QUESTIONS} different requests are waiting already; ask again later"
                );
                waiters.insert(question.clone(), vec![waiter]);
                tokio::spawn(self.clone().answer_until_none_waits(question, work));
            }
        }
        answer.await.ok().context("the server is stopping")
    }

    async fn answer_until_none_waits<F>(self, question: Q, work: impl Fn(Q) -> F)
    where
        F: Future<Output = A>,
    {
        while !self.forget_if_unwanted(&question) {
            let _worker = self.workers.acquire().await;
            let waiting = self.waiters().get_mut(&question).map(std::mem::take).unwrap_or_default();
            if waiting.iter().all(oneshot::Sender::is_closed) {
                continue;
            }
            let answering = work(question.clone());
            let answer = answering.await;
            for waiter in waiting {
                let _ = waiter.send(answer.clone());
            }
        }
    }

    fn forget_if_unwanted(&self, question: &Q) -> bool {
        let mut waiters = self.waiters();
        let is_unwanted = waiters.get(question).is_none_or(Vec::is_empty);
        if is_unwanted {
            waiters.remove(question);
        }
        is_unwanted
    }

    fn waiters(&self) -> MutexGuard<'_, Waiters<Q, A>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs CPU-heavy work on Tokio's blocking pool. The `tasks` thread also does the handshakes with
/// peers, so it must not be kept busy.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("the server is stopping")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use tokio::task::{JoinHandle, yield_now};

    /// Each piece of work returns its own sequence number, once `gate` has a permit.
    #[derive(Clone)]
    struct Fixture {
        coalescer: Coalescer<usize, usize>,
        begun: Arc<AtomicUsize>,
        gate: Arc<Semaphore>,
    }

    impl Fixture {
        fn new(max_concurrent: usize) -> Self {
            let coalescer = Coalescer::new(max_concurrent);
            Self { coalescer, begun: Arc::default(), gate: Arc::new(Semaphore::new(0)) }
        }

        async fn ask(&self, question: usize) -> JoinHandle<Result<usize>> {
            let Self { coalescer, begun, gate } = self.clone();
            let work = move |_| {
                let number = begun.fetch_add(1, SeqCst) + 1;
                let gate = gate.clone();
                async move { gate.acquire().await.map_or(0, |_| number) }
            };
            let asking = tokio::spawn(async move { coalescer.ask(question, work).await });
            for _ in 0..4 {
                yield_now().await;
            }
            asking
        }
    }

    #[tokio::test]
    async fn those_who_ask_during_one_answer_share_the_next() {
        let fixture = Fixture::new(4);
        let first = fixture.ask(7).await;
        let mut later = Vec::new();
        for _ in 0..50 {
            later.push(fixture.ask(7).await);
        }
        fixture.gate.add_permits(1);
        assert_eq!(first.await.unwrap().unwrap(), 1);
        for asking in later {
            assert_eq!(asking.await.unwrap().unwrap(), 2);
        }
        assert_eq!(fixture.begun.load(SeqCst), 2);
        assert!(fixture.coalescer.waiters().is_empty());
    }

    #[tokio::test]
    async fn different_questions_wait_their_turn_and_too_many_are_refused() {
        let fixture = Fixture::new(4);
        let mut waiting = Vec::new();
        for question in 0..MAX_QUESTIONS {
            waiting.push(fixture.ask(question).await);
        }
        assert_eq!(fixture.begun.load(SeqCst), 4);
        assert!(fixture.ask(MAX_QUESTIONS).await.await.unwrap().is_err());
        fixture.gate.add_permits(1);
        for asking in waiting {
            assert!(asking.await.unwrap().is_ok());
        }
    }
}
