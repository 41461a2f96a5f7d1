//! The state that an empty server brings to a new cluster: a restored backup, or ZooKeeper's data.

use crate::clock;
use crate::disk::snapshot;
use crate::import::{self, Directory};
use crate::instance::Instance;
use anyhow::Result;
use paddock_core::bootstrap::Rank;
use paddock_core::replica::Image;

pub struct Seed {
    pub image: Image,
    pub rank: Rank,
    /// For the log, once the cluster has started from it.
    pub story: String,
}

pub fn zookeeper_directory(instance: &Instance) -> Result<Option<Directory>> {
    Directory::find(&instance.config.data_dir, instance.config.log_dir.as_deref())
}

pub fn load(instance: &Instance) -> Result<Option<Seed>> {
    if instance.layout.seed().exists() {
        let image = snapshot::load(&instance.layout.seed())?;
        let rank = (u32::MAX, image.store.state.last_zxid);
        return Ok(Some(Seed { image, rank, story: "restored a backup".into() }));
    }
    let Some(directory) = zookeeper_directory(instance)? else { return Ok(None) };
    let import::Imported { store, rank } = import::import(&directory, clock::now().unix_us)?;
    let story = format!("imported ZooKeeper's data from {directory}");
    Ok(Some(Seed { image: Image::adopt(store), rank, story }))
}
