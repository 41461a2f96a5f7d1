//! `paddock watches`: the sessions and paths with the most watches.

use super::listing::Listing;
use crate::api::Api;
use crate::output::{self, count, seconds};
use anyhow::Result;
use paddock_core::view::{WatchCounts, WatchesView};

#[derive(clap::Args)]
#[command(mut_arg("limit", |limit| limit.default_value("20")))]
pub struct Args {
    #[command(flatten)]
    listing: Listing,
}

impl Args {
    pub async fn run(self, api: &Api, json: bool) -> Result<()> {
        let watches: WatchesView =
            api.get(&format!("/api/watches?{}", self.listing.query())).await?;
        if json {
            return output::json(&watches);
        }
        let WatchCounts { data, child, persistent, recursive } = watches.kinds;
        let summary = vec![
            format!(
                "{}: {data} data, {child} child, {persistent} persistent, {recursive} recursive",
                count(watches.total, "watch")
            ),
            format!(
                "{} fired; on average {:.1} for a change, delivered in {}",
                watches.fired,
                watches.mean_fanout,
                seconds(watches.mean_delivery_seconds)
            ),
        ];
        let sessions = watches.top_sessions.iter();
        let sessions =
            sessions.map(|s| row(s.total, s.kinds, format!("{} {}", s.session, s.address)));
        let paths = watches.top_paths.iter().map(|p| row(p.total, p.kinds, p.path.clone()));
        let header = |last| ["WATCHES", "DATA", "CHILD", "PERSISTENT", "RECURSIVE", last];
        let blocks = [
            summary,
            output::table(header("SESSION"), sessions),
            output::table(header("PATH"), paths),
        ];
        output::lines(blocks.join(&String::new()))
    }
}

fn row(total: usize, kinds: WatchCounts, name: String) -> [String; 6] {
    let counts = [total, kinds.data, kinds.child, kinds.persistent, kinds.recursive];
    let [total, data, child, persistent, recursive] = counts.map(|count| count.to_string());
    [total, data, child, persistent, recursive, name]
}
