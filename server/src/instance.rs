//! What is fixed once a server has started: its settings, addresses, files and certificates.

use crate::config::{Config, TlsUse};
use crate::disk::Layout;
use crate::ports::Ports;
use anyhow::{Result, ensure};
use paddock_core::ids::ServerId;
use paddock_core::replica::ReplicaSettings;
use paddock_core::store::members::Member;
use paddock_tls::rustls::ServerConfig;
use paddock_tls::{ClientAuth, Credentials, HostCheck};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;

pub struct Instance {
    pub config: Config,
    pub layout: Layout,
    pub started: Instant,
    pub exports_spans: bool,
    pub client_address: Option<SocketAddr>,
    pub tls_address: Option<SocketAddr>,
    pub peer_address: Option<SocketAddr>,
    pub http_address: Option<SocketAddr>,
    pub client_tls: Option<Secured>,
    pub peer_tls: Option<Secured>,
    pub http_tls: Option<Secured>,
}

pub struct Secured {
    pub credentials: Credentials,
    pub accepting: Arc<ServerConfig>,
    pub host_check: HostCheck,
}

impl Instance {
    pub fn new(config: Config, layout: Layout, ports: &Ports, exports_spans: bool) -> Result<Self> {
        let address = |port: &Option<TcpListener>| port.as_ref()?.local_addr().ok();
        let secured = |used: &Option<TlsUse>, port: &Option<TcpListener>| {
            used.as_ref().filter(|_| port.is_some()).map(Secured::load).transpose()
        };
        Ok(Self {
            client_tls: secured(&config.tls.clients, &ports.clients_tls)?,
            peer_tls: secured(&config.tls.peers, &ports.peers)?,
            http_tls: secured(&config.tls.http, &ports.http)?,
            client_address: address(&ports.clients),
            tls_address: address(&ports.clients_tls),
            peer_address: address(&ports.peers),
            http_address: address(&ports.http),
            started: Instant::now(),
            exports_spans,
            layout,
            config,
        })
    }

    pub fn id(&self) -> ServerId {
        self.config.replica.id
    }

    pub fn credentials(&self) -> impl Iterator<Item = &Credentials> {
        let all = [&self.client_tls, &self.peer_tls, &self.http_tls];
        all.into_iter().flatten().map(|secured| &secured.credentials)
    }

    /// The configured ones, with this server among them and its client port filled in.
    pub fn members(&self) -> Vec<Member> {
        self.replica_settings().completed_members()
    }

    pub fn replica_settings(&self) -> ReplicaSettings {
        let listening = self.config.listen.as_ref().or(self.config.listen_tls.as_ref());
        ReplicaSettings {
            client_address: listening.cloned().unwrap_or_default(),
            exports_spans: self.exports_spans,
            ..self.config.replica.clone()
        }
    }

    /// Free and total bytes, of the fuller disk if there are two.
    pub fn disk_space(&self) -> (u64, u64) {
        let space = |directory| {
            let found = nix::sys::statvfs::statvfs(directory).ok()?;
            let unit = found.fragment_size();
            Some((found.blocks_available() * unit, found.blocks() * unit))
        };
        let directories = [&self.layout.snapshots, &self.layout.logs];
        directories.into_iter().filter_map(space).min().unwrap_or_default()
    }

    /// What is wrong with the set-up, in plain words.
    pub fn warnings(&self, unix_s: i64) -> Vec<String> {
        const SOON_S: i64 = 14 * 24 * 3600;
        let open = self
            .peer_address
            .filter(|address| self.peer_tls.is_none() && !address.ip().is_loopback());
        let open = open.map(|address| {
            format!(
                "peer traffic on {address} is unauthenticated, so whoever reaches that port can \
                 read and change everything; turn on TLS between servers (see `paddock init`)"
            )
        });
        let expiry_s = self.credentials().filter_map(Credentials::expiry_s).min();
        let ending = expiry_s.filter(|&expiry_s| expiry_s < unix_s + SOON_S).map(|_| {
            "a certificate has ended, or ends within 14 days; replace its file".to_owned()
        });
        open.into_iter().chain(ending).collect()
    }
}

impl Secured {
    fn load(used: &TlsUse) -> Result<Self> {
        let credentials = Credentials::load_own(&used.files)?;
        ensure!(
            used.files.ca.is_some() || used.client_auth == ClientAuth::None,
            "certificates cannot be checked without an authority; set trustStore.location, or \
             `ca` in [tls]"
        );
        let accepting = credentials.server_config(used.client_auth);
        Ok(Self { credentials, accepting, host_check: used.host_check })
    }
}
