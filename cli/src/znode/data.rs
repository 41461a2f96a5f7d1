//! Reads znode data from an argument, a file or stdin, and encodes it for JSON output.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use paddock_client::{AtPath, zk};
use serde::Serialize;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// Far more than any server accepts. It only stops a wrongly named file from filling memory.
const MAX_READ_BYTES: u64 = 64 << 20;
const USUAL_LIMIT_BYTES: usize = 1_000_000;

/// The bytes of `file`, of stdin if either is `-`, or else of the argument.
pub async fn read(argument: Option<OsString>, file: Option<PathBuf>) -> Result<Vec<u8>> {
    let file = match (argument, file) {
        (_, Some(file)) => file,
        (Some(dash), None) if dash == "-" => dash.into(),
        (argument, None) => return Ok(argument.unwrap_or_default().into_vec()),
    };
    // On another thread, so that a slow pipe does not keep the session from its heartbeats.
    tokio::task::spawn_blocking(move || {
        read_file(&file).with_context(|| format!("cannot read {}", file.display()))
    })
    .await?
}

fn read_file(file: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(file)?),
    };
    let mut data = Vec::new();
    let length = source.take(MAX_READ_BYTES).read_to_end(&mut data)?;
    ensure!((length as u64) < MAX_READ_BYTES, "it is too large for a znode");
    Ok(data)
}

/// The result of writing `data`. Servers answer an oversized write by closing the connection.
pub fn written<T>(result: Result<T, zk::Error>, path: &str, data: &[u8]) -> Result<T> {
    let error = match result.at(path) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    if !error.is_disconnect() {
        return Err(error.into());
    }
    if data.len() > USUAL_LIMIT_BYTES {
        bail!(
            "{error}; {} bytes is probably too large: a server takes under 1 MiB unless \
             jute.maxbuffer or request_bytes is raised",
            data.len()
        );
    }
    bail!("{error}; the write may or may not have happened. If the server still runs, see its log")
}

/// Flattens to `"data"` for UTF-8 and to `"data_base64"` for anything else.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Json<'a> {
    Data(&'a str),
    DataBase64(String),
}

impl<'a> Json<'a> {
    pub fn of(data: &'a [u8]) -> Self {
        str::from_utf8(data)
            .map_or_else(|_| Self::DataBase64(BASE64_STANDARD.encode(data)), Self::Data)
    }
}
