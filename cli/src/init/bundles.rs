//! Writes one directory of files for each server, one for the agents and one for the admin.
//!
//! Running it again keeps existing keys, tokens and configs, and adds what is missing.

use super::authority::Authority;
use anyhow::{Context, Result, ensure};
use std::fs::DirBuilder;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// The common names in the admin's and the agents' certificates.
pub const ADMIN: &str = "paddock-admin";
pub const AGENT: &str = "paddock-agent";

const MAX_DNS_NAME_BYTES: usize = 253;
const TOKEN_BYTES: usize = 32;
const OWNER_ONLY: u32 = 0o700;
const CLIENT_PORT: u16 = 2281;
const PEER_PORT: u16 = 2888;
const HTTP_PORT: u16 = 8080;

/// A name that needs no quoting in a file name, a TOML string, a shell word and a certificate.
#[derive(Clone, PartialEq)]
pub struct Name(String);

impl std::str::FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        let is_valid =
            (plain && text.len() <= MAX_DNS_NAME_BYTES) || text.parse::<IpAddr>().is_ok();
        if is_valid {
            Ok(Self(text))
        } else {
            Err("give a plain name or an IP address, with no port")
        }
    }
}

impl Name {
    fn at(&self, port: u16) -> String {
        if self.0.contains(':') {
            format!("[{}]:{port}", self.0)
        } else {
            format!("{}:{port}", self.0)
        }
    }

    /// A server known by name listens on every address, because on its own host the name often
    /// resolves to loopback.
    fn listening_at(&self, port: u16) -> String {
        self.0.parse::<IpAddr>().map_or(format!("0.0.0.0:{port}"), |_| self.at(port))
    }
}

pub struct Bundles<'a> {
    dir: PathBuf,
    hosts: &'a [Name],
    renew: bool,
    authority: Authority,
    token: String,
}

impl<'a> Bundles<'a> {
    pub fn open(dir: &Path, hosts: &'a [Name], renew: bool) -> Result<Self> {
        for (index, host) in hosts.iter().enumerate() {
            ensure!(!hosts[..index].contains(host), "{} is listed twice", host.0);
        }
        let list: String = hosts.iter().map(|host| format!("{}\n", host.0)).collect();
        let before = read_or_create(&dir.join("hosts"), || Ok(list.clone()))?;
        let before: Vec<_> = before.split_whitespace().collect();
        ensure!(
            list.lines().take(before.len()).eq(before.iter().copied()),
            "{} was written for {}; ids go by position, so list those first and in that order",
            dir.display(),
            before.join(" ")
        );
        replace(&dir.join("hosts"), &list)?;

        let file = dir.join("authority.pem");
        let authority = Authority::parse(&read_or_create(&file, Authority::generate)?)
            .with_context(|| format!("{} must hold a certificate and its key", file.display()))?;
        let token = read_or_create(&dir.join("admin/admin-token"), || {
            let mut secret = [0; TOKEN_BYTES];
            getrandom::fill(&mut secret).map_err(std::io::Error::other)?;
            Ok(hex::encode(secret) + "\n")
        })?;
        Ok(Self { dir: std::path::absolute(dir)?, hosts, renew, authority, token })
    }

    pub fn write(&self, clients: &[Name]) -> Result<()> {
        for Name(name) in clients {
            ensure!(
                ![ADMIN, AGENT].contains(&name.as_str()) && self.hosts.iter().all(|h| h.0 != *name),
                "a client named {name} could pass for a server, an agent or the admin"
            );
        }
        for (id, host) in (1..).zip(self.hosts) {
            let dir = self.dir.join("servers").join(&host.0);
            // Named apart from the agent's and admin's copies, which a server's user may not read.
            self.certify(
                &dir.join("server.pem"),
                "server-ca.pem",
                &host.0,
                &[&host.0, "localhost"],
            )?;
            read_or_create(&dir.join("admin-token"), || Ok(self.token.clone()))?;
            read_or_create(&dir.join("server.toml"), || Ok(self.server_config(id, host)))?;
            read_or_create(&dir.join("backup.env"), || Ok(backup_environment(host)))?;
        }
        self.certify(&self.dir.join("agent/agent.pem"), "ca.pem", AGENT, &[])?;
        read_or_create(&self.dir.join("agent/agent.toml"), || Ok(self.agent_config()))?;
        self.certify(&self.dir.join("admin/admin.pem"), "ca.pem", ADMIN, &[])?;
        replace(&self.dir.join("admin/env"), &self.admin_environment())?;
        clients.iter().try_for_each(|Name(name)| {
            let file = self.dir.join("clients").join(name).join("client.pem");
            self.certify(&file, "ca.pem", name, &[])
        })
    }

