//! What writes and stored things cost, counted without a clock, and that the shortcuts which keep them
//! cheap give the plain answer.

mod bench;
mod large_requests;
mod lock_rules;
mod memory;
mod requests;
mod rules;
mod server;
mod slices;
mod watch_restore;
mod worst_writes;
