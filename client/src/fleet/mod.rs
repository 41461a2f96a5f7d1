//! The znodes through which agents and the CLI work together, and what they mean.
//!
//! The plain tree under a source path is what the fleet runs. A push is a trial on some hosts,
//! named in the set's head, and is written into the tree once it has passed.

pub mod acl;
mod blobs;
mod head;
mod layout;
mod manifest;
mod status;
mod tree;
mod view;

pub use blobs::{Table, by_size};
pub use head::{Accept, Current, Head, Phase, Retry, Rollout};
pub use layout::{HOSTS, SETS, Set};
pub use manifest::{Change, Changes, Entry, Hash, Manifest, directories};
pub use manifest::{MAX_DEPTH, MAX_FILE_BYTES, MAX_NODES, MAX_TREE_BYTES};
pub use status::{Host, Label, State, Status, Step, Timings};
pub use tree::{Bodies, Body, Kind, Node, Tree, Write};
pub use view::View;

/// The wall clock, in the unit of a Stat's times.
pub fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Encodes the types of this module, whose maps all have text keys.
pub fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the value has only text keys")
}

pub fn from_json<T>(path: &str, data: &[u8]) -> Result<T, crate::Error>
where
    T: serde::de::DeserializeOwned,
{
    serde_json::from_slice(data)
        .map_err(|error| crate::Error::invalid(path, format!("not what Paddock wrote: {error}")))
}
