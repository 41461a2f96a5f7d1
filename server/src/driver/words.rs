//! Answers the four-letter words. Those whose answer takes time are written in slices.
//!
//! Invariants: one answer to each word is in the making at a time, shared by all who had asked
//! when it was begun. Large answers are handed out only while the clients' buffers have room.

use super::Driver;
use crate::status::WordWriter;
use paddock_core::ids::ConnectionId;
use paddock_core::observe::Generation;
use std::collections::BTreeMap;
use std::task::{Poll, ready};

/// For the next answer to one word.
const MAX_WAITING: usize = 1024;
const TOO_MANY: &str = "Too many are waiting for this answer; ask again later.\n";
/// An answer up to this size is handed out however full the buffers are.
const SMALL_BYTES: usize = 16 << 10;
/// Copying this much into connections' buffers ends the handing out for one iteration.
const BYTES_PER_ITERATION: usize = 256 << 10;

type Word = [u8; 4];

/// Has an entry for each word that somebody waits for.
#[derive(Default)]
pub(super) struct Words(BTreeMap<Word, Askers>);

#[derive(Default)]
struct Askers {
    /// They get the answer that is being written or handed out.
    current: Vec<ConnectionId>,
    answer: Option<String>,
    /// They asked after it was begun.
    next: Vec<ConnectionId>,
}

impl Driver {
    pub(super) fn answer_words(&mut self) {
        while let Some((id, word)) = self.replica.clients_mut().0.poll_word() {
            self.handle_word(id, word);
        }
        if !self.words.0.is_empty() {
            self.hand_out_answers();
            self.begin_answers();
        }
    }

    fn handle_word(&mut self, id: ConnectionId, word: Word) {
        let answer = self.status().answer_word_at_once(&String::from_utf8_lossy(&word));
        let (clients, context) = self.replica.clients_mut();
        if let Some(text) = answer {
            return clients.answer_word(id, &text, context);
        }
        let askers = self.words.0.entry(word).or_default();
        if askers.next.len() >= MAX_WAITING {
            return clients.answer_word(id, TOO_MANY, context);
        }
        askers.next.push(id);
        clients.hold_output(id, true);
    }

    fn hand_out_answers(&mut self) {
        let (clients, context) = self.replica.clients_mut();
        let mut copied_bytes = 0;
        for askers in self.words.0.values_mut() {
            let Some(text) = &askers.answer else { continue };
            let is_small = text.len() <= SMALL_BYTES;
            while let Some(id) = askers.current.pop_if(|_| {
                let has_room = clients.buffered_bytes() < clients.settings().budget_bytes / 4;
                is_small || (has_room && copied_bytes < BYTES_PER_ITERATION)
            }) {
                clients.answer_word(id, text, context);
                clients.hold_output(id, false);
                copied_bytes += text.len();
            }
            if askers.current.is_empty() {
                askers.answer = None;
            }
        }
        if copied_bytes >= BYTES_PER_ITERATION {
            self.mailbox.wake();
        }
    }

    fn begin_answers(&mut self) {
        self.words.0.retain(|_, askers| !askers.current.is_empty() || !askers.next.is_empty());
        for (&word, askers) in &mut self.words.0 {
            if !askers.current.is_empty() {
                continue;
            }
            askers.current = std::mem::take(&mut askers.next);
            // They are answered from the end, and the first to ask should be the first served.
            askers.current.reverse();
            let mut writing = None::<(Generation, WordWriter)>;
            self.mailbox.add_job(move |driver, budget| {
                let status = driver.status();
                let generation = status.replica.monitor().generation();
                writing.take_if(|(begun_on, _)| begun_on != generation);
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
