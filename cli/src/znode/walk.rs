//! Lists a subtree.

use anyhow::Result;
use futures_util::{StreamExt, stream};
use paddock_client::{Client, listed, path, zk};

const REQUESTS_IN_FLIGHT: usize = 128;

#[derive(serde::Serialize)]
pub struct Node {
    pub path: String,
    /// 0 for the root of the walk.
    pub depth: usize,
    /// Absent where the ACL denies reading it.
    pub data_length: Option<i32>,
    pub ephemeral: bool,
}

/// `root` and what lies under it, each parent before its children and siblings by name.
pub async fn subtree(client: &Client, root: &str, max_depth: usize) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    let mut level = vec![root.to_owned()];
    for depth in 0..=max_depth {
        let list = |path: String| async move { (client.get_children(&path).await, path) };
        let mut listings =
            stream::iter(std::mem::take(&mut level)).map(list).buffered(REQUESTS_IN_FLIGHT);
        while let Some((listing, path)) = listings.next().await {
            let (data_length, ephemeral) = match listing {
                Err(zk::Error::NoNode) if depth > 0 => continue,
                Err(zk::Error::NoAuth) if depth > 0 => (None, false),
                listing => {
                    let (names, stat) = listed(client, &path, listing).await?;
                    level.extend(names.iter().map(|name| path::join(&path, name)));
                    (Some(stat.data_length), stat.ephemeral_owner != 0)
                }
            };
            nodes.push(Node { path, depth, data_length, ephemeral });
        }
        if level.is_empty() {
            break;
        }
    }
    nodes.sort_unstable_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    Ok(nodes)
}
