//! Which ports use TLS, and with which files.

use super::properties::Properties;
use anyhow::{Context, Result, bail};
use paddock_net::tls::{ClientAuth, Files, HostCheck};
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    pub clients: Option<TlsUse>,
    pub peers: Option<TlsUse>,
    pub http: Option<TlsUse>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsUse {
    pub files: Files,
    pub client_auth: ClientAuth,
    /// Between servers: whether a certificate must name a member's host.
    pub host_check: HostCheck,
}

/// The `[tls]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    ca: Option<PathBuf>,
    cert: PathBuf,
    key: Option<PathBuf>,
    client_auth: Option<ClientAuth>,
    http_client_auth: Option<ClientAuth>,
    peers: Option<bool>,
    http: Option<bool>,
}

impl Table {
    pub fn uses(self, serves_clients: bool) -> Tls {
        let files = Files { ca: self.ca, cert: Some(self.cert), key: self.key };
        let when = |on: bool, client_auth| {
            on.then(|| TlsUse { files: files.clone(), client_auth, host_check: HostCheck::Verify })
        };
        Tls {
            clients: when(serves_clients, self.client_auth.unwrap_or(ClientAuth::Need)),
            peers: when(self.peers != Some(false), ClientAuth::Need),
            http: when(self.http != Some(false), self.http_client_auth.unwrap_or(ClientAuth::None)),
        }
    }
}

impl Tls {
    pub(super) fn from_properties(keys: &mut Properties, serves_clients: bool) -> Result<Self> {
        let own = read_use(keys, "ssl")?;
        let quorum = read_use(keys, "ssl.quorum")?;
        let when = |on: bool, key: &str, prefix: &str, used: &TlsUse, client_auth| {
            let has_certificate = used.files.cert.is_some();
            let used = has_certificate.then(|| TlsUse { client_auth, ..used.clone() });
            let missing = format!("{key} needs {prefix}.keyStore.location, a PEM file");
            on.then(|| used.context(missing)).transpose()
        };
        let between_servers = keys.is_on("sslQuorum")?;
        let https = keys.is_on("admin.forceHttps")?;
        let http_auth = match keys.is_on("admin.needClientAuth")? {
            true if !https => bail!("admin.needClientAuth needs admin.forceHttps=true"),
            true => ClientAuth::Need,
            false => ClientAuth::None,
        };
        Ok(Self {
            clients: when(serves_clients, "secureClientPort", "ssl", &own, own.client_auth)?,
            peers: when(between_servers, "sslQuorum", "ssl.quorum", &quorum, ClientAuth::Need)?,
            http: when(https, "admin.forceHttps", "ssl.quorum", &quorum, http_auth)?,
        })
    }
}

fn read_use(keys: &mut Properties, prefix: &str) -> Result<TlsUse> {
    // A store's type and password are dropped: its content says whether it is plain PEM.
    let mut store = |name| {
        let location = keys.text(&format!("{prefix}.{name}.location"));
        keys.starting_with(&format!("{prefix}.{name}."));
        location.map(PathBuf::from)
    };
    let files = Files { ca: store("trustStore"), cert: store("keyStore"), key: None };
    let key = format!("{prefix}.clientAuth");
    let client_auth = match keys.text(&key).map(|value| value.to_ascii_lowercase()).as_deref() {
        None | Some("need") => ClientAuth::Need,
        Some("want") => ClientAuth::Want,
        Some("none") => ClientAuth::None,
        Some(other) => bail!("{key} is {other:?}; it must be need, want or none"),
    };
    let host_check = match keys.flag(&format!("{prefix}.hostnameVerification"))? {
        Some(false) => HostCheck::Skip,
        _ => HostCheck::Verify,
    };
    Ok(TlsUse { files, client_auth, host_check })
}
