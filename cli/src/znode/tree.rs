//! `paddock tree`: draws a subtree with the size of each znode.

use super::walk::{self, Node};
use crate::output;
use anyhow::Result;
use paddock_client::{Client, path};

#[derive(clap::Args)]
pub struct Args {
    /// Go no more than this many levels down
    #[arg(short = 'L', long)]
    depth: Option<usize>,
    #[arg(default_value = "/", value_parser = path::parse)]
    path: String,
}

impl Args {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let nodes = walk::subtree(client, &self.path, self.depth.unwrap_or(usize::MAX)).await?;
        if json { output::json(&nodes) } else { output::lines(draw(&nodes)) }
    }
}

/// Draws from the bottom up, which is when it is known whether a sibling follows.
fn draw(nodes: &[Node]) -> Vec<String> {
    let mut sibling_below = Vec::new();
    let mut lines = Vec::new();
    for node in nodes.iter().rev() {
        sibling_below.resize(node.depth, false);
        let name = match sibling_below.split_last_mut() {
            None => node.path.clone(),
            Some((own, above)) => {
                let trunk: String =
                    above.iter().map(|&on| if on { "│   " } else { "    " }).collect();
                let branch = if std::mem::replace(own, true) { "├──" } else { "└──" };
                format!("{trunk}{branch} {}", node.path.rsplit('/').next().unwrap_or_default())
            }
        };
        lines.push(name + &remarks(node));
    }
    lines.reverse();
    lines
}

fn remarks(node: &Node) -> String {
    let size = match node.data_length {
        None => "  (not readable)".to_owned(),
        Some(0) => String::new(),
        Some(length) => format!("  {}", output::bytes(length as u64)),
    };
    size + if node.ephemeral { "  (ephemeral)" } else { "" }
}
