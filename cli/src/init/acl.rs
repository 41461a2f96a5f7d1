//! The ACL layout of docs/security.md: the admin writes config, and agents read it and write only
//! their host, status and registration nodes.

use anyhow::{Result, bail};
use paddock_client::fleet::{DRAINS, HOSTS, SETS, Set, acl};
use paddock_client::zk::{self, Acl, Acls, AuthId, CreateMode, Permission};
use paddock_client::{AtPath, Client, make_path, optional, path};
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Id(AuthId);

impl std::str::FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, id) = text.split_once(':').ok_or("write SCHEME:ID, such as x509:CN=ops")?;
        Ok(Self(AuthId::new(scheme, id)))
    }
}

pub struct Layout {
    pub admin: Id,
    pub agent: Id,
}

impl Layout {
    /// Sets the ACLs, and returns the number of znodes that it set them on.
    pub async fn apply(
        &self,
        client: &Client,
        sets: &[Set],
        registries: &[String],
    ) -> Result<usize> {
        self.require_admin(client).await?;
        let anyone_reads = Acl::new(Permission::READ, AuthId::anyone());
        let public = vec![self.admin_alone(), anyone_reads.clone()];
        let config = self.with_agents(Permission::READ);
        let hosts = self.with_agents(Permission::READ | Permission::CREATE | Permission::DELETE);
        let registry = [&hosts[..], &[anyone_reads]].concat();
        let status = acl::for_status(&config);

        let mut wanted = BTreeMap::from([
            ("/zookeeper/quota".to_owned(), &public),
            (HOSTS.to_owned(), &hosts),
            (SETS.to_owned(), &config),
        ]);
        wanted.extend(registries.iter().map(|path| (path.clone(), &registry)));
        if client.check_stat(DRAINS).await.at(DRAINS)?.is_some() {
            wanted.extend(subtree(client, DRAINS).await?.into_iter().map(|path| (path, &config)));
        }
        for set in sets {
            let subtrees =
                [(set.source(), &config), (set.base(), &config), (&set.statuses(), &status)];
            for (top, acl) in subtrees {
                wanted.extend(subtree(client, top).await?.into_iter().map(|path| (path, acl)));
            }
        }
        // Whoever may change a parent may replace its children.
        for node in wanted.keys().cloned().collect::<Vec<_>>() {
            for above in std::iter::successors(path::parent(&node), |above| path::parent(above)) {
                wanted.entry(above.to_owned()).or_insert(&public);
            }
        }
        for (node, acl) in &wanted {
            make_path(client, node, Acls::new(acl)).await?;
            client.set_acl(node, acl, None).await.at(node)?;
        }
        Ok(wanted.len())
    }

    fn admin_alone(&self) -> Acl {
        Acl::new(Permission::ALL, self.admin.0.clone())
    }

    fn with_agents(&self, permission: Permission) -> Vec<Acl> {
        vec![self.admin_alone(), Acl::new(permission, self.agent.0.clone())]
    }

    /// Refuses a session that is not the admin, which would lock itself out with its first change.
    async fn require_admin(&self, client: &Client) -> Result<()> {
        let probe = "/paddock-init-";
        let acl = self.with_agents(Permission::NONE);
        let mode = CreateMode::EphemeralSequential.with_acls(Acls::new(&acl));
        let tried = async {
            let (_, number) = client.create(probe, b"", &mode).await?;
            client.get_data(&format!("{probe}{number}")).await
        };
        match tried.await {
            Err(zk::Error::NoAuth) => bail!(
                "this session is not the admin, so nothing was changed; use the admin/env that \
                 `paddock init` wrote, or give --admin-id"
            ),
            Err(zk::Error::InvalidAcl) => bail!("the server refused --admin-id or --agent-id"),
            tried => Ok(tried.at("/").map(drop)?),
        }
    }
}

/// `top`, whether or not it exists, and everything below it.
async fn subtree(client: &Client, top: &str) -> Result<Vec<String>> {
    let mut found = vec![top.to_owned()];
    let mut visited = 0;
    while let Some(node) = found.get(visited).cloned() {
        let children = optional(client.list_children(&node).await).at(&node)?;
        found.extend(children.iter().flatten().map(|name| path::join(&node, name)));
        visited += 1;
    }
    Ok(found)
}
