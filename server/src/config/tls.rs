//! Which ports use TLS, and with which files, from either config format. No file is read here.
//!
//! Invariant: TLS between servers always requires a certificate from both sides.

use super::properties::Properties;
use anyhow::{Context, Result, bail};
use paddock_net::tls::{ClientAuth, Files, HostCheck};
use serde::Deserialize;
use std::path::PathBuf;

/// The TLS settings of each port. `None` means that the port does not use TLS.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    pub clients: Option<TlsSettings>,
    pub peers: Option<TlsSettings>,
    pub http: Option<TlsSettings>,
}

/// The TLS settings of one port.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    pub files: Files,
    pub client_auth: ClientAuth,
    /// Whether a peer's certificate must name that member's host. It applies only between servers.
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
    pub fn into_tls(self, serves_clients: bool) -> Tls {
        let files = Files { ca: self.ca, cert: Some(self.cert), key: self.key };
        let if_enabled = |on: bool, client_auth| {
            on.then(|| TlsSettings {
                files: files.clone(),
                client_auth,
                host_check: HostCheck::Verify,
            })
        };
        Tls {
            clients: if_enabled(serves_clients, self.client_auth.unwrap_or(ClientAuth::Need)),
            peers: if_enabled(self.peers != Some(false), ClientAuth::Need),
            http: if_enabled(
                self.http != Some(false),
                self.http_client_auth.unwrap_or(ClientAuth::None),
            ),
        }
    }
}

impl Tls {
    pub(super) fn from_properties(keys: &mut Properties, serves_clients: bool) -> Result<Self> {
        let client = read_ssl_keys(keys, "ssl")?;
        let quorum = read_ssl_keys(keys, "ssl.quorum")?;
        let if_enabled =
            |on: bool, key: &str, prefix: &str, store: &TlsSettings, client_auth| -> Result<_> {
                if !on {
                    return Ok(None);
                }
                let missing = format!("{key} needs {prefix}.keyStore.location, a PEM file");
                store.files.cert.as_ref().context(missing)?;
                Ok(Some(TlsSettings { client_auth, ..store.clone() }))
            };
        let between_servers = keys.is_on("sslQuorum")?;
        let https = keys.is_on("admin.forceHttps")?;
        let needs_http_auth = keys.is_on("admin.needClientAuth")?;
        if needs_http_auth && !https {
            bail!("admin.needClientAuth needs admin.forceHttps=true");
        }
        let http_auth = if needs_http_auth { ClientAuth::Need } else { ClientAuth::None };
        Ok(Self {
            clients: if_enabled(
                serves_clients,
                "secureClientPort",
                "ssl",
                &client,
                client.client_auth,
            )?,
            peers: if_enabled(
                between_servers,
                "sslQuorum",
                "ssl.quorum",
                &quorum,
                ClientAuth::Need,
            )?,
            http: if_enabled(https, "admin.forceHttps", "ssl.quorum", &quorum, http_auth)?,
        })
    }
}

/// Reads the keys under `prefix`, which is `ssl` or `ssl.quorum`.
fn read_ssl_keys(keys: &mut Properties, prefix: &str) -> Result<TlsSettings> {
    // A store's other keys, such as its type and password, are discarded. The file's content shows
    // whether it is plain PEM.
    let mut store = |name| {
        let location = keys.text(&format!("{prefix}.{name}.location"));
        keys.take_with_prefix(&format!("{prefix}.{name}."));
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
    Ok(TlsSettings { files, client_auth, host_check })
}
