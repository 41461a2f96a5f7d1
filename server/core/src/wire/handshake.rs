//! The first message in each direction of a client connection: ZooKeeper's `ConnectRequest` and
//! `ConnectResponse`. Unlike later messages, they have no xid.

use super::jute::{Malformed, Put, Reader};
use crate::ids::{SessionId, Zxid};

pub type Password = [u8; 16];

const PROTOCOL_VERSION: i32 = 0;

pub(crate) struct Handshake<'a> {
    pub(crate) last_zxid_seen: Zxid,
    pub(crate) timeout_ms: i32,
    pub(crate) session: SessionId,
    pub(crate) password: &'a [u8],
    /// Older clients omit the flag, and must get a reply without it.
    pub(crate) accepts_read_only: Option<bool>,
}

impl<'a> Handshake<'a> {
    pub(crate) fn parse(frame: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(frame);
        let _protocol_version = reader.int()?;
        Ok(Self {
            last_zxid_seen: Zxid(reader.long()?),
            timeout_ms: reader.int()?,
            session: SessionId(reader.long()?),
            password: reader.bytes()?,
            accepts_read_only: reader.bool().ok(),
        })
    }
}

/// The reply to a handshake. The default, all zeros, tells the client that its session has expired.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grant {
    pub session: SessionId,
    pub password: Password,
    pub timeout_ms: u32,
}

impl Grant {
    pub(crate) fn put(&self, out: &mut Vec<u8>, read_only: Option<bool>) {
        out.put_framed(|out| {
            out.put_int(PROTOCOL_VERSION);
            out.put_int(self.timeout_ms as i32);
            out.put_long(self.session.0);
            out.put_bytes(&self.password);
            out.extend(read_only.map(u8::from));
        });
    }
}
