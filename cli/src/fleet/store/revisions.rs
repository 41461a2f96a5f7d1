//! Reads a set's revisions and its log, and records hand edits as revisions.

use super::blobs::{self, Origin};
use super::children::read_all;
use super::identity::author;
use super::set::SetStore;
use anyhow::{Context, Result, ensure};
use paddock_client::fleet::{Content, Current, Manifest, Phase, Table, from_json, unix_ms};
use paddock_client::{AtPath, optional};
use paddock_fleet::head::has_unrecorded_edits;
use paddock_fleet::revision::{History, Kind, Revision, summarize};
use paddock_fleet::{MAX_CONFLICTS, Outcome};
use std::collections::BTreeMap;
use std::time::Duration;

pub async fn list(store: &SetStore) -> Result<BTreeMap<u64, Revision>> {
    let all = read_all(&store.client, &store.set().revisions()).await?.into_iter();
    Ok(all.filter_map(|(name, revision)| Some((name.parse().ok()?, revision))).collect())
}

/// How each rollout ended, by revision.
pub async fn outcomes(store: &SetStore) -> Result<BTreeMap<u64, Outcome>> {
    let all = read_all::<Outcome>(&store.client, &store.set().log()).await?.into_values();
    Ok(all.map(|outcome| (outcome.revision, outcome)).collect())
}

pub async fn history(store: &SetStore) -> Result<History> {
    Ok(History { revisions: list(store).await?, outcomes: outcomes(store).await? })
}

pub async fn next_number(store: &SetStore) -> Result<u64> {
    let parent = store.set().revisions();
    let names = optional(store.client.list_children(&parent).await).at(&parent)?;
    let numbers = names.iter().flatten().filter_map(|name| name.parse::<u64>().ok());
    Ok(numbers.max().unwrap_or(0).saturating_add(1))
}

pub async fn content(store: &SetStore, number: u64) -> Result<Content> {
    let node = store.set().revision(number);
    let source = store.set().source();
    let (data, _) = optional(store.client.get_data(&node).await).at(&node)?.with_context(|| {
        format!("{source} has no revision r{number}; see `paddock history {source}`")
    })?;
    let Revision { manifest, digest, .. } = from_json(&node, &data)?;
    Ok(Content { revision: number, manifest, digest })
}

/// If the tree has no files, those that it last had. Otherwise none.
pub async fn deleted_files(store: &SetStore) -> Result<Manifest> {
    if store.view.tree.files().next().is_some() {
        return Ok(Manifest::default());
    }
    let last = history(store).await?.once_in_tree().next_back().map(|(number, _)| number);
    match last {
        Some(number) => manifest(store, number).await,
        None => Ok(Manifest::default()),
    }
}

/// The files of a revision, checked against its digest.
pub async fn manifest(store: &SetStore, number: u64) -> Result<Manifest> {
    let node = store.set().revision(number);
    let revision = content(store, number).await?;
    let table = Table::open(&store.client, store.set(), revision.manifest).await?;
    let manifest = Manifest(table.rows().await?);
    let is_valid = manifest.check().is_ok() && manifest.digest() == revision.digest;
    ensure!(is_valid, "{node}: its files do not match its digest");
    Ok(manifest)
}

/// Like `record_edits`, for a caller without the lock. It does nothing during a rollout.
pub async fn lock_and_record_edits(store: &mut SetStore, session_timeout: Duration) -> Result<()> {
    let is_due = |store: &SetStore| {
        store.head().phase == Phase::Idle
            && has_unrecorded_edits(store.head(), &store.view.tree.manifest())
    };
    if is_due(store) {
        store.lock_for_push(session_timeout).await?;
    }
    if is_due(store) { record_edits(store).await } else { Ok(()) }
}

/// Makes the tree a revision, if it is not one. The caller must hold the lock, and no rollout may
/// be under way.
pub async fn record_edits(store: &mut SetStore) -> Result<()> {
    for _ in 0..MAX_CONFLICTS {
        let tree = store.view.tree.manifest();
        if !has_unrecorded_edits(store.head(), &tree) {
            return Ok(());
        }
        let number = next_number(store).await?;
        tree.check().map_err(anyhow::Error::msg).context(store.set().source().to_owned())?;
        let parent = store.head().current.map(|current| current.revision);
        let before = match parent {
            Some(parent) => manifest(store, parent).await?,
            None => Manifest::default(),
        };
        let message = if parent.is_some() { "edited by hand" } else { "the tree as found" };
        let revision = Revision {
            kind: Kind::Edit,
            manifest: blobs::upload_files(store, &tree, Origin::Tree, &Manifest::default()).await?,
            digest: tree.digest(),
            parent,
            author: format!("noticed by {}", author()),
            message: message.into(),
            created_ms: unix_ms(),
            summary: summarize(&before, &tree),
            identity: None,
            commit: None,
        };
        let mut head = store.head().clone();
        head.current = Some(Current { revision: number, digest: revision.digest, pushed: false });
        head.baseline.get_or_insert(number);
        store.commit(head, store.create_json(store.set().revision(number), &revision)).await?;
    }
    Err(store.too_many_conflicts())
}
