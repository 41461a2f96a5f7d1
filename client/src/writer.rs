//! A session that only writes, for putting znodes back exactly as they were.
//!
//! It exists because `zookeeper-client` cannot write null data, which zkCli and Java clients write
//! and tell apart from empty data.
//!
//! Invariants:
//! - It neither reconnects nor pings. Open it when the writes are ready, and after
//!   `ConnectionLoss` expect that the last request may or may not have been applied.
//! - Paths are those of the server. A chroot in the connection string is not added.

use crate::diagnosis::{self, GENERAL_ADVICE};
use crate::dial::{Dialer, Transport};
use crate::error::Error;
use crate::sasl::{self, SaslUser};
use crate::session::Options;
use crate::tls::Tls;
use crate::zk;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u32 = 16 << 20;
/// Requests that are sent before their replies are read.
const IN_FLIGHT: usize = 128;

// ZooKeeper's `OpCode`.
const CREATE: i32 = 1;
const DELETE: i32 = 2;
const EXISTS: i32 = 3;
const SET_DATA: i32 = 5;
const SET_ACL: i32 = 7;
const MULTI: i32 = 14;
const CREATE_CONTAINER: i32 = 19;
const CREATE_TTL: i32 = 21;
const AUTH: i32 = 100;
const CLOSE: i32 = -11;
/// In a multi, the op code of its end, and of each result if it failed.
const NO_OP: i32 = -1;

const AUTH_XID: i32 = -4;
/// Replies come in the order of the requests, so one xid serves for all.
const XID: i32 = 1;
const NULL_LENGTH: i32 = -1;
const PASSWORD_BYTES: usize = 16;
/// A reply starts with an xid, a zxid and an error code.
const REPLY_ERROR_OFFSET: usize = 12;
const REPLY_HEADER_BYTES: usize = 16;
/// Each result of a failed multi is an op code, a flag, and its error code twice.
const FAILED_RESULT_BYTES: usize = 13;
const STAT_CVERSION_OFFSET: usize = 36;
const STAT_CHILDREN_OFFSET: usize = 56;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AclEntry {
    pub scheme: String,
    pub id: String,
    pub permissions: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Persistent,
    Container,
    Ttl { ms: i64 },
}

#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Create {
        path: &'a str,
        data: Option<&'a [u8]>,
        acl: &'a [AclEntry],
        lifetime: Lifetime,
    },
    SetData {
        path: &'a str,
        data: Option<&'a [u8]>,
        version: i32,
    },
    Delete {
        path: &'a str,
        version: i32,
    },
    /// It cannot be part of a multi.
    SetAcl {
        path: &'a str,
        acl: &'a [AclEntry],
        version: i32,
    },
}

impl<'a> Write<'a> {
    pub fn path(&self) -> &'a str {
        match self {
            Self::Create { path, .. }
            | Self::SetData { path, .. }
            | Self::Delete { path, .. }
            | Self::SetAcl { path, .. } => path,
        }
    }

    /// Its size as a request of its own, which is what a server's `jute.maxbuffer` limits.
    pub fn request_bytes(&self) -> usize {
        self.request().0.len()
    }

    fn request(&self) -> Record {
        self.put_body(Record::request(self.op_code()))
    }

    fn op_code(&self) -> i32 {
        match self {
            Self::Create { lifetime: Lifetime::Persistent, .. } => CREATE,
            Self::Create { lifetime: Lifetime::Container, .. } => CREATE_CONTAINER,
            Self::Create { lifetime: Lifetime::Ttl { .. }, .. } => CREATE_TTL,
            Self::SetData { .. } => SET_DATA,
            Self::Delete { .. } => DELETE,
            Self::SetAcl { .. } => SET_ACL,
        }
    }

    fn put_body(&self, record: Record) -> Record {
        // ZooKeeper's `CreateMode`.
        const PERSISTENT: i32 = 0;
        const CONTAINER: i32 = 4;
        const TTL: i32 = 5;
        let record = record.text(self.path());
        match *self {
            Self::Create { data, acl, lifetime, .. } => {
                let record = record.bytes(data).acl(acl);
                match lifetime {
                    Lifetime::Persistent => record.int(PERSISTENT),
                    Lifetime::Container => record.int(CONTAINER),
                    Lifetime::Ttl { ms } => record.int(TTL).long(ms),
                }
            }
            Self::SetData { data, version, .. } => record.bytes(data).int(version),
            Self::Delete { version, .. } => record.int(version),
            Self::SetAcl { acl, version, .. } => record.acl(acl).int(version),
        }
    }
}

