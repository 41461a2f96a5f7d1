//! The store alone, driven through admission and apply: what writes cost, and that the shortcuts
//! which keep them cheap give the plain answer.

mod bench;
mod requests;
mod rules;
mod worst_writes;
