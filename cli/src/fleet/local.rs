//! A directory on this machine, as a push sees it.
//!
//! It is hashed once, when it is scanned. A file that changes before it is uploaded is an error.

use anyhow::{Context, Result, anyhow, bail, ensure};
use paddock_client::fleet::{Body, Entry, MAX_DEPTH, MAX_FILE_BYTES, MAX_NODES, Manifest};
use std::path::{Path, PathBuf};

pub struct Local {
    root: PathBuf,
    pub manifest: Manifest,
}

/// Whether the name is that of a backup or of version control, which a push leaves out.
fn is_ignored(name: &str) -> bool {
    [".git", ".hg", ".svn", ".DS_Store"].contains(&name)
        || ["~", ".swp", ".swo", ".bak", ".orig", ".rej"].iter().any(|end| name.ends_with(end))
        || name.starts_with(".#")
        || (name.starts_with('#') && name.ends_with('#'))
}

impl Local {
    pub fn scan(root: &Path) -> Result<Self> {
        let mut local = Self { root: root.to_owned(), manifest: Manifest::default() };
        local.scan_directory("", 0)?;
        local.manifest.check().map_err(|why| anyhow!("in {}: {why}", root.display()))?;
        Ok(local)
    }

    fn scan_directory(&mut self, prefix: &str, depth: usize) -> Result<()> {
        let directory = self.root.join(prefix);
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        ensure!(depth < MAX_DEPTH, "{} is over {MAX_DEPTH} levels deep", directory.display());
        for entry in directory.read_dir().with_context(|| unreadable(&directory))? {
            let path = entry.with_context(|| unreadable(&directory))?.path();
            let shown = path.display();
            let name = path.file_name().unwrap_or_default().to_str();
            let name = name.with_context(|| format!("{shown} is not named in UTF-8; rename it"))?;
            if is_ignored(name) {
                continue;
            }
            let found = path.symlink_metadata().with_context(|| unreadable(&path))?;
            if found.is_dir() {
                self.scan_directory(&format!("{prefix}{name}/"), depth + 1)?;
            } else if found.is_symlink() {
                bail!("{shown} is a symlink; put the file itself there, or remove it");
            } else {
                ensure!(found.is_file(), "{shown} is not a regular file; remove it");
                let size = found.len();
                ensure!(
                    size <= MAX_FILE_BYTES,
                    "{shown} has {size} bytes, and the limit is {MAX_FILE_BYTES}; split it"
                );
                ensure!(self.manifest.len() < MAX_NODES, "the limit is {MAX_NODES} files");
                let bytes = std::fs::read(&path).with_context(|| unreadable(&path))?;
                self.manifest.0.insert(format!("{prefix}{name}"), Entry::of(&bytes));
            }
        }
        Ok(())
    }

    pub fn read(&self, name: &str) -> Result<Body> {
        let path = self.root.join(name);
        let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
        let body = Body::new(bytes?);
        let is_same = self.manifest.get(name) == Some(&body.entry);
        ensure!(is_same, "{} changed just now; run this again", path.display());
        Ok(body)
    }
}
