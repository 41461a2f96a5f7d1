//! A server's settings, read from Paddock's own TOML or from ZooKeeper's zoo.cfg.
//!
//! Invariant: both formats produce the same `Config`, and both go through `Config::validate`.

mod auth;
mod changes;
mod directories;
mod history;
mod jaas;
mod java;
mod kerberos;
mod members;
mod ports;
mod principals;
mod properties;
pub mod shadow;
mod tls;
mod toml;
mod zoo_cfg;

pub use kerberos::Kerberos;
pub use tls::{HostLookups, PeerTls, Tls, TlsSettings};

use anyhow::{Context, Result, ensure};
use members::Past;
use paddock_core::clients::ClientSettings;
use paddock_core::format::ClusterVersion;
use paddock_core::ids::SECOND_US;
use paddock_core::replica::{DEFAULT_SLICE_WORK, ReplicaSettings};
use paddock_core::store::command::Settings;
use paddock_core::store::members::{Member, split_address};
use paddock_telemetry::export;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use tracing::Level;

const ALL_INTERFACES: &str = "0.0.0.0";
const LOOPBACK: &str = "127.0.0.1";
const MAX_LOCK_GROUPS: usize = 100;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// The highest limit that a config may set on the size of a request.
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// The clients' buffer budget must hold this many requests of the largest size.
const MIN_REQUESTS_IN_BUDGET: usize = 4;
/// A limit below this closes ordinary clients, and probably lacks its unit.
const MIN_USUAL_REQUEST_BYTES: usize = 1024;
const MAX_IO_THREADS: usize = 64;
/// With fewer cores, handing bytes to another thread costs more than it gains.
const MIN_CORES_FOR_IO_THREADS: usize = 4;
/// This many keep the one thread that owns the tree busy.
const MAX_DEFAULT_IO_THREADS: usize = 8;
const DEFAULT_TICK_MS: u32 = 2000;
const DEFAULT_SWEEP_INTERVAL_US: u64 = 60 * SECOND_US;

#[derive(Clone, Copy, Debug)]
pub enum Syntax {
    Toml,
    ZooCfg,
}

/// A server's settings. Addresses have the form `host:port`.
#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub log_dir: Option<PathBuf>,
    pub listen: Option<String>,
    pub listen_tls: Option<String>,
    pub http: Option<String>,
    /// A second HTTP port, which serves only `/metrics`.
    pub metrics: Option<String>,
    /// Where to listen for peers. The default is this server's own address in the list of members.
    pub peer_listen: Option<String>,
    pub admin_token_file: Option<PathBuf>,
    /// The four-letter words that are allowed. `*` allows all of them.
    pub words: Vec<String>,
    /// ZooKeeper's `tickTime`. It is shown by `conf`, and in a zoo.cfg it sets the default session
    /// timeouts. It has no other effect.
    pub tick_ms: u32,
    /// How many threads do the clients' I/O. `None` lets the number of cores decide.
    pub io_threads: Option<usize>,
    /// Whether a new cluster needs every listed voter to start, and not only a majority.
    pub wait_for_all_voters: bool,
    /// Whether to import a snapshot of ZooKeeper's even if its transaction logs seem to be missing.
    pub imports_without_log: bool,
    pub replica: ReplicaSettings,
    pub history: paddock_core::history::Settings,
    pub tls: Tls,
    pub kerberos: Option<Kerberos>,
    pub traces: export::Settings,
    pub log_level: Level,
    pub syntax: Syntax,
    /// Remarks about the file that need no action. They are logged, but `doctor` does not show
    /// them.
    pub notes: Vec<String>,
    /// Places where the file does not mean what it meant to ZooKeeper. They are logged, and
    /// `doctor` shows them.
    pub warnings: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "paddock-data".into(),
            log_dir: None,
            listen: Some("127.0.0.1:2181".into()),
            listen_tls: None,
            http: Some("127.0.0.1:8080".into()),
            metrics: None,
            peer_listen: None,
            admin_token_file: None,
            words: ["ruok", "isro", "srvr", "mntr", "conf", "envi"].map(Into::into).into(),
            tick_ms: DEFAULT_TICK_MS,
            io_threads: None,
            wait_for_all_voters: false,
            imports_without_log: false,
            replica: ReplicaSettings {
                id: 1,
                members: Vec::new(),
                client_address: String::new(),
                newest_version: ClusterVersion::NEWEST,
                clients: ClientSettings::default(),
                shared: Settings { ttl_nodes: true, ..Settings::default() },
                sweep_interval_us: DEFAULT_SWEEP_INTERVAL_US,
                exports_spans: false,
                audits: false,
                audits_bookkeeping: true,
                snapshot_after_bytes: 32 << 20,
                retained_log_bytes: 64 << 20,
                slice_work: DEFAULT_SLICE_WORK,
            },
            history: Default::default(),
            tls: Tls::default(),
            kerberos: None,
            traces: export::Settings::default(),
            log_level: Level::INFO,
            syntax: Syntax::Toml,
            notes: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

