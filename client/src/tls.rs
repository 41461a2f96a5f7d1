//! A session's certificates. They are loaded again when their files change, so that a reconnect
//! after a renewal uses the new ones.

use crate::error::Error;
use crate::zk;
use paddock_net::tls::{Credentials, Files, HostCheck, Pem};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Tls {
    credentials: Credentials,
    certs: zk::TlsDynamicCerts,
}

impl Tls {
    pub fn load(files: &Files) -> Result<Self, Error> {
        let credentials = Credentials::load(files)?;
        let certs = zk::TlsDynamicCerts::new(convert(credentials.pem()).ok_or(Error::NoAuthority)?);
        Ok(Self { credentials, certs })
    }

    pub fn options(&self) -> zk::TlsOptions {
        zk::TlsOptions::new().with_certs(self.certs.clone())
    }

    /// Starts a task that follows the files until `ended` completes.
    pub fn reload_until(self, ended: impl Future<Output = ()> + Send + 'static) {
        let follow = async move {
            loop {
                self.credentials.changed().await;
                if let Some(renewed) = convert(self.credentials.pem()) {
                    self.certs.update(renewed);
                }
            }
        };
        tokio::spawn(async {
            tokio::select! {
                () = follow => {}
                () = ended => {}
            }
        });
    }

    /// `zookeeper-client` does not say why a handshake failed, so this makes one of its own.
    pub async fn diagnose(&self, servers: impl Iterator<Item = String>) -> Option<Error> {
        for server in servers {
            let probe = async {
                let stream = TcpStream::connect(&server).await.ok()?;
                self.handshake_and_read(&server, stream).await.err()
            };
            if let Ok(Some(cause)) = tokio::time::timeout(PROBE_TIMEOUT, probe).await {
                return Some(Error::Handshake { server, cause });
            }
        }
        None
    }

    /// In TLS 1.3 a refused client certificate shows only at the first read.
    async fn handshake_and_read(&self, server: &str, stream: TcpStream) -> std::io::Result<()> {
        let config = self.credentials.client_config(HostCheck::Verify);
        let mut stream = paddock_net::tls::connect(config, server, stream).await?;
        stream.write_all(b"ruok").await?;
        stream.read(&mut [0]).await.map(drop)
    }
}

fn convert(pem: Pem) -> Option<zk::TlsCerts> {
    let mut certs = zk::TlsCerts::builder().with_ca(zk::TlsCa::from_pem(&pem.ca?).ok()?);
    if let Some((cert, key)) = pem.cert.zip(pem.key) {
        certs = certs.with_identity(zk::TlsIdentity::from_pem(&cert, &key).ok()?);
    }
    certs.build().ok()
}
