//! `paddock changes`: who created, set or deleted a znode, or changed its ACL.
//!
//! Invariant: each page is printed as it arrives, so a long history needs little memory.

use super::diff;
use super::source::{Limits, Query, Source};
use super::when::When;
use crate::options::Options;
use crate::output::{self, note};
use anyhow::{Result, ensure};
use paddock_client::path;
use paddock_core::history::view::ChangeView;
use paddock_core::ids::SessionId;
use serde::Serialize;
use std::ops::ControlFlow;

const HEADER: [&str; 9] =
    ["TIME", "ZXID", "ACTION", "PATH", "SESSION", "ADDRESS", "IDENTITIES", "SIZE", "NOTE"];

#[derive(clap::Args)]
pub struct Args {
    /// Include everything under it
    #[arg(short = 'R', short_alias = 'r', long)]
    recursive: bool,
    /// Only from this moment on: a zxid, a time, or a duration ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = When::parse, allow_hyphen_values = true)]
    since: Option<When>,
    /// Only up to this moment
    #[arg(long, value_name = "WHEN", value_parser = When::parse, allow_hyphen_values = true)]
    until: Option<When>,
    /// Only the changes of this session
    #[arg(long, value_name = "ID", value_parser = parse_session, allow_negative_numbers = true)]
    session: Option<SessionId>,
    /// Only changes of this kind
    #[arg(long, value_parser = ["create", "set", "delete", "set_acl"])]
    action: Option<String>,
    /// Show the text and the ACL entries that changed
    #[arg(long)]
    diff: bool,
    /// Show at most this many [default: all]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[arg(value_parser = path::parse)]
    path: String,
}

/// Hex as Paddock and ZooKeeper print it, or decimal as client libraries do.
fn parse_session(text: &str) -> Result<SessionId, &'static str> {
    let text = text.trim().to_lowercase();
    let decimal = text.parse::<i64>().ok().or(text.parse::<u64>().ok().map(|id| id as i64));
    let id = decimal.map(SessionId).or_else(|| SessionId::parse(&text));
    id.ok_or("write a session's id as 0x and hex digits, or in decimal")
}

