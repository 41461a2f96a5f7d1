//! One side's certificate and the certificate authorities that it trusts, reloaded when their files
//! change.
//!
//! Invariants: the files are replaced as a set, and only if all of them are valid. Clones of a
//! `Credentials` share their state, so a reload reaches every config built from it.

use super::certificate::parse;
use super::pem::{self, Error, Files, Pem};
use super::trust::Trust;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::CertifiedKey;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const POLL_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Loaded {
    pem: Pem,
    pub trust: Trust,
    pub own: Option<Arc<CertifiedKey>>,
}

impl Loaded {
    fn new(pem: Pem, files: &Files) -> Result<Self, Error> {
        let trust = match pem.ca.as_deref().zip(files.ca.as_deref()) {
            Some((text, file)) => Trust::new(pem::certificates(text, file)?)
                .ok_or_else(|| Error::NoCertificate(file.into()))?,
            None => Trust::default(),
        };
        let cert = pem.cert.as_deref().zip(files.cert.as_deref());
        let key = pem.key.as_deref().zip(files.key_file());
        let own = cert.zip(key).map(|(cert, key)| certified_key(cert, key)).transpose()?;
        Ok(Self { pem, trust, own })
    }
}

/// Pairs a certificate chain with its key. Each argument is a file's text and its path.
fn certified_key(cert: (&str, &Path), key: (&str, &Path)) -> Result<Arc<CertifiedKey>, Error> {
    let chain = pem::certificates(cert.0, cert.1)?;
    let signer = any_supported_type(&pem::private_key(key.0, key.1)?)
        .map_err(|_| Error::NoKey(key.1.into()))?;
    // The public keys are compared here, because rustls cannot read an X.509 version 1 certificate.
    let first = parse(&chain[0]).map_err(|_| Error::NoCertificate(cert.1.into()))?;
    if signer.public_key().as_deref() != Some(first.public_key().raw) {
        return Err(Error::Mismatch { cert: cert.1.into(), key: key.1.into() });
    }
    Ok(Arc::new(CertifiedKey::new(chain, signer)))
}

struct State {
    loaded: Arc<Loaded>,
    /// The error of the last reload, or empty if it had none. The same error is logged only once.
    last_error: String,
}

/// A shared handle to the loaded files. Two are equal if they have the same paths.
#[derive(Clone)]
pub struct Credentials {
    files: Arc<Files>,
    state: Arc<Mutex<State>>,
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.files == other.files
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.files.fmt(f)
    }
}

impl Credentials {
    pub fn load(files: &Files) -> Result<Self, Error> {
        let loaded = Arc::new(Loaded::new(Pem::read(files)?, files)?);
        let state = Arc::new(Mutex::new(State { loaded, last_error: String::new() }));
        Ok(Self { files: Arc::new(files.clone()), state })
    }

    /// Like `load`, but fails without a certificate, which a side that accepts connections needs.
    pub fn load_own(files: &Files) -> Result<Self, Error> {
        files.cert.as_ref().ok_or(Error::Anonymous)?;
        Self::load(files)
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn pem(&self) -> Pem {
        self.loaded().pem.clone()
    }

    /// Returns when this side's certificate expires, in Unix seconds.
    pub fn expiry_s(&self) -> Option<i64> {
        let own = self.loaded().own.clone()?;
        Some(parse(own.cert.first()?).ok()?.validity().not_after.timestamp())
    }

    /// Reads the files again, and returns whether new ones are now in use. Invalid files, such as
    /// those of a half-finished renewal, leave the old ones in use.
    pub fn reload(&self) -> bool {
        let current = self.loaded();
        let fresh = Pem::read(&self.files).and_then(|pem| {
            if pem == current.pem {
                return Ok(None);
            }
            Loaded::new(pem, &self.files).map(Some)
        });
        let last_error = fresh.as_ref().err().map(Error::to_string).unwrap_or_default();
        let previous_error = std::mem::replace(&mut self.state().last_error, last_error.clone());
        if !last_error.is_empty() && last_error != previous_error {
            tracing::warn!("keeping the certificates in use: {last_error}");
        }
        let Ok(Some(fresh)) = fresh else { return false };
        self.state().loaded = Arc::new(fresh);
        let file = self.files.cert.as_ref().or(self.files.ca.as_ref());
        tracing::info!(file = file.and_then(|file| file.to_str()), "reloaded certificates");
        true
    }

    /// Polls the files, and returns once new ones are in use.
    pub async fn changed(&self) {
        loop {
            tokio::time::sleep(POLL_PERIOD).await;
            if self.reload() {
                return;
            }
        }
    }

    /// Keeps reloading the files until the future is dropped.
    pub async fn follow(self) {
        loop {
            self.changed().await;
        }
    }

    pub(super) fn loaded(&self) -> Arc<Loaded> {
        self.state().loaded.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
