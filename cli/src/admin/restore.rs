//! `paddock restore`: fills an empty data directory from a backup. It needs no running server.

use crate::output::{self, say};
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A file that `paddock backup` wrote
    file: PathBuf,
    /// The empty data directory of a server that has not yet started
    data_dir: PathBuf,
}

impl Args {
    pub fn run(self, json: bool) -> Result<()> {
        paddock_server::restore(&self.file, &self.data_dir)?;
        let file = self.file.display().to_string();
        let data_dir = self.data_dir.display().to_string();
        if json {
            return output::json(&serde_json::json!({ "file": file, "data_dir": data_dir }));
        }
        say!(
            "Restored {file} into {data_dir}. Give it to the server's user, then start the new cluster."
        )
    }
}
