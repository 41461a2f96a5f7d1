//! `paddock diff` and `paddock pull`, which compare a local directory with the tree or a revision.

use super::exit::Exit;
use super::local::Local;
use super::report::{self, verbs};
use super::store::blobs::{self, Origin};
use super::store::{SetStore, revisions};
use crate::output::{self, count, say};
use anyhow::{Context, Result, bail};
use paddock_client::Client;
use paddock_client::fleet::{Entry, Manifest, Set, chunks_by_size};
use paddock_fleet::revision;
use serde_json::json;
use similar::TextDiff;
use std::path::PathBuf;
use std::time::Duration;

/// After this long on one file, the diff settles for a result that is correct but not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Diff {
    dir: PathBuf,
    path: Set,
    /// Compare with this revision instead of the tree
    #[arg(long, value_parser = revision::parse_number)]
    revision: Option<u64>,
}

#[derive(clap::Args)]
pub struct Pull {
    path: Set,
    dir: PathBuf,
    /// [default: the tree as it is]
    #[arg(long, value_parser = revision::parse_number)]
    revision: Option<u64>,
    /// Replace the files that differ, and remove those that the tree lacks
    #[arg(long)]
    force: bool,
}

/// The files of the revision, or else of the tree, and where their bodies are.
async fn remote(store: &SetStore, revision: Option<u64>) -> Result<(Manifest, Origin<'static>)> {
    Ok(match revision {
        Some(number) => (revisions::manifest(store, number).await?, Origin::Blobs),
        None => (store.view.tree.manifest(), Origin::Tree),
    })
}

impl Diff {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let local = Local::scan(&self.dir)?;
        let store = SetStore::open(client, self.path).await?;
        let (old, origin) = remote(&store, self.revision).await?;
        let changes = old.changes_to(&local.manifest);
        if json {
            return output::json(&json!({ "changes": verbs(&changes) }));
        }
        let bytes = async |origin, name, entry: Option<Entry>| match entry {
            Some(entry) => {
                anyhow::Ok(blobs::read(&store, origin, &[(name, &entry)]).await?.remove(0).bytes)
            }
            None => Ok(Vec::new()),
        };
        for (name, change) in &changes.0 {
            let side = |side, entry: Option<_>| {
                entry.map_or("/dev/null".into(), |_| format!("{side}/{name}"))
            };
            output::lines([
                format!("--- {}", side("a", change.old)),
                format!("+++ {}", side("b", change.new)),
            ])?;
            let old = bytes(origin, name, change.old).await?;
            let new = bytes(Origin::Local(&local), name, change.new).await?;
            let (Ok(old), Ok(new)) = (str::from_utf8(&old), str::from_utf8(&new)) else {
                say!("Binary files differ")?;
                continue;
            };
            let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old, new);
            output::content(diff.unified_diff().to_string().as_bytes())?;
        }
        Ok(())
    }
}

impl Pull {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let store = SetStore::open_existing(client, self.path).await?;
        let dir = self.dir.display();
        let (wanted, origin) = remote(&store, self.revision).await?;
        wanted.check().map_err(anyhow::Error::msg).context(store.set().source().to_owned())?;
        std::fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {dir}"))?;
        let changes = Local::scan(&self.dir)?.manifest.changes_to(&wanted);
        let displaced = changes.0.iter().filter(|(_, change)| change.old.is_some());
        let displaced: Vec<_> = displaced.map(|(name, _)| name.as_str()).collect();
        if !self.force && !displaced.is_empty() {
            bail!(Exit::Conflict(format!(
                "this would replace or remove files in {dir}: {}. Pull into an empty directory, or give --force",
                report::file_list(&displaced)
            )));
        }
        for file in displaced
            .into_iter()
            .filter(|name| !wanted.contains_key(*name))
            .map(|name| self.dir.join(name))
        {
            std::fs::remove_file(&file)
                .with_context(|| format!("cannot remove {}", file.display()))?;
        }
        let files: Vec<_> =
            wanted.iter().filter(|(name, _)| changes.0.contains_key(*name)).collect();
        for chunk in chunks_by_size(&files, |(_, entry)| entry.size) {
            for ((name, _), body) in chunk.iter().zip(blobs::read(&store, origin, chunk).await?) {
                let file = self.dir.join(name);
                (std::fs::create_dir_all(file.parent().unwrap_or(&self.dir)))
                    .and_then(|()| std::fs::write(&file, body.bytes))
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
        }
        if json {
            return output::json(&json!({ "changes": verbs(&changes) }));
        }
        say!("{dir} has the {}; wrote {}.", count(wanted.len(), "file"), files.len())
    }
}
