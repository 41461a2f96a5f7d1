//! Reads PEM files. For a file in another format, the error says how to convert it.
//!
//! Invariant: no error quotes a file's content, because it may hold a private key.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, std::io::Error),
    #[error(
        "{0} is a Java keystore, and Paddock reads PEM; convert it with `keytool -importkeystore \
         -srckeystore {0} -destkeystore store.p12 -deststoretype PKCS12 && openssl pkcs12 -in \
         store.p12 -nodes -out store.pem`, and name the PEM file instead"
    )]
    Keystore(PathBuf),
    #[error(
        "{0} is a PKCS12 keystore or a DER file, and Paddock reads PEM; convert a keystore with \
         `openssl pkcs12 -in {0} -nodes -out store.pem`, and name the PEM file instead"
    )]
    Binary(PathBuf),
    #[error("the key in {0} has a password; remove it with `openssl pkey -in {0} -out key.pem`")]
    Encrypted(PathBuf),
    #[error("{0} holds no sound certificate; expected PEM that starts with BEGIN CERTIFICATE")]
    NoCertificate(PathBuf),
    #[error("{0} holds no usable private key; expected PEM with an RSA, ECDSA or Ed25519 key")]
    NoKey(PathBuf),
    #[error("the key in {key} does not belong to the first certificate in {cert}")]
    Mismatch { cert: PathBuf, key: PathBuf },
    #[error("the key {0} is given without its certificate")]
    KeyAlone(PathBuf),
    #[error("serving TLS needs a certificate and its key; name their PEM file")]
    Anonymous,
}

/// The paths of the PEM files, as a `[tls]` table gives them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Files {
    /// The authorities that the other side's certificate must come from.
    pub ca: Option<PathBuf>,
    /// This side's certificate, then any intermediate ones.
    pub cert: Option<PathBuf>,
    /// The private key. It is needed unless `cert` holds the key too.
    pub key: Option<PathBuf>,
}

impl Files {
    /// Resolves relative paths against `directory`.
    pub fn within(self, directory: &Path) -> Self {
        let [ca, cert, key] =
            [self.ca, self.cert, self.key].map(|file| Some(directory.join(file?)));
        Self { ca, cert, key }
    }

    pub(super) fn key_file(&self) -> Option<&Path> {
        self.key.as_deref().or(self.cert.as_deref())
    }
}

/// The text of each of the `Files`. It does not implement `Debug`, because it holds the private
/// key.
#[derive(Clone, PartialEq)]
pub struct Pem {
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl Pem {
    pub(super) fn read(files: &Files) -> Result<Self, Error> {
        if let (None, Some(key)) = (&files.cert, &files.key) {
            return Err(Error::KeyAlone(key.clone()));
        }
        Ok(Self {
            cert: files.cert.as_deref().map(read).transpose()?,
            key: files.key_file().map(read).transpose()?,
            ca: files.ca.as_deref().map(read).transpose()?,
        })
    }
}

/// Returns the file's text without byte order marks, and with each line trimmed.
fn read(file: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(file).map_err(|cause| Error::Read(file.into(), cause))?;
    match bytes[..] {
        // These are the magic numbers of JKS and JCEKS keystores.
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => {
            Err(Error::Keystore(file.into()))
        }
        // This starts a long ASN.1 sequence, as in a PKCS12 or DER file.
        [0x30, 0x80..=0x84, ..] => Err(Error::Binary(file.into())),
        _ => {
            let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
            Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
        }
    }
}

pub(super) fn certificates(text: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| Error::NoCertificate(file.into()))
}

pub(super) fn private_key(text: &str, file: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    if text.contains("BEGIN ENCRYPTED") || text.contains("4,ENCRYPTED") {
        return Err(Error::Encrypted(file.into()));
    }
    // The parser's error is dropped, because it can quote the file.
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| Error::NoKey(file.into()))
}
