//! Paddock's server logic, with no socket, file or clock: a whole cluster runs in a plain test.
//!
//! A write goes `wire` → `clients` → `consensus` → `store` → `clients`, and what it changed goes on
//! to `observe`. Only `replica` calls them all. A module imports only those listed above it.
//!
//! An item is `pub` only if the server or the CLI uses it, or a test that runs outside this crate
//! does: the simulation, the golden files, the cost tests and the fuzz targets.

#![warn(unreachable_pub)]

pub mod ids;

pub mod timing;

pub mod wire;

pub mod limits;

pub mod format;

pub mod view;

pub mod credit;

mod sharded;

pub mod store;

pub mod bootstrap;

pub mod consensus;

pub mod load;

pub mod clients;

pub(crate) mod liveness;

pub mod links;

pub mod observe;

pub mod history;

pub mod replica;

#[cfg(test)]
mod scripts;