    fn certify(&self, file: &Path, ca: &str, name: &str, hosts: &[&str]) -> Result<()> {
        read_or_create(&file.with_file_name(ca), || Ok(self.authority.certificate.clone()))?;
        if self.renew || !file.exists() {
            replace(file, &self.authority.issue(name, hosts)?)?;
        }
        Ok(())
    }

    fn server_config(&self, id: usize, host: &Name) -> String {
        let [clients, peers, http] =
            [CLIENT_PORT, PEER_PORT, HTTP_PORT].map(|port| host.listening_at(port));
        let member = |(id, host): (usize, &Name)| {
            let peer = host.at(PEER_PORT);
            let client = host.at(CLIENT_PORT);
            format!("\n[[server]]\nid = {id}\npeer = {peer:?}\nclient = {client:?}\n")
        };
        let members: String = (1..).zip(self.hosts).map(member).collect();
        format!(
            r#"id = {id}
data_dir = "/var/lib/paddock/cluster"
# No port without TLS.
listen = ""
listen_tls = "{clients}"
peer_listen = "{peers}"
http = "{http}"
admin_token_file = "admin-token"
audit = true
# Servers that have lost their disks must not start an empty cluster.
wait_for_all_voters = true

[tls]
ca = "server-ca.pem"
cert = "server.pem"
http_client_auth = "need"

[auth]
x509_super_users = ["CN={ADMIN}"]
{members}"#
        )
    }

    fn servers(&self) -> Vec<String> {
        self.hosts.iter().map(|host| host.at(CLIENT_PORT)).collect()
    }

    fn agent_config(&self) -> String {
        format!(
            r#"# Mirrors go in agent.d/*.toml, beside this file.
servers = {:?}
tls = {{ ca = "ca.pem", cert = "agent.pem" }}
"#,
            self.servers()
        )
    }

    fn admin_environment(&self) -> String {
        let file = |name| self.dir.join("admin").join(name).display().to_string();
        let variables = [
            ("SERVER", self.servers().join(",")),
            ("TLS_CA", file("ca.pem")),
            ("TLS_CERT", file("admin.pem")),
            ("TOKEN_FILE", file("admin-token")),
        ];
        let export = |(name, value): (_, String)| {
            format!("export PADDOCK_{name}='{}'\n", value.replace('\'', r"'\''"))
        };
        variables.map(export).concat()
    }
}

fn backup_environment(host: &Name) -> String {
    format!(
        "PADDOCK_SERVER={}
PADDOCK_TLS_CA=/etc/paddock/server-ca.pem
PADDOCK_TLS_CERT=/etc/paddock/server.pem
PADDOCK_TOKEN_FILE=/etc/paddock/admin-token
",
        host.at(CLIENT_PORT)
    )
}

/// What the file holds, after making it if it was missing.
fn read_or_create(file: &Path, make: impl FnOnce() -> Result<String>) -> Result<String> {
    if !file.exists() {
        replace(file, &make()?)?;
    }
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Writes the file atomically, readable only by its owner.
fn replace(file: &Path, text: &str) -> Result<()> {
    let write = || {
        let dir = file.parent().unwrap_or(file);
        DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(dir)?;
        let mut new = tempfile::NamedTempFile::new_in(dir)?;
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        new.persist(file).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
