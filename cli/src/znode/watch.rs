//! `paddock watch`: prints changes as they happen. Changes during a reconnect are missed, so the
//! reconnect is printed too.

use super::data;
use crate::output::{self, note, say};
use crate::signals::StopSignals;
use anyhow::{Result, bail};
use paddock_client::zk::{AddWatchMode, EventType, SessionState};
use paddock_client::{AtPath, Client, path, retry};

const PREVIEW_CHARACTERS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Watch everything under it too
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Stop after this many events
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// It need not exist yet
    #[arg(value_parser = path::parse)]
    path: String,
}

#[derive(serde::Serialize)]
struct Event<'a> {
    time_ms: u64,
    event: &'a str,
    path: &'a str,
    /// Read just after the event, so it may be that of a later change.
    #[serde(flatten)]
    data: Option<data::Json<'a>>,
}

impl Args {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let mut stops = StopSignals::listen()?;
        tokio::select! {
            _ = stops.next() => Ok(()),
            result = self.follow(client, json) => result,
        }
    }

    async fn follow(&self, client: &Client, json: bool) -> Result<()> {
        let mode = if self.recursive {
            AddWatchMode::PersistentRecursive
        } else {
            AddWatchMode::Persistent
        };
        let watch = async || retry(|| client.watch(&self.path, mode)).await.at(&self.path);
        let mut watcher = watch().await?;
        note!("Watching {} until interrupted.", self.path);
        let mut printed = 0;
        while self.count.is_none_or(|count| printed < count) {
            let event = watcher.changed().await;
            let (name, has_data) = match (event.event_type, event.session_state) {
                (EventType::NodeCreated, _) => ("created", true),
                (EventType::NodeDataChanged, _) => ("changed", true),
                (EventType::NodeDeleted, _) => ("deleted", false),
                (EventType::NodeChildrenChanged, _) => ("children", false),
                (_, state) if state.is_terminated() => {
                    bail!("the session expired; no server answers")
                }
                (_, SessionState::Disconnected) => continue,
                _ => {
                    watcher = watch().await?;
                    print("reconnected", &self.path, None, json)?;
                    continue;
                }
            };
            let data = if has_data { client.get_data(&event.path).await.ok() } else { None };
            print(name, &event.path, data.as_ref().map(|(data, _)| &data[..]), json)?;
            printed += 1;
        }
        Ok(())
    }
}

fn print(event: &str, path: &str, data: Option<&[u8]>, json: bool) -> Result<()> {
    let time_ms = output::now_ms();
    if json {
        return output::json(&Event { time_ms, event, path, data: data.map(data::Json::of) });
    }
    let text = String::from_utf8_lossy(data.unwrap_or_default());
    let preview = output::shorten(&text, PREVIEW_CHARACTERS);
    let gap = if preview.is_empty() { "" } else { "  " };
    say!("{}  {event:8} {path}{gap}{preview}", output::timestamp(time_ms))
}
