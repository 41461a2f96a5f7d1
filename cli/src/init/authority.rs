//! The cluster's own certificate authority.

use anyhow::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer};
use rcgen::{KeyPair, KeyUsagePurpose};
use std::time::{Duration, UNIX_EPOCH};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 20 * 365;
/// Apple's systems refuse a server certificate that lasts longer.
const LEAF_DAYS: u32 = 820;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub certificate: String,
}

impl Authority {
    /// Makes a new authority, and returns its certificate and key as one PEM text.
    pub fn generate() -> Result<String> {
        let mut params = params("Paddock authority", Vec::new(), AUTHORITY_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
    }

    pub fn parse(pem: &str) -> Option<Self> {
        let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE KEY")?);
        let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key).ok()?).ok()?;
        Some(Self { issuer, certificate: certificate.to_owned() })
    }

    /// A certificate and its key. Only one that names hosts can serve, or pass for a peer.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> Result<String> {
        let mut params = params(name, hosts.iter().map(|&host| host.into()).collect(), LEAF_DAYS)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ClientAuth];
        if !hosts.is_empty() {
            params.extended_key_usages.push(ServerAuth);
        }
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(params.signed_by(&key, &self.issuer)?.pem() + &key.serialize_pem())
    }
}

fn params(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed()?;
    // A day early, for hosts whose clocks are behind.
    params.not_before = now - DAY;
    params.not_after = now + DAY * days;
    Ok(params)
}
