//! Reads Paddock's own config file. The structs here mirror its tables, so their field names are
//! the file's keys.
//!
//! Invariant: an unknown key is an error, so that a misspelt setting is never silently ignored.

use super::auth::required_schemes;
use super::kerberos::{Kerberos, KerberosTable};
use super::tls::Table;
use super::{Config, address, history, log_level, path_pattern};
use anyhow::{Context, Result, bail, ensure};
use paddock_config::size::Size;
use paddock_core::clients::AuthSettings;
use paddock_core::store::command::{LockPattern, Settings};
use paddock_core::store::members::{Member, split_address};
use paddock_core::view::LockKind;
use paddock_telemetry::export;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    id: Option<u64>,
    #[serde(deserialize_with = "path")]
    data_dir: Option<PathBuf>,
    #[serde(deserialize_with = "path")]
    log_dir: Option<PathBuf>,
    listen: Option<String>,
    listen_tls: Option<String>,
    http: Option<String>,
    metrics: Option<String>,
    peer_listen: Option<String>,
    #[serde(deserialize_with = "path")]
    admin_token_file: Option<PathBuf>,
    words: Option<Vec<String>>,
    read_only_mode: bool,
    reconfig: bool,
    enforce_quota: bool,
    audit: bool,
    audit_bookkeeping: Option<bool>,
    log_level: Option<String>,
    io_threads: Option<usize>,
    wait_for_all_voters: bool,
    import_without_log: bool,
    server: Vec<Server>,
    limits: Limits,
    auth: Auth,
    tls: Option<Table>,
    locks: Locks,
    history: history::Table,
    traces: export::Settings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Server {
    id: u64,
    peer: String,
    client: Option<String>,
    #[serde(default)]
    observer: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Limits {
    #[serde(with = "humantime_serde")]
    min_session_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    max_session_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    sweep_interval: Option<Duration>,
    request_bytes: Option<Size>,
    client_buffer_bytes: Option<Size>,
    connections_per_address: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Auth {
    super_digest: Option<String>,
    sasl_users: BTreeMap<String, String>,
    kerberos: Option<KerberosTable>,
    sasl_super_users: Vec<String>,
    x509_super_users: Vec<String>,
    require: Vec<String>,
    skip_acl: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Locks {
    groups: Vec<String>,
    ignore: Vec<String>,
    pattern: Vec<Pattern>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pattern {
    path: String,
    kind: LockKind,
    limit: Option<u32>,
}

impl Config {
    /// Parses `text`. `name` is the file's name in error messages.
    pub fn from_toml(name: &str, text: &str) -> Result<Self> {
        let file: File = paddock_config::parse(name, text)?;
        file.check_ids_differ(name, text)?;
        file.into_config().and_then(Self::validate).context(name.to_owned())
    }
}

/// Refuses an empty path while the parser still knows its line.
fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.trim().is_empty() {
        return Err(D::Error::custom(
            "this path is empty; remove the line, or give a path (\".\" is the directory of this file)",
        ));
    }
    Ok(Some(text.into()))
}

impl File {
    fn check_ids_differ(&self, name: &str, text: &str) -> Result<()> {
        let is_header = |line: &str| line.replace([' ', '\t'], "").starts_with("[[server]]");
        let headers = text.lines().zip(1..).filter(|(line, _)| is_header(line));
        // An inline array has no headers.
        let mut places = headers.map(|(_, number)| format!("{name}:{number}"));
        let mut seen = BTreeMap::new();
        for Server { id, .. } in &self.server {
            let place = places.next().unwrap_or(name.into());
            if let Some(earlier) = seen.insert(id, place.clone()) {
                bail!("{place}: server {id} needs an id of its own, but {earlier} has it too");
            }
        }
        Ok(())
    }

    fn into_config(mut self) -> Result<Config> {
        let mut config = Config::default();
        let replica = &mut config.replica;
        replica.members = self.server.iter().map(Server::member).collect::<Result<_>>()?;
        replica.id = match self.id {
            None if self.server.len() > 1 => bail!("set id to say which [[server]] this is"),
            id => id.or(self.server.first().map(|server| server.id)).unwrap_or(replica.id),
        };
        replica.audits = self.audit;
        replica.audits_bookkeeping = self.audit_bookkeeping.unwrap_or(true);
        replica.shared = Settings {
            skip_acl: self.auth.skip_acl,
            ttl_nodes: true,
            enforce_quota: self.enforce_quota,
            reconfig: self.reconfig,
            lock_patterns: self.locks.patterns().context("[locks]")?,
            lock_groups: self
                .locks
                .groups
                .iter()
                .map(|g| path_pattern(g))
                .collect::<Result<_>>()?,
        };
        replica.clients.read_only_mode = self.read_only_mode;
        config.kerberos =
            self.auth.kerberos.take().map(KerberosTable::into_kerberos).transpose()?;
        config.warnings.extend(config.kerberos.as_ref().and_then(Kerberos::warning));
        replica.clients.auth = self.auth.settings(config.kerberos.is_some())?;
        self.limits.apply(&mut config)?;

        let id = config.replica.id;
        ensure!(self.server.is_empty() || config.member().is_some(), "no [[server]] has id {id}");
        let listed = config.member().map(|own| own.client.clone()).filter(|c| !c.is_empty());
        config.listen = optional_address("listen", self.listen.or(listed).or(config.listen))?;
        config.listen_tls = optional_address("listen_tls", self.listen_tls)?;
        let serves_clients = config.listen_tls.is_some();
        ensure!(self.tls.is_some() || !serves_clients, "listen_tls needs a [tls] table");
        config.tls = self.tls.map(|table| table.into_tls(serves_clients)).unwrap_or_default();
        config.http = optional_address("http", self.http.or(config.http))?;
        config.metrics = optional_address("metrics", self.metrics)?;
        config.peer_listen = optional_address("peer_listen", self.peer_listen)?;
        config.data_dir = self.data_dir.unwrap_or(config.data_dir);
        config.words = self.words.unwrap_or(config.words);
        config.history = self.history.settings()?;
        config.log_dir = self.log_dir;
        config.admin_token_file = self.admin_token_file;
        if let Some(name) = self.log_level {
            config.log_level = log_level(&name).context("log_level")?;
        }
        config.io_threads = self.io_threads;
        config.wait_for_all_voters = self.wait_for_all_voters;
        config.imports_without_log = self.import_without_log;
        config.traces = self.traces;
        Ok(config)
    }
}

/// Validates an address. An empty one turns the port off, and gives `None`.
fn optional_address(key: &'static str, text: Option<String>) -> Result<Option<String>> {
    text.filter(|text| !text.is_empty()).map(|text| address(&text).context(key)).transpose()
}

impl Server {
    fn member(&self) -> Result<Member> {
        let place = || format!("[[server]] {}", self.id);
        let peer = address(&self.peer).with_context(place)?;
        let client = optional_address("client", self.client.clone()).with_context(place)?;
        Ok(Member {
            id: self.id,
            observer: self.observer,
            election_port: split_address(&peer).map_or(0, |(_, port)| port),
            peer,
            client: client.unwrap_or_default(),
        })
    }
}

impl Limits {
    fn apply(self, config: &mut Config) -> Result<()> {
        let replica = &mut config.replica;
        let micros = |duration: Duration| duration.as_micros() as u64;
        let millis = |duration: Duration| duration.as_millis().try_into().unwrap_or(u32::MAX);
        replica.sweep_interval_us = self.sweep_interval.map_or(replica.sweep_interval_us, micros);
        let clients = &mut replica.clients;
        clients.min_timeout_ms = self.min_session_timeout.map_or(clients.min_timeout_ms, millis);
        clients.max_timeout_ms = self.max_session_timeout.map_or(clients.max_timeout_ms, millis);
        if let Some(size) = self.request_bytes {
            clients.max_request_bytes = size.bytes().context("limits.request_bytes")? as usize;
        }
        if let Some(size) = self.client_buffer_bytes {
            clients.budget_bytes = size.bytes().context("limits.client_buffer_bytes")? as usize;
        }
        clients.max_per_address = self.connections_per_address;
        Ok(())
    }
}

impl Auth {
    fn settings(self, offers_gssapi: bool) -> Result<AuthSettings> {
        let mut auth = AuthSettings {
            super_digest: self.super_digest,
            sasl_passwords: self.sasl_users,
            offers_gssapi,
            sasl_super_users: self.sasl_super_users,
            x509_super_users: self.x509_super_users,
            ..AuthSettings::default()
        };
        let why_off = "no SASL user is defined; add one to sasl_users, or add [auth.kerberos]";
        auth.required_schemes =
            required_schemes(&self.require, &auth, why_off).context("auth.require")?;
        Ok(auth)
    }
}

impl Locks {
    fn patterns(&self) -> Result<Vec<LockPattern>> {
        // The first matching pattern wins, so the ignored paths must come before the others.
        let ignored = self.ignore.iter().map(|path| (path, None, None));
        let named = self.pattern.iter().map(|p| (&p.path, Some(p.kind), p.limit));
        let pattern = |(path, kind, limit): (&String, _, Option<u32>)| {
            Ok(LockPattern { pattern: path_pattern(path)?, kind, limit: limit.unwrap_or(1).max(1) })
        };
        ignored.chain(named).map(pattern).collect()
    }
}
