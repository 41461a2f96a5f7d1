//! Decides whether a certificate comes from a trusted certificate authority. Host names are not
//! checked here.
//!
//! webpki decides, except for X.509 version 1 certificates, which it cannot read. They must be
//! supported because `openssl x509 -req` wrote them by default until OpenSSL 3.2 and ZooKeeper
//! accepts them, so existing clients have them. x509-parser reads them and verifies their
//! signatures. A general path validator would accept more than `check_version_1` does, and those on
//! crates.io are young and bring a second cryptography library.

use super::certificate::parse;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, Error, RootCertStore};
use std::sync::{Arc, LazyLock};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{X509Certificate, X509Version};

/// aws-lc is used because the `zookeeper-client` crate links it anyway.
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| PROVIDER.signature_verification_algorithms);

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// The trusted authorities. The default has none: it trusts the system's roots for servers, and
/// trusts no client.
#[derive(Default)]
pub(super) struct Trust {
    authorities: Vec<CertificateDer<'static>>,
    roots: Option<Arc<RootCertStore>>,
    clients: Option<Arc<dyn ClientCertVerifier>>,
}

impl Trust {
    pub fn new(authorities: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        authorities.iter().try_for_each(|authority| roots.add(authority.clone())).ok()?;
        let roots = Arc::new(roots);
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), PROVIDER.clone());
        Some(Self { authorities, roots: Some(roots), clients: Some(clients.build().ok()?) })
    }

    pub fn check_client(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let clients = self.clients.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        match version_1(end_entity) {
            Some(v1_certificate) => self.check_version_1(&v1_certificate, now),
            None => clients.verify_client_cert(end_entity, intermediates, now).map(drop),
        }
    }

    pub fn check_server(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        if let Some(v1_certificate) = version_1(end_entity) {
            return self.check_version_1(&v1_certificate, now);
        }
        let roots = self.roots.as_deref().unwrap_or_else(|| &SYSTEM_ROOTS);
        let parsed = ParsedCertificate::try_from(end_entity)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            ALGORITHMS.all,
        )
    }

    /// Verifies a version 1 certificate, which has no extensions to check. It must be signed
    /// directly by a configured authority that has no name constraints, and not with SHA-1.
    fn check_version_1(&self, end_entity: &X509Certificate, now: UnixTime) -> Result<(), Error> {
        let signed_by = |authority: X509Certificate| {
            authority.subject().as_raw() == end_entity.issuer().as_raw()
                && matches!(authority.name_constraints(), Ok(None))
                && end_entity.verify_signature(Some(authority.public_key())).is_ok()
        };
        let weak = [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA];
        let validity = end_entity.validity();
        let now_s = now.as_secs() as i64;
        if weak.contains(&end_entity.signature_algorithm.algorithm) {
            Err(CertificateError::BadSignature.into())
        } else if !self.authorities.iter().flat_map(parse).any(signed_by) {
            Err(CertificateError::UnknownIssuer.into())
        } else if now_s < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet.into())
        } else if now_s > validity.not_after.timestamp() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(())
        }
    }
}

pub(super) fn version_1<'a>(der: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    parse(der).ok().filter(|parsed| parsed.version() == X509Version::V1)
}
