//! Lets any number of askers share the work of answering one question.
//!
//! Invariants: an asker shares only work that begins after it asked, so it sees every earlier
//! write. One question is worked on once at a time. Only a fixed number are worked on together,
//! and only a fixed number wait.

use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::{Semaphore, oneshot};

/// Different questions, whether waiting or being worked on.
const MAX_QUESTIONS: usize = 128;

/// Who waits for the next answer to each question. Each has a connection, which bounds them.
type Askers<Q, A> = HashMap<Q, Vec<oneshot::Sender<A>>>;

#[derive(Clone)]
pub struct Coalescer<Q, A> {
    askers: Arc<Mutex<Askers<Q, A>>>,
    workers: Arc<Semaphore>,
}

impl<Q, A> Coalescer<Q, A>
where
    Q: Clone + Eq + Hash + Send + Sync + 'static,
    A: Clone + Send + 'static,
{
    pub fn new(most_at_once: usize) -> Self {
        Self { askers: Arc::default(), workers: Arc::new(Semaphore::new(most_at_once)) }
    }

    /// `work` may also be used for later askers of an equal question.
    pub async fn ask<F>(&self, question: Q, work: impl Fn(Q) -> F + Send + 'static) -> Result<A>
    where
        F: Future<Output = A> + Send + 'static,
    {
        let (asker, answer) = oneshot::channel();
        {
            let mut askers = self.askers();
            if let Some(waiting) = askers.get_mut(&question) {
                waiting.retain(|asker| !asker.is_closed());
                waiting.push(asker);
            } else {
                ensure!(
                    askers.len() < MAX_QUESTIONS,
                    "{MAX_QUESTIONS} different requests are waiting already; ask again later"
                );
                askers.insert(question.clone(), vec![asker]);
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
            let waiting = self.askers().get_mut(&question).map(std::mem::take).unwrap_or_default();
            if waiting.iter().all(oneshot::Sender::is_closed) {
                continue;
            }
            let answering = work(question.clone());
            let answer = answering.await;
            for asker in waiting {
                let _ = asker.send(answer.clone());
            }
        }
    }

    fn forget_if_unwanted(&self, question: &Q) -> bool {
        let mut askers = self.askers();
        let is_unwanted = askers.get(question).is_none_or(Vec::is_empty);
        if is_unwanted {
            askers.remove(question);
        }
        is_unwanted
    }

    fn askers(&self) -> MutexGuard<'_, Askers<Q, A>> {
        self.askers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sorts, searches or encodes on another thread. The caller's also shakes hands with peers.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("the server is stopping")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use tokio::task::{JoinHandle, yield_now};

    /// Each piece of work answers with its own number, once the gate lets it.
    #[derive(Clone)]
    struct Rig {
        coalescer: Coalescer<usize, usize>,
        begun: Arc<AtomicUsize>,
        gate: Arc<Semaphore>,
    }

    impl Rig {
        fn new(most_at_once: usize) -> Self {
            let coalescer = Coalescer::new(most_at_once);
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
        let rig = Rig::new(4);
        let first = rig.ask(7).await;
        let mut later = Vec::new();
        for _ in 0..50 {
            later.push(rig.ask(7).await);
        }
        rig.gate.add_permits(1);
        assert_eq!(first.await.unwrap().unwrap(), 1);
        for asking in later {
            assert_eq!(asking.await.unwrap().unwrap(), 2);
        }
        assert_eq!(rig.begun.load(SeqCst), 2);
        assert!(rig.coalescer.askers().is_empty());
    }

    #[tokio::test]
    async fn different_questions_wait_their_turn_and_too_many_are_refused() {
        let rig = Rig::new(4);
        let mut waiting = Vec::new();
        for question in 0..MAX_QUESTIONS {
            waiting.push(rig.ask(question).await);
        }
        assert_eq!(rig.begun.load(SeqCst), 4);
        assert!(rig.ask(MAX_QUESTIONS).await.await.unwrap().is_err());
        rig.gate.add_permits(1);
        for asking in waiting {
            assert!(asking.await.unwrap().is_ok());
        }
    }
}