/// Why a transaction failed, and which of its writes was at fault.
#[derive(Debug)]
pub struct Failure {
    pub index: usize,
    pub cause: zk::Error,
}

pub struct Writer {
    stream: Box<dyn Transport>,
    /// A send was cancelled or failed, so the server would take more bytes as the rest of it.
    is_inside_frame: bool,
}

impl Writer {
    pub async fn connect(options: &Options) -> Result<Self, Error> {
        let servers: String = options.servers.split_whitespace().collect();
        let dialer = Dialer::new(&servers, options.tls.as_ref().map(Tls::load).transpose()?);
        let timeout_ms = options.session_timeout.max(REPLY_TIMEOUT).as_millis();
        // The protocol's version, the last zxid seen, the timeout, and no session to resume.
        let handshake = Record::default().int(0).long(0).int(timeout_ms.min(i32::MAX as _) as i32);
        let handshake = handshake.long(0).bytes(Some(&[0; PASSWORD_BYTES])).frame();
        let Ok(Some((stream, _))) = timeout(CONNECT_TIMEOUT, dialer.dial(&handshake)).await else {
            return match dialer.take_tls_failure() {
                Some(tls_failure) => Err(tls_failure),
                None => Err(diagnosis::no_server(servers).await),
            };
        };
        let mut writer = Self { stream, is_inside_frame: false };
        if let Some(login) = &options.sasl {
            let user = SaslUser::new(login.secret());
            match timeout(CONNECT_TIMEOUT, user.log_in(&mut writer.stream)).await {
                Ok(Ok(())) => {}
                Ok(Err(sasl::Failure::Refused(reason))) => {
                    return Err(Error::SaslFailed { servers, reason });
                }
                _ => return Err(Error::NoServer { servers, advice: GENERAL_ADVICE.into() }),
            }
        }
        if let Some(digest) = &options.digest {
            writer.add_digest(digest.secret()).await.map_err(|_| Error::AuthFailed(servers))?;
        }
        Ok(writer)
    }

    /// Adds the identity of `USER:PASSWORD` to the session.
    pub async fn add_digest(&mut self, secret: &str) -> Result<(), zk::Error> {
        let request = Record::default().int(AUTH_XID).int(AUTH).int(0);
        self.exchange(request.text("digest").text(secret)).await.map(drop)
    }

