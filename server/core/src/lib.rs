//! Paddock's server logic, with no socket, file or clock: a whole cluster runs in a plain test.
//!
//! A write goes `wire` → `clients` → `consensus` → `store` → `clients`, and what it changed goes on
//! to `observe`. Only `replica` calls them all. A module imports only those listed above it.

pub mod ids;

pub mod timing;

pub mod wire;

pub mod limits;

pub mod format;

pub mod view;

pub mod store;

pub mod bootstrap;

pub mod consensus;

pub mod clients;

pub mod liveness;

pub mod links;

pub mod observe;

pub mod replica;

#[cfg(test)]
mod scripts;
