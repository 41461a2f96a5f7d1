//! Answers ZooKeeper's four-letter words. An answer that takes more than constant time is built by
//! a sliced job.
//!
//! Invariants:
//! - For each word, one answer at a time is built. It is shared by the connections that had asked
//!   before it was started.
//! - A large answer is copied to connections only while the clients' buffers have room.

use super::Driver;
use crate::status::WordWriter;
use paddock_core::ids::ConnectionId;
use paddock_core::observe::Generation;
use std::collections::BTreeMap;
use std::task::{Poll, ready};

/// Most connections that may wait for the next answer to one word.
const MAX_WAITING: usize = 1024;
const TOO_MANY: &str = "Too many are waiting for this answer; ask again later.\n";
/// An answer up to this size is delivered however full the buffers are.
const MAX_SMALL_ANSWER_BYTES: usize = 16 << 10;
/// Once this much is copied into connections' buffers, large answers wait for the next iteration.
const BYTES_PER_ITERATION: usize = 256 << 10;
/// Large answers are delivered only while less than one part in this many of the clients' buffer
/// budget is in use.
const BUFFER_BUDGET_DIVISOR: usize = 4;

type Word = [u8; 4];

/// Has an entry for each word that a connection is waiting for.
#[derive(Default)]
pub(super) struct WordQueues(BTreeMap<Word, WordQueue>);

#[derive(Default)]
struct WordQueue {
    /// The connections that get the answer which is being built or delivered.
    current: Vec<ConnectionId>,
    /// `None` until the answer is built.
    answer: Option<String>,
    /// The connections that asked after that answer was started. They get the next one.
    next: Vec<ConnectionId>,
}

impl Driver {
    pub(super) fn answer_words(&mut self) {
        while let Some((id, word)) = self.replica.clients_mut().0.poll_word() {
            self.handle_word(id, word);
        }
        if !self.words.0.is_empty() {
            self.deliver_answers();
            self.start_answers();
        }
    }

    fn handle_word(&mut self, id: ConnectionId, word: Word) {
        let answer = self.status().answer_word_at_once(&String::from_utf8_lossy(&word));
        let (clients, context) = self.replica.clients_mut();
        if let Some(text) = answer {
            return clients.answer_word(id, &text, context);
        }
        let queue = self.words.0.entry(word).or_default();
        if queue.next.len() >= MAX_WAITING {
            return clients.answer_word(id, TOO_MANY, context);
        }
        queue.next.push(id);
        clients.hold_output(id, true);
    }

    fn deliver_answers(&mut self) {
        let (clients, context) = self.replica.clients_mut();
        let mut copied_bytes = 0;
        for queue in self.words.0.values_mut() {
            let Some(text) = &queue.answer else { continue };
            let is_small = text.len() <= MAX_SMALL_ANSWER_BYTES;
            while let Some(&id) = queue.current.last() {
                let limit_bytes = clients.settings().budget_bytes / BUFFER_BUDGET_DIVISOR;
                let has_room =
                    clients.buffered_bytes() < limit_bytes && copied_bytes < BYTES_PER_ITERATION;
                if !is_small && !has_room {
                    break;
                }
                queue.current.pop();
                clients.answer_word(id, text, context);
                clients.hold_output(id, false);
                copied_bytes += text.len();
            }
            if queue.current.is_empty() {
                queue.answer = None;
            }
        }
        if copied_bytes >= BYTES_PER_ITERATION {
            self.mailbox.wake();
        }
    }

    fn start_answers(&mut self) {
        self.words.0.retain(|_, queue| !queue.current.is_empty() || !queue.next.is_empty());
        for (&word, queue) in &mut self.words.0 {
            if !queue.current.is_empty() {
                continue;
            }
            queue.current = std::mem::take(&mut queue.next);
            // Connections are popped from the end, and the first to ask should be answered first.
            queue.current.reverse();
            let mut writing = None::<(Generation, WordWriter)>;
            self.mailbox.add_job(move |driver, budget| {
                let status = driver.status();
                let generation = status.replica.monitor().generation();
                // If a snapshot has replaced the state, the partial answer is dropped and started
                // again.
                writing.take_if(|(first_generation, _)| first_generation != generation);
                let (_, write) = writing.get_or_insert_with(|| {
                    (generation.clone(), status.word_writer(&String::from_utf8_lossy(&word)))
                });
                let text = ready!(write(&status, budget));
                driver.words.0.entry(word).or_default().answer = Some(text);
                Poll::Ready(())
            });
        }
    }
}
