//! The data of a log entry: one server's batch of commands.
//!
//! A batch is a header followed by commands up to its end. A client's request is kept as it came
//! off the wire, in ZooKeeper's encoding. What a request does depends on the cluster version in
//! force at its place in the log, so any later release replays it with the same result.

use super::common::{ConnectionId, Identity, Member, ServerId, SessionId, Settings, Zxid};
use super::common::{Restriction, Target};
use crate::wire::jute::{Malformed, Put, Reader};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

/// The first byte of a batch, which identifies this layout.
const LAYOUT: u8 = 1;
/// The bytes of the header that hold the time.
const TIME: std::ops::Range<usize> = 1..9;

/// The first byte of a command.
const REQUEST: u8 = 0;
const CONTROL: u8 = 1;
/// The size of a request's kind, session, connection and op.
const REQUEST_HEAD_BYTES: usize = 18;

pub struct Header {
    pub time_us: u64,
    pub origin: ServerId,
    pub boot: u64,
    pub sequence: u64,
}

impl Header {
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.push(LAYOUT);
        for field in [self.time_us, self.origin, self.boot, self.sequence] {
            out.put_long(field as i64);
        }
    }

    pub fn parse(reader: &mut Reader) -> Result<Self, Malformed> {
        if reader.byte()? != LAYOUT {
            return Err(Malformed);
        }
        let mut field = || reader.array().map(u64::from_be_bytes);
        Ok(Self { time_us: field()?, origin: field()?, boot: field()?, sequence: field()? })
    }
}

/// A copy of `batch` with another time in its header.
pub(crate) fn with_time(batch: &[u8], time_us: u64) -> Vec<u8> {
    let mut copy = batch.to_vec();
    if let Some(time) = copy.get_mut(TIME) {
        time.copy_from_slice(&time_us.to_be_bytes());
    }
    copy
}

pub enum Command<'a> {
    Request { session: SessionId, connection: ConnectionId, op: i8, body: &'a [u8] },
    Control(Control),
}

impl<'a> Command<'a> {
    #[inline(always)]
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        use bytes::BufMut;
        match self {
            Self::Request { session, connection, op, body } => {
                let mut head = [0; REQUEST_HEAD_BYTES + size_of::<i32>()];
                let mut rest = &mut head[..];
                rest.put_u8(REQUEST);
                rest.put_i64(*session);
                rest.put_u32(connection.slot);
                rest.put_u32(connection.serial);
                rest.put_i8(*op);
                rest.put_u32(body.len() as u32);
                out.extend_from_slice(&head);
                out.extend_from_slice(body);
            }
            Self::Control(control) => {
                out.push(CONTROL);
                out.put_framed(|out| super::encode_into(control, out));
            }
        }
    }

    #[inline(always)]
    pub fn parse(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match reader.byte()? {
            REQUEST => Ok(Self::Request {
                session: reader.long()?,
                connection: ConnectionId {
                    slot: reader.int()? as u32,
                    serial: reader.int()? as u32,
                },
                op: reader.byte()? as i8,
                body: reader.bytes()?,
            }),
            CONTROL => super::decode(reader.bytes()?).map(Self::Control),
            _ => Err(Malformed),
        }
    }
}

/// The bodies of the requests that `commands` begins with, up to the first control.
pub(crate) fn request_bodies<'a>(mut commands: Reader<'a>) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || {
        let [kind, ..] = commands.array::<REQUEST_HEAD_BYTES>().ok()?;
        let body = commands.bytes().ok()?;
        if kind == REQUEST { Some(body) } else { None }
    })
}

#[derive(Serialize, Deserialize)]
pub enum Control {
    Open { nonce: u64, members: Vec<Member> },
    Attach(Attach),
    Detach { session: SessionId, connection: ConnectionId },
    Authenticate { session: SessionId, connection: ConnectionId, identity: Identity },
    Expire { session: SessionId, term: u64, reconnects: u32, silent_us: u64 },
    Evict { session: SessionId, ticket: u64 },
    ChangeMembers { change: MemberChange, ticket: u64 },
    Sweep { path: String },
    Configure(Settings),
    Watching { path: String, sessions: Vec<SessionId> },
    ForgetIdleWaiters,
    Exported { serial: u64 },
    Barrier { ticket: u64 },
    // The variants below were added in cluster version 2.
    Finalize(Finalize),
    ListClientAddresses { listed: Vec<(ServerId, String)> },
    RecordSynced { indexes: Vec<(ServerId, u64)> },
    Restrict { restriction: Restriction, ticket: u64 },
    Lift { target: Target, is_ban: bool, ticket: u64 },
    Purge { path: String, ticket: u64 },
    DerivePasswords { is_deriving: bool, ticket: u64 },
    ConfirmPassword { session: SessionId },
    WatchesLost(super::common::WatchLoss),
    Revoke { subject: String, issued_until_ms: u64, reason: String, ticket: u64 },
    Reinstate { subject: String, ticket: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Attach {
    pub connection: ConnectionId,
    pub session: SessionId,
    pub(crate) password: [u8; 16],
    pub(crate) timeout_ms: u32,
    pub(crate) last_zxid_seen: Zxid,
    pub(crate) address: SocketAddr,
    pub identities: Vec<Identity>,
}

#[derive(Serialize, Deserialize)]
pub struct MemberChange {
    pub joining: Vec<Member>,
    pub leaving: Vec<ServerId>,
}

#[derive(Serialize, Deserialize)]
pub struct Finalize {
    pub version: u32,
    pub(crate) checked: Vec<ServerId>,
    pub(crate) listed: Vec<(ServerId, String)>,
    pub(crate) ticket: u64,
}

/// The data of an entry that changes the voters.
#[derive(Serialize, Deserialize)]
pub enum MembershipStep {
    Learn(ServerId),
    Vote(ServerId),
    Leave(ServerId),
}
