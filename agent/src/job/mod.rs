//! Runs one `[[mirror]]` or `[[template]]`: keeps its dest and its service in line with its source.
//!
//! A job does one thing at a time, in a task of its own, so a stuck job does not stop the others.
//! Start reading at `event_loop`, then `reconcile`, then `installer`.

// Parts that know nothing about the job that uses them.
mod guard;
mod report;
mod trace;

// Carry out one apply.
mod reloader;

mod installer;

// The job's data.
mod state;

// What the job does when it wakes.
mod reconcile;
mod repair;

// What wakes it.
mod event_loop;

pub use event_loop::start;
pub use report::{JobStatus, publish, publish_stop};