impl Config {
    /// A file whose name ends in `.toml` is Paddock's own; any other is a zoo.cfg.
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_after(path, Past::OnDisk)
    }

    /// Like `load`, for a server that is running with this config.
    pub fn load_again(&self, path: &Path) -> Result<Self> {
        Self::load_after(path, Past::Running { is_in_cluster: self.member().is_some() })
    }

    fn load_after(path: &Path, past: Past) -> Result<Self> {
        let name = path.display().to_string();
        let text = read_text(path)?;
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("toml") => {
                Ok(Self::from_toml(&name, &text)?.relative_to(path.parent().unwrap_or(path)))
            }
            _ => Self::from_zoo_cfg_after(&name, &text, past),
        }
    }

    /// Resolves relative paths against `directory`.
    fn relative_to(mut self, directory: &Path) -> Self {
        let optional = [&mut self.log_dir, &mut self.admin_token_file].into_iter().flatten();
        for path in optional.chain([&mut self.data_dir]) {
            *path = directory.join(&*path);
        }
        if let Some(keytab) = self.kerberos.as_mut().and_then(|own| own.keytab.as_mut()) {
            *keytab = directory.join(&*keytab);
        }
        for port_tls in [&mut self.tls.clients, &mut self.tls.peers, &mut self.tls.http] {
            *port_tls = port_tls.take().map(|port_tls| TlsSettings {
                files: port_tls.files.within(directory),
                ..port_tls
            });
        }
        self
    }

    /// Fails if an import may lack the newest writes, unless this config accepts that.
    pub fn confirm_import(&self, log_doubt: Option<&str>) -> Result<()> {
        let Some(doubt) = log_doubt else { return Ok(()) };
        let (log_key, confirmation) = match self.syntax {
            Syntax::Toml => ("log_dir", "import_without_log = true"),
            Syntax::ZooCfg => ("dataLogDir", "paddock.importWithoutLog=true"),
        };
        ensure!(
            self.imports_without_log,
            "{doubt}, so the newest writes may be missing. Set {log_key} to the directory that \
             holds ZooKeeper's version-2/log.* files. If there are no others, set {confirmation}"
        );
        tracing::warn!("{doubt}; importing it, because of {confirmation}");
        Ok(())
    }

    pub fn token_file(&self) -> PathBuf {
        self.admin_token_file.clone().unwrap_or_else(|| self.data_dir.join("admin-token"))
    }

    pub fn io_thread_count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.io_threads.unwrap_or_else(|| match cores() {
            ..MIN_CORES_FOR_IO_THREADS => 0,
            cores => (cores / 2).min(MAX_DEFAULT_IO_THREADS),
        })
    }

    /// Returns this server's entry in the list of members. A standalone server has none.
    pub fn member(&self) -> Option<&Member> {
        self.replica.members.iter().find(|member| member.id == self.replica.id)
    }

    /// Returns the address to listen on for peers, or `None` for a standalone server.
    pub fn peer_address(&self) -> Option<&String> {
        self.peer_listen.as_ref().or(self.member().map(|own| &own.peer))
    }

    fn validate(mut self) -> Result<Self> {
        let ReplicaSettings { members, clients, shared, .. } = &self.replica;
        ensure!(
            self.listen.is_some() || self.listen_tls.is_some(),
            "no port is set for clients; set clientPort, or `listen` in TOML"
        );
        let shortest = clients.min_timeout_ms;
        let longest = clients.max_timeout_ms;
        ensure!(
            0 < shortest && shortest <= longest && longest <= i32::MAX as u32,
            "sessions cannot time out between {shortest} and {longest} ms; the minimum must be \
             above 0 and no more than the maximum"
        );
        let request_bytes = clients.max_request_bytes;
        ensure!(
            request_bytes <= MAX_REQUEST_BYTES,
            "limits.request_bytes is {request_bytes}; it may be at most {MAX_REQUEST_BYTES}"
        );
        let needed_bytes = request_bytes * MIN_REQUESTS_IN_BUDGET;
        ensure!(
            needed_bytes <= clients.budget_bytes,
            "the client buffers of {} bytes must hold {MIN_REQUESTS_IN_BUDGET} of the largest \
             requests, of {request_bytes} bytes each; set paddock.clientBufferBytes, or \
             limits.client_buffer_bytes in TOML, to at least {needed_bytes}",
            clients.budget_bytes
        );
        if request_bytes < MIN_USUAL_REQUEST_BYTES {
            self.warnings.push(format!(
                "a client that sends a request of over {request_bytes} bytes will be closed; raise \
                 jute.maxbuffer, or limits.request_bytes in TOML"
            ));
        }
        ensure!(
            shared.lock_groups.len() <= MAX_LOCK_GROUPS,
            "at most {MAX_LOCK_GROUPS} lock groups"
        );
        ensure!(
            self.io_thread_count() <= MAX_IO_THREADS,
            "at most {MAX_IO_THREADS} I/O threads; lower io_threads, or paddock.ioThreads in a zoo.cfg"
        );
        ensure!(self.replica.id <= u32::MAX.into(), "a server's id must be below 2^32");
        let mut seen = BTreeSet::new();
        for Member { id, .. } in members {
            ensure!(
                *id <= u32::MAX.into() && seen.insert(id),
                "server {id} needs an id of its own, below 2^32"
            );
        }
        ensure!(
            members.is_empty() || members.iter().any(|member| !member.observer),
            "every server is an observer; at least one must vote"
        );
        Ok(self)
    }
}

