//! One side's certificate and the authorities it trusts, kept as fresh as their files.

use super::certificate::parse;
use super::pem::{self, Error, Pem};
use super::trust::Trust;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const POLL: Duration = Duration::from_secs(5);

/// A `[tls]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Files {
    /// The authorities that the other side's certificate must come from.
    pub ca: Option<PathBuf>,
    /// This side's certificate, then any intermediate ones.
    pub cert: Option<PathBuf>,
    /// Needed unless `cert` holds the key too.
    pub key: Option<PathBuf>,
}

impl Files {
    /// With relative paths starting from `directory`.
    pub fn within(self, directory: &Path) -> Self {
        let [ca, cert, key] =
            [self.ca, self.cert, self.key].map(|file| Some(directory.join(file?)));
        Self { ca, cert, key }
    }

    pub(super) fn key_file(&self) -> Option<&Path> {
        self.key.as_deref().or(self.cert.as_deref())
    }
}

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

fn certified_key(cert: (&str, &Path), key: (&str, &Path)) -> Result<Arc<CertifiedKey>, Error> {
    let chain = pem::certificates(cert.0, cert.1)?;
    let signer = any_supported_type(&pem::private_key(key.0, key.1)?)
        .map_err(|_| Error::NoKey(key.1.into()))?;
    // rustls's own comparison cannot read a version 1 certificate.
    let first = parse(&chain[0]).map_err(|_| Error::NoCertificate(cert.1.into()))?;
    if signer.public_key().as_deref() != Some(first.public_key().raw) {
        return Err(Error::Mismatch { cert: cert.1.into(), key: key.1.into() });
    }
    Ok(Arc::new(CertifiedKey::new(chain, signer)))
}

struct State {
    loaded: Arc<Loaded>,
    /// Why the files were last refused, so that it is logged once.
    complaint: String,
}

/// Equal if they follow the same files.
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
        let state = Arc::new(Mutex::new(State { loaded, complaint: String::new() }));
        Ok(Self { files: Arc::new(files.clone()), state })
    }

    /// For a side that accepts connections, and so needs a certificate.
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

    /// When this side's certificate ends, in Unix seconds.
    pub fn expiry_s(&self) -> Option<i64> {
        let own = self.loaded().own.clone()?;
        Some(parse(own.cert.first()?).ok()?.validity().not_after.timestamp())
    }

    /// Whether it took new files. Unsound ones, such as half of a renewal, leave the old in use.
    pub fn reload(&self) -> bool {
        let current = self.loaded();
        let fresh = Pem::read(&self.files).and_then(|pem| {
            (pem != current.pem).then(|| Loaded::new(pem, &self.files)).transpose()
        });
        let complaint = fresh.as_ref().err().map(Error::to_string).unwrap_or_default();
        let before = std::mem::replace(&mut self.state().complaint, complaint.clone());
        if !complaint.is_empty() && complaint != before {
            tracing::warn!("keeping the certificates in use: {complaint}");
        }
        let Ok(Some(fresh)) = fresh else { return false };
        self.state().loaded = Arc::new(fresh);
        let file = self.files.cert.as_ref().or(self.files.ca.as_ref());
        tracing::info!(file = file.and_then(|file| file.to_str()), "reloaded certificates");
        true
    }

    /// Looks at the files every few seconds, until it has taken new ones.
    pub async fn changed(&self) {
        loop {
            tokio::time::sleep(POLL).await;
            if self.reload() {
                return;
            }
        }
    }

    /// Keeps them fresh until dropped.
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
