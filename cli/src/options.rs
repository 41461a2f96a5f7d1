//! The options that every command takes.

use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::time::Duration;

const AUTH_VARIABLE: &str = "PADDOCK_AUTH";

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The ensemble: HOST:PORT[,HOST:PORT...][/CHROOT]
    #[arg(long, global = true, env = "PADDOCK_SERVER", default_value = "127.0.0.1:2181")]
    pub server: String,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// A file holding USER:PASSWORD for digest authentication; PADDOCK_AUTH may hold the same
    #[arg(long, global = true, env = "PADDOCK_AUTH_FILE", value_name = "FILE")]
    pub auth_file: Option<PathBuf>,
    /// The session timeout to ask for, which is also how long to try connecting
    #[arg(long, global = true, default_value = "10s", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    pub session_timeout: Duration,
    /// A server's HTTP address [default: ask --server for it]
    #[arg(long, global = true, env = "PADDOCK_HTTP", value_name = "URL")]
    pub http: Option<String>,
    /// A file holding the admin token [default: that of a server on this host]
    #[arg(long, global = true, env = "PADDOCK_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

impl Options {
    /// `USER:PASSWORD`. It is never an argument, which other users of the host could read.
    pub fn digest(&self) -> Result<Option<String>> {
        let (secret, source) = match (&self.auth_file, std::env::var(AUTH_VARIABLE)) {
            (Some(file), _) => (read_secret(file)?, file.display().to_string()),
            (None, Ok(value)) if !value.is_empty() => (value, AUTH_VARIABLE.to_owned()),
            (None, _) => return Ok(None),
        };
        ensure!(
            secret.contains(':') && !secret.contains('\n'),
            "{source} must hold one line, USER:PASSWORD"
        );
        Ok(Some(secret))
    }
}

/// A one-line file, less what editors add around the line.
pub fn read_secret(file: &Path) -> Result<String> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
