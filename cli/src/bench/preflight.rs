//! Finds mistakes in `--server` and `--under` before any workload starts.

use anyhow::{Result, bail, ensure};
use paddock_bench::Target;
use paddock_client::{AtPath, Client, Endpoint, Options, chroot, close, connect, zk};

/// An ordinary session also gives the usual errors for a wrong address, certificate or login.
pub async fn check_parent(options: &Options, under: &str) -> Result<()> {
    let client = connect(options).await?;
    let (chroot, found) = (client.path().to_owned(), client.check_stat(under).await);
    close(client).await;
    match found {
        // The right to create does not need the right to read.
        Ok(Some(_)) | Err(zk::Error::NoAuth) => Ok(()),
        Ok(None) if under == "/" => {
            bail!("{chroot}: no such znode; correct the chroot in --server")
        }
        Ok(None) => bail!("{under}: no such znode; give --under one that exists"),
        Err(error) => Ok(Err(error).at(under)?),
    }
}

/// Checks that every listed server sees an ephemeral that is created through the first. With two
/// clusters, a workload's znodes could be created in one and looked for in the other, and so stay.
pub async fn check_one_cluster(target: &Target, unused_path: &str) -> Result<()> {
    let options = &target.options;
    // One name may have the addresses of two clusters, but a certificate is checked against the name.
    let dialled = |found: &Endpoint| match options.tls {
        Some(_) => found.server.clone(),
        None => found.address.to_string(),
    };
    let servers: Vec<_> = target.endpoints().iter().map(dialled).collect();
    let [first, others @ ..] = &servers[..] else { return Ok(()) };
    if others.is_empty() {
        return Ok(());
    }
    let creator = connect_to(first, options).await?;
    let ephemeral = zk::CreateMode::Ephemeral.with_acls(zk::Acls::anyone_all());
    let checked = async {
        // The first workload fails in the same way, and says more about it.
        if creator.create(unused_path, b"", &ephemeral).await.is_err() {
            return Ok(());
        }
        for other in others {
            ensure!(
                has_znode(other, options, unused_path).await?,
                "{first} and {other} are not in the same cluster; to compare them, run this once \
                 for each"
            );
        }
        Ok(())
    };
    let checked = checked.await;
    close(creator).await;
    checked
}

async fn connect_to(server: &str, options: &Options) -> Result<Client> {
    let servers = format!("{server}{}", chroot(&options.servers));
    Ok(connect(&Options { servers, ..options.clone() }).await?)
}

async fn has_znode(server: &str, options: &Options, path: &str) -> Result<bool> {
    let client = connect_to(server, options).await?;
    let found = client.sync(path).await.and(client.check_stat(path).await);
    close(client).await;
    Ok(found.at(path)?.is_some())
}
