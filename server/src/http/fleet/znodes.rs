//! Reads znodes that hold JSON, and notes whatever could not be read.
//!
//! Invariant: the driver only copies bytes, in time slices. They are parsed on another thread.

use crate::driver::Handle;
use crate::http::document::Omissions;
use crate::status::offload;
use anyhow::{Result, anyhow};
use paddock_core::observe::views::{Copies, DataScan, Reader, Target};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

/// Reads for one response.
pub(in crate::http) struct Znodes {
    handle: Handle,
    reader: Reader,
    pub(super) omissions: Omissions,
}

/// Why the value of a znode that exists is not known.
#[derive(Clone, Copy)]
pub(super) enum Unknown {
    Hidden,
    Malformed,
}

/// The children of a znode by name, or the one znode that was asked for.
pub(super) struct Parsed<T> {
    pub values: BTreeMap<String, Result<T, Unknown>>,
    /// If false, a znode may exist although its name is not in `values`.
    pub is_complete: bool,
}

impl<T> Parsed<T> {
    pub fn into_known(self) -> impl Iterator<Item = (String, T)> {
        self.values.into_iter().filter_map(|(name, value)| Some((name, value.ok()?)))
    }
}

impl Znodes {
    pub fn new(handle: Handle, reader: Reader, omissions: Omissions) -> Self {
        Self { handle, reader, omissions }
    }

    /// Copies the targets in one scan, so that together they are within its limit.
    pub(super) async fn copy_all(&mut self, targets: Vec<Target>) -> Result<Vec<Copies>> {
        let all = self.handle.scan(DataScan::new(self.reader, targets)).await?.finish();
        for copies in &all {
            self.omissions.is_hidden_by_acl |= copies.is_hidden;
            self.omissions.is_truncated |= copies.is_truncated;
        }
        Ok(all)
    }

    pub(super) async fn copy<const N: usize>(
        &mut self,
        targets: [Target; N],
    ) -> Result<[Copies; N]> {
        let all = self.copy_all(targets.into()).await?;
        all.try_into().map_err(|_| anyhow!("a scan skipped one of its targets"))
    }

    pub(super) async fn parse<T>(&mut self, copies: Copies) -> Result<Parsed<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let is_complete = !copies.is_hidden && !copies.is_truncated;
        if copies.znodes.is_empty() {
            return Ok(Parsed { values: BTreeMap::new(), is_complete });
        }
        let mut omissions = self.omissions.clone();
        let (values, omissions) = offload(move || {
            let mut values = BTreeMap::new();
            for znode in copies.znodes {
                let value = match znode.data {
                    Some(data) => serde_json::from_slice(&data).map_err(|_| Unknown::Malformed),
                    None => Err(Unknown::Hidden),
                };
                omissions.is_hidden_by_acl |= matches!(value, Err(Unknown::Hidden));
                omissions.has_malformed |= matches!(value, Err(Unknown::Malformed));
                values.insert(znode.name, value);
            }
            (values, omissions)
        })
        .await?;
        self.omissions = omissions;
        Ok(Parsed { values, is_complete })
    }

    /// The value of a single znode, if it exists and is known.
    pub(super) async fn parse_one<T>(&mut self, copies: Copies) -> Result<Option<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        Ok(self.parse(copies).await?.into_known().next().map(|(_, value)| value))
    }
}
