//! What the log holds. An entry is one server's batch of commands: a client's write as it came off
//! the wire, or a control. Stored and sent as it is, so variants and fields are only ever added.

use super::acl::Identity;
use super::members::{Member, MemberChange};
use crate::ids::{ConnectionId, ServerId, SessionId, Zxid};
use crate::view::LockKind;
use crate::wire::Op;
use crate::wire::handshake::Password;
use crate::wire::jute::{Malformed, Put, Reader};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

const VERSION: u8 = 1;
const REQUEST: u8 = 0;
const CONTROL: u8 = 1;

/// Postcard, which cannot fail on Paddock's types.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every sequence has a known length")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchId {
    pub origin: ServerId,
    pub boot: u64,
    /// Batch 0 opens the boot.
    pub sequence: u64,
}

pub struct Batch<'a> {
    pub id: BatchId,
    pub time_us: u64,
    commands: Reader<'a>,
}

impl<'a> Batch<'a> {
    pub fn put_header(out: &mut Vec<u8>, id: BatchId) {
        out.push(VERSION);
        for field in [0, id.origin, id.boot, id.sequence] {
            out.put_long(field as i64);
        }
    }

    /// The leader's clock is the only one that reaches the tree.
    pub fn stamped(batch: &[u8], time_us: u64) -> Vec<u8> {
        [&[VERSION], &time_us.to_be_bytes()[..], batch.get(9..).unwrap_or_default()].concat()
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        if reader.byte()? != VERSION {
            return Err(Malformed);
        }
        let mut field = || reader.array().map(u64::from_be_bytes);
        let time_us = field()?;
        let id = BatchId { origin: field()?, boot: field()?, sequence: field()? };
        Ok(Self { id, time_us, commands: reader })
    }

    /// The bodies of the requests that come next, up to the first control.
    pub fn upcoming(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut r = self.commands;
        std::iter::from_fn(move || {
            let [kind, _session_connection_and_op @ ..] = r.array::<18>().ok()?;
            r.bytes().ok().filter(|_| kind == REQUEST)
        })
    }

    pub fn next_command(&mut self) -> Result<Option<Command<'a>>, Malformed> {
        let r = &mut self.commands;
        Ok(match r.byte() {
            Err(_) => None,
            Ok(REQUEST) => Some(Command::Request(LoggedRequest {
                session: SessionId(r.long()?),
                connection: ConnectionId { slot: r.int()? as u32, serial: r.int()? as u32 },
                op: Op::from_code((r.byte()? as i8).into()),
                body: r.bytes()?,
            })),
            Ok(CONTROL) => {
                Some(Command::Control(postcard::from_bytes(r.bytes()?).map_err(|_| Malformed)?))
            }
            Ok(_) => return Err(Malformed),
        })
    }
}

pub enum Command<'a> {
    Request(LoggedRequest<'a>),
    Control(Control),
}

pub struct LoggedRequest<'a> {
    pub session: SessionId,
    pub connection: ConnectionId,
    pub op: Op,
    pub body: &'a [u8],
}

impl Command<'_> {
    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Request(request) => {
                out.reserve(22 + request.body.len());
                out.push(REQUEST);
                out.put_long(request.session.0);
                out.put_int(request.connection.slot as i32);
                out.put_int(request.connection.serial as i32);
                out.push(request.op.code() as u8);
                out.put_bytes(request.body);
            }
            Self::Control(control) => {
                out.push(CONTROL);
                out.put_bytes(&encode(control));
            }
        }
    }

    /// The connection, on the origin, that waits for the outcome.
    pub fn connection(&self) -> Option<ConnectionId> {
        match self {
            Self::Request(request) => Some(request.connection),
            Self::Control(Control::Attach(attach)) => Some(attach.connection),
            Self::Control(_) => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Control {
    /// A server has started. `members` are the addresses in its own config.
    Open {
        nonce: u64,
        members: Vec<Member>,
    },
    Attach(Attach),
    Detach {
        session: SessionId,
        connection: ConnectionId,
    },
    /// Identities are logged, never passwords.
    Authenticate {
        session: SessionId,
        connection: ConnectionId,
        identity: Identity,
    },
    /// Void in another term, or if the session has reconnected since the leader decided.
    Expire {
        session: SessionId,
        term: u64,
        reconnects: u32,
        silent_us: u64,
    },
    /// `ticket` finds the administrator who waits for the outcome.
    Evict {
        session: SessionId,
        ticket: u64,
    },
    ChangeMembers {
        change: MemberChange,
        ticket: u64,
    },
    /// Deletes a container or a TTL node, if it is still due.
    Sweep {
        path: String,
    },
    Configure(Settings),
    /// For `observe`: these sessions watch this lock node.
    Watching {
        path: String,
        sessions: Vec<SessionId>,
    },
    /// For `observe`: drops the waiters that have gone quiet.
    ForgetIdleWaiters,
    /// For `observe`: records below this serial have reached the collector.
    Exported {
        serial: u64,
    },
    /// Once it is applied, so is everything acknowledged before it was sent.
    Barrier {
        ticket: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attach {
    pub connection: ConnectionId,
    /// `NONE` for a new session.
    pub session: SessionId,
    pub password: Password,
    pub timeout_ms: u32,
    pub last_zxid_seen: Zxid,
    pub address: SocketAddr,
    pub identities: Vec<Identity>,
}

/// The settings that change what a command does. The leader's hold on every replica.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub skip_acl: bool,
    pub ttl_nodes: bool,
    pub enforce_quota: bool,
    pub reconfig: bool,
    pub lock_patterns: Vec<LockPattern>,
    /// Patterns of lock paths, each one value of the `group` label.
    pub lock_groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockPattern {
    /// A path in which `*` stands for part of a name and `**` for any number of names.
    pub pattern: String,
    /// `None` says that what matches is no lock.
    pub kind: Option<LockKind>,
    /// How many may hold a home-made semaphore.
    pub limit: u32,
}