    /// Applies all of `writes` or none.
    pub async fn commit(&mut self, writes: &[Write<'_>]) -> Result<(), Failure> {
        let of_request = |cause| Failure { index: 0, cause };
        if let [only] = writes {
            // A multi adds a few bytes, which the largest znodes cannot spare.
            return self.exchange(only.request()).await.map(drop).map_err(of_request);
        }
        let request = writes.iter().fold(Record::request(MULTI), |request, write| {
            write.put_body(request.int(write.op_code()).flag(false).int(-1))
        });
        let reply = self.exchange(request.int(NO_OP).flag(true).int(-1)).await;
        let reply = reply.map_err(of_request)?;
        if int_at(&reply, 0).map_err(of_request)? != NO_OP {
            return Ok(());
        }
        for (index, result) in reply.chunks_exact(FAILED_RESULT_BYTES).enumerate() {
            let code = int_at(result, FAILED_RESULT_BYTES - size_of::<i32>());
            code.and_then(status).map_err(|cause| Failure { index, cause })?;
        }
        Ok(())
    }

    /// Applies each of `writes` alone, many at a time. The results end at a lost connection.
    pub async fn commit_each(&mut self, writes: &[Write<'_>]) -> Vec<Result<(), zk::Error>> {
        let mut results = Vec::with_capacity(writes.len());
        for batch in writes.chunks(IN_FLIGHT) {
            let frames: Vec<u8> = batch.iter().flat_map(|write| write.request().frame()).collect();
            let sent = self.send(&frames).await;
            for _ in batch {
                let result =
                    if sent.is_ok() { self.receive().await.map(drop) } else { sent.clone() };
                let is_lost = result == Err(zk::Error::ConnectionLoss);
                results.push(result);
                if is_lost {
                    return results;
                }
            }
        }
        results
    }

    /// The number that the next sequential child of `path` would get.
    pub async fn next_sequence(&mut self, path: &str) -> Result<i64, zk::Error> {
        let stat = self.exchange(Record::request(EXISTS).text(path).flag(false)).await?;
        // It is the number of creates, and `cversion` counts both creates and deletes.
        let cversion = int_at(&stat, STAT_CVERSION_OFFSET)? as u32;
        Ok((i64::from(cversion) + i64::from(int_at(&stat, STAT_CHILDREN_OFFSET)?)) / 2)
    }

    pub async fn close(mut self) {
        if !self.is_inside_frame {
            let _ = timeout(CONNECT_TIMEOUT, self.exchange(Record::request(CLOSE))).await;
        }
    }

    async fn exchange(&mut self, request: Record) -> Result<Vec<u8>, zk::Error> {
        self.send(&request.frame()).await?;
        self.receive().await
    }

    async fn send(&mut self, frames: &[u8]) -> Result<(), zk::Error> {
        self.is_inside_frame = true;
        in_time(self.stream.write_all(frames)).await?;
        in_time(self.stream.flush()).await?;
        self.is_inside_frame = false;
        Ok(())
    }

    /// The body of the next reply.
    async fn receive(&mut self) -> Result<Vec<u8>, zk::Error> {
        let length = in_time(self.stream.read_u32()).await?;
        if length > MAX_REPLY_BYTES {
            return Err(zk::Error::ConnectionLoss);
        }
        let mut reply = vec![0; length as usize];
        in_time(self.stream.read_exact(&mut reply)).await?;
        status(int_at(&reply, REPLY_ERROR_OFFSET)?)?;
        Ok(reply.split_off(REPLY_HEADER_BYTES))
    }
}

async fn in_time<T>(step: impl Future<Output = std::io::Result<T>>) -> Result<T, zk::Error> {
    timeout(REPLY_TIMEOUT, step).await.ok().and_then(Result::ok).ok_or(zk::Error::ConnectionLoss)
}

fn int_at(bytes: &[u8], offset: usize) -> Result<i32, zk::Error> {
    let found = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    found.map(|int| i32::from_be_bytes(*int)).ok_or(zk::Error::MarshallingError)
}

/// The numbers are those of ZooKeeper's `KeeperException.Code`.
fn status(code: i32) -> Result<(), zk::Error> {
    Err(match code {
        0 => return Ok(()),
        -6 => zk::Error::Unimplemented,
        -8 => zk::Error::BadArguments(&"the server refused the request"),
        -101 => zk::Error::NoNode,
        -102 => zk::Error::NoAuth,
        -103 => zk::Error::BadVersion,
        -108 => zk::Error::NoChildrenForEphemerals,
        -110 => zk::Error::NodeExists,
        -111 => zk::Error::NotEmpty,
        -112 => zk::Error::SessionExpired,
        -114 => zk::Error::InvalidAcl,
        -115 | -124 => zk::Error::AuthFailed,
        -125 => zk::Error::QuotaExceeded,
        other => zk::Error::UnexpectedErrorCode(other),
    })
}

/// A message in Jute, ZooKeeper's encoding.
#[derive(Default)]
struct Record(Vec<u8>);

impl Record {
    fn request(op_code: i32) -> Self {
        Self::default().int(XID).int(op_code)
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn flag(self, value: bool) -> Self {
        self.raw(&[value.into()])
    }

    fn int(self, value: i32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    fn long(self, value: i64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    fn bytes(self, value: Option<&[u8]>) -> Self {
        match value {
            Some(bytes) => self.int(bytes.len() as i32).raw(bytes),
            None => self.int(NULL_LENGTH),
        }
    }

    fn text(self, value: &str) -> Self {
        self.bytes(Some(value.as_bytes()))
    }

    fn acl(self, entries: &[AclEntry]) -> Self {
        entries.iter().fold(self.int(entries.len() as i32), |record, entry| {
            record.int(entry.permissions).text(&entry.scheme).text(&entry.id)
        })
    }

    fn frame(&self) -> Vec<u8> {
        Self::default().bytes(Some(&self.0)).0
    }
}
