//! `paddock init`: the files of a secured cluster, and then its ACLs.

mod acl;
mod authority;
mod bundles;

use crate::options::Options;
use crate::output;
use anyhow::Result;
use bundles::{ADMIN, AGENT, Bundles, Name};
use paddock_client::fleet::Set;
use paddock_client::path;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paddock init cluster zk1.example.com zk2.example.com zk3.example.com
  paddock init --acl /config/nginx --register /services/web")]
pub struct Args {
    /// Where to write. Running it again adds what is missing and keeps the rest
    #[arg(required_unless_present = "acl", conflicts_with = "acl")]
    dir: Option<PathBuf>,
    /// The name or IP address of each server; ids count from 1 in this order
    #[arg(required_unless_present = "acl", value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<Name>,
    /// Also issue a certificate for an application, with the identity x509:CN=NAME
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "acl")]
    client: Vec<Name>,
    /// Issue the certificates again, from the same authority
    #[arg(long, conflicts_with = "acl")]
    renew: bool,
    /// On the running cluster, let the admin write this source and agents only read it
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    acl: Vec<Set>,
    /// With --acl: let agents register under this path, for anyone to read
    #[arg(long, value_name = "PATH", value_parser = path::parse, conflicts_with = "dir")]
    register: Vec<String>,
    /// With --acl: who the admin is
    #[arg(long, value_name = "SCHEME:ID", default_value = format!("x509:CN={ADMIN}"))]
    admin_id: acl::Id,
    /// With --acl: who the agents are
    #[arg(long, value_name = "SCHEME:ID", default_value = format!("x509:CN={AGENT}"))]
    agent_id: acl::Id,
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Some(dir) = &self.dir else {
            let layout = acl::Layout { admin: self.admin_id, agent: self.agent_id };
            let client = options.connect().await?;
            let applied = layout.apply(&client, &self.acl, &self.register).await;
            paddock_client::close(client).await;
            return output::say!("Set the ACL of {}.", output::count(applied?, "znode"));
        };
        Bundles::open(dir, &self.hosts, self.renew)?.write(&self.client)?;
        let dir = dir.display();
        output::lines(
            format!(
                "Wrote {dir}. It holds the authority's key: keep it private, and keep a copy.

On each server, with its {dir}/servers/HOST:
  sudo install -m 640 -g paddock HOST/* /etc/paddock/ && sudo systemctl restart paddock-server
On each agent's host, with {dir}/agent:
  sudo install -m 600 agent/* /etc/paddock/ && sudo systemctl restart paddock-agent
Then here:
  . {dir}/admin/env
  paddock init --acl /config/NAME"
            )
            .lines(),
        )
    }
}