/// Returns the keys of a zoo.cfg with their values, whether or not a server would accept them.
pub fn read_keys(path: &Path) -> Result<Vec<(String, String)>> {
    let mut keys = properties::Properties::default();
    keys.add(&read_text(path)?).with_context(|| path.display().to_string())?;
    Ok(keys.take_with_prefix(""))
}

/// Reads a file of bounded size as text, dropping any byte order mark.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!((bytes.len() as u64) < MAX_FILE_BYTES, "{} is too large for a config", path.display());
    Ok(java::decode_text(&bytes))
}

fn join_address(host: &str, port: u16) -> String {
    let host = host.trim_matches(['[', ']']);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Checks that `text` is `HOST:PORT`, and returns it trimmed.
fn address(text: &str) -> Result<String> {
    let text = text.trim();
    split_address(text).with_context(|| format!("{text:?} is not HOST:PORT"))?;
    Ok(text.to_owned())
}

fn log_level(name: &str) -> Result<Level> {
    let level = name.trim().parse().ok();
    level.with_context(|| format!("{name:?} is not one of error, warn, info, debug and trace"))
}

fn path_pattern(pattern: &str) -> Result<String> {
    ensure!(
        pattern.starts_with('/') && fast_glob::validate(pattern).is_ok(),
        "{pattern:?} is not a path pattern such as /jobs/*/lock"
    );
    Ok(pattern.to_owned())
}
