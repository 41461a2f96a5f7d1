//! Errors that name the znode or the server, and what to do about it.

use crate::zk;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no server answers at {servers}; {advice}")]
    NoServer { servers: String, advice: String },
    #[error("{0:?} is not a list of servers; write HOST:PORT[,HOST:PORT...][/CHROOT]")]
    BadServers(String),
    #[error("the server at {0} refused the credentials")]
    AuthFailed(String),
    #[error(
        "the server at {0} requires a login; give --sasl-file or --auth-file, or [auth] in the \
         agent's config"
    )]
    LoginRequired(String),
    #[error("the SASL login at {servers} failed: {reason}")]
    SaslFailed { servers: String, reason: &'static str },
    #[error(transparent)]
    Certificates(#[from] paddock_net::tls::Error),
    #[error("TLS needs the authority that signed the servers' certificates; give its file")]
    NoAuthority,
    #[error("the PEM file of the authorities cannot be used: {0}")]
    BadAuthority(String),
    #[error("cannot listen on 127.0.0.1, which the client needs to choose a server: {0}")]
    Relay(std::io::Error),
    #[error("TLS with {server} failed: {cause}; {}", tls_advice(cause))]
    Handshake { server: String, cause: std::io::Error },
    #[error("cannot read {}: {cause}", file.display())]
    DigestFile { file: PathBuf, cause: std::io::Error },
    #[error("{0} must be one line of the form USER:PASSWORD")]
    BadDigest(String),
    #[error("{path:?} is not a znode path: {reason}")]
    BadPath { path: String, reason: &'static str },
    #[error("{path}: {}", explain(cause))]
    Node { path: String, cause: zk::Error },
    /// The znode was read, but its content is not valid.
    #[error("{path}: {reason}")]
    Invalid { path: String, reason: String },
    #[error(
        "{path}: its {count} children are more than the server lists in one reply; raise \
         client_buffer_bytes there to more than twice the size of their names"
    )]
    TooManyChildren { path: String, count: i32 },
    #[error("{0} changes too fast to be read as a whole")]
    ChangesTooFast(String),
    #[error("cannot keep what was read: {0}")]
    Save(std::io::Error),
}

impl Error {
    pub fn invalid(path: &str, reason: impl ToString) -> Self {
        Self::Invalid { path: path.to_owned(), reason: reason.to_string() }
    }

    /// What the server or the connection said, if this is the failure of a request.
    pub fn cause(&self) -> Option<&zk::Error> {
        match self {
            Self::Node { cause, .. } => Some(cause),
            _ => None,
        }
    }

    /// Whether the request was cut off, in which case a write may or may not have happened.
    pub fn is_disconnect(&self) -> bool {
        use zk::Error::*;
        matches!(
            self.cause(),
            Some(
                ConnectionLoss | Custom(_) | Timeout | SessionExpired | SessionMoved | ClientClosed
            )
        )
    }
}

/// It goes by rustls's names for the faults, since only their text is kept.
fn tls_advice(cause: &std::io::Error) -> &'static str {
    let text = cause.to_string();
    let is_any = |names: &[&str]| names.iter().any(|name| text.contains(name));
    if is_any(&["CertificateRevoked"]) {
        "this client's certificate was revoked. Ask the admin for a new one, from `paddock enroll` \
         or `paddock init --client`, or for `paddock revoke --undo`"
    } else if is_any(&["DecryptError", "UnknownCA"]) {
        "the server does not trust this client's certificate, which may be another cluster's"
    } else if is_any(&["UnknownIssuer", "BadSignature"]) {
        "the given authority did not sign the server's certificate, so it may be another cluster's"
    } else {
        "check the port and the certificates of both sides"
    }
}

fn explain(cause: &zk::Error) -> String {
    let text = match cause {
        zk::Error::NoNode => "no such znode",
        zk::Error::NodeExists => "the znode already exists",
        zk::Error::NotEmpty => "the znode has children",
        zk::Error::NoAuth => "permission denied by the znode's ACL",
        zk::Error::BadVersion => "the znode's version has changed",
        zk::Error::InvalidAcl => "the server refused the ACL",
        zk::Error::QuotaExceeded => {
            "this would exceed a quota, or a limit of the server; `paddock quota` lists the quotas"
        }
        zk::Error::ConnectionLoss => "the connection to the server was lost",
        zk::Error::Custom(cause) => return format!("the connection was lost: {cause}"),
        other => return other.to_string(),
    };
    text.to_owned()
}

/// Adds the znode's path to the result of a request.
pub trait AtPath<T> {
    fn at(self, path: &str) -> Result<T, Error>;
}

impl<T, E: Into<zk::Error>> AtPath<T> for Result<T, E> {
    fn at(self, path: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::Node { path: path.to_owned(), cause: cause.into() })
    }
}
