//! Administrators who wait for a command to be applied, or for a snapshot.

use super::Driver;
use paddock_core::store::command::Control;
use std::collections::HashMap;
use tokio::sync::oneshot::{self, Receiver, Sender};

type Verdict = Result<(), String>;

/// Bounded by the HTTP connections: those who have gone are dropped as others come.
#[derive(Default)]
pub(super) struct Waiters {
    last_ticket: u64,
    by_ticket: HashMap<u64, Sender<Verdict>>,
    for_snapshot: Vec<(u64, Sender<()>)>,
}

impl Waiters {
    pub fn answer(&mut self, ticket: u64, verdict: Verdict) {
        if let Some(waiter) = self.by_ticket.remove(&ticket) {
            let _ = waiter.send(verdict);
        }
    }

    pub fn handle_snapshot_saved(&mut self, index: u64) {
        for (_, waiter) in self.for_snapshot.extract_if(.., |(wanted, _)| *wanted <= index) {
            let _ = waiter.send(());
        }
    }
}

impl Driver {
    /// `control` is given a ticket. `None` if this server is not serving.
    pub fn administer(
        &mut self,
        control: impl FnOnce(u64) -> Control,
    ) -> Option<Receiver<Verdict>> {
        let waiters = &mut self.waiters;
        waiters.last_ticket += 1;
        self.replica.administer(control(waiters.last_ticket)).then(|| {
            let (waiter, verdict) = oneshot::channel();
            waiters.by_ticket.retain(|_, waiter| !waiter.is_closed());
            waiters.by_ticket.insert(waiters.last_ticket, waiter);
            verdict
        })
    }

    /// Answers once the newest snapshot on the disk holds the state as it is now.
    pub fn save_snapshot(&mut self) -> Receiver<()> {
        let (waiter, saved) = oneshot::channel();
        self.waiters.for_snapshot.retain(|(_, waiter)| !waiter.is_closed());
        self.waiters.for_snapshot.push((self.replica.want_snapshot(), waiter));
        self.waiters.handle_snapshot_saved(self.replica.saved_snapshot_index());
        saved
    }
}