#[derive(Serialize)]
struct Entry<'a> {
    time: String,
    #[serde(flatten)]
    change: &'a ChangeView,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<()> {
        let source = Source::open(options).await?;
        let query = self.query(&source)?;
        // `--since 0` plainly means everything.
        for when in self.since.filter(|since| *since != When::Zxid(0)).into_iter().chain(self.until)
        {
            source.ensure_meant(when, &self.path).await?;
        }
        let most = self.limit.map_or(usize::MAX, |limit| limit as usize);
        let mut shown = 0;
        let mut has_more = false;
        let mut thinned = 0;
        let print = |mut page: Vec<ChangeView>| {
            has_more = page.len() > most - shown;
            page.truncate(most - shown);
            for change in &mut page {
                change.path = source.shown(&change.path);
                thinned += change.thinned as usize;
            }
            if options.json {
                self.print_json(&page, shown == 0)?;
            } else if !page.is_empty() {
                self.print_table(&page, shown == 0)?;
            }
            shown += page.len();
            Ok(if has_more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        let limits = source.changes(&query, print).await?;
        if options.json {
            output::line(if shown == 0 { "[]" } else { "]" })?;
        } else if shown == 0 {
            output::line(&self.describe_nothing(&limits))?;
        }
        if has_more {
            note!("There are older changes; give --until or a larger --limit.");
        }
        if thinned > 0 {
            let sets = output::count(thinned, "set");
            note!("paddock: the history has gaps: it left out at least {sets} of very busy znodes");
        }
        limits.report();
        Ok(())
    }

    fn query(&self, source: &Source) -> Result<Query> {
        if let Some(since) = self.since {
            since.ensure_past()?;
        }
        if let (Some(since), Some(until)) = (self.since, self.until) {
            let is_reversed = match (since, until) {
                (When::Zxid(since), When::Zxid(until)) => since > until,
                (When::UnixMs(since), When::UnixMs(until)) => since > until,
                _ => false,
            };
            ensure!(!is_reversed, "--since {since} is after --until {until}; swap them");
        }
        let bound = |when, by_zxid, by_time| match when {
            When::Zxid(zxid) => (by_zxid, zxid.to_string()),
            When::UnixMs(ms) => (by_time, ms.to_string()),
        };
        let mut query = vec![
            ("path", source.server_path(&self.path)),
            ("recursive", self.recursive.to_string()),
            ("data", self.diff.to_string()),
        ];
        query.extend(self.since.map(|when| bound(when, "since_zxid", "since_ms")));
        query.extend(self.until.map(|when| bound(when, "until_zxid", "until_ms")));
        query.extend(self.session.map(|session| ("session", session.to_string())));
        query.extend(self.action.clone().map(|action| ("action", action)));
        // One more than is wanted shows whether there are more.
        query.extend(self.limit.map(|limit| ("limit", limit.saturating_add(1).to_string())));
        Ok(query)
    }

    /// Prints part of an array, without its closing bracket.
    fn print_json(&self, page: &[ChangeView], is_first_page: bool) -> Result<()> {
        let mut text = String::new();
        for change in page {
            text.push(if is_first_page && text.is_empty() { '[' } else { ',' });
            let time = When::UnixMs(change.time_ms).to_string();
            let diff = self.diff.then(|| diff::lines(change).join("\n"));
            text += &output::json_text(&Entry { time, change, diff })?;
        }
        output::raw(text.as_bytes())
    }

    fn print_table(&self, page: &[ChangeView], is_first_page: bool) -> Result<()> {
        let table = output::table(HEADER, page.iter().map(row));
        let mut lines = Vec::new();
        if is_first_page {
            lines.push(table[0].clone());
        }
        for (change, row) in page.iter().zip(table.into_iter().skip(1)) {
            lines.push(row);
            if self.diff {
                lines.extend(diff::lines(change).iter().map(|line| line.replace('\t', "    ")));
            }
        }
        output::lines(lines)
    }

    fn describe_nothing(&self, limits: &Limits) -> String {
        let mut range = String::new();
        for (word, bound) in [("since", self.since), ("until", self.until)] {
            range.extend(bound.map(|when| format!(" {word} {when}")));
        }
        let path = &self.path;
        if limits.is_withheld {
            return format!("Any changes to {path}{range} are withheld without the admin token.");
        }
        if !limits.is_complete() {
            return format!("It is not known whether {path} changed{range}: part is missing.");
        }
        let matching = if self.session.is_some() || self.action.is_some() { " such" } else { "" };
        if self.recursive {
            format!("No{matching} changes to {path} or under it{range}.")
        } else {
            format!("No{matching} changes to {path} itself{range}. -R includes what is under it.")
        }
    }
}

fn row(change: &ChangeView) -> [String; 9] {
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let size = |bytes: usize| output::bytes(bytes as u64);
    let sizes = match (change.size_before, change.size_after) {
        (Some(before), Some(after)) if change.action == "set" => {
            format!("{} -> {}", size(before), size(after))
        }
        (before, after) => after.or(before).map(size).unwrap_or_default(),
    };
    [
        When::UnixMs(change.time_ms).to_string(),
        When::Zxid(change.zxid).to_string(),
        change.action.clone(),
        change.path.clone(),
        or_dash(change.session.clone().unwrap_or_default()),
        or_dash(
            change.session.as_ref().map(|_| output::address(&change.address)).unwrap_or_default(),
        ),
        or_dash(output::or_unknown(change.identities.as_ref().map(|names| names.join(",")))),
        or_dash(sizes),
        remarks(change).join("; "),
    ]
}

fn remarks(change: &ChangeView) -> Vec<String> {
    let mut remarks = Vec::new();
    if change.kind != "persistent" && !change.kind.is_empty() {
        remarks.push(change.kind.clone());
    }
    remarks.extend(change.cause.as_deref().map(|cause| match cause {
        "container_empty" => "its last child was gone".to_owned(),
        "ttl_expired" => "its TTL ran out".to_owned(),
        // Such as `session closed` and `session expired`.
        other => other.replace('_', " "),
    }));
    if change.thinned > 0 {
        let sets = output::count(change.thinned as usize, "earlier set");
        remarks.push(format!("{sets} thinned out"));
    }
    if change.withheld {
        remarks.push("contents withheld".to_owned());
    }
    remarks
}
