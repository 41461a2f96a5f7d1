//! Reads and writes a set's znodes. Nothing here prints, or decides how a rollout goes.

pub mod acls;
pub mod blobs;
pub mod children;
pub mod commit;
pub mod compat;
mod copying;
pub mod drains;
pub mod ended;
pub mod garbage;
mod head_writes;
mod hosts;
pub mod identity;
pub mod kept;
mod lost_writes;
pub mod permission;
pub mod policy;
mod prepare;
pub mod progress;
pub mod revisions;
pub mod seal;
mod set;

pub use hosts::HostWatcher;
pub use lost_writes::LostWrites;
pub use prepare::{all_sets, prepare};
pub use set::{RETRY_DELAY, SetStore, is_locked, is_transient, trace_context};
