//! Failure detection: whether sessions are alive (`expiry`), whether a quorum still hears this
//! server (`lease`), and whether replicas hold the same state (`agreement`).
//!
//! None of this state is replicated, so apply must never depend on it.

mod agreement;
mod expiry;
mod lease;

pub(crate) use agreement::{Agreement, DigestVerdict};
pub(crate) use expiry::Expiry;
pub(crate) use lease::{Beat, Lease, Receipt, Report};

#[cfg(test)]
mod scenarios;
