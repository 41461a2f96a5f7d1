//! `paddock get`: prints a znode's data, byte for byte unless the output is a terminal.

use super::{data, stat::StatView};
use crate::output;
use anyhow::Result;
use paddock_client::{AtPath, Client, path};

#[derive(clap::Args)]
pub struct Args {
    /// Print its Stat after the data
    #[arg(short, long)]
    stat: bool,
    #[arg(value_parser = path::parse)]
    path: String,
}

#[derive(serde::Serialize)]
struct Found<'a> {
    #[serde(flatten)]
    data: data::Json<'a>,
    #[serde(flatten)]
    stat: StatView<'a>,
}

impl Args {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let (data, stat) = client.get_data(&self.path).await.at(&self.path)?;
        let stat = StatView::new(&self.path, stat);
        if json {
            return output::json(&Found { data: data::Json::of(&data), stat });
        }
        output::content(&data)?;
        if self.stat {
            output::line("")?;
            output::lines(stat.lines())?;
        }
        Ok(())
    }
}
