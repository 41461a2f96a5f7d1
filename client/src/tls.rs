//! A session's certificates. They are read again for each connection, so that a reconnect after a
//! renewal uses the new ones.

use crate::error::Error;
use paddock_net::tls::{Credentials, Files, HostCheck};
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use rustls::{ClientConfig, RootCertStore};
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) struct Tls(Credentials);

impl Tls {
    pub fn load(files: &Files) -> Result<Self, Error> {
        let tls = Self(Credentials::load(files)?);
        tls.config()?;
        Ok(tls)
    }

    /// The certificate must be for the host of `server`, whichever address `stream` leads to.
    pub async fn connect(
        &self,
        server: &str,
        stream: TcpStream,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        self.0.reload();
        let config = self.config().map_err(io::Error::other)?;
        paddock_net::tls::connect(config, server, stream).await
    }

    /// It has a verifier of its own, to honour revocation lists in the authorities' file.
    fn config(&self) -> Result<Arc<ClientConfig>, Error> {
        let authorities = self.0.pem().ca.ok_or(Error::NoAuthority)?;
        let mut roots = RootCertStore::empty();
        let certificates = CertificateDer::pem_slice_iter(authorities.as_bytes());
        roots.add_parsable_certificates(certificates.flatten());
        let revoked = CertificateRevocationListDer::pem_slice_iter(authorities.as_bytes());
        let revoked = revoked.collect::<Result<Vec<_>, _>>();

        let mut config = Arc::unwrap_or_clone(self.0.client_config(HostCheck::Verify));
        let provider = config.crypto_provider().clone();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
            .with_crls(revoked.map_err(|cause| Error::BadAuthority(cause.to_string()))?)
            .build()
            .map_err(|cause| Error::BadAuthority(cause.to_string()))?;
        config.dangerous().set_certificate_verifier(verifier);
        Ok(Arc::new(config))
    }
}
