//! Stands in for the rest of the replica: the store, the clock, the lease, and a log in which every
//! batch commits.

use crate::clients::{Clients, Context, Outbox};
use crate::ids::{Now, ServerId};
use crate::scripts::Result;
use crate::store::command::{Batch, BatchId, Command, Control};
use crate::store::effects::Effects;
use crate::store::{Outcome, Stamp, Store};
use bytes::Bytes;

const ME: ServerId = 1;

#[derive(Default)]
pub(super) struct Log {
    pub now: Now,
    pub lease_age_us: u64,
    store: Store,
    effects: Effects,
    unapplied: Vec<Bytes>,
}

impl Log {
    /// Gives the clients an outbox, and applies its first batch, as a starting server does.
    pub(super) fn open(clients: &mut Clients) -> Self {
        let first = BatchId { origin: ME, boot: 1, sequence: 0 };
        clients.outbox = Outbox::opening(first, Control::Open { nonce: 1, members: Vec::new() });
        let mut log = Self::default();
        log.apply(clients).expect("the first batch is well formed");
        log
    }

    pub(super) fn context(&self) -> Context<'_> {
        Context {
            store: &self.store,
            now: self.now,
            lease_age_us: Some(self.lease_age_us),
            voters: &[ME],
            live_servers: &[ME],
        }
    }

    /// Takes the outbox's unsent batches, and returns a line for each.
    pub(super) fn forward(&mut self, clients: &mut Clients, is_lost: bool) -> Result<String> {
        let mut output = String::new();
        while let Some(batch) = clients.outbox.poll_batch() {
            let fate = if is_lost { "lost" } else { "logged" };
            output += &format!("batch {} {fate}\n", Batch::parse(&batch)?.id.sequence);
            if !is_lost {
                self.unapplied.push(batch);
            }
        }
        Ok(output)
    }

    /// Applies every batch in the way of `replica::apply`, and returns a line for each one skipped.
    pub(super) fn apply(&mut self, clients: &mut Clients) -> Result<String> {
        self.forward(clients, false)?;
        let mut output = String::new();
        for bytes in std::mem::take(&mut self.unapplied) {
            let mut batch = Batch::parse(&bytes)?;
            if !self.store.accept_batch(batch.id) {
                output += &format!("batch {} skipped\n", batch.id.sequence);
                continue;
            }
            let stamp = Stamp { batch: batch.id, term: 1, time_us: 0 };
            while let Some(command) = batch.next_command()? {
                let outcome = self.store.apply(&command, &stamp, &mut self.effects);
                clients.handle_changes(&self.effects, stamp.time_us, true, self.context());
                let context = self.context();
                match (command, outcome) {
                    (Command::Request(write), outcome) => {
                        let status =
                            if let Outcome::Reply(status) = outcome { Some(status) } else { None };
                        clients.handle_applied_write(&write, status, &self.effects.reply, context);
                    }
                    (Command::Control(Control::Attach(attach)), outcome) => {
                        clients.handle_applied_attach(attach.connection, &outcome, context);
                    }
                    (Command::Control(_), _) => {}
                }
            }
            clients.outbox.handle_applied();
        }
        Ok(output)
    }
}
