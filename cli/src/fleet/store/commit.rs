//! Writes one of the controller's commits as a single multi: head, the tree and the log together.

use super::blobs::{self, Origin};
use super::set::SetStore;
use anyhow::Result;
use paddock_client::path;
use paddock_client::zk::{self, Acls, CreateMode, MultiWriter};
use paddock_fleet::{Batch, Commit, NewFile, ZnodeWrite, znode_writes};
use std::collections::BTreeMap;

/// Returns false if another writer came first, in which case nothing was written.
pub async fn write(store: &mut SetStore, commit: Commit) -> Result<bool> {
    let tree_writes = match &commit.batch {
        Some(batch) => znode_writes(&store.view.tree, batch, new_files(store, batch).await?)?,
        None => Vec::new(),
    };
    let log_entry = (commit.outcome.as_ref())
        .map(|outcome| store.create_json(store.set().outcome(outcome.revision), outcome));
    let source = store.set().source().to_owned();
    let add_all = |multi: &mut MultiWriter| {
        for (name, write) in &tree_writes {
            add(multi, &path::join(&source, name), write)?;
        }
        log_entry.map_or(Ok(()), |create| create(multi))
    };
    store.commit(commit.head, add_all).await
}

/// The body and the ACL of each file that the batch adds or changes.
async fn new_files(store: &SetStore, batch: &Batch) -> Result<BTreeMap<String, NewFile>> {
    let changes = batch.changes.iter();
    let entries: Vec<_> =
        changes.filter_map(|(name, change)| Some((name, change.new.as_ref()?))).collect();
    let bodies = blobs::read(store, Origin::Blobs, &entries).await?;
    let acls = blobs::acls_of(store, &entries).await?;
    let files = bodies.into_iter().zip(acls).map(|(body, acl)| NewFile { data: body.bytes, acl });
    Ok(entries.iter().map(|(name, _)| (*name).clone()).zip(files).collect())
}

fn add(multi: &mut MultiWriter, node: &str, write: &ZnodeWrite) -> Result<(), zk::Error> {
    match write {
        ZnodeWrite::Delete { version } => multi.add_delete(node, Some(*version)),
        ZnodeWrite::Set { data, version } => multi.add_set_data(node, data, Some(*version)),
        ZnodeWrite::Create { data, acl } => {
            multi.add_create(node, data, &CreateMode::Persistent.with_acls(Acls::new(acl)))
        }
    }
}
