//! rustls configs that take their certificates from `Credentials` at each handshake. Sessions are
//! never resumed, so that an authority that has been removed is trusted no longer.

use super::Credentials;
use super::certificate::{is_for_host, parse};
use super::trust::{ALGORITHMS, PROVIDER, version_1};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{self};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error};
use rustls::{ServerConfig, SignatureScheme};
use std::io;
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

/// Whether a client must show a certificate. One that is shown must always be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Need,
    Want,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostCheck {
    Verify,
    Skip,
}

impl Credentials {
    pub fn server_config(&self, auth: ClientAuth) -> Arc<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_client_cert_verifier(Arc::new(Verifier(self.clone(), auth)))
            .with_cert_resolver(Arc::new(self.clone()));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Arc::new(config)
    }

    pub fn client_config(&self, host_check: HostCheck) -> Arc<ClientConfig> {
        let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier(self.clone(), host_check)))
            .with_client_cert_resolver(Arc::new(self.clone()));
        config.resumption = Resumption::disabled();
        Arc::new(config)
    }
}

/// Shakes hands with the server at `address`, which is `HOST:PORT`.
pub async fn connect(
    config: Arc<ClientConfig>,
    address: &str,
    stream: TcpStream,
) -> io::Result<TlsStream<TcpStream>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(config).connect(name, stream).await
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.loaded().own.clone()
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.loaded().own.clone()
    }

    fn has_certs(&self) -> bool {
        self.files().cert.is_some()
    }
}

#[derive(Debug)]
struct Verifier<Policy>(Credentials, Policy);

/// The proof that the other side holds its certificate's key, which both verifiers check alike.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            holder: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12(message, holder, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            holder: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = parse(holder)?.public_key().raw.to_vec().into();
            crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &ALGORITHMS)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

fn verify_tls12(
    message: &[u8],
    holder: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let Some(old) = version_1(holder) else {
        return crypto::verify_tls12_signature(message, holder, signed, &ALGORITHMS);
    };
    let key = &old.public_key().subject_public_key.data;
    (ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme))
        .flat_map(|(_, algorithms)| *algorithms)
        .find(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok())
        .map(|_| HandshakeSignatureValid::assertion())
        .ok_or(CertificateError::BadSignature.into())
}

impl ClientCertVerifier for Verifier<ClientAuth> {
    fn offer_client_auth(&self) -> bool {
        self.1 != ClientAuth::None
    }

    fn client_auth_mandatory(&self) -> bool {
        self.1 == ClientAuth::Need
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        holder: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.0.loaded().trust.check_client(holder, chain, now)?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for Verifier<HostCheck> {
    fn verify_server_cert(
        &self,
        holder: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.loaded().trust.check_server(holder, chain, now)?;
        if self.1 == HostCheck::Verify && !is_for_host(holder, &name.to_str()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
