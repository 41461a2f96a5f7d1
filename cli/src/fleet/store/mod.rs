//! Reads and writes a set's znodes. Nothing here prints, or decides how a rollout goes.

pub mod blobs;
pub mod children;
pub mod commit;
pub mod garbage;
mod hosts;
pub mod revisions;
mod set;

pub use hosts::HostWatcher;
pub use set::{RETRY_DELAY, SetStore, author, is_transient, trace_context};
