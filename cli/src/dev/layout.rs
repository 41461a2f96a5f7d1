//! The ports, directories and configs of `paddock dev`.

use anyhow::{Context, Result};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use toml::{Table, toml};

pub const SAMPLE_PATH: &str = "/config/app";
/// A server's peer port is its client port plus this, so that 2181 gives ZooKeeper's usual 2888.
const PEER_PORT_OFFSET: u16 = 707;

/// The ports asked for. Each further server takes the next client port and HTTP port.
pub struct Ports {
    pub client: u16,
    pub http: u16,
    pub agent: u16,
}

pub struct Layout {
    dir: PathBuf,
    clients: Vec<SocketAddr>,
    pub http: Vec<SocketAddr>,
    pub agent_http: SocketAddr,
}

impl Layout {
    pub fn new(dir: &Path, servers: u16, ports: Ports) -> Result<Self> {
        let clients = (0..servers).map(|index| bind(ports.client + index));
        let clients: Vec<_> =
            clients.collect::<Result<_>>().context("give --port another number")?;
        let dir = std::fs::create_dir_all(dir)
            .and_then(|()| dir.canonicalize())
            .with_context(|| format!("cannot make {}; give --dir", dir.display()))?;
        let bind_any = |preferred| bind(preferred).or_else(|_| bind(0));
        let http = (0..servers).map(|index| bind_any(ports.http + index));
        let http: Vec<_> = http.collect::<Result<_>>()?;
        let agent_http = bind_any(ports.agent)?.local_addr()?;
        let addresses = |all: Vec<TcpListener>| {
            all.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()
        };
        Ok(Self { dir, clients: addresses(clients)?, http: addresses(http)?, agent_http })
    }

    pub fn ensemble(&self) -> String {
        self.servers().join(",")
    }

    pub fn servers(&self) -> Vec<String> {
        self.clients.iter().map(SocketAddr::to_string).collect()
    }

    pub fn server_tomls(&self) -> impl Iterator<Item = String> {
        let member = |(id, client): (i64, &SocketAddr)| {
            let peer = SocketAddr::new(client.ip(), client.port() + PEER_PORT_OFFSET);
            toml! {
                id = id
                peer = (peer.to_string())
                client = (client.to_string())
            }
        };
        let members: Vec<Table> = (1..).zip(&self.clients).map(member).collect();
        (1..).zip(self.clients.iter().zip(&self.http)).map(move |(id, (client, http))| {
            let mut config = toml! {
                id = id
                data_dir = (self.data(&format!("server-{id}")))
                listen = (client.to_string())
                http = (http.to_string())
            };
            if members.len() > 1 {
                config.insert("server".to_owned(), members.clone().into());
            }
            config.to_string()
        })
    }

    pub fn agent_toml(&self) -> String {
        let config = toml! {
            servers = (self.servers())
            state_dir = (self.data("agent"))
            http = (self.agent_http.to_string())

            [[mirror]]
            source = SAMPLE_PATH
            dest = (self.path("mirror"))
            command = ["sh", "-c", "date '+reloaded at %T' >> \"$0\"", (self.path("reloads.log"))]
        };
        config.to_string()
    }

    pub fn data(&self, name: &str) -> String {
        self.path(&format!("cluster-of-{}/{name}", self.clients.len()))
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.join(name).display().to_string()
    }
}

fn bind(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}"))
}
