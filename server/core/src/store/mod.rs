//! The replicated state machine: the tree, the sessions, the members and the settings.
//!
//! Applying the same commands must give the same state on every server and at every restart. So
//! apply reads no clock and no local config, never depends on the iteration order of a hash map,
//! and must not panic. Callers apply a batch only if `Store::accept_batch` accepts it.

pub mod acl;
mod admission;
mod apply;
mod capture;
pub mod command;
mod create;
mod deleted;
pub mod effects;
mod ending;
pub(crate) mod flood;
pub mod foreign;
mod grants;
mod identity;
pub(crate) mod images;
mod index;
mod lookahead;
pub mod members;
mod metadata;
mod name_binding;
pub mod node;
mod packed;
pub mod passwords;
pub mod purges;
pub mod quota;
mod quota_index;
mod reconfig;
pub mod restrictions;
pub mod revocations;
pub mod session;
mod session_end;
pub(crate) mod snapshot;
mod state;
mod transaction;
pub mod tree;
pub mod work;
mod write;

pub use admission::RefusedWrite;
pub(crate) use admission::is_always_admitted;
pub use apply::{Outcome, Stamp};
pub(crate) use index::Guess;
pub(crate) use lookahead::Lookahead;
pub(crate) use session_end::Impact;

pub use state::{OriginProgress, State, Store};

#[cfg(test)]
mod identity_tests;
#[cfg(test)]
mod scenarios;
