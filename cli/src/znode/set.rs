//! `paddock set`: replaces a znode's data.

use super::{data, stat::StatView};
use crate::output;
use anyhow::Result;
use paddock_client::{Client, path};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Only if the data's version is still this
    #[arg(short = 'v', long, value_name = "VERSION")]
    if_version: Option<i32>,
    /// Take the data from a file
    #[arg(short, long, conflicts_with = "data")]
    file: Option<PathBuf>,
    #[arg(value_parser = path::parse)]
    path: String,
    /// The new data; - reads standard input
    #[arg(required_unless_present = "file", allow_negative_numbers = true)]
    data: Option<OsString>,
}

impl Args {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let data = data::read(self.data, self.file).await?;
        let result = client.set_data(&self.path, &data, self.if_version).await;
        let stat = data::written(result, &self.path, &data)?;
        if json { output::json(&StatView::new(&self.path, stat)) } else { Ok(()) }
    }
}
