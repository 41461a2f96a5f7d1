//! Makes a set's source and its own znodes, and keeps their ACLs equal to the source's.
//!
//! Nothing is changed until it is known that the caller may write the source.

use super::compat;
use super::permission::{self, Probe};
use super::set::{SetStore, copyable};
use anyhow::{Result, bail};
use paddock_client::fleet::{SETS, Set, acl};
use paddock_client::zk::{Acl, Acls, Permission};
use paddock_client::{AtPath, Client, make_path, optional, path};

pub async fn prepare(store: &mut SetStore) -> Result<()> {
    let client = &store.client;
    let set = store.set();
    for other in all_sets(client).await? {
        if other != *set && set.overlaps(other.source()) {
            let own = set.source();
            let other = other.source();
            bail!("{own} overlaps the set {other}, and sets do not nest; push to {other}");
        }
    }
    let own_acl = if store.view.tree.root_stat().is_some() {
        permission::ensure_allowed(client, &[Probe::Write(set.source().to_owned())]).await?;
        nearest_acl(client, set.source()).await?
    } else {
        create_source(client, set).await?
    };
    make_path(client, SETS, Acls::anyone_all()).await?;
    let mut own = vec![set.base().to_owned(), set.blobs(), set.revisions(), set.log(), set.lock()];
    if !compat::is_old_lock_closed(client, set).await? {
        own.push(set.old_lock());
    }
    let nodes = own.into_iter().map(|node| (node, own_acl.clone()));
    for (node, acl) in nodes.chain([(set.statuses(), acl::for_status(&own_acl))]) {
        make_path(client, &node, Acls::new(&acl)).await?;
        if client.get_acl(&node).await.at(&node)?.0 != acl {
            client.set_acl(&node, &acl, None).await.at(&node)?;
        }
    }
    store.read().await
}

/// Every set that has been pushed to, or that a host has reported on.
pub async fn all_sets(client: &Client) -> Result<Vec<Set>> {
    let names = optional(client.list_children(SETS).await).at(SETS)?.unwrap_or_default();
    let mut sets: Vec<_> = names.iter().filter_map(|name| Set::from_name(name)).collect();
    sets.sort();
    Ok(sets)
}

/// Returns the source's ACL: the one that it had before it was deleted, or else its parent's.
async fn create_source(client: &Client, set: &Set) -> Result<Vec<Acl>> {
    let source = set.source();
    let parent = path::parent(source).unwrap_or("/");
    let parent_acl = nearest_acl(client, parent).await?;
    let revisions = set.revisions();
    let own_acl = match optional(client.get_acl(&revisions).await).at(&revisions)? {
        None => parent_acl.clone(),
        Some((earlier, _)) => {
            permission::ensure_allowed(client, &[Probe::Write(revisions.clone())]).await?;
            // Whoever may create a set could have made up this history, to be given the source.
            let creators = (&parent_acl[..], Permission::CREATE);
            let sets_acl = client.get_acl(SETS).await.at(SETS)?.0;
            if acl::outsider((&sets_acl, Permission::CREATE), creators).is_some()
                && let Some(writer) = acl::outsider((&earlier, Permission::WRITE), creators)
            {
                bail!(
                    "{source} is missing, and its history says that {writer} could write it. If \
                     that is right, create it with the ACL that `paddock acl {revisions}` shows"
                );
            }
            copyable(&revisions, earlier)?
        }
    };
    make_path(client, parent, Acls::new(&parent_acl)).await?;
    make_path(client, source, Acls::new(&own_acl)).await?;
    Ok(own_acl)
}

/// The ACL of `node`, or of its nearest ancestor if it does not exist.
pub async fn nearest_acl(client: &Client, node: &str) -> Result<Vec<Acl>> {
    match optional(client.get_acl(node).await).at(node)? {
        Some((found, _)) => copyable(node, found),
        None => Box::pin(nearest_acl(client, path::parent(node).unwrap_or("/"))).await,
    }
}
