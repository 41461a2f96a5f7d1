//! Decides from its past results whether a short wait, which may be in vain, is worth trying.
//!
//! Waiting ends when more than one wait in five is in vain. Each time that it ends, twice as much
//! credit must be earned before it is tried again, until waiting has paid for a while.

/// Waits are tried while the credit is at least this.
const MIN_CREDIT: i32 = 4;
const MAX_CREDIT: i32 = 32;
const COST_OF_VAIN_WAIT: i32 = 4;
/// The most that must be earned to try again after waiting has not paid.
const MAX_BACKOFF: i32 = 1024;

#[derive(Default)]
pub struct Credit {
    balance: i32,
    backoff: i32,
}

impl Credit {
    pub fn allows_wait(&self) -> bool {
        self.balance >= MIN_CREDIT
    }

    /// Counts an occasion without a wait, on which one might have paid.
    pub fn earn(&mut self) {
        self.balance += 1;
    }

    /// Counts an occasion without a wait, on which one would have been in vain.
    pub(crate) fn lose(&mut self) {
        if self.balance > 0 {
            self.balance -= 1;
        }
    }

    pub fn note_wait(&mut self, has_paid: bool) {
        if has_paid {
            self.balance = MAX_CREDIT.min(self.balance + 1);
            if self.balance == MAX_CREDIT {
                self.backoff = 0;
            }
            return;
        }
        self.balance -= COST_OF_VAIN_WAIT;
        if self.balance < MIN_CREDIT {
            self.balance = -self.backoff;
            self.backoff = (2 * self.backoff + 1).min(MAX_BACKOFF);
        }
    }
}
